import json
import math
from itertools import permutations

import numpy as np
import pytest
import pytrec_eval
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import recsmith
from recsmith.evaluation.metrics import per_query
from recsmith.evaluation.ranks import count_ranks
from recsmith.evaluation.statistics import holm, interval, paired_difference


def plain_metrics(order, targets, k):
    hits = [place for place, item in enumerate(order, 1) if item in targets]
    ideal = sum(1 / math.log2(place + 1) for place in range(1, min(k, len(targets)) + 1))
    return {
        f"HR@{k}": float(any(place <= k for place in hits)),
        f"Recall@{k}": sum(place <= k for place in hits) / len(targets),
        f"NDCG@{k}": sum(1 / math.log2(place + 1) for place in hits if place <= k) / ideal,
        "MRR": 1 / hits[0] if hits else 0.0,
    }


def over_every_order_of_ties(scores, targets, k):
    outcomes = [
        plain_metrics(sorted(shuffled, key=lambda item: -scores[item]), targets, k)
        for shuffled in permutations(range(len(scores)))
    ]
    return {name: np.mean([outcome[name] for outcome in outcomes]) for name in outcomes[0]}


tied_scores = st.lists(st.sampled_from([-np.inf, -0.0, 0.0, 1.0, np.inf]), min_size=1, max_size=6)
some_targets = st.sets(st.integers(0, 6), min_size=1)


@given(tied_scores, some_targets, st.integers(1, 8))
def test_ties_earn_their_mean_over_every_order(scores, targets, k):
    target_scores = np.array([scores[item] if item < len(scores) else np.nan for item in targets])
    ranks = count_ranks(np.array([scores]), np.zeros(len(targets), np.int64), target_scores)
    for name, expected in over_every_order_of_ties(scores, targets, k).items():
        assert per_query(ranks, name) == pytest.approx([expected]), name


@given(tied_scores, some_targets, st.integers(1, 8))
def test_scored_files_follow_the_same_rule(write, scores, targets, k):
    run = write("query_id,item_id,score\n" + "".join(f"q,{item},{score}\n" for item, score in enumerate(scores)))
    truth = write("query_id,item_id\n" + "".join(f"q,{item}\n" for item in targets), "truth.csv")
    assert recsmith.score(run, truth, k=[k]).metrics == pytest.approx(over_every_order_of_ties(scores, targets, k))


@pytest.mark.parametrize("seed", range(3))
def test_random_rankings_equal_pytrec_eval(write, seed):
    random = np.random.default_rng(seed)
    scores = random.random((60, 50))
    targets = [sorted(random.choice(55, random.integers(1, 6), replace=False).tolist()) for _ in scores]
    run = {
        f"q{query:02}": {str(item): float(score) for item, score in enumerate(row)} for query, row in enumerate(scores)
    }
    qrels = {query: {str(item): 1 for item in items} for query, items in zip(run, targets, strict=True)}
    names = {"MRR": "recip_rank"}
    for ours, theirs in {"HR": "success", "Recall": "recall", "NDCG": "ndcg_cut"}.items():
        names |= {f"{ours}@{k}": f"{theirs}_{k}" for k in (1, 5, 10)}
    peer = pytrec_eval.RelevanceEvaluator(qrels, set(names.values())).evaluate(run)

    query = np.repeat(np.arange(60), [len(each) for each in targets])
    items = np.concatenate(targets)
    ranks = count_ranks(scores, query, np.where(items < 50, scores[query, items % 50], np.nan))
    lists = [{"query_id": name, "items": sorted(row, key=row.get, reverse=True)} for name, row in run.items()]
    truth = write("query_id,item_id\n" + "".join(f"{name},{item}\n" for name, row in qrels.items() for item in row))
    from_file = recsmith.score(write("\n".join(map(json.dumps, lists)), "run.jsonl"), truth)
    for ours, theirs in names.items():
        expected = [peer[name][theirs] for name in run]
        assert per_query(ranks, ours) == pytest.approx(expected), ours
        assert from_file.per_query(ours) == pytest.approx(expected), ours


def test_the_interval_of_hits_is_wilsons():
    for hits in (0, 3, 50):
        expected = stats.binomtest(hits, 50).proportion_ci(method="wilson")
        assert interval((np.arange(50) < hits).astype(float)) == pytest.approx(tuple(expected))


def test_intervals_cover_the_truth_95_times_in_100():
    random = np.random.default_rng(0)
    values = 1 / np.arange(1, 51)
    bounds = np.array([interval(random.choice(values, 400)) for _ in range(2000)])
    assert 0.93 < np.mean((bounds[:, 0] <= values.mean()) & (values.mean() <= bounds[:, 1])) < 0.97


def test_paired_differences_equal_scipys():
    first, second = np.random.default_rng(0).random((2, 40))
    ours = paired_difference(first, second)
    theirs = stats.ttest_rel(first, second)
    assert (ours.low, ours.high, ours.p_value) == pytest.approx((*theirs.confidence_interval(), theirs.pvalue))
    assert paired_difference(first, first).p_value == 1


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])


class Reciprocal(recsmith.Metric):
    def at_rank(self, rank):
        return 1 / rank


class TopThree(recsmith.Metric):
    k = 3

    def at_rank(self, rank):
        return np.ones(len(rank))


@given(st.lists(st.lists(st.tuples(st.sampled_from([0, 1, 2, np.nan]), st.booleans()), min_size=5, max_size=5)))
def test_an_own_metric_treats_ties_and_misses_as_the_built_in_ones_do(queries):
    table = np.array([[(1, True)] * 5, *queries], dtype=np.float64)
    scores = table[:, :, 0]
    is_target = table[:, :, 1] > 0
    is_target[:, 0] = True
    query, item = np.nonzero(is_target)
    ranks = count_ranks(scores, query, scores[query, item])
    assert per_query(ranks, Reciprocal) == pytest.approx(per_query(ranks, "MRR"))
    assert per_query(ranks, TopThree) == pytest.approx(per_query(ranks, "HR@3"))


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ({}, "must define at_rank"),
        ({"at_rank": lambda _, rank: 1.0}, "one value for each rank"),
        ({"at_rank": lambda _, rank: -rank}, "0 or more"),
        ({"per_query": lambda _, ranks: np.ones(5)}, r"shape \(5,\) for 1 queries"),
        ({"name": "MRR"}, "name of a built-in metric"),
        ({"k": 0}, "1 or more"),
    ],
)
def test_a_faulty_metric_is_named(members, words):
    ranks = count_ranks(np.array([[1.0, 2.0]]), np.array([0]), np.array([1.0]))
    with pytest.raises(recsmith.InputError, match=words):
        per_query(ranks, type("Faulty", (recsmith.Metric,), members))


def test_the_interval_of_values_above_one_is_around_their_mean():
    values = np.random.default_rng(0).exponential(40, size=5_000)
    assert interval(values) == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval(), rel=1e-4)
