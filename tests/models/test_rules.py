"""The rules of thumb, which need no torch."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import recsmith
from recsmith.core.ranking import top_k
from recsmith.models.registry import KINDS
from recsmith.models.rules import transitions
from recsmith.models.rules.base import Axis, search_coordinates
from tests.helpers import dataset_of, queries_of, random_log

RULES = ("trending", "repeat", "transitions", "content-knn", "transitions-content")
WORDS = ("red", "green", "blue", "tent", "lamp", "kettle", "small", "large")

WITHOUT_TORCH = """
import sys

import recsmith
from recsmith.data.generated import generate_shop
from recsmith.models.registry import KINDS, model_type

assert "sasrec" in KINDS and len(list(KINDS)) == len(KINDS)
split = generate_shop(users=100, items=50).leave_one_out()
split = split.with_catalogue(recsmith.Catalogue(split.catalogue.ids, texts=split.catalogue.titles))
for kind in ("popularity", "trending", "repeat", "transitions", "content-knn", "transitions-content", "item-knn"):
    model_type(kind)().clone(device="cpu").fit(split, workspace=".").save(kind)
    model = recsmith.load_model(kind)
    recsmith.evaluate(model, split, "full")
    model.suggest(["item-1"])
assert "torch" not in sys.modules
"""


def test_rules_are_fitted_saved_loaded_and_run_without_torch(tmp_path):
    finished = subprocess.run([sys.executable, "-c", WITHOUT_TORCH], cwd=tmp_path, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr


def test_a_rule_still_has_a_device_and_refuses_a_bad_one():
    assert recsmith.Popularity(device="cpu").device.type == "cpu"
    with pytest.raises(recsmith.InputError, match="no device 'gpu'"):
        recsmith.Popularity(device="gpu")


def test_popularity_counts_training_events_only():
    split = dataset_of({"u": "aabzz", "v": "ab"}).leave_one_out()
    found = recsmith.Popularity().fit(split).suggest([])
    assert found.items == ["a", "b", "z"]
    assert found.scores == [3, 2, 0]


def test_item_knn_by_hand():
    split = dataset_of({"u": "abcyz", "v": "ab"}).leave_one_out()
    found = recsmith.ItemKNN(recency=0.5, damping=0.5).fit(split).suggest(["a", "b"])
    a_to_c = 2**-0.5 / np.sqrt(2 * 1)
    b_to_c = 1 / np.sqrt(2 * 1)
    assert found.items[0] == "c"
    assert found.scores[0] == pytest.approx(0.5 * a_to_c + b_to_c)


def load_events(events, **options):
    """Load (user, item, time) triples, whose items are given titles of three words."""
    log = pl.DataFrame(events, schema=["user_id", "item_id", "timestamp"], orient="row")
    ids = sorted(set(log["item_id"]))
    random = np.random.default_rng(0)
    items = pl.DataFrame({"item_id": ids, "title": [" ".join(random.choice(WORDS, 3)) for _ in ids]})
    return recsmith.load(log, items, **options)


def make_drifting_events(unit=1):
    """Each user has a favourite item, and otherwise takes one of the five that are in fashion."""
    random = np.random.default_rng(0)
    events = []
    for user in range(150):
        favourite = random.integers(60)
        for time in np.sort(random.choice(6_000, 10, replace=False)):
            item = favourite if random.random() < 0.3 else time // 100 + random.integers(5)
            events.append((f"u{user}", f"i{item}", int(time) * unit))
    return events


@pytest.fixture(scope="module")
def drifting():
    return load_events(make_drifting_events())


def ask(model, history, times=None, now=None):
    """Score one history of raw ids, and return the scores by id."""
    queries = replace(
        queries_of(model.catalogue.indices(history)),
        times=None if times is None else np.array(times),
        now=None if now is None else np.array([now]),
    )
    return dict(zip(model.catalogue.ids, model.score(queries)[0], strict=True))


def order_by_score(scores):
    assert len(set(scores.values())) == len(scores), "Some scores are tied."
    return "".join(sorted(scores, key=scores.get, reverse=True))


@pytest.fixture(scope="module")
def five_items():
    """Training has a at times 0 and 10, b at 20, c at 30 and d at 40, and never z."""
    events = [("u", item, time) for item, time in zip("aabcdzz", range(0, 70, 10), strict=True)]
    return load_events(events).leave_one_out()


def test_trending_by_hand(five_items):
    model = recsmith.Trending(half_life=40).fit(five_items)
    scores = ask(model, [], now=20)
    assert scores["a"] == pytest.approx(2**-0.5 + 2**-0.25)
    assert [scores[item] for item in "bcdz"] == [0, 0, 0, 0]
    assert order_by_score(ask(model, [])) == "adcbz"


@pytest.mark.parametrize("half_life", [1e-300, 1e-3, 1])
@pytest.mark.parametrize("now", [None, 41, 10**12])
def test_trending_has_no_false_ties_however_old_the_events_are(five_items, half_life, now):
    scores = ask(recsmith.Trending(half_life=half_life).fit(five_items), [], now=now)
    assert order_by_score(scores) == "dcbaz"
    assert np.isfinite(list(scores.values())).all()


def test_trending_without_times_is_popularity(split):
    model = recsmith.Trending().fit(split)
    queries = replace(split.test.queries, now=np.zeros(len(split.test), np.int64))
    assert_array_equal(model.score(queries), recsmith.Popularity().fit(split).score(queries))
    assert model.reads == ["ids"]


def test_trending_finds_the_drift_in_any_unit_of_time(drifting):
    split = drifting.leave_one_out()
    model = recsmith.Trending().fit(split, "full")
    popularity = recsmith.evaluate(recsmith.Popularity().fit(split), split, "full", on="validation")
    assert model.record.validation_score > 2 * popularity.metrics["NDCG@10"]
    assert model.reads == ["ids", "time"]

    finer = recsmith.Trending().fit(load_events(make_drifting_events(10**15)).leave_one_out(), "full")
    assert finer.record.details["half_life"] == pytest.approx(10**15 * model.record.details["half_life"])
    assert finer.record.validation_score == pytest.approx(model.record.validation_score)


@pytest.mark.parametrize("ticks_per_second", [1, 10**3, 10**9])
def test_a_half_life_can_be_given_as_a_time(ticks_per_second):
    events = [("u", item, (1_700_000_000 + second) * ticks_per_second) for second, item in enumerate("abcde")]
    model = recsmith.Repeat(half_life="2d", trend_half_life="90", trend_weight=0).fit(
        load_events(events).leave_one_out()
    )
    assert model.record.details == {
        "half_life": 2 * 86_400 * ticks_per_second,
        "trend_half_life": 90,
        "trend_weight": 0,
    }


def test_an_unusable_half_life_is_refused(five_items):
    for half_life in (0, -1, "0d", "7 years", float("inf")):
        with pytest.raises(recsmith.InputError, match=r"half_life = .*: give a number above 0, or a time such as"):
            recsmith.Trending(half_life=half_life)
    with pytest.raises(recsmith.InputError, match="7d needs times counted from 1970"):
        recsmith.Trending(half_life="7d").fit(five_items)


def test_repeat_ranks_by_the_own_count_and_then_by_the_trend(five_items):
    patient = recsmith.Repeat(half_life=1000, trend_half_life=1, trend_weight=0).fit(five_items)
    forgetful = recsmith.Repeat(half_life=1e-9, trend_half_life=1, trend_weight=0).fit(five_items)
    assert order_by_score(ask(patient, "zza", [0, 1, 50], now=60)) == "zadcb"
    assert order_by_score(ask(forgetful, "zza", [0, 1, 50], now=60)) == "azdcb"
    assert order_by_score(ask(forgetful, "baz", [50, 50, 50], now=60)) == "bazdc"
    assert order_by_score(ask(patient, [])) == "dcbaz"


@pytest.mark.parametrize("now", [60, 10**9])
@pytest.mark.parametrize(("trend_weight", "expected"), [(0.6, "zadcb"), (0.7, "azdcb")])
def test_the_trend_outweighs_a_repeat_only_by_its_weight(five_items, now, trend_weight, expected):
    """The own count is 2 for z and 1 for a, whose trend is 2. They are level at a weight of log 2 / log 3."""
    model = recsmith.Repeat(half_life=1e9, trend_half_life=1e6, trend_weight=trend_weight).fit(five_items)
    assert order_by_score(ask(model, "zza", [50, 50, 50], now=now)) == expected


def test_repeat_takes_events_without_times_to_be_the_usual_gap_apart(five_items):
    for half_life, expected in ((10, "az"), (20, "za")):
        model = recsmith.Repeat(half_life=half_life, trend_half_life=1, trend_weight=0).fit(five_items)
        assert order_by_score(ask(model, "zza")).startswith(expected)
        assert ask(model, "zza") == ask(model, "zza", [0, 10, 20])


def test_repeat_reads_the_whole_history_and_decays_by_position_on_a_log_without_times():
    split = dataset_of({"u": "aabczz"}).leave_one_out()
    history = "b" * 400 + "c" * 300
    assert order_by_score(ask(recsmith.Repeat(half_life=1e5, trend_weight=0).fit(split), history)) == "bcaz"
    assert order_by_score(ask(recsmith.Repeat(half_life=100, trend_weight=0).fit(split), history)) == "cbaz"


@pytest.mark.parametrize("protocol", ["full", "slmrec"])
def test_repeat_keeps_its_default_where_validation_hides_the_history(drifting, protocol):
    split = drifting.leave_one_out()
    half_life = recsmith.Repeat().fit(split, protocol).record.details["half_life"]
    assert half_life == pytest.approx(np.ptp(split.train_times) / 2, rel=0.1)


def test_transitions_by_hand():
    split = dataset_of({"u": "abcyz", "v": "ab"}).leave_one_out()
    settings = {"window": 2, "gap_power": 1, "smoothing": 0.5, "recency": 0.25, "popularity_weight": -0.1}
    scores = ask(recsmith.Transitions(**settings).fit(split), "ab")
    assert scores["c"] == pytest.approx(0.2 * np.log(1 + 0.5 / 0.5) + 0.8 * np.log(1 + 1 / 0.5) - 0.1 * np.log(2))
    assert scores["b"] == pytest.approx(0.2 * np.log(1 + 2 / 0.5) - 0.1 * np.log(3))


@pytest.mark.parametrize("history", ["", "z"])
def test_a_history_without_links_gets_popular_items_even_where_rare_ones_are_favoured(history):
    split = dataset_of({"u": "aaabbczz"}).leave_one_out()
    model = recsmith.Transitions(popularity_weight=-0.5).fit(split)
    assert order_by_score(ask(model, history)) == "abcz"
    assert model.suggest(list(history), 3).items == ["a", "b", "c"]


def test_transitions_content_is_the_sum_of_its_two_rules(split):
    settings = {"window": 3, "gap_power": 1, "smoothing": 2, "recency": 0.7, "popularity_weight": 0.1}
    queries = split.test.queries
    counted = recsmith.Transitions(**settings).fit(split, "full").score(queries)
    similar = recsmith.ContentKNN(recency=0.7).fit(split, "full").score(queries)
    both = recsmith.TransitionsContent(content_weight=3, **settings).fit(split, "full")
    assert_allclose(both.score(queries), counted + 3 * similar, atol=1e-3)


def test_the_content_rules_say_what_they_read(split, five_items):
    assert recsmith.ContentKNN().fit(split, "full").reads == ["ids", "vectors"]
    assert recsmith.TransitionsContent(content_weight=1).fit(five_items).reads == ["ids", "text"]
    assert recsmith.TransitionsContent(content_weight=0).fit(five_items).reads == ["ids"]


def test_the_search_leaves_out_windows_with_too_many_links(monkeypatch):
    split = random_log(users=20, items=100, length=50).leave_one_out()
    monkeypatch.setattr(transitions, "_MOST_LINKS", 3_000)
    assert recsmith.Transitions().fit(split, "full").record.details["window"] <= 3
    assert recsmith.Transitions(window=30).fit(split, "full").record.details["window"] == 30


@pytest.mark.parametrize("kind", RULES)
def test_a_rule_with_times_lists_what_it_scores_highest_and_loads_unchanged(kind, drifting, tmp_path):
    split = drifting.leave_one_out()
    model = KINDS[kind]().fit(split, "full", keep_seen=True)
    model.save(tmp_path / "model")
    loaded = recsmith.load_model(tmp_path / "model")
    assert loaded.reads == model.reads
    validation = recsmith.evaluate(loaded, split, "full", on="validation", keep_seen=True)
    assert model.record.validation_score == pytest.approx(validation.metrics["NDCG@10"])

    for queries in (split.test.queries, recsmith.Queries(split.test.queries.histories)):
        scores = model.score(queries)
        candidates = np.random.default_rng(0).integers(scores.shape[1], size=(len(queries), 20))
        assert_array_equal(loaded.score(queries, candidates), np.take_along_axis(scores, candidates, axis=1))
        for keep_seen in (False, True):
            expected = top_k(scores, 7, None if keep_seen else queries.histories)
            found = loaded.recommend(queries, 7, keep_seen=keep_seen)
            assert_array_equal(found.items, expected.items)
            assert_allclose(found.scores, expected.scores)
    assert model.recommend(split.test.queries.take(slice(0)), 3, keep_seen=True).items.shape == (0, 3)


@pytest.mark.parametrize("kind", RULES)
def test_a_refit_learns_from_more_events_with_the_chosen_settings(kind, drifting):
    model = KINDS[kind]().fit(drifting.leave_one_out(), "full", keep_seen=True)
    larger = drifting.leave_one_out(refit=True)
    scores = model.refit(larger).score(larger.test.queries)
    assert_array_equal(scores, KINDS[kind](**model.record.details).fit(larger, "full").score(larger.test.queries))
    assert (scores != model.score(larger.test.queries)).any()


@pytest.mark.parametrize("kind", RULES)
def test_scores_do_not_depend_on_the_order_of_the_items(kind, drifting):
    split = drifting.leave_one_out()
    catalogue = split.catalogue
    last = len(catalogue) - 1
    reversed_log = replace(
        drifting,
        catalogue=recsmith.Catalogue(catalogue.ids.reverse(), texts=catalogue.texts.reverse()),
        histories=recsmith.Ragged(last - drifting.histories.values, drifting.histories.offsets),
    )
    other = reversed_log.leave_one_out()
    model = KINDS[kind]().fit(split, "full")
    found = KINDS[kind](**model.record.details).fit(other, "full").score(other.test.queries)
    assert_allclose(found[:, ::-1], model.score(split.test.queries), atol=1e-5)


def test_each_rule_tells_what_the_data_lacks(drifting):
    rich = drifting.leave_one_out()
    bare = dataset_of({"u": "abcaa"}).leave_one_out()
    assert [KINDS[kind].explain_unsuited(rich, keeps_seen=True) for kind in RULES] == [None] * 5
    assert "keeps the history" in recsmith.Repeat.explain_unsuited(rich, keeps_seen=False)
    assert "twice" in recsmith.Repeat.explain_unsuited(bare, keeps_seen=True)
    assert "no times" in recsmith.Trending.explain_unsuited(bare, keeps_seen=True)
    assert "no text" in recsmith.ContentKNN.explain_unsuited(bare, keeps_seen=True)
    assert "no text" in recsmith.TransitionsContent.explain_unsuited(bare, keeps_seen=True)
    assert recsmith.Transitions.explain_unsuited(bare, keeps_seen=False) is None


def test_the_search_climbs_each_axis_in_far_fewer_trials_than_a_grid():
    trials = []

    def measure(choice):
        trials.append((choice["x"], choice["y"], choice["flat"]))
        return -abs(choice["x"] - 8) - abs(choice["y"] - 2)

    axes = {name: Axis(range(10), start=5) for name in ("x", "y", "flat")}
    assert search_coordinates(axes, measure) == {"x": 8, "y": 2, "flat": 5}
    assert len(trials) == len(set(trials)) < 20


@pytest.mark.parametrize(("baseline", "expected"), [(1, {"x": 1, "y": 1}), (100, {"x": 0, "y": 1})])
def test_the_search_makes_another_round_only_after_a_large_gain(baseline, expected):
    axes = {"x": Axis((0, 1), 0), "y": Axis((0, 1), 0)}
    assert search_coordinates(axes, lambda choice: baseline + choice["y"] * (1 + choice["x"])) == expected


def test_the_search_takes_only_steps_that_beat_the_margin():
    found = search_coordinates({"x": Axis(range(3), 0)}, lambda choice: (100, 102, 103)[choice["x"]], margin=0.01)
    assert found == {"x": 1}


@pytest.mark.parametrize(("patience", "expected"), [(1, 0), (2, 2)])
def test_a_patient_search_crosses_a_dip(patience, expected):
    found = search_coordinates({"x": Axis(range(4), 0, patience)}, lambda choice: (1, 0, 2, 0)[choice["x"]])
    assert found == {"x": expected}
