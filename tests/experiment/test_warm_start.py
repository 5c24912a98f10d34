import polars as pl
import pytest

import recsmith
from tests.helpers import sids_of, tiny, tiny_flags, write_shop


@pytest.fixture(scope="module")
def earlier(shop):
    """The log before each user's last two events, and before some items were on sale."""
    events = shop.to_frame().filter(pl.col("split") == "train", ~pl.col("item_id").str.ends_with("7")).drop("split")
    vectors = pl.DataFrame({"item_id": shop.catalogue.ids, "embedding": shop.catalogue.vectors})
    return events, recsmith.load(events, embeddings=vectors).leave_one_out()


def test_weights_follow_their_items_and_new_items_get_sids(earlier, split):
    base = tiny("sasrec-content", max_epochs=10).fit(earlier[1])
    generator = tiny("generator").fit(earlier[1], base=base)
    still = {"max_epochs": 1, "learning_rate": 1e-9}
    warm_base = tiny("sasrec-content", **still).fit(split, start=base)
    warm = tiny("generator", **still).fit(split, base=warm_base, start=generator)
    history = base.catalogue.ids[:3]
    for before, after in ((base, warm_base), (generator, warm)):
        old = [item for item in after.suggest(history, 30).items if not item.endswith("7")][:10]
        assert len(set(old) & set(before.suggest(history, 10).items)) >= 7
    old = sids_of(generator.semantic_ids)
    new = sids_of(warm.semantic_ids)
    assert old.items() < new.items()
    assert len(set(new.values())) == len(new) == len(split.catalogue)


def test_a_run_starts_from_an_earlier_one_and_shows_how_much_sooner_it_converges(cli, earlier, shop, tmp_path):
    log, *_ = write_shop(shop, tmp_path)
    earlier[0].write_csv(tmp_path / "earlier.csv")
    flags = ["--models", "popularity,sasrec", *tiny_flags(), "--set", "max_epochs=10"]
    assert cli("run", tmp_path / "earlier.csv", *flags, "--out", tmp_path / "first").status == 0
    command = "run", log, *flags, "--warm-start", tmp_path / "first", "--out", tmp_path / "second"
    found = cli(*command, "--json").json
    assert {row["model"]: row["warm"] for row in found["results"]} == {
        "popularity": False,
        "sasrec": True,
        "sasrec-cold": False,
    }
    (pace,) = found["warm_start"]
    assert pace["warm"]["epoch"] < pace["cold"]["epoch"]
    assert "sooner" in cli(*command).out
    assert "Warm start" in (tmp_path / "second/report.html").read_text()

    backwards = "run", tmp_path / "earlier.csv", *flags, "--warm-start", tmp_path / "second"
    cli(*backwards, "--out", tmp_path / "third").refuses("held-out")
    cli(*command[:-1], tmp_path / "first").refuses("another --out")
    cli(*command[:-1], tmp_path / "third", "--models", "gru4rec").refuses("trained weights for none")
