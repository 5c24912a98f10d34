"""What an earlier version stored must open with the same answers. The folders hold generated data."""

import json
from pathlib import Path

import pytest

import recsmith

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
