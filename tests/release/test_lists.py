"""Today's code offers all that each release did. It may offer more."""

import builtins
import json
from pathlib import Path

import pytest

import recsmith
from tests.release import interface, outputs

_POSITIONAL = ("positional_only", "positional_or_keyword")


@pytest.fixture(params=sorted((Path(__file__).parent / "lists").iterdir()), ids=lambda folder: folder.name)
def released(request):
    return lambda name: json.loads((request.param / f"{name}.json").read_text())


@pytest.fixture(scope="module")
def models():
    return interface.stored_models()


@pytest.fixture(scope="module")
def printed(tmp_path_factory):
    return outputs.json_list(tmp_path_factory.mktemp("outputs"))


def _parsed(parameters):
    found = {}
    for place, text in enumerate(parameters):
        head, _, default = text.partition("=")
        kind, name = head.split()
        found[kind if kind.startswith("var_") else name] = (place, kind, default)
    return found


def signature_faults(before, now):
    """Why a call that suited the old parameters might not suit the new."""
    old = _parsed(before)
    new = _parsed(now)
    for name, (place, kind, default) in old.items():
        if name not in new:
            yield f"{name} is gone"
            continue
        new_place, new_kind, new_default = new[name]
        if new_kind not in (kind, "positional_or_keyword") or (kind in _POSITIONAL and new_place != place):
            yield f"{name} has moved"
        if default and new_default != default:
            yield f"the default of {name} was {default}"
    for name, (_, kind, default) in new.items():
        if name not in old and not kind.startswith("var_") and not default:
            yield f"{name} is new and has no default"


@pytest.mark.parametrize(
    ("now", "fits"),
    [
        (["positional_or_keyword a", "positional_or_keyword b=1", "keyword_only c=2"], True),
        (["positional_or_keyword a", "positional_or_keyword c=2", "positional_or_keyword b=1"], False),
        (["positional_or_keyword a", "positional_or_keyword b=1", "keyword_only c"], False),
        (["positional_or_keyword a", "positional_or_keyword b=2"], False),
        (["positional_or_keyword a", "keyword_only b=1"], False),
        (["positional_or_keyword a"], False),
    ],
)
def test_a_signature_may_only_gain_optional_parameters(now, fits):
    faults = list(signature_faults(["positional_or_keyword a", "positional_or_keyword b=1"], now))
    assert (not faults) == fits


def _python_faults(path, entry, owners):
    owner, _, name = path.rpartition(".")
    holder = owners.get(owner) if owner else recsmith
    if entry.get("on_class"):
        holder = type(holder)
    if not hasattr(holder, name):
        yield "it is gone"
        return
    value = getattr(holder, name)
    if not owner and name != "__version__" and name not in recsmith.__all__:
        yield "it is not in __all__"
    if "parameters" in entry:
        yield from signature_faults(entry["parameters"], interface.parameters(value))
    for base in entry.get("bases", ()):
        if not issubclass(value, getattr(builtins, base, None) or getattr(recsmith, base)):
            yield f"it is no longer a {base}"
    if not owner and name in owners and not isinstance(owners[name], value):
        yield "recsmith gives instances of another class"


def test_python_names_members_and_signatures(released, models):
    owners = interface.instances(models)
    entries = released("python").items()
    assert [f"{path}: {fault}" for path, entry in entries for fault in _python_faults(path, entry, owners)] == []


def test_models_quantizers_protocols_and_their_settings(released, models, tmp_path):
    now = interface.settings_list(models, tmp_path)
    before = released("settings")
    assert {name: now.get(name, "<gone>") for name in before} == before


def _flag_fits(old, new):
    if not old:
        return True
    return (
        new["takes_value"] == old["takes_value"]
        and new["repeats"] >= old["repeats"]
        and new["required"] <= old["required"]
        and (old["required"] or new["default"] == old["default"])
        and (not new["choices"] or (old["choices"] and set(old["choices"]) <= set(new["choices"])))
    )


def test_commands_arguments_and_flags(released):
    now = interface.command_list()
    before = released("commands")
    assert [name for name in before if name not in now] == []
    assert {name: now[name] for name, entry in before.items() if not _flag_fits(entry, now[name])} == {}
    required = [name for name, entry in now.items() if entry.get("required") and name not in before]
    assert [name for name in required if name.partition(" --")[0].partition(" argument")[0] in before] == []


def test_json_keys(released, printed):
    assert [
        f"{name}: {key}" for name, keys in released("json").items() for key in keys if key not in printed[name]
    ] == []
