import re
from pathlib import Path

from recsmith.experiment.config import build_config
from recsmith.experiment.plan import check_names, make_plan
from tests.helpers import write_shop

DOCS = Path(__file__).parents[1] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)


def test_the_python_page_runs(shop, tmp_path, monkeypatch, capsys):
    write_shop(shop, tmp_path)
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks("python.md", "python")), {})
    assert capsys.readouterr().out.count("NDCG@10") == 2


def test_the_config_in_the_manual_means_what_it_says(write, split):
    config = build_config(write(blocks("runs.md", "toml")[0], "run.toml"))
    check_names(config)
    stages = make_plan(config, split, 0).stages
    wide = stages["wide"].model.settings
    assert (wide.dim, wide.patience, wide.max_length, stages["teacher"].base) == (256, 5, 20, "wide")
