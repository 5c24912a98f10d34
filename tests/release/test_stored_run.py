"""A run folder that a release wrote is found, resumed and extended, and nothing in it is trained again."""

import json
import shutil
from pathlib import Path

import pytest

from tests.release.samples import RUN

ANSWERS = json.loads((RUN / "answers.json").read_text())
COMMAND = ANSWERS["command"].split()[1:]
FOLDER = Path(ANSWERS["default_folder"])


@pytest.fixture(autouse=True)
def _as_the_command_left_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(RUN, FOLDER)
    for name in ("log.csv", "items.csv", "vectors.parquet"):
        (FOLDER / name).rename(name)


def _files():
    """With the time of writing, since training again with the same seed may give the same bytes."""
    paths = [*FOLDER.glob("models/*/*"), *FOLDER.glob("ranks/*")]
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}


def _rows():
    return [json.dumps(row) for row in json.loads((FOLDER / "results.json").read_text())["results"]]


def test_the_same_command_finds_its_folder_and_trains_nothing(cli):
    files = _files()
    rows = _rows()
    printed = cli(*COMMAND, "--json").json
    assert Path(printed["folder"]) == FOLDER
    assert len(printed["results"]) == len(rows) == 16
    assert _files() == files
    assert _rows() == rows
    assert (FOLDER / "report.html").exists()


def test_new_models_join_the_stored_ones(cli):
    files = _files()
    rows = _rows()
    variants = ["--set", "wide.kind=sasrec", "--set", "wide.dim=16", "--set", "pupil.kind=slmrec"]
    printed = cli(*COMMAND, *variants, "--models", "wide,pupil", "--out", FOLDER, "--json").json
    assert {row["model"]: row["base"] for row in printed["results"]} == {"wide": None, "pupil": "teacher"}
    assert _files().items() > files.items()
    assert _rows()[: len(rows)] == rows

    compared = cli("compare", FOLDER, "--json").json
    stored = {folder.name for folder in RUN.glob("models/*")}
    assert {model["model"] for model in compared["models"]} == {*stored, "wide", "pupil"}


def test_a_new_seed_counts_as_a_repeat_of_the_stored_model(cli):
    assert cli(*COMMAND, "--models", "sasrec", "--seed", "1", "--out", "again").status == 0
    compared = cli("compare", FOLDER, "again", "--json").json
    assert {model["model"]: len(model["by_seed"]) for model in compared["models"]}["sasrec"] == 2


def test_a_stored_run_is_a_warm_start(cli):
    printed = cli(*COMMAND, "--models", "sasrec", "--warm-start", FOLDER, "--out", "warm", "--json").json
    assert {row["model"]: row["warm"] for row in printed["results"]} == {"sasrec": True, "sasrec-cold": False}
