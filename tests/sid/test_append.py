"""Appending to a bundle, storing it, and exporting its table."""

import json

import numpy as np
import polars as pl
import pytest

import recsmith
from recsmith import InputError, SidBundle
from tests.helpers import clustered, sids_of, tiny

OLD = clustered(800)


@pytest.fixture(scope="module")
def bundle():
    return recsmith.build_sids(OLD, levels="12,6")


def test_a_retired_item_leaves_keeps_its_suffix_and_can_return(bundle, tmp_path):
    sid = sids_of(bundle.table)
    last = max(sid, key=lambda item: sid[item][-1])
    vector = OLD[1][[OLD[0].index(last)]]
    without, report = recsmith.append_sids(bundle, retire=[last, "nobody"])
    assert last not in sids_of(without.table)
    assert (report["retired"], report["unknown_retirements"]) == (1, 1)
    without.save(tmp_path / "sids")
    with_duplicate = recsmith.append_sids(SidBundle.load(tmp_path / "sids"), (["duplicate"], vector))[0]
    assert sids_of(with_duplicate.table)["duplicate"] == (*sid[last][:-1], sid[last][-1] + 1)
    back, report = recsmith.append_sids(with_duplicate, ([last], vector + 5))
    assert (sids_of(back.table)[last], report["returned"], len(back.retired)) == (sid[last], 1, 0)


def test_todays_whole_catalogue_adds_retires_and_notes_changed_vectors(bundle):
    ids = [*OLD[0][100:], "new"]
    vectors = np.vstack([OLD[1][100:], OLD[1][:1]])
    vectors[:3] += 1
    after, report = recsmith.append_sids(bundle, (ids, vectors), retire_missing=True)
    assert sorted(after.table.ids) == sorted(after.sample.ids) == sorted(ids)
    assert [report[key] for key in ("added", "retired", "already_there", "changed_vectors")] == [1, 100, 700, 3]
    assert all(sids_of(after.table)[item] == sids_of(bundle.table)[item] for item in ids[:3])


def test_the_kept_sample_stays_the_start_of_the_table():
    small = recsmith.build_sids(OLD, levels="12,6", sample=200)
    new_ids, new_vectors = clustered(100, seed=1, prefix="new")
    after = recsmith.append_sids(small, (new_ids, new_vectors), retire=OLD[0][:400])[0]
    assert 100 < len(after.sample) <= 200
    assert after.sample.ids.equals(after.table.ids[: len(after.sample)])
    vector_of = dict(zip([*OLD[0], *new_ids], np.vstack([OLD[1], new_vectors]).tolist(), strict=True))
    assert after.sample.values.tolist() == [vector_of[item] for item in after.sample.ids]


def test_drift_is_reported_only_where_there_is_some(bundle):
    ids, vectors = clustered(200, seed=1, prefix="new")
    alike = recsmith.append_sids(bundle, (ids, vectors))[1]
    moved = recsmith.append_sids(bundle, (ids, vectors / 2 + 3))[1]
    assert alike["verdict"]["findings"] == []
    assert [each["name"] for each in moved["verdict"]["findings"]] == ["drift", "shift"]
    assert moved["refit"]["mse_new_after"] < 0.2 * moved["refit"]["mse_new_now"]
    assert moved["refit"]["sids_changed"] > moved["refit"]["regrouped"]


def test_what_cannot_be_appended_is_refused(bundle):
    with pytest.raises(InputError, match="have 3 values, and the bundle's have 8"):
        recsmith.append_sids(bundle, clustered(5, width=3))
    with pytest.raises(InputError, match="every item"):
        recsmith.append_sids(bundle, retire=OLD[0])


@pytest.mark.parametrize("file", ["sids.json", "sids.parquet", "sample.parquet", "quantizer.safetensors"])
def test_a_damaged_bundle_is_refused(bundle, tmp_path, file):
    bundle.save(tmp_path / "sids")
    (tmp_path / "sids" / file).write_bytes((tmp_path / "sids" / file).read_bytes()[:50])
    with pytest.raises(InputError, match="damaged"):
        SidBundle.load(tmp_path / "sids")


def test_a_kill_between_the_two_renames_loses_nothing(bundle, tmp_path):
    bundle.save(tmp_path / "sids")
    (tmp_path / "sids").rename(tmp_path / ".sids.old")
    assert SidBundle.load(tmp_path / "sids").table.fingerprint == bundle.table.fingerprint


def test_a_generator_trained_before_an_append_uses_the_table_after_it(zoo, split, tmp_path):
    ids = split.catalogue.ids.to_list()
    vectors = split.catalogue.vectors
    before = recsmith.build_sids((ids, vectors), levels="2x6")
    given = split.with_catalogue(split.catalogue.with_sids(before.table))
    tiny("generator").fit(given, base=zoo["sasrec"]).save(tmp_path / "model")
    model = recsmith.load_model(tmp_path / "model")
    assert sids_of(model.semantic_ids) == sids_of(before.table)
    best = model.suggest(ids[:2], k=2).items
    assert model.with_sids(before.table).suggest(ids[:2]) == model.suggest(ids[:2])

    duplicates = [f"duplicate-{number}" for number in range(30)]
    after = recsmith.append_sids(before, (duplicates, vectors[[ids.index(best[0])] * 30]), retire=[best[1]])[0]
    assert after.table.levels[-1] > before.table.levels[-1]
    later = model.with_sids(after.table)
    everything = later.suggest(ids[:2], k=1000).items
    assert set(everything) == {*ids[2:], *duplicates} - {best[1]}
    assert later.suggest(duplicates[:1]).unknown == []
    with pytest.raises(InputError, match="another SID table"):
        model.with_sids(recsmith.build_sids((ids, vectors), levels="2x6", seed=1).table)


def test_exports_in_both_directions(write, tmp_path):
    table = write("item_id,code_0,code_1\nb,1,0\n007,0,3\na,1,0\n")

    def exported(name, layout, direction="sid-to-items"):
        recsmith.export_sids(table, tmp_path / name, layout=layout, direction=direction, levels="2x4", overwrite=True)
        return (tmp_path / name).read_text() if name != "x.parquet" else pl.read_parquet(tmp_path / name).rows()

    assert exported("x.parquet", "recsmith") == [(0, 3, ["007"]), (1, 0, ["a", "b"])]
    assert exported("x.csv", "recsmith").splitlines()[2] == '1,0,"[""a"", ""b""]"'
    assert exported("x.csv", "forge") == "sid,item_ids\nC0C7,007\nC1C4,a;b\n"
    assert json.loads(exported("x.json", "letter")) == {"<a_0><b_3>": ["007"], "<a_1><b_0>": ["a", "b"]}
    assert exported("x.csv", "forge", "item-to-sid").startswith("base62_string,codebook_lv1,codebook_lv2\n007,0,3\n")
    assert json.loads(exported("x.json", "letter", "item-to-sid"))["007"] == ["<a_0>", "<b_3>"]
    with pytest.raises(InputError, match="`levels=`"):
        recsmith.export_sids(table, tmp_path / "y.csv", layout="forge", direction="sid-to-items")
