"""The priors that let the neural models follow drift and repeats."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import recsmith
from recsmith.core.arrays import Ragged
from recsmith.core.split import Queries
from recsmith.evaluation.evaluator import Evaluator
from tests.helpers import queries_of, tiny

BRIEF = {"max_epochs": 1, "dim": 8}
ITEMS = 120


def load_log(draw_items, users=300, events=12, **options):
    """Each user has events at random times from 0 to 1,000, and `draw_items(random, times)` gives their items."""
    random = np.random.default_rng(0)
    frames = []
    for user in range(users):
        times = np.sort(random.choice(1_000, events, replace=False))
        frames.append(pl.DataFrame({"user_id": f"u{user}", "item_id": draw_items(random, times), "timestamp": times}))
    return recsmith.load(pl.concat(frames), **options)


def draw_fashions(random, times):
    """Ten items are in fashion at a time, and all give way within a tenth of the log."""
    return times * ITEMS // 1_100 + random.integers(10, size=len(times))


def draw_habits(random, times):
    return random.choice(random.choice(ITEMS, 4, replace=False), len(times))


def draw_noise(random, times):
    return random.choice(ITEMS, len(times), replace=False)


@pytest.fixture(scope="module")
def drifting():
    return load_log(draw_fashions).leave_one_out()


@pytest.fixture(scope="module")
def base(drifting):
    return tiny("sasrec", **BRIEF, trend_weight=2, trend_half_life=20, repeat_weight=3).fit(drifting, "full")


@pytest.fixture(scope="module")
def generator(drifting, base):
    settings = {"levels": "2x6", "collisions": "none", "trend_weight": 30, "trend_half_life": 20, "repeat_weight": 3}
    return tiny("generator", **BRIEF, **settings, beam_width=1).fit(drifting, "full", base=base)


def measure(model, split, **options):
    return recsmith.evaluate(model, split, "full", **options).metrics["NDCG@10"]


def test_the_scores_are_the_networks_plus_plain_counts(drifting, base):
    plain = tiny("sasrec", **BRIEF, trend_weight=0, repeat_weight=0).fit(drifting, "full")
    queries = drifting.test.queries.take(slice(30))
    expected = plain.score(queries)
    items = len(drifting.catalogue)
    for row, now in enumerate(np.minimum(queries.now, drifting.train_times.max() + 1)):
        ages = now - drifting.train_times
        trend = np.bincount(drifting.train.values[ages > 0], 0.5 ** (ages[ages > 0] / 20), items)
        expected[row] += 2 * np.log1p(trend) + 3 * np.log1p(np.bincount(queries.histories[row], minlength=items))
    candidates = np.random.default_rng(0).integers(items, size=(len(queries), 40))
    np.testing.assert_allclose(base.score(queries), expected, atol=1e-4)
    np.testing.assert_allclose(base.score(queries, candidates), np.take_along_axis(expected, candidates, 1), atol=1e-4)
    assert (base.reads, plain.reads) == (["ids", "time"], ["ids"])


def test_a_half_life_in_days_needs_times_from_1970(drifting):
    model = tiny("sasrec", **BRIEF, trend_weight=1, trend_half_life="2d")
    in_milliseconds = replace(drifting, train_times=drifting.train_times + 1_700_000_000_000)
    assert model.fit(in_milliseconds, "full").record.details["trend_half_life"] == 2 * 86_400_000
    with pytest.raises(recsmith.InputError, match="counted from 1970"):
        model.resolve_settings(drifting, None, None)


def test_after_training_the_trend_stands_still(drifting, base):
    history = Ragged.from_lists([[1, 2]])
    at_the_end = base.score(Queries(history))
    np.testing.assert_array_equal(base.score(Queries(history, now=np.array([10**9]))), at_the_end)
    assert not np.allclose(base.score(Queries(history, now=np.array([500]))), at_the_end)


def test_with_no_history_it_adds_the_trend_to_popularity(drifting, base):
    events = drifting.train.values
    items = len(drifting.catalogue)
    ages = drifting.train_times.max() + 1 - drifting.train_times
    trend = np.bincount(events, 0.5 ** (ages / 20), items)
    expected = np.log1p(np.bincount(events, minlength=items)) + 2 * np.log1p(trend)
    np.testing.assert_allclose(base.score(queries_of([]))[0], expected, atol=1e-4)


@pytest.mark.parametrize("kind", ["sasrec", "generator"])
def test_validation_finds_drift_and_a_refit_follows_it_further(kind):
    data = load_log(draw_fashions, split="time", cutoffs="0.8,0.95")
    (split,) = data.splits()
    (larger,) = data.splits(refit=True)
    base = tiny("sasrec", **BRIEF).fit(split, "full") if kind == "generator" else None
    model = tiny(kind, **BRIEF).fit(split, "full", base=base)
    plain = tiny(kind, **BRIEF, trend_weight=0).fit(split, "full", base=base)
    assert model.record.validation_score == pytest.approx(measure(model, split, on="validation"))
    assert model.record.validation_score > 2 * plain.record.validation_score

    refitted = model.refit(larger, base=None if base is None else base.refit(larger))
    assert refitted.record.details["trend_half_life"] == model.record.details["trend_half_life"]
    assert measure(refitted, split) > 3 * measure(model, split)
    with pytest.raises(recsmith.InputError, match="needs times"):
        model.refit(replace(larger, train_times=None), base=None if base is None else base.refit(larger))


def test_validation_finds_repeats_from_beyond_the_networks_window_unless_they_are_masked():
    split = load_log(draw_habits).leave_one_out()
    kept = tiny("sasrec", **BRIEF, max_length=1).fit(split, "full", keep_seen=True)
    masked = tiny("sasrec", **BRIEF, max_length=1).fit(split, "full")
    assert measure(kept, split, keep_seen=True) > 1.5 * measure(masked, split, keep_seen=True)
    assert "repeat_weight" not in masked.record.details
    assert kept.reads == ["ids"]


def test_sampled_negatives_choose_a_repeat_prior_only_where_repeats_are_common():
    def draw_one_repeat(random, times):
        items = draw_noise(random, times)
        items[[5, -2]] = items[0]  # once in training, and as the validation target
        return items

    def has_prior(draw_items, protocol):
        model = tiny("sasrec", **BRIEF, max_length=1).fit(load_log(draw_items).leave_one_out(), protocol)
        return "repeat_weight" in model.record.details

    assert has_prior(draw_habits, "slmrec")
    assert has_prior(draw_one_repeat, "forge")
    assert not has_prior(draw_one_repeat, "slmrec")


def test_no_prior_is_kept_on_noise_and_none_is_tried_without_times(monkeypatch):
    split = load_log(draw_noise).leave_one_out()
    assert "trend_weight" not in tiny("sasrec", **BRIEF).fit(split, "full", keep_seen=True).record.details

    validations = []
    evaluate = Evaluator.__call__
    monkeypatch.setattr(Evaluator, "__call__", lambda *arguments: validations.append(1) or evaluate(*arguments))
    untimed = replace(split, train_times=None)
    model = tiny("sasrec", **BRIEF).fit(untimed, "full", keep_seen=True)
    assert len(validations) == len(model.record.training["curve"])
    with pytest.raises(recsmith.InputError, match="time_column="):
        tiny("sasrec", trend_weight=1).fit(untimed)


@pytest.mark.parametrize("keep_seen", [False, True])
def test_the_priors_steer_a_narrow_beam_to_the_items_that_score_highest(drifting, generator, keep_seen):
    queries = drifting.test.queries.take(slice(100))
    scores = generator.score(queries)
    if not keep_seen:
        scores[queries.histories.rows, queries.histories.values] = -np.inf
    ranking = generator.recommend(queries, 2, keep_seen=keep_seen)
    np.testing.assert_allclose(ranking.scores, np.take_along_axis(scores, ranking.items, 1), atol=1e-3)
    assert (ranking.items[:, 0] == scores.argmax(axis=1)).mean() > 0.95


def test_a_generator_keeps_its_priors_when_it_is_saved_and_when_items_are_retired(drifting, generator, tmp_path):
    queries = drifting.test.queries.take(slice(20))
    generator.save(tmp_path / "model")
    loaded = recsmith.load_model(tmp_path / "model", "cpu")
    np.testing.assert_array_equal(loaded.score(queries), generator.score(queries))

    first, *others = loaded.suggest([], k=4).items
    table = loaded.semantic_ids
    smaller = loaded.with_sids(table.take(np.flatnonzero((table.ids != first).to_numpy())))
    assert smaller.suggest([], k=3).items == others


def test_an_inner_teacher_chooses_its_own_priors(drifting, base):
    teacher = tiny("teacher", max_epochs=1, trend_weight=5, trend_half_life=20).fit(drifting, "full", base=base)
    inner = tiny("teacher-inner", max_epochs=1, trend_weight=0).fit(drifting, "full", base=teacher)
    assert (teacher.reads, inner.reads) == (["ids", "time", "dense base"], ["ids", "dense base"])


@pytest.mark.parametrize("kind", ["generator-codes", "generator-lm"])
def test_the_judges_of_sids_have_no_priors_unless_they_are_asked_for(drifting, base, kind):
    brief = {"max_epochs": 1, "validation_users": 50}
    assert tiny(kind, **brief).fit(drifting, "full", base=base).reads == ["ids"]
    asked = tiny(kind, **brief, trend_weight=1, trend_half_life=20).fit(drifting, "full", base=base)
    assert asked.reads == ["ids", "time"]
