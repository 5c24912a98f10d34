import tracemalloc

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from recsmith import InputError, Popularity, evaluate
from recsmith.core.arrays import NO_ITEM, Ragged
from recsmith.core.hashing import derive_seed, hash_ids, mix
from recsmith.evaluation import evaluator
from recsmith.evaluation.negatives import draw_negatives
from tests.helpers import Scorer, dataset_of, random_log


@pytest.fixture(scope="module")
def wide():
    return random_log(users=600, items=1500, length=8).leave_one_out()


def plain_negatives(user, touched, items, count, seed):
    key = hash_ids(pl.Series([user]), derive_seed("negatives", seed))
    found = []
    while len(found) < min(count, items - len(set(touched))):
        item = int(mix(key)[0]) % items
        key = key + np.uint64(1)
        if item not in touched and item not in found:
            found.append(item)
    return sorted(found)


@given(
    st.lists(st.lists(st.integers(0, 11), max_size=12), min_size=1, max_size=5),
    st.integers(12, 40),
    st.integers(1, 15),
    st.integers(0, 3),
)
def test_negatives_equal_a_plain_draw_for_each_user_alone(touched, items, count, seed):
    users = [f"user {row}" for row in range(len(touched))]
    drawn = draw_negatives(pl.Series(users), Ragged.from_lists(touched), items, count, seed)
    for user, own, row in zip(users, touched, drawn, strict=True):
        assert sorted(row[row != NO_ITEM]) == plain_negatives(user, own, items, count, seed)


def test_negatives_are_uniform_and_frozen():
    users = pl.Series(map(str, range(4000)))
    drawn = draw_negatives(users, Ragged.from_lists([[0]] * 4000), 200, 20, seed=0)
    counts = np.bincount(drawn.ravel(), minlength=200)
    assert counts[0] == 0
    assert stats.chisquare(counts[1:]).pvalue > 0.01
    assert drawn[0, :5].tolist() == [18, 148, 73, 127, 2]


@pytest.mark.parametrize("constant", [0.0, -np.inf, np.inf])
@pytest.mark.parametrize("protocol", ["slmrec", "full", "forge"])
def test_a_constant_scorer_is_exactly_at_chance(wide, protocol, constant):
    items = len(wide.catalogue)
    result = evaluate(Scorer(wide.catalogue, lambda _: np.full(items, constant)), wide, protocol)
    rivals = {"slmrec": 1000, "full": items - 7, "forge": items}[protocol]
    assert result.per_query("HR@10") == pytest.approx(10 / rivals)
    assert result.per_query("MRR") == pytest.approx(np.mean(1 / np.arange(1, rivals + 1)))


@pytest.mark.parametrize("protocol", ["slmrec", "full", "forge"])
def test_ranks_equal_a_plain_count_whatever_the_chunks(wide, protocol, monkeypatch):
    items = len(wide.catalogue)
    model = Scorer(wide.catalogue, lambda history: np.random.default_rng(history).integers(300, size=items))
    monkeypatch.setattr(evaluator, "CHUNK_CELLS", 50_000)
    table = evaluate(model, wide, protocol).to_frame()
    for row in range(0, 600, 29):
        history = wide.test.queries.histories[row]
        target = wide.test.targets[row][0]
        rivals = set(range(items)) - {target} - (set(history) if protocol == "full" else set())
        if protocol == "slmrec":
            rivals = plain_negatives(wide.test.users[row], [*history, target], items, 999, 0)
        scores = model.function(history)
        theirs = scores[list(rivals)]
        assert table.row(row)[2:] == ((theirs > scores[target]).sum(), (theirs == scores[target]).sum())


def test_a_candidates_place_does_not_give_the_target_away(wide):
    class FavoursFirstPlaces(Scorer):
        def score(self, queries, candidates=None):
            return np.tile(-np.arange(candidates.shape[1]), (len(queries), 1))

    assert evaluate(FavoursFirstPlaces(wide.catalogue, None), wide).metrics["HR@10"] < 0.03


def test_a_repeated_target_is_a_counted_miss_unless_history_is_kept():
    split = dataset_of({"u": "aba", "v": "cde"}).leave_one_out()
    loves_a = Scorer(split.catalogue, lambda _: (split.catalogue.ids == "a").to_numpy())
    row = split.test.users.index_of("u")
    masked = evaluate(loves_a, split, "full")
    kept = evaluate(loves_a, split, "full", keep_seen=True)
    assert (masked.per_query("MRR")[row], masked.counts["masked_targets"]) == (0, 1)
    assert kept.per_query("MRR")[row] == 1
    assert evaluate(loves_a, split, "slmrec").counts == {"queries_short_of_negatives": 2}


def test_faulty_models_are_refused(wide, split):
    items = len(wide.catalogue)
    odd = wide.test.queries.histories[5].tolist()
    with pytest.raises(InputError, match=f"NaN score for query '{wide.test.users[5]}'"):
        evaluate(Scorer(wide.catalogue, lambda history: np.full(items, np.nan if history.tolist() == odd else 0)), wide)
    with pytest.raises(InputError, match="shape"):
        evaluate(Scorer(wide.catalogue, lambda _: np.zeros(3)), wide, "full")
    with pytest.raises(InputError, match="another catalogue"):
        evaluate(Popularity().fit(split), wide)


def test_memory_is_bounded_by_chunks():
    split = random_log(users=8000, items=20_000, length=5).leave_one_out()
    model = Popularity().fit(split)
    tracemalloc.start()
    evaluate(model, split, "full")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(split.test) * len(split.catalogue) * 8 / 8  # an eighth of the whole float64 table
