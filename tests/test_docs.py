"""The manual's examples run as they are written, on a generated shop and with tiny models."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from recsmith.experiment.config import build_config
from recsmith.experiment.plan import check_names, make_plan
from tests.helpers import tiny_flags
from tests.manual_files import write_manual_files

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
QUICKLY = {"run": [*tiny_flags(), "--set", "max_epochs=1", "--test-users", 50], "embed": ["--set", "max_epochs=1"]}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text(encoding="utf-8"), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("recsmith ")]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_manual_files(tmp_path_factory.mktemp("manual"))


@pytest.fixture
def _among_the_files(files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "work"))
    monkeypatch.setenv("RECSMITH_CACHE", str(files.parent / "manual-cache"))


@pytest.mark.usefixtures("_among_the_files")
@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
def test_the_commands_of_a_page_run(page, cli):
    for command in commands(page):
        outcome = cli(*command, *([] if "--fusion" in command else QUICKLY.get(command[0], [])))
        assert outcome.status == 0, (command, outcome.err)


@pytest.mark.usefixtures("_among_the_files")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_the_python_of_a_page_runs(page, capsys):
    exec("\n".join(blocks(page, "python")), {})
    assert "NDCG@10" in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page].read_text(encoding="utf-8")):
        target = PAGES[page].parent / (file or page)
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_config_in_the_manual_means_what_it_says(write, split):
    config = build_config(write(blocks("runs.md", "toml")[0], "run.toml"))
    check_names(config)
    stages = make_plan(config, split, 0).stages
    wide = stages["wide"].model.settings
    assert (wide.dim, wide.patience, wide.max_length, stages["teacher"].base) == (256, 5, 20, "wide")
