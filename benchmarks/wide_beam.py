"""The generator's speed at FORGE's beam widths, on a generated 3x8192 table of a million items."""

import time

import numpy as np
import polars as pl

import recsmith

ITEMS = 1_000_000
USERS = 5_000
LENGTH = 22
TIMED = 512
random = np.random.default_rng(0)
codes = {f"code_{level}": random.integers(8192, size=ITEMS) for level in range(3)}
log = pl.DataFrame({"user_id": np.arange(USERS).repeat(LENGTH), "item_id": random.integers(ITEMS, size=USERS * LENGTH)})
split = recsmith.load(log, sids=pl.DataFrame({"item_id": np.arange(ITEMS)} | codes), all_items=True).leave_one_out()
settings = {"item_features": False, "beam_widths": (300, 600, 1200), "max_epochs": 1, "validation_users": 50}
model = recsmith.Generator(**settings).fit(split, "full")

queries = split.test.queries.take(slice(TIMED))
model.recommend(queries.take(slice(64)), 1000, keep_seen=True)
started = time.perf_counter()
found = model.recommend(queries, 1000, keep_seen=True)
seconds = time.perf_counter() - started
started = time.perf_counter()
for row in range(20):
    model.recommend(queries.take(slice(row, row + 1)), 1000, keep_seen=True)
alone = (time.perf_counter() - started) / 20
print(f"{TIMED / seconds:,.0f} users a second; {1000 * alone:.1f} ms for one request")
print(f"{(found.items >= 0).sum(axis=1).mean():,.0f} items a user; {model.record.parameters:,} parameters")
