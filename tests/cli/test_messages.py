"""A message names arguments for a Python caller, and flags for the command line."""

import ast
import re
from pathlib import Path

import pytest
from typer.main import get_command

import recsmith
from recsmith.cli.main import app
from recsmith.cli.messages import name_flags

SOURCE = Path(recsmith.__file__).parent
MAY_NAME_FLAGS = ("cli/", "report/", "experiment/command_line.py", "data/audit.py", "sid/verdict.py")
"""These print for the command line, or word the advice that is stored with results and shown in reports."""


def list_messages():
    """Yield each text in the source that is not a docstring, with its file."""
    for path in SOURCE.rglob("*.py"):
        tree = ast.parse(path.read_text(encoding="utf-8"))
        docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
                yield path.relative_to(SOURCE).as_posix(), node.value


def list_commands(command):
    yield command
    for each in getattr(command, "commands", {}).values():
        yield from list_commands(each)


def find_flags(text):
    return re.findall(r"(?<![\w-])--[a-z][a-z-]*", text)


@pytest.mark.parametrize(
    ("written", "printed"),
    [
        ("Give `min_rating=` or `log=`.", "Give --min-rating or --log."),
        ("`overwrite=True`, `refit=False`", "--overwrite, --no-refit"),
        ("`split='time'` and `k=(1, 5, 10)`", "--split time and --k 1,5,10"),
        ("`time_column='Order Date'`", "--time-column 'Order Date'"),
        ("`reading(encoding=)`, `scaling(shard_rows=)`", "--encoding, --shard-rows"),
        ("`append_sids()`", "`recsmith sid append`"),
        ("`full` is a=b, and `fit()` is no command", "`full` is a=b, and `fit()` is no command"),
    ],
)
def test_arguments_become_flags(written, printed):
    assert name_flags(written) == printed


def test_one_fault_is_worded_for_each_caller(cli, write):
    log = write("user,item\nu,a\n")
    with pytest.raises(recsmith.InputError, match="`rating_column=`"):
        recsmith.load(log, min_rating=4)
    cli("data", log, "--min-rating", 4).refuses("--rating-column")


def test_no_message_of_the_library_names_a_flag():
    found = [(file, text) for file, text in list_messages() if find_flags(text) and not file.startswith(MAY_NAME_FLAGS)]
    assert found == []


def test_every_argument_in_a_message_is_a_flag_of_some_command():
    flags = {flag for command in list_commands(get_command(app)) for each in command.params for flag in each.opts}
    only_in_python = {"--base", "--on", "--users"}
    named = {
        flag for file, text in list_messages() if file != "cli/messages.py" for flag in find_flags(name_flags(text))
    }
    assert len(named) > 30
    assert named - flags - only_in_python == set()


def test_every_command_and_flag_has_help():
    for command in list_commands(get_command(app)):
        assert command.help
        assert [each.name for each in command.params if not (each.help or "").endswith(".")] == []
