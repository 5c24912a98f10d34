"""Everything public has a docstring with its parameters and an example, the examples run, and docs/api.md has them."""

import doctest
import inspect
import shutil
from pathlib import Path

import pytest
from typing_extensions import is_typeddict

import recsmith
from docs.make_api import list_methods, make_reference, parse_docstring, parse_entries
from tests.manual_files import write_manual_files


def list_public(name):
    """Yield an exported name's object and each of its methods, with a label."""
    value = getattr(recsmith, name)
    yield name, value
    if isinstance(value, type) and not is_typeddict(value):
        yield from ((f"{name}.{member_name}", member) for member_name, member in list_methods(value))


@pytest.fixture(scope="module")
def example_files(tmp_path_factory):
    return write_manual_files(tmp_path_factory.mktemp("examples"))


@pytest.fixture(scope="module")
def data(example_files):
    return recsmith.load(
        example_files / "log.csv", example_files / "items.csv", embeddings=example_files / "vectors.parquet"
    )


@pytest.mark.parametrize("name", recsmith.__all__)
def test_a_public_name_is_documented(name):
    for label, value in list_public(name):
        summary, sections = parse_docstring(value)
        assert summary.endswith("."), label
        is_alias = "another name" in summary
        if inspect.isfunction(value) and not is_alias:
            parameters = set(inspect.signature(value).parameters) - {"self", "cls"}
            described = {entry.lstrip("*") for entry in parse_entries(sections.get("Args", ""))}
            assert parameters <= described, label
    exported = getattr(recsmith, name)
    assert is_typeddict(exported) or "Example" in parse_docstring(exported)[1]


@pytest.mark.parametrize("name", [name for name in recsmith.__all__ if not is_typeddict(getattr(recsmith, name))])
def test_the_examples_of_a_public_name_run(name, example_files, data, tmp_path, monkeypatch):
    monkeypatch.setenv("RECSMITH_CACHE", str(example_files.parent / "examples-cache"))
    for label, value in list_public(name):
        if ">>>" not in value.__doc__:
            continue
        monkeypatch.chdir(shutil.copytree(example_files, tmp_path / label))
        names = {"__name__": "example", "recsmith": recsmith, "data": data, "split": data.leave_one_out()}
        example = doctest.DocTestParser().get_doctest(value.__doc__, names, label, None, None)
        report = []
        result = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE).run(
            example, out=report.append
        )
        assert result.failed == 0, "".join(report)


def test_the_reference_is_up_to_date():
    stored = (Path(__file__).parents[1] / "docs/api.md").read_text(encoding="utf-8")
    assert stored == make_reference(), "Run `make docs`."
