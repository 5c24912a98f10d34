"""A user's own model, metric and protocol, in a run from Python and from the command line."""

import importlib
import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import recsmith
from tests.helpers import TINY, tiny_flags, write_shop

MODULE = """
import numpy as np
import recsmith

FITS = []


class Recent:
    def __init__(self, window=2):
        self.window = window

    def fit(self, split, seed):
        FITS.append((split, seed))
        self.counts = np.random.default_rng(seed).random((len(split.catalogue),) * 2) / 2
        for history in split.train.tolist():
            np.add.at(self.counts, (history[:-1], history[1:]), 1)

    def score(self, queries, candidates=None):
        scores = np.array([self.counts[row].sum(axis=0) for row in queries.histories.tail(self.window).tolist()])
        return scores if candidates is None else np.take_along_axis(scores, candidates, axis=1)


class Saved(Recent):
    def save(self, folder):
        np.savez(folder / "model.npz", counts=self.counts, window=self.window)

    @classmethod
    def load(cls, folder):
        stored = np.load(folder / "model.npz")
        model = cls(int(stored["window"]))
        model.counts = stored["counts"]
        return model


class Halving(recsmith.Metric):
    def at_rank(self, rank):
        return 0.5 ** (rank - 1)


SAMPLED = recsmith.Protocol("sampled", ["HR@5", Halving()], selects_on="Halving", negatives=20, percent=True)
"""


@pytest.fixture
def mine(tmp_path, monkeypatch):
    """The user's module, in the working folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "mine.py").write_text(MODULE)
    yield importlib.import_module("mine")
    del sys.modules["mine"]


def list_keys(value, path=""):
    if isinstance(value, dict):
        return {key for name, each in value.items() for key in list_keys(each, f"{path}.{name}")} | {path}
    return {key for each in value for key in list_keys(each, f"{path}[]")} if isinstance(value, list) else {path}


def get_row(result, model, protocol):
    return next(row for row in result["results"] if (row["model"], row["protocol"]) == (model, protocol))


@pytest.mark.parametrize("seeds", [[0], [0, 1]])
def test_run_returns_what_the_command_prints(cli, shop, tmp_path, seeds):
    log, _, items, _, vectors = write_shop(shop, tmp_path)
    flags = ["--items", items, "--embeddings", vectors, "--models", "popularity,sasrec", "--set", "dim=8"]
    flags += ["--set", "max_epochs=1", "--seed", ",".join(map(str, seeds))]
    printed = cli("run", log, *flags, "--out", tmp_path / "command", "--json").json
    data = recsmith.load(log, items, embeddings=vectors)
    models = {"popularity": "popularity", "sasrec": recsmith.SASRec(dim=8)}
    returned = recsmith.run(data, models, out=tmp_path / "python", seed=seeds, settings={"max_epochs": 1, "dim": 64})

    assert json.loads(json.dumps(returned)) == returned
    assert list_keys(returned) == list_keys(printed)
    for key in ("metrics", "fingerprints", "config"):
        assert [row[key] for row in returned["results"]] == [row[key] for row in printed["results"]]


def test_objects_keep_their_own_settings_and_are_bases_by_name(shop, tmp_path):
    models = {
        "sasrec": recsmith.SASRec(dim=8),
        "other": recsmith.SASRec(),
        "small": recsmith.Student(layers=1),
    }
    settings = TINY | {"max_epochs": 1, "small": {"base": "sasrec"}}
    result = recsmith.run(shop, models, out=tmp_path, protocols="full", settings=settings)
    assert [row["config"].get("dim") for row in result["results"]] == [8, 32, None]
    assert get_row(result, "small", "full")["base"] == "sasrec"
    assert "SASRec(dim=8)" in result["command"]
    with pytest.raises(recsmith.InputError, match="not trained yet"):
        models["sasrec"].suggest([])


def test_own_parts_reach_the_table_the_report_and_compare(cli, mine, shop, split, tmp_path):
    log, *_ = write_shop(shop, tmp_path)
    flags = ["--models", "popularity,mine:Recent", "--set", "Recent.window=3", "--metrics", "mine:Halving,HR@7"]
    printed = cli("run", log, *flags, "--protocols", "full,mine:SAMPLED", "--out", "run").out
    for shown in (printed, (tmp_path / "run/report.html").read_text(encoding="utf-8")):
        assert all(word in shown for word in ("Recent", "Halving", "HR@7", "sampled", "against 20 items"))

    by_hand = mine.Recent(3)
    by_hand.fit(split, 0)
    scores = by_hand.score(split.test.queries)
    scores[split.test.queries.histories.rows, split.test.queries.histories.values] = -1
    better = (scores > scores[np.arange(len(scores)), split.test.targets.values][:, None]).sum(axis=1)
    # compare is not given the metric's code, and finds its values in the run.
    compared = cli("compare", "run", "--protocol", "full", "--metric", "Halving", "--json").json
    assert compared["models"][0]["model"] == compared["baseline"] == "Recent"
    assert compared["models"][0]["mean"] == pytest.approx(np.mean(0.5**better))
    assert (
        recsmith.compare("run", "full", mine.Halving())["models"]
        == recsmith.compare("run", "full", "Halving")["models"]
    )
    assert recsmith.compare("run", "sampled")["metric"] == "Halving"
    cli("compare", "run", "--metric", "Halved").refuses("no metric 'Halved'", "Halving")


def test_the_installed_command_finds_a_module_in_the_working_folder_and_rules_need_no_torch(mine, shop, tmp_path):
    log, *_ = write_shop(shop, tmp_path)
    # -P leaves the working folder off the path, as an installed command does.
    command = [sys.executable, "-P", "-X", "importtime", "-m", "recsmith", "run", log, "--out", "run"]
    command += ["--models", "popularity,item-knn,mine:Recent", "--set", "neighbours=9"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "Recent" in done.stdout
    assert "matplotlib" in imported
    assert "torch" not in imported


def test_an_own_model_never_sees_the_test(mine, shop, split):
    recsmith.run(shop, [mine.Recent()], out="run", protocols="full")
    seen, _ = mine.FITS[0]
    assert len(seen.test) == 0
    assert seen.train.tolist() == split.train.tolist()
    assert seen.validation.touched.tolist() == split.test.queries.histories.tolist()
    with pytest.raises(recsmith.InputError, match="no test queries"):
        recsmith.evaluate(recsmith.Popularity().fit(seen), seen)


def test_each_seed_and_stage_fits_a_copy(mine, shop):
    model = mine.Recent()
    moments = np.random.default_rng(0).integers(1000, size=len(shop.users))[shop.histories.rows]
    events = shop.to_frame().drop("split").with_columns(timestamp=moments + 200 * shop.histories.positions)
    result = recsmith.run(recsmith.load(events, split="stages"), [model], out="run", seed=[3, 4], protocols="forge")
    assert [(split.name, seed) for split, seed in mine.FITS] == [(f"S{n}", seed) for n in (1, 2, 3) for seed in (3, 4)]
    assert len({row["metrics"]["HR@20"] for row in result["results"]}) > 3
    assert vars(model) == {"window": 2}


def test_a_finished_model_is_fitted_again_only_if_it_may_have_changed(mine, shop, tmp_path):
    def count_fits(model, **options):
        before = len(mine.FITS)
        recsmith.run(shop, {"own": model}, out="run", **{"protocols": "full"} | options)
        return len(mine.FITS) - before

    assert [count_fits(mine.Recent()), count_fits(mine.Recent())] == [1, 0]
    assert not (tmp_path / "run/models").exists()
    assert count_fits(mine.Recent(), metrics=[mine.Halving()]) == 0
    assert count_fits(mine.Recent(), protocols=["full", "forge"]) == 1
    assert count_fits(mine.Recent(), overwrite=True) == 1
    with pytest.raises(recsmith.InputError, match=r"'window': 2.*'window': 5.*`overwrite=True`"):
        count_fits(mine.Recent(5))

    (tmp_path / "mine.py").write_text(MODULE + "# edited\n")
    assert [count_fits(mine.Recent()), count_fits(mine.Recent())] == [1, 0]
    opaque = mine.Recent()
    opaque.table = np.ones(3)
    assert [count_fits(opaque), count_fits(opaque)] == [1, 1]


def test_a_saved_model_resumes_and_recommends(cli, mine, shop):
    recsmith.run(shop, {"own": mine.Saved()}, out="run", protocols="full")
    recsmith.run(shop, {"own": mine.Saved()}, out="run", protocols=["full", "forge"])
    assert len(mine.FITS) == 1
    expected = recsmith.load_model("run/models/own", model_class=mine.Saved).suggest(["item-1"], 3).items
    command = ["recommend", "run/models/own", "--history", "item-1", "--k", 3]
    assert cli(*command, "--model-class", "mine:Saved", "--json").json["items"] == expected
    cli(*command).refuses("Saved", "--model-class")
    cli(*command, "--model-class", "mine:Recent").refuses("saved by the class Saved")


def test_a_metric_is_added_to_finished_rows_from_their_ranks(mine, shop, split):
    recsmith.run(shop, ["popularity", "item-knn"], out="run", protocols="full")
    recsmith.run(shop, ["popularity"], out="run", protocols="full", metrics=[mine.Halving(), "HR@7"])
    stored = recsmith.run(shop, ["item-knn"], out="run", protocols="full")["results"][0]
    expected = recsmith.evaluate(
        recsmith.load_model("run/models/item-knn"), split, "full", metrics=[mine.Halving, "HR@7"]
    )
    assert stored["metrics"] == expected.metrics


def test_a_metric_past_the_beam_has_the_generator_tested_again(shop, tmp_path):
    options = {"out": tmp_path, "protocols": "full", "settings": TINY | {"max_epochs": 1, "beam_width": 10}}
    narrow = recsmith.run(shop, ["generator"], **options)["results"][0]
    wide = recsmith.run(shop, ["generator"], metrics=["HR@140"], **options)["results"][0]
    assert (narrow["beam_width"], wide["beam_width"]) == (10, 140)
    assert wide["train_seconds"] == narrow["train_seconds"]
    assert wide["metrics"]["HR@140"] > 0.95


def test_an_own_protocol_selects_and_is_stored_with_its_rows(mine, shop):
    row = recsmith.run(shop, ["item-knn"], out="run", protocols=mine.SAMPLED)["results"][0]
    assert row["selected_by"] == "validation Halving under sampled"
    assert row["protocol_definition"] == {
        "name": "sampled",
        "metrics": ["HR@5", "Halving"],
        "selects_on": "Halving",
        "negatives": 20,
        "keep_seen": False,
        "percent": True,
    }

    harder = replace(mine.SAMPLED, negatives=50)
    recsmith.run(shop, ["item-knn"], out="harder", protocols=harder)
    with pytest.raises(recsmith.InputError, match="different protocols called sampled"):
        recsmith.compare(["run", "harder"])
    with pytest.raises(recsmith.InputError, match="negatives was 20, now 50"):
        recsmith.run(shop, ["popularity"], out="run", protocols=harder)
    recsmith.run(shop, ["popularity"], out="run", protocols=harder, overwrite=True)
    assert [model["model"] for model in recsmith.compare("run")["models"]] == ["popularity"]


class OnlyScores:
    def score(self, queries, candidates=None):
        pass


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"models": [OnlyScores()]}, "has no fit method"),
        ({"models": {"mine": OnlyScores}}, "is a class"),
        ({"models": []}, "is empty"),
        ({"models": [recsmith.ItemKNN(), recsmith.ItemKNN(window=1)]}, "would be called item-knn"),
        ({"models": {"a": "popularity", "A": "popularity"}}, "would share a folder"),
        ({"models": {"../up": "popularity"}}, "will name a folder"),
        ({"models": ["no.such:Model"]}, "cannot be imported"),
        ({"settings": {"min_rating": 4}}, r"Pass it to `load\(\)`"),
        ({"settings": {"keep_seen": True}}, "as an argument"),
        ({"metrics": ["MAP"]}, "no metric 'MAP'"),
        ({"protocols": recsmith.Protocol("full", ["MRR"], "MRR", negatives=5)}, "name of a built-in protocol"),
    ],
)
def test_faulty_arguments_are_refused_before_any_work(shop, tmp_path, options, words):
    with pytest.raises(recsmith.InputError, match=words):
        recsmith.run(shop, out=tmp_path / "run", **options)
    assert not (tmp_path / "run/results.json").exists()


def test_settings_must_fit_an_own_class(cli, mine, write):
    command = ["run", write("user,item\nu,a\nu,b\nu,c\n"), *tiny_flags(), "--models"]
    cli(*command, "mine:Recent", "--set", "Recent.windows=1").refuses("unexpected keyword argument 'windows'")
    cli(*command, "mine:Missing").refuses("mine:Missing cannot be imported")
    cli(*command, "mine:Recent,student", "--set", "student.base=Recent").refuses("student is built on")
