"""Time the generator at FORGE's beam widths, on a generated 3x8192 table of a million items."""

import time

import numpy as np
import polars as pl

import recsmith

ITEMS = 1_000_000
USERS = 5_000
HISTORY_LENGTH = 22
K = 1000
BATCHED_USERS = 512
SINGLE_REQUESTS = 20


def make_split() -> recsmith.Split:
    """Return a random log over a catalogue with random SIDs."""
    random = np.random.default_rng(0)
    codes = {f"code_{level}": random.integers(8192, size=ITEMS) for level in range(3)}
    sids = pl.DataFrame({"item_id": np.arange(ITEMS)} | codes)
    users = np.arange(USERS).repeat(HISTORY_LENGTH)
    log = pl.DataFrame({"user_id": users, "item_id": random.integers(ITEMS, size=len(users))})
    return recsmith.load(log, sids=sids, all_items=True).leave_one_out()


def main() -> None:
    split = make_split()
    model = recsmith.Generator(item_features=False, beam_widths=(300, 600, 1200), max_epochs=1, validation_users=50)
    model.fit(split, "full")
    queries = split.test.queries.take(slice(BATCHED_USERS))
    model.recommend(queries.take(slice(64)), K, keep_seen=True)  # This warms up.

    started = time.perf_counter()
    ranking = model.recommend(queries, K, keep_seen=True)
    users_a_second = BATCHED_USERS / (time.perf_counter() - started)

    started = time.perf_counter()
    for row in range(SINGLE_REQUESTS):
        model.recommend(queries.take(slice(row, row + 1)), K, keep_seen=True)
    request_seconds = (time.perf_counter() - started) / SINGLE_REQUESTS

    items_a_user = np.count_nonzero(ranking.items >= 0) / BATCHED_USERS
    print(f"{users_a_second:,.0f} users a second; {1000 * request_seconds:.1f} ms for one request")
    print(f"{items_a_user:,.0f} items a user; {model.record.parameters:,} parameters")


if __name__ == "__main__":
    main()
