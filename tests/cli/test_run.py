import json
import shutil
import subprocess
import sys
import time

import polars as pl
import pytest

from recsmith.experiment.runner import Run
from tests.helpers import tiny_flags, write_shop

RECSMITH = [sys.executable, "-m", "recsmith"]
RULES = ("popularity", "transitions", "content-knn", "transitions-content")
"""The generated shop has no times and no repeats to feed the other rules."""
DEFAULT_MODELS = (*RULES, "sasrec", "sasrec-content", "hybrid", "generator", "teacher", "slmrec")


@pytest.fixture(scope="module")
def arguments(shop, tmp_path_factory):
    return ["run", *write_shop(shop, tmp_path_factory.mktemp("shop")), *tiny_flags(), "--device", "cpu"]


@pytest.fixture(scope="module")
def finished(arguments, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    done = subprocess.run(
        [*RECSMITH, *arguments, "--out", folder, "--json"], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    assert (
        done.stderr.index("The table so far") < done.stderr.index("The report so far") < done.stderr.index("an epoch")
    )
    assert "Leaving out trending: the log has no times" in done.stderr
    return folder, json.loads(done.stdout)["results"]


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "run")


def test_the_default_run_fills_its_folder(finished):
    folder, rows = finished
    expected = [(model, protocol) for model in DEFAULT_MODELS for protocol in ("slmrec", "full", "forge")]
    assert [(row["model"], row["protocol"]) for row in rows] == expected
    assert json.loads((folder / "results.json").read_text())["results"] == rows
    assert {row["selected_by"] for row in rows[3:]} == {"validation MRR under slmrec"}
    assert not list(folder.glob("work/checkpoint*"))
    for row in rows[3:]:
        assert min(row["train_seconds"], row["inference_seconds"], row["parameters"], row["latency_seconds"]) > 0
    ranks = pl.read_parquet(folder / "ranks/sasrec.full.parquet")
    assert (ranks["better"] < 10).mean() == pytest.approx(rows[expected.index(("sasrec", "full"))]["metrics"]["HR@10"])


def test_running_again_trains_and_tests_nothing(cli, arguments, finished, copy, monkeypatch):
    monkeypatch.setattr(Run, "_train", None)
    monkeypatch.setattr(Run, "_load", None)
    assert cli(*arguments, "--out", copy, "--json").json["results"] == finished[1]


def test_a_killed_run_ends_as_an_unbroken_one(cli, arguments, finished, tmp_path):
    with subprocess.Popen([*RECSMITH, *arguments, "--out", tmp_path], stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (
            (tmp_path / "ranks/sasrec.forge.parquet").exists() and list(tmp_path.glob("work/check*"))
        ):
            time.sleep(0.005)
        process.kill()
    assert 3 <= len(json.loads((tmp_path / "results.json").read_text())["results"]) < len(finished[1])
    resumed = cli(*arguments, "--out", tmp_path, "--json")
    assert [row["metrics"] for row in resumed.json["results"]] == [row["metrics"] for row in finished[1]]
    for model in DEFAULT_MODELS:
        weights = f"models/{model}/weights.safetensors"
        assert (tmp_path / weights).read_bytes() == (finished[0] / weights).read_bytes()


def test_there_is_a_report_while_the_language_models_train(cli, arguments, copy, monkeypatch):
    train = Run._train
    reports = []

    def reading_first(run, planned):
        model = train(run, planned)
        reports.append((copy / "report.html").read_text(encoding="utf-8"))
        return model

    monkeypatch.setattr(Run, "_train", reading_first)
    outcome = cli(*arguments, "--out", copy, "--models", "sasrec,student", "--protocols", "slmrec")
    assert "The report so far" in outcome.err
    assert ["Still to come: student." in report for report in reports] == [True]
    assert "Still to come" not in (copy / "report.html").read_text(encoding="utf-8")


def test_a_different_run_replaces_nothing_unasked(cli, arguments, copy):
    before = (copy / "results.json").read_text()
    again = [*arguments, "--out", copy, "--models", "sasrec"]
    cli(*again, "--seed", "1").refuses("seed was 0, now 1", "--overwrite")
    cli(*again, "--set", "sasrec.dim=16").refuses("dim was 32, now 16")
    cli(*again, "--protocols", "full").refuses("first protocol")
    assert (copy / "results.json").read_text() == before

    assert cli(*again, "--set", "sasrec.dim=16", "--overwrite", "--json").json["results"][0]["config"]["dim"] == 16
    assert len(json.loads((copy / "results.json").read_text())["results"]) == 3 * len(DEFAULT_MODELS)
    (copy / "notes.txt").write_text("mine")
    assert cli(*again, "--seed", "1", "--overwrite").status == 0
    assert [path.name for path in (copy / "models").iterdir()] == ["sasrec"]
    assert (copy / "notes.txt").read_text() == "mine"


def test_someone_elses_folder_is_left_alone(cli, arguments, write, tmp_path):
    mine = write("mine", "models/a.txt")
    cli(*arguments, "--out", tmp_path, "--overwrite").refuses("not a run folder")
    assert mine.read_text() == "mine"


@pytest.mark.parametrize("model", DEFAULT_MODELS)
def test_recommend_reproduces_the_tables_figure(cli, finished, shop, tmp_path, model):
    events = shop.to_frame()
    events.filter(pl.col("split") != "test").write_csv(tmp_path / "histories.csv")
    events.filter(split="test").write_csv(tmp_path / "truth.csv")
    folder = finished[0] / "models" / model
    out = tmp_path / "lists.parquet"
    assert cli("recommend", folder, "--histories", tmp_path / "histories.csv", "--k", 100, "--out", out).status == 0
    scored = cli("score", out, "--truth", tmp_path / "truth.csv", "--json").json["metrics"]
    row = next(row for row in finished[1] if (row["model"], row["protocol"]) == (model, "full"))
    assert scored["NDCG@10"] == pytest.approx(row["metrics"]["NDCG@10"], abs=1e-3)


def test_recommend_speaks_raw_ids(cli, finished, shop):
    outcome = cli("recommend", finished[0] / "models/slmrec", "--history", "item-1, item-2,gone", "--k", 3, "--json")
    titles = dict(zip(shop.catalogue.ids, shop.catalogue.titles, strict=True))
    assert outcome.json["titles"] == [titles[item] for item in outcome.json["items"]]
    assert len(set(outcome.json["items"]) - {"item-1", "item-2"}) == 3
    assert "'gone'" in outcome.err
    cli("recommend", finished[0], "--history", "item-1").refuses("models/sasrec")


def test_a_user_with_too_few_negatives_is_noted(cli, write, tmp_path):
    log = write("user,item\n" + "".join(f"u,{item}\n" for item in "abcd"))
    printed = cli("run", log, "--models", "popularity", "--out", tmp_path / "run").out
    for shown in ((tmp_path / "run/report.html").read_text(encoding="utf-8"), printed):
        assert "1 users have fewer such items" in shown


@pytest.mark.parametrize(
    ("file", "before", "after", "words"),
    [
        ("results.json", b'"format_version": 1', b'"format_version": 99', "Upgrade recsmith"),
        ("results.json", b'"intervals"', b'"x"', "damaged"),
        ("results.json", b'"results": [', b'"results": 3, "x": [', "damaged"),
        ("results.json", b"}", b"", "damaged"),
        ("ranks/popularity.slmrec.parquet", b"PAR1", b"", "damaged"),
        ("ranks/popularity.slmrec.parquet", b"better", b"bitter", "damaged"),
    ],
)
def test_a_damaged_or_newer_run_folder_is_named(cli, write, tmp_path, file, before, after, words):
    command = "run", write("user,item\nu,a\nu,b\nu,c\n"), "--models", "popularity", "--out", tmp_path / "run"
    assert cli(*command).status == 0
    (tmp_path / "run" / file).write_bytes((tmp_path / "run" / file).read_bytes().replace(before, after))
    for outcome in (cli(*command), cli("compare", tmp_path / "run")):
        outcome.refuses(file, words)


def test_the_demo_needs_no_network_and_says_that_it_is_generated(cli, tmp_path, monkeypatch):
    def refuse(*_):
        pytest.fail("the demo used the network")

    monkeypatch.setattr("socket.socket.connect", refuse)
    monkeypatch.setattr("socket.getaddrinfo", refuse)
    printed = cli("demo", "--out", tmp_path).out
    for expected in ("generated data", str(tmp_path / "report.html"), "recsmith run ", *DEFAULT_MODELS):
        assert expected in printed
    mrr = [row["metrics"]["MRR"] for row in cli("demo", "--out", tmp_path, "--json").json["results"][::3]]
    assert min(mrr[1:]) > 2 * mrr[0]
