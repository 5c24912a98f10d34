"""What an earlier version stored must open with the same answers. The folders hold generated data."""

import json
from pathlib import Path

import pytest

import recsmith
from recsmith.data.vectors import read_vectors
from tests.helpers import sids_of

STORED = Path(__file__).parents[1] / "stored"


@pytest.mark.parametrize("folder", sorted(STORED.glob("*/models/*")), ids=lambda path: f"{path.parts[-3]}-{path.name}")
def test_a_stored_model_gives_its_old_answers(folder):
    expected = json.loads((folder.parents[1] / "answers.json").read_text())
    found = recsmith.load_model(folder, "cpu").suggest(expected["history"], k=3)
    assert found.items == expected[folder.name]["items"]
    assert found.scores == pytest.approx(expected[folder.name]["scores"], abs=1e-3)


def test_a_stored_run_still_compares():
    rows = json.loads((STORED / "version-1/results.json").read_text())["results"]
    means = {model["model"]: model["mean"] for model in recsmith.compare(STORED / "version-1")["models"]}
    assert means == pytest.approx({row["model"]: row["metrics"]["MRR"] for row in rows})


@pytest.mark.parametrize("quantizer", ["rq-kmeans", "rq-vae", "opq", "random"])
def test_a_stored_bundle_appends_as_it_did(quantizer):
    bundle = recsmith.SidBundle.load(STORED / "sids-1/bundles" / quantizer)
    table = recsmith.append_sids(bundle, STORED / "sids-1/vectors.parquet", refit=False)[0].table
    expected = json.loads((STORED / "sids-1/answers.json").read_text())[quantizer]
    assert {item: " ".join(map(str, sid)) for item, sid in sids_of(table).items()} == expected


def test_a_stored_fusion_gives_its_old_vectors(tmp_path):
    folder = STORED / "sids-1"
    recsmith.embed(folder / "items.parquet", tmp_path / "again.parquet", fusion=folder / "vectors.fusion")
    before, again = read_vectors(folder / "vectors.parquet"), read_vectors(tmp_path / "again.parquet")
    assert again.values == pytest.approx(before.values, abs=1e-4)
    assert (again.lineage, len(again.lineage.behaviour)) == (before.lineage, 1)
