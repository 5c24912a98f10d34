"""Neither times nor a refit nor the hybrid's use of validation lets the test reach a model."""

import numpy as np
import polars as pl
import pytest

import recsmith
from tests.helpers import write_empty_chart

MODELS = ["popularity", "trending", "repeat", "transitions", "content-knn", "transitions-content", "hybrid"]
USERS = 600
ITEMS = 100
EVENTS = 6
START = 10**9
CUTOFFS = [START + 600_000, START + 800_000]


def make_events(seed):
    """Items and times are uniform and independent, so nothing can be learned."""
    random = np.random.default_rng(seed)
    events = {
        "user_id": np.repeat(np.arange(USERS), EVENTS),
        "item_id": random.integers(ITEMS, size=USERS * EVENTS),
        "timestamp": START + random.choice(10**6, size=USERS * EVENTS, replace=False),
    }
    return pl.DataFrame(events).sort("user_id", "timestamp")


def run(events, kind, refit, out):
    vectors = pl.DataFrame({"item_id": range(ITEMS), "embedding": np.random.default_rng(1).normal(size=(ITEMS, 8))})
    options = {"split": "time", "cutoffs": CUTOFFS} if kind == "time" else {}
    data = recsmith.load(events, embeddings=vectors, **options)
    protocol = recsmith.Protocol("recall", ["Recall@10"], "Recall@10", keep_seen=True)
    settings = {"hybrid": {"base": "none", "trees": 20}}
    return recsmith.run(data, MODELS, protocols=protocol, refit=refit, settings=settings, out=out)


def change_the_test(events, kind):
    """Give every test event another item, and a later time."""
    is_test = pl.col("timestamp") >= CUTOFFS[1] if kind == "time" else pl.col("user_id").is_last_distinct()
    return events.with_columns(
        item_id=pl.when(is_test).then((pl.col("item_id") + 37) % ITEMS).otherwise("item_id"),
        timestamp=pl.when(is_test).then(pl.col("timestamp") + 123_456).otherwise("timestamp"),
    )


def read_weights(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.safetensors")}


@pytest.mark.parametrize("refit", [False, True], ids=["plain", "refit"])
@pytest.mark.parametrize("kind", ["leave-one-out", "time"])
def test_models_are_at_chance_and_blind_to_the_test(kind, refit, tmp_path, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", write_empty_chart)
    events = make_events(0)
    result = run(events, kind, refit, tmp_path / "one")
    chance = 10 / ITEMS
    for row in result["results"]:
        margin = 3.5 * np.sqrt(chance * (1 - chance) / row["queries"])
        assert row["metrics"]["Recall@10"] == pytest.approx(chance, abs=margin), row["model"]
        assert result["validation"]["scores"][row["model"]] == pytest.approx(chance, abs=margin), row["model"]

    other = run(change_the_test(events, kind), kind, refit, tmp_path / "other")
    assert [row["metrics"] for row in other["results"]] != [row["metrics"] for row in result["results"]]
    assert (other["chosen"], other["validation"]) == (result["chosen"], result["validation"])
    assert [row["details"] for row in other["results"]] == [row["details"] for row in result["results"]]
    weights = read_weights(tmp_path / "one")
    assert len(weights) >= len(MODELS)
    assert read_weights(tmp_path / "other") == weights
