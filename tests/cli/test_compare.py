import numpy as np
import polars as pl
import pytest

import recsmith
from recsmith.evaluation.statistics import paired_difference
from recsmith.experiment.config import build_config
from recsmith.experiment.study import run_splits
from recsmith.parallel.process_group import SINGLE_PROCESS
from tests.helpers import random_log, tiny_flags


def run(dataset, folder, *assignments):
    config = build_config(assignments=[*tiny_flags()[1::2], "models=popularity,sasrec", *assignments])
    return run_splits(dataset, config, folder, False, SINGLE_PROCESS)[0]


@pytest.fixture(scope="module")
def study(shop, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    return folder, run(shop, folder, "seeds=[0, 1]", "wide.kind=sasrec", "wide.dim=48", "models=popularity,sasrec,wide")


def test_differences_seeds_and_slices_follow_from_the_ranks(cli, study):
    folder, documents = study
    found = cli("compare", folder, "--baseline", "sasrec", "--metric", "MRR", "--json").json
    tables = {
        name: [pl.read_parquet(folder / f"seed-{seed}/ranks/{name}.slmrec.parquet") for seed in (0, 1)]
        for name in ("sasrec", "wide")
    }
    values = {
        name: np.mean([1 / (table["better"].to_numpy() + 1) for table in both], axis=0) for name, both in tables.items()
    }
    by_seeds = [
        np.array([1 / (table["better"].to_numpy() + 1) for table in tables[name]]) for name in ("wide", "sasrec")
    ]
    test = paired_difference(*by_seeds)
    wide = found["differences"][1]
    assert (wide["model"], wide["against"]) == ("wide", "sasrec")
    assert (wide["low"], wide["high"], wide["p_value"]) == pytest.approx((test.low, test.high, test.p_value))
    assert found["differences"][0]["p_holm"] == pytest.approx(2 * found["differences"][0]["p_value"], abs=0)

    by_seed = [document["results"][3]["metrics"]["MRR"] for document in documents]
    assert found["models"][1]["seed_sd"] == pytest.approx(np.std(by_seed, ddof=1))
    for name, bands in found["slices"].items():
        assert sum(band["queries"] for band in bands) == found["queries"]
        inside = tables["wide"][0][name].is_between(bands[-1]["from"], bands[-1]["to"]).to_numpy()
        assert bands[-1]["values"]["wide"] == pytest.approx(values["wide"][inside].mean())


def test_the_default_baseline_is_chosen_on_validation(study):
    found = recsmith.compare(study[0], all_pairs=False)
    assert found["baseline"] == max(found["models"][1:], key=lambda model: model["validation_score"])["model"]
    assert len(recsmith.compare(study[0], "forge", all_pairs=True)["differences"]) == 3


@pytest.mark.parametrize(
    ("style", "mark"), [("terminal", "sd over seeds"), ("markdown", "| wide |"), ("latex", r"\toprule")]
)
def test_formats(cli, study, style, mark):
    assert mark in cli("compare", study[0], "--format", style).out


def test_the_plot(cli, study, tmp_path):
    assert cli("compare", study[0], "--plot", tmp_path / "plot.svg").status == 0
    assert ">wide</text>" in (tmp_path / "plot.svg").read_text()
    cli("compare", study[0], "--plot", tmp_path / "plot.svg").refuses("--overwrite")


def test_one_name_with_other_settings_is_another_model(study, shop, tmp_path):
    run(shop, tmp_path, "sasrec.dim=8")
    models = {model["model"]: len(model["by_seed"]) for model in recsmith.compare([study[0], tmp_path])["models"]}
    assert models == {"popularity": 2, "sasrec": 2, "wide": 2, f"sasrec ({tmp_path})": 1}


@pytest.mark.parametrize(
    ("setting", "protocol", "words"),
    [
        ("negatives_seed=1", "slmrec", "different negatives (negatives_seed 0 against negatives_seed 1)"),
        ("keep_seen=true", "full", "different candidates"),
        ("test_users=50", "forge", "different numbers of test users"),
        ("protocols=forge", "full", "do not all have results under full"),
    ],
)
def test_runs_that_do_not_compare_are_refused(cli, study, shop, tmp_path, setting, protocol, words):
    run(shop, tmp_path, "models=popularity", setting)
    cli("compare", study[0], tmp_path, "--protocol", protocol).refuses(words)


def test_runs_on_other_data_are_refused(cli, study, tmp_path):
    run(random_log(20, 20, 5), tmp_path, "models=popularity")
    cli("compare", study[0], tmp_path).refuses("different data", "100 interactions")
