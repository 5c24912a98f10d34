import json
import math
import time
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recsmith
from recsmith.core.arrays import NO_ITEM
from recsmith.evaluation import evaluator
from recsmith.evaluation.beyond_accuracy import ListMeasure, TopLists
from tests.helpers import Scorer, random_log, write_empty_chart, write_shop


@pytest.fixture(autouse=True)
def _no_charts(monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", write_empty_chart)


def plain_figures(lists, split):
    items = range(len(split.catalogue))
    events = Counter(split.train.values.tolist())
    lists = [[item for item in row if item != NO_ITEM] for row in lists.tolist()]
    shown = Counter(item for row in lists for item in row)
    head_size = math.ceil(len(items) / 10)

    def novelty(item):
        return -math.log2(max(events[item], 1) / events.total())

    def chance_in_head(item):
        ahead = sum(events[other] > events[item] for other in items)
        equal = sum(events[other] == events[item] for other in items)
        return sum(place < head_size for place in range(ahead, ahead + equal)) / equal

    in_head = {item: chance_in_head(item) for item in shown}
    differences = sum(abs(shown[one] - shown[other]) for one in items for other in items)
    return {
        "coverage": len(shown) / len(items),
        "novelty": np.mean([np.mean([novelty(item) for item in row]) for row in lists]),
        "head_share": np.mean([np.mean([in_head[item] for item in row]) for row in lists]),
        "exposure_gini": differences / (2 * len(items) * shown.total()),
    }


@given(st.integers(0, 10**6), st.integers(1, 400), st.integers(1, 12), st.sampled_from([1, 3, 1000]), st.floats(0, 1))
def test_lists_equal_a_plain_sort(seed, items, k, distinct_scores, masked_share):
    random = np.random.default_rng(seed)
    levels = np.concatenate([[-np.inf, np.inf], random.normal(size=1000)])
    scores = random.choice(random.permutation(levels[: distinct_scores + 1])[:distinct_scores], size=(4, items))
    scores[random.random(scores.shape) < masked_share] = np.nan
    found = TopLists.of_scores(scores, k)
    tied = 0
    for row, listed in zip(scores, found.items.tolist(), strict=True):
        ordered = sorted(np.flatnonzero(~np.isnan(row)).tolist(), key=lambda item: -row[item])
        assert listed == (ordered + [NO_ITEM] * k)[:k]
        tied += len(ordered) > k and row[ordered[k]] == row[ordered[k - 1]]
    assert found.tied == tied


@pytest.mark.parametrize("protocol", ["full", "forge"])
@pytest.mark.parametrize("kind", [recsmith.Popularity, recsmith.ItemKNN])
def test_figures_are_those_of_the_lists_that_recommend_gives(split, monkeypatch, protocol, kind):
    monkeypatch.setattr(evaluator, "CHUNK_CELLS", 20_000)
    model = kind().fit(split)
    found = recsmith.evaluate(model, split, protocol, list_length=7).beyond_accuracy
    lists = model.recommend(split.test.queries, 7, keep_seen=protocol == "forge").items
    assert found["metrics"] == pytest.approx(plain_figures(lists, split))
    assert (found["k"], found["queries"]) == (7, 400)
    for name, (low, high) in found["intervals"].items():
        assert low - 1e-9 <= found["metrics"][name] <= high + 1e-9


def test_a_constant_scorer_earns_no_coverage_from_its_ties(split):
    items = len(split.catalogue)
    found = recsmith.evaluate(Scorer(split.catalogue, lambda _: np.zeros(items)), split, "forge").beyond_accuracy
    assert found["metrics"]["coverage"] == 10 / items
    assert found["metrics"]["exposure_gini"] == pytest.approx(1 - 10 / items)
    assert found["tied_lists"] == 400


@pytest.mark.parametrize("width", [3, 10, 40])
def test_a_beam_of_any_width_gives_whole_lists_even_of_unseen_items(width):
    class Searching(Scorer):
        def beam_width(self, k):
            return width

    split = random_log(users=30, items=60, length=4).leave_one_out()
    model = Searching(split.catalogue, lambda history: np.sin(np.arange(len(split.catalogue)) * (1 + history[-1])))
    lists = model.recommend(split.test.queries, 10).items
    assert not np.isin(lists, split.train.values).all()
    found = recsmith.evaluate(model, split, "full").beyond_accuracy
    assert found["metrics"] == pytest.approx(plain_figures(lists, split))


def test_short_lists_count_their_own_items_and_empty_ones_are_left_out():
    measure = ListMeasure(np.array([4, 2, 1, 1]), k=2)
    found = measure.summarise([TopLists(np.array([[0, 1], [2, -1], [-1, -1]]), 0)])
    assert found["queries"] == 2
    assert found["metrics"] == {"coverage": 0.75, "novelty": 2.25, "head_share": 0.25, "exposure_gini": 0.25}
    assert measure.summarise([TopLists(np.array([[-1, -1]]), 0)]) is None


def test_intervals_cover_the_figures_of_as_many_other_users():
    random = np.random.default_rng(0)
    popularity = 2000 // np.arange(1, 501)
    measure = ListMeasure(popularity, k=3)
    draws = [random.choice(500, (200, 3), p=popularity / popularity.sum()) for _ in range(150)]
    found = [measure.summarise([TopLists(lists, 0)]) for lists in draws]
    for name in found[0]["metrics"]:
        values = np.array([each["metrics"][name] for each in found])
        low, high = np.array([each["intervals"][name] for each in found]).T
        assert np.mean((low <= values.mean()) & (values.mean() <= high)) > 0.9, name
        assert np.mean(high - low) < 1.5 * 2 * 1.96 * values.std(), name


def test_the_lists_are_not_timed_and_ask_the_model_nothing_more(split, monkeypatch):
    clock = [0.0]
    find_lists = TopLists.of_scores

    def score_in_a_second(_history):
        clock[0] += 1
        return np.zeros(len(split.catalogue))

    def find_lists_in_an_hour(scores, k):
        clock[0] += 3600
        return find_lists(scores, k)

    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(TopLists, "of_scores", find_lists_in_an_hour)
    result = recsmith.evaluate(Scorer(split.catalogue, score_in_a_second), split, "full")
    assert result.inference_seconds == pytest.approx(400)
    assert clock[0] == 400 + 3600


def test_sampled_candidates_and_some_of_the_targets_have_no_figures(split):
    model = recsmith.Popularity().fit(split)
    assert recsmith.evaluate(model, split, "slmrec").beyond_accuracy is None
    assert recsmith.evaluate(model, split, "full").of_targets(np.arange(400) < 9).beyond_accuracy is None
    with pytest.raises(recsmith.InputError, match="`list_length=` must be 1 or more"):
        recsmith.evaluate(model, split, "full", list_length=0)


class Rarest:
    def fit(self, split):
        self.counts = np.bincount(split.train.values, minlength=len(split.catalogue))

    def score(self, queries, candidates=None):
        return np.tile(-self.counts, (len(queries), 1)) if candidates is None else -self.counts[candidates]


def test_a_run_measures_your_own_model_too_against_the_events_that_it_learned_from(shop, tmp_path):
    models = {"popularity": "popularity", "rarest": Rarest()}
    rows = recsmith.run(shop, models, protocols="forge", refit=True, out=tmp_path)["results"]
    figures = {row["model"]: row["beyond_accuracy"]["metrics"] for row in rows}
    refit = shop.leave_one_out(refit=True)
    lists = recsmith.load_model(tmp_path / "models/popularity").recommend(refit.test.queries, 10, keep_seen=True).items
    assert figures["popularity"] == pytest.approx(plain_figures(lists, refit))
    assert (figures["popularity"]["head_share"], figures["rarest"]["head_share"]) == (1, 0)
    assert "What the top 10 lists show under forge" in (tmp_path / "report.html").read_text()


def test_a_stored_row_without_them_is_kept_and_named_until_it_is_tested_again(cli, shop, tmp_path, monkeypatch):
    command = ["run", write_shop(shop, tmp_path)[0], "--protocols", "full", "--out", tmp_path / "run", "--models"]
    with monkeypatch.context() as patch:
        patch.setattr(ListMeasure, "summarise", lambda *_: None)
        assert "lists show" not in cli(*command, "popularity").out
    assert "No row of this run has them" in (tmp_path / "run/report.html").read_text()
    assert "Not measured for popularity" in cli(*command, "popularity,item-knn").out

    (tmp_path / "run/ranks/popularity.full.parquet").unlink()
    assert "Not measured" not in cli(*command, "popularity,item-knn").out
    rows = json.loads((tmp_path / "run/results.json").read_text())["results"]
    assert [row["beyond_accuracy"]["k"] for row in rows] == [10, 10]
