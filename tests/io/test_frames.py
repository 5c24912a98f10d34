"""Data frames go wherever a file does."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

import recsmith
from tests.helpers import clustered, histories_of, sids_of

frame_types = pytest.mark.parametrize("frame", [pl.DataFrame, pd.DataFrame, pl.LazyFrame])


@frame_types
def test_load_takes_frames(frame):
    times = [datetime(2024, 1, day, tzinfo=UTC) for day in (3, 1, 2, 4)]
    log = frame({"Customer": ["u", "u", "u", "u"], "SKU": [3, 1, 2, None], "Order date": times})
    vectors = frame({"item_id": [1, 2, 3], "embedding": [[1.0, 0.0], [0.0, 1.0], [1.0, 1.0]]})
    data = recsmith.load(log, frame({"sku": [1], "title": ["One"]}), embeddings=vectors)
    assert histories_of(data) == {"u": ["1", "2", "3"]}
    assert data.provenance.dropped == {"no_item": 1}
    assert data.catalogue.titles.drop_nulls().to_list() == ["One"]
    assert data.catalogue.vectors.shape == (3, 2)
    with pytest.raises(recsmith.InputError, match="the log frame: found no user column"):
        recsmith.load(vectors)


@frame_types
def test_score_and_the_sid_functions_take_frames(frame):
    run = frame({"query_id": [1, 1], "item_id": ["a", "b"], "score": [1, 2]})
    truth = frame({"query_id": [1], "item_id": ["a"]})
    assert recsmith.score(run, truth).metrics["MRR"] == 0.5
    ids, values = clustered(40)
    bundle = recsmith.build_sids(frame({"item_id": ids, "embedding": values.tolist()}), levels="2x4")
    assert sids_of(bundle.table) == sids_of(recsmith.build_sids((ids, values), levels="2x4").table)
    assert recsmith.inspect_sids(frame(bundle.table.to_frame().to_dict(as_series=False)))["items"] == 40


def test_pandas_frames_as_people_have_them():
    log = pd.DataFrame(
        {"item_id": [71053, "85123A", np.nan], "notes": [{"gift": True}, ["late"], None]},
        index=pd.Index(["u", "u", "u"], name="user_id"),
    )
    items = pd.DataFrame({"item_id": ["71053"], "kind": pd.Categorical(["White lantern"])})
    vectors = pd.DataFrame({"item_id": ["71053", "85123A"], "embedding": list(np.eye(2))})
    data = recsmith.load(log, items, embeddings=vectors)
    assert histories_of(data) == {"u": ["71053", "85123A"]}
    assert data.provenance.dropped == {"no_item": 1}
    assert data.catalogue.titles.drop_nulls().to_list() == ["White lantern"]
    assert data.catalogue.vectors.shape == (2, 2)


def test_what_is_no_table_is_refused():
    with pytest.raises(recsmith.InputError, match="not as a list"):
        recsmith.load([("u", "a")])
    with pytest.raises(recsmith.InputError, match="same name"):
        recsmith.load(pd.DataFrame([["u", "a", "b"]], columns=["user", "item", "item"]))
