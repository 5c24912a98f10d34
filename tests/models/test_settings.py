"""Given settings, defaults that follow from the data, and the settings that identify a stored model."""

import json
import shutil
from pathlib import Path

import pytest
from pydantic import Field, create_model

import recsmith
from recsmith.evaluation.protocols import resolve_protocol
from recsmith.models.identity import ORIGINAL_SETTINGS
from recsmith.models.registry import KINDS
from tests.helpers import random_log, tiny
from tests.release.samples import RUN


@pytest.fixture(scope="module")
def long_histories():
    return random_log(users=5, items=200, length=120).leave_one_out()


def resolve(model, split, start=None):
    model.resolve_settings(split, None, start)
    return model


def compute_key(model, split, start=None):
    return resolve(model, split, start).cache_key(split, resolve_protocol("full"), 0, None, None)


@pytest.mark.parametrize("kind", ["sasrec", "gru4rec", "generator"])
def test_long_histories_get_less_dropout_and_another_layer_unless_they_are_given(split, long_histories, kind):
    for_short = resolve(KINDS[kind](), split).settings
    for_long = resolve(KINDS[kind](), long_histories).settings
    given = resolve(KINDS[kind](layers=1, dropout=0.5), long_histories).settings
    assert for_short == KINDS[kind]().settings
    assert (for_long.layers, for_long.dropout, for_long.input_dropout) == (2, 0.22, 0.27)
    assert (given.layers, given.dropout, given.input_dropout) == (1, 0.5, 0.27)


def test_a_clone_is_untrained_and_has_only_the_given_settings(long_histories):
    model = recsmith.SASRec(device="cpu", dim=8, max_epochs=1).fit(long_histories)
    clone = model.clone(seed=1, dim=16)
    assert model.given_settings == {"dim": 8, "max_epochs": 1}
    assert clone.given_settings == {"dim": 16, "max_epochs": 1, "seed": 1}
    assert clone.device_name == "cpu"
    assert clone.clone(device="auto").device_name == "auto"
    with pytest.raises(recsmith.InputError, match="not trained yet"):
        clone.suggest([])


@pytest.mark.parametrize("kind", ["bert4rec", "generator-lm"])
def test_a_part_can_narrow_the_limits_of_a_shared_setting(kind):
    with pytest.raises(recsmith.InputError, match="max_length = 1: Input should be greater than or equal to 2"):
        KINDS[kind](max_length=1)


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_lists_its_original_settings(kind):
    assert KINDS[kind].kind == kind
    assert {"seed"} <= ORIGINAL_SETTINGS[kind] <= KINDS[kind].settings_type.model_fields.keys()


def add_setting_to_sasrec(monkeypatch):
    extended = create_model("Later", __base__=recsmith.SASRec.settings_type, temperature=(float, Field(default=1.0)))
    monkeypatch.setattr(recsmith.SASRec, "settings_type", extended)


def test_a_new_setting_with_a_default_leaves_a_stored_run_usable(cli, tmp_path, monkeypatch):
    def read_files():
        return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.glob("models/*/*")}

    answers = json.loads((RUN / "answers.json").read_text())
    command = answers["command"].split()[1:]
    folder = Path(answers["default_folder"])
    monkeypatch.chdir(tmp_path)
    shutil.copytree(RUN, folder)
    for name in ("log.csv", "items.csv", "vectors.parquet"):
        (folder / name).rename(name)
    before = read_files()
    add_setting_to_sasrec(monkeypatch)

    assert Path(cli(*command, "--json").json["folder"]) == folder
    assert read_files() == before
    stored = recsmith.load_model(folder / "models/sasrec", "cpu")
    assert stored.settings.temperature == 1
    assert stored.suggest(answers["history"], k=3).items == answers["sasrec"]["items"]
    cli(*command, "--set", "sasrec.temperature=2", "--out", folder).refuses("a different sasrec", "temperature")


def test_a_new_setting_is_in_the_key_and_the_recipe_only_while_it_differs_from_its_default(split, monkeypatch):
    def identify(**settings):
        record = tiny("sasrec", max_epochs=1, **settings).fit(split).record
        return {record.key, record.recipe}

    before = identify()
    add_setting_to_sasrec(monkeypatch)
    assert identify() == before
    assert identify(temperature=1) == before
    assert identify(temperature=2).isdisjoint(before)


def test_a_new_setting_counts_whether_it_is_given_taken_from_a_warm_start_or_chosen_for_the_data(split, monkeypatch):
    add_setting_to_sasrec(monkeypatch)
    at_default = compute_key(recsmith.SASRec(), split)
    given = compute_key(recsmith.SASRec(temperature=2), split)
    assert given != at_default
    assert compute_key(recsmith.SASRec(), split, start=recsmith.SASRec()) == at_default
    assert compute_key(recsmith.SASRec(), split, start=recsmith.SASRec(temperature=2)) == given
    monkeypatch.setattr(recsmith.SASRec, "_choose_defaults", lambda *_: {"temperature": 2})
    assert compute_key(recsmith.SASRec(), split) == given


def test_changing_a_default_of_a_users_own_kind_changes_its_key(split):
    def define(dim):
        return type("Mine", (recsmith.SASRec,), {"kind": "mine", "defaults": {"dim": dim}})

    assert compute_key(define(8)(), split) != compute_key(define(16)(), split)
