"""The files that the examples of the manual and of the docstrings name, made from one generated shop."""

import shutil
from pathlib import Path

import numpy as np
import polars as pl

import recsmith
from recsmith.data.generated import generate_shop
from tests.forge_files import make_prompts
from tests.helpers import histories_of, write_shop

EXAMPLES = Path(__file__).parents[1] / "examples"
NEW_YEAR_2024 = 1_704_067_200
SECONDS_OF_LOG = 12 * 86_400


def write_manual_files(folder):
    """Fill an existing folder with the example files, and return it. The shop has 400 users and 150 items."""
    shop = generate_shop(users=400, items=150)
    write_shop(shop, folder)
    tables = _make_logs(shop) | _make_item_tables(shop) | {"exposures": _make_exposures()}
    for name, table in tables.items():
        table.write_csv(folder / f"{name}.csv")
    _write_sid_files(folder)
    prompts = make_prompts(histories_of(shop).values(), recsmith.SidBundle.load(folder / "sids").table)
    for name, table in zip(("prompts", "test-prompts"), prompts, strict=True):
        table.write_csv(folder / f"{name}.csv")
    shutil.copytree(EXAMPLES, folder / "examples")
    return folder


def _make_logs(shop):
    histories = shop.histories
    labelled = shop.to_frame()
    events = labelled.drop("split")
    train = labelled.filter(pl.col("split") == "train").drop("split")
    test = labelled.filter(pl.col("split") == "test").drop("split")
    # Every user's events are spread over the same days, so that a split by time tests every user.
    progress = (histories.positions + 0.5) / histories.lengths[histories.rows]
    timestamps = (NEW_YEAR_2024 + SECONDS_OF_LOG * progress).astype(int)
    negatives = shop.catalogue.ids[:9].to_frame("item_id")
    best_sellers = train.group_by("item_id").len("score").sort("score", "item_id").tail(20)
    return {
        "log": events.with_columns(timestamp=timestamps, rating=5),
        "searches": events.with_columns(timestamp=timestamps, query=shop.catalogue.titles.gather(histories.values)),
        "events": _make_shop_events(events.with_columns(timestamp=timestamps)),
        "train": train,
        "earlier": train,
        "test": test,
        "negatives": test.select("user_id").join(negatives, how="cross"),
        "truth": test.rename({"user_id": "query_id"}),
        "predictions": train.rename({"user_id": "query_id"}).with_columns(score=1),
        "scores": test.select(query_id="user_id").join(best_sellers, how="cross"),
    }


def _make_shop_events(views):
    """Half of the views lead to a cart, most carts to a purchase, and a few purchases to a refund."""
    random = np.random.default_rng(0)
    visit = pl.format("{}-{}", "user_id", (pl.col("timestamp") - NEW_YEAR_2024) // (4 * 86_400))
    devices = pl.Series(random.choice(["desktop", "phone"], len(views)))
    views = views.with_columns(visit=visit, device=devices, draw=random.random(len(views)))
    shares = {"view": 1, "cart": 0.5, "purchase": 0.35, "refund": 0.02}
    steps = [
        views.filter(pl.col("draw") < share).with_columns(pl.col("timestamp") + 60 * step, event=pl.lit(event))
        for step, (event, share) in enumerate(shares.items())
    ]
    return pl.concat(steps).sort("timestamp", "user_id").drop("draw")


def _make_item_tables(shop):
    ids = shop.catalogue.ids
    return {
        "pairs": pl.DataFrame({"item_id": ids[1:], "related_id": ids[:-1]}),
        "new-items": pl.DataFrame({"item_id": ["new"], "title": ["Polar tent"]}),
        "stock": pl.DataFrame(
            {"item_id": ids, "title": shop.catalogue.titles, "in_stock": np.arange(len(ids)) % 3 > 0}
        ),
        "gone": ids[:2].to_frame("item_id"),
    }


def _make_exposures():
    arms = ["new"] * 50 + ["old"] * 450
    clicked = np.random.default_rng(0).random(len(arms)) < 0.3
    return pl.DataFrame({"user_id": range(len(arms)), "arm": arms, "clicked": clicked})


def _write_sid_files(folder):
    recsmith.build_sids(folder / "vectors.parquet", levels="3x8", collisions="none").save(folder / "sids")
    recsmith.export_sids(folder / "sids", folder / "shop.index.json", layout="letter")
    pl.DataFrame({"item_id": ["a"], "SID": ["0,0,0"]}).write_csv(folder / "forge-sids.csv")
    (folder / "forge-output.jsonl").write_text('{"answer": "a", "_generated_text_": ["C0C8192C16384"]}\n')
