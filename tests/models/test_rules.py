"""The rules of thumb, which need no torch."""

import subprocess
import sys

import numpy as np
import pytest

import recsmith
from tests.helpers import dataset_of

WITHOUT_TORCH = """
import sys

import recsmith
from recsmith.data.generated import generated_shop
from recsmith.models.registry import KINDS, model_type

assert "sasrec" in KINDS and len(list(KINDS)) == len(KINDS)
split = generated_shop(users=100, items=50).leave_one_out()
for kind in ("popularity", "item-knn"):
    model_type(kind)().clone(device="cpu").fit(split, workspace=".").save(kind)
    model = recsmith.load_model(kind)
    recsmith.evaluate(model, split, "full")
    model.suggest(["item-1"])
assert "torch" not in sys.modules
"""


def test_rules_are_fitted_saved_loaded_and_run_without_torch(tmp_path):
    finished = subprocess.run([sys.executable, "-c", WITHOUT_TORCH], cwd=tmp_path, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr


def test_a_rule_still_has_a_device_and_refuses_a_bad_one():
    assert recsmith.Popularity(device="cpu").device.type == "cpu"
    with pytest.raises(recsmith.InputError, match="no device 'gpu'"):
        recsmith.Popularity(device="gpu")


def test_popularity_counts_training_events_only():
    split = dataset_of({"u": "aabzz", "v": "ab"}).leave_one_out()
    found = recsmith.Popularity().fit(split).suggest([])
    assert found.items == ["a", "b", "z"]
    assert found.scores == [3, 2, 0]


def test_item_knn_by_hand():
    split = dataset_of({"u": "abcyz", "v": "ab"}).leave_one_out()
    found = recsmith.ItemKNN(recency=0.5, damping=0.5).fit(split).suggest(["a", "b"])
    a_to_c = 2**-0.5 / np.sqrt(2 * 1)
    b_to_c = 1 / np.sqrt(2 * 1)
    assert found.items[0] == "c"
    assert found.scores[0] == pytest.approx(0.5 * a_to_c + b_to_c)
