"""The manual's examples run as they are written, on a generated shop and with tiny models."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import recsmith
from recsmith.experiment.config import build_config
from recsmith.experiment.plan import check_names, make_plan
from tests.helpers import tiny_flags, write_shop

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
QUICKLY = {"run": [*tiny_flags(), "--set", "max_epochs=1", "--test-users", 50], "embed": ["--set", "max_epochs=1"]}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text(encoding="utf-8"), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("recsmith ")]


@pytest.fixture(scope="module")
def files(shop, tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    random = np.random.default_rng(0)
    write_shop(shop, folder)
    shutil.copytree(ROOT / "examples", folder / "examples")
    events = shop.to_frame()
    ids = shop.catalogue.ids
    moments = 1704067200 + 86400 * 12 * (shop.histories.positions + 0.5) / shop.histories.lengths[shop.histories.rows]
    train, test = (events.filter(pl.col("split") == part).drop("split") for part in ("train", "test"))
    arms = pl.DataFrame(
        {"user_id": range(500), "arm": ["new"] * 50 + ["old"] * 450, "clicked": random.random(500) < 0.3}
    )
    for name, table in {
        "log": events.drop("split").with_columns(timestamp=moments.astype(int), rating=5),
        "searches": events.drop("split").with_columns(query=shop.catalogue.titles.gather(shop.histories.values)),
        "train": train,
        "earlier": train,
        "test": test,
        "negatives": test.select("user_id").join(ids[:9].to_frame("item_id"), how="cross"),
        "truth": test.rename({"user_id": "query_id"}),
        "predictions": train.rename({"user_id": "query_id"}).with_columns(score=1),
        "pairs": pl.DataFrame({"item_id": ids[1:], "related_id": ids[:-1]}),
        "new-items": pl.DataFrame({"item_id": ["new"], "title": ["Polar tent"]}),
        "gone": ids[:2].to_frame("item_id"),
        "exposures": arms,
        "forge-sids": pl.DataFrame({"item_id": ["a"], "SID": ["0,0,0"]}),
    }.items():
        table.write_csv(folder / f"{name}.csv")
    (folder / "forge-output.jsonl").write_text('{"answer": "a", "_generated_text_": ["C0C8192C16384"]}\n')
    recsmith.build_sids(folder / "vectors.parquet", levels="3x8", collisions="none").save(folder / "sids")
    recsmith.export_sids(folder / "sids", folder / "shop.index.json", layout="letter")
    return folder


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
