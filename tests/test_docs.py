"""The manual's examples run as they are written, on a generated shop, and print what the manual shows.

The fenced blocks of a page are taken in order, in a folder that holds the example files:

- In a `sh` block, each line that starts with `recsmith` is run, with settings that make the models tiny.
- `python` blocks are run in one namespace. A block whose first line is a comment with a file's name is saved instead.
- A `text` block shows the standard output of the nearest example above it in the same section.

Shown and printed output must have the same words and whole numbers. Numbers with a decimal point, durations and the
widths of columns may differ, and `...` stands for any text.
"""

import importlib
import re
import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pytest

from recsmith.experiment.config import build_config
from recsmith.experiment.plan import check_names, make_plan
from tests.helpers import call, tiny_flags, write_empty_chart
from tests.manual_files import write_manual_files

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "benchmarks/README.md"]
DOCTEST_PAGES = {"api.md"}  # Its examples are the docstrings', which run as doctests.
QUICK_FLAGS = {"run": [*tiny_flags(), "--set", "max_epochs=1"], "embed": ["--set", "max_epochs=1"]}

BLOCK_OR_HEADING = re.compile(r"^```(\w*)\n(.*?)^```|^#+ ([^\n]*)", re.DOTALL | re.MULTILINE)
FILE_NAME = re.compile(r"# ([\w-]+\.\w+)\n")
DURATION = re.compile(r"\b\d[\d.]* (?:ms|s|seconds?|minutes?)\b")
DECIMAL = re.compile(r"[-+]?\d[\d,]*\.\d+")


@dataclass(frozen=True)
class Block:
    """A fenced block of a page or, with the language "heading", a heading."""

    language: str
    text: str


def parse_blocks(markdown):
    blocks = []
    for language, code, heading in BLOCK_OR_HEADING.findall(markdown):
        blocks.append(Block("heading", heading) if heading else Block(language, code))
    return blocks


def read_blocks(page):
    return parse_blocks(page.read_text(encoding="utf-8"))


def parse_commands(script):
    """Return the arguments of each line that calls recsmith."""
    lines = script.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("recsmith ")]


def is_example(block):
    return block.language == "python" or (block.language == "sh" and bool(parse_commands(block.text)))


def normalise(output):
    """Replace what may vary from one run to the next."""
    output = DURATION.sub("<duration>", output)
    output = DECIMAL.sub("<decimal>", output)
    return " ".join(output.replace("─", " ").split())


def matches(shown, printed):
    pattern = ".*".join(re.escape(part.strip()) for part in normalise(shown).split("..."))
    return re.fullmatch(pattern, normalise(printed)) is not None


def run_commands(script, capsys):
    printed = ""
    for command in parse_commands(script):
        if command[0] == "serve":
            run_until_listening(command, capsys)
            continue
        # A saved fusion is applied as it is, and refuses settings.
        flags = [] if "--fusion" in command else QUICK_FLAGS.get(command[0], [])
        outcome = call(capsys, *command, *flags)
        assert outcome.status == 0, f"recsmith {shlex.join(command)} failed:\n{outcome.err}"
        printed += outcome.out
    return printed


def run_until_listening(command, capsys):
    """Open the model and a free port, and return where the server would start to wait for requests."""
    with mock.patch("uvicorn.Server.run") as run:
        outcome = call(capsys, *command, "--port", 0)
    assert (outcome.status, run.call_count) == (0, 1), outcome.err


def run_python(code, namespace, capsys):
    capsys.readouterr()
    exec(code, namespace)
    return capsys.readouterr().out


def check_examples(blocks, capsys):
    namespace = {"__name__": "__main__"}
    printed = None
    for block in blocks:
        file_name = FILE_NAME.match(block.text)
        if block.language == "heading":
            printed = None
        elif file_name:
            Path(file_name[1]).write_text(block.text, encoding="utf-8")
            importlib.invalidate_caches()
        elif block.language == "python":
            printed = run_python(block.text, namespace, capsys)
        elif is_example(block):
            printed = run_commands(block.text, capsys)
        elif block.language == "text" and printed is not None:
            assert matches(block.text, printed), f"The page shows:\n{block.text}\nThe example prints:\n{printed}"


def name_page(page):
    return page.relative_to(ROOT).as_posix()


@pytest.fixture(scope="module")
def example_files(tmp_path_factory):
    return write_manual_files(tmp_path_factory.mktemp("manual"))


@pytest.fixture
def _in_example_folder(example_files, tmp_path, monkeypatch):
    folder = shutil.copytree(example_files, tmp_path / "work")
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("RECSMITH_CACHE", str(example_files.parent / "manual-cache"))
    # Drawing the reports' charts would take a third of the time, and tests/report checks them.
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", write_empty_chart)
    yield
    for module in folder.glob("*.py"):
        sys.modules.pop(module.stem, None)


PAGES_WITH_EXAMPLES = [
    page for page in PAGES if page.name not in DOCTEST_PAGES and any(map(is_example, read_blocks(page)))
]


@pytest.mark.usefixtures("_in_example_folder")
@pytest.mark.parametrize("page", PAGES_WITH_EXAMPLES, ids=name_page)
def test_the_examples_of_a_page_run_and_print_what_it_shows(page, capsys):
    check_examples(read_blocks(page), capsys)


@pytest.mark.usefixtures("_in_example_folder")
@pytest.mark.parametrize(
    ("page", "right", "wrong"),
    [
        ("online.md", "exposures  clicks", "exposures  orders"),
        ("online.md", "450     117", "450     118"),
        ("online.md", "--control old", "--control nobody"),
        ("data.md", "test targets new to training      0\n", ""),
    ],
)
def test_a_page_with_one_mistake_fails(page, right, wrong, capsys):
    markdown = (ROOT / "docs" / page).read_text(encoding="utf-8")
    assert right in markdown
    with pytest.raises(AssertionError, match=r"The page shows|failed:"):
        check_examples(parse_blocks(markdown.replace(right, wrong)), capsys)


@pytest.mark.usefixtures("_in_example_folder")
def test_a_saved_block_can_be_imported_and_the_output_of_python_is_checked(capsys):
    examples = [Block("python", "# greeting.py\nWORD = 'hello'\n"), Block("python", "from greeting import WORD\n")]
    examples.append(Block("python", "print(WORD)\n"))
    check_examples([*examples, Block("text", "hello\n")], capsys)
    with pytest.raises(AssertionError, match="The page shows"):
        check_examples([*examples, Block("text", "goodbye\n")], capsys)


@pytest.mark.parametrize(
    ("shown", "is_match"),
    [
        ("model  HR@10  training\n─────\nsasrec  -0.1  2.5 minutes\n400 users", True),
        ("model ... 400 users", True),
        ("model HR@10 training sasrec 0.5950 12 seconds", False),
        ("model HR@20 training sasrec 0.5950 12 seconds 400 users", False),
        ("model HR@10 training sasrec 0.5950 12 seconds 401 users", False),
        ("model HR@10 training sasrec nan 12 seconds 400 users", False),
        ("... 400 users ... sasrec ...", False),
    ],
)
def test_only_decimals_durations_and_spacing_may_vary(shown, is_match):
    assert matches(shown, "model HR@10 training\n──\nsasrec 0.5950 12 seconds\n400 users\n") == is_match


def list_anchors(page):
    headings = [block.text for block in read_blocks(page) if block.language == "heading"]
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=name_page)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        if anchor:
            assert anchor in list_anchors(target)


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


def test_the_config_in_the_manual_means_what_it_says(write, split):
    toml = next(block.text for block in read_blocks(ROOT / "docs/runs.md") if block.language == "toml")
    config = build_config(write(toml, "run.toml"))
    check_names(config)
    planned = make_plan(config, split, 0).models
    wide = planned["wide"].model.settings
    assert wide.dim == 256
    assert wide.patience == 5
    assert wide.max_length == 20
    assert planned["teacher"].base == "wide"
