"""A message names arguments for a Python caller, and on the command line only flags that the command has."""

import ast
import re
from pathlib import Path

import pytest
from typer.main import get_command

import recsmith
from recsmith.cli.main import app
from recsmith.cli.messages import list_offered, name_flags

SOURCE = Path(recsmith.__file__).parent
PRINTED_BY = {
    "experiment/command_line.py": ["run"],
    "report/embedding.py": ["embed"],
    "report/sids.py": ["sid build", "sid inspect", "sid sweep", "sid append"],
}
"""The files outside `cli` that may name a flag without its command, and the commands that print what they write."""
ONLY_IN_PYTHON = {"--base", "--list-length", "--on", "--users"}


def list_texts(node):
    """Yield each text under a node that is not a docstring. An f-string is one text, with X for each value."""
    if isinstance(node, ast.JoinedStr):
        yield "".join(part.value if isinstance(part, ast.Constant) else "X" for part in node.values)
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                yield from list_texts(part.value)
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        for child in ast.iter_child_nodes(node):
            yield from list_texts(child)


def list_commands(command, name=""):
    yield name, command
    for word, each in getattr(command, "commands", {}).items():
        yield from list_commands(each, f"{name} {word}".strip())


COMMANDS = {name: each for name, each in list_commands(get_command(app)) if not hasattr(each, "commands")}
OFFERED = {name: list_offered(command) for name, command in COMMANDS.items()}
EVERY_FLAG = {flag: flag for offered in OFFERED.values() for flag in offered}
TEXTS = [
    (path.relative_to(SOURCE).as_posix(), text)
    for path in sorted(SOURCE.rglob("*.py"))
    if path != SOURCE / "cli/messages.py"
    for text in list_texts(ast.parse(path.read_text(encoding="utf-8")))
    if "`" in text or "--" in text
]
WITH_ITS_COMMAND = re.compile(rf"`(?:recsmith )?({'|'.join(COMMANDS)}) ([^`]*)`")


def find_flags(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text))


def find_bare_flags(text):
    return find_flags(WITH_ITS_COMMAND.sub("", text))


def list_flags(name):
    return {flag for each in COMMANDS[name].params for flag in (*each.opts, *each.secondary_opts)}


@pytest.mark.parametrize(
    ("written", "printed"),
    [
        ("Give `min_rating=` or `log=`.", "Give --min-rating or --log."),
        ("`overwrite=True`, `refit=False`", "--overwrite, --no-refit"),
        ("`split='time'` and `k=(1, 5, 10)`", "--split time and --k 1,5,10"),
        ("`time_column='Order Date'`", "--time-column 'Order Date'"),
        ("`allocation={'a': 'b'}`", "--allocation a=b"),
        ("`reading(encoding=)`, `scaling(shard_rows=)`", "--encoding, --shard-rows"),
        ("`append_sids()`", "`recsmith sid append`"),
        ("`full` is a=b, and `save()` is no command", "`full` is a=b, and `save()` is no command"),
    ],
)
def test_arguments_become_flags(written, printed):
    assert name_flags(written, EVERY_FLAG) == printed


@pytest.mark.parametrize(
    ("command", "written", "printed"),
    [
        ("score", "Full. Choose a disk with `scaling(scratch=)` or `out=`.", "Full. Choose a disk with --scratch."),
        ("sid sweep", "Too large. Lower `scaling(shard_rows=)`. Or wait.", "Too large. Or wait."),
        ("online", "It exists. Pass `overwrite=True`, or choose a name.", "It exists. Choose a name."),
        ("online", "It exists. Choose a name, or pass `overwrite=True`.", "It exists. Choose a name."),
        ("online", "a.csv has no text; use `text_columns=`.", "a.csv has no text. Call the column of text title."),
        ("online", "Too late for `cutoffs=`.", "Too late for cutoffs."),
        ("data", "In use. Choose another `out=`.", "In use. Choose another --export."),
        ("run", "No room. Use `levels='3x8'`.", "No room. Use --set levels=3x8."),
        ("embed", "No text. Give `items=`.", "No text. Give ITEMS."),
    ],
)
def test_advice_is_fitted_to_the_command(command, written, printed):
    assert name_flags(written, OFFERED[command]) == printed


def test_one_fault_is_worded_for_each_caller(cli, write):
    log = write("user,item\nu,a\n")
    with pytest.raises(recsmith.InputError, match="`rating_column=`"):
        recsmith.load(log, min_rating=4)
    cli("data", log, "--min-rating", 4).refuses("--rating-column")


def test_advice_follows_the_command_that_is_running(cli, write):
    items = write("item_id,price\na,3\n", "items.csv")
    assert "--text-columns" in cli("data", write("user,item\nu,a\n"), "--items", items).err
    advice = cli("sid", "inspect", write("item_id,code_0\na,0\nb,0\n"), "--items", items).err
    assert "title" in advice
    assert "--text-columns" not in advice


@pytest.mark.parametrize("command", COMMANDS)
def test_no_message_of_the_library_names_a_flag_that_the_command_lacks(command):
    """Every message is tried under every command, whether or not that command can come to it today."""
    messages = [text for _, text in TEXTS if re.search("`[a-zX_(]+=", text)]
    assert len(messages) > 100
    for text in messages:
        printed = name_flags(text.replace("`X=", "`user_column="), OFFERED[command])
        assert find_bare_flags(printed) - find_flags(text) <= list_flags(command), text
        assert not re.search("`[a-z_(]+=", printed), text


def test_every_argument_in_a_message_is_a_flag_of_some_command():
    arguments = re.findall(r"`(?:reading\(|scaling\()?([a-z_]+)=", " ".join(text for _, text in TEXTS))
    named = {"--" + name.replace("_", "-") for name in arguments}
    assert len(named) > 30
    assert named - EVERY_FLAG.keys() - ONLY_IN_PYTHON == set()


def test_a_flag_that_is_named_with_its_command_is_one_of_that_command():
    named = [match for _, text in TEXTS for match in WITH_ITS_COMMAND.findall(text)]
    assert len(named) > 10
    assert [(command, rest) for command, rest in named if find_flags(rest) - list_flags(command)] == []


def test_a_flag_that_is_named_alone_is_one_of_the_commands_that_print_it():
    faults = []
    for file, text in TEXTS:
        if file.startswith("cli/"):
            own = [name for name, each in COMMANDS.items() if each.callback.__module__.endswith(f".{Path(file).stem}")]
            allowed = {"--help", "--version"}.union(*map(list_flags, own or COMMANDS))
        else:
            allowed = set.intersection(*map(list_flags, PRINTED_BY[file])) if file in PRINTED_BY else set()
        faults += [(file, flag) for flag in find_bare_flags(text) - allowed]
    assert faults == []


def test_every_command_and_flag_has_help():
    for _, command in list_commands(get_command(app)):
        assert command.help
        assert [each.name for each in command.params if not (each.help or "").endswith(".")] == []
