"""Validation chooses the winner, a refit follows it, and nothing about the test reaches either."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

import recsmith
from recsmith.evaluation.statistics import interval_over_seeds, paired_difference
from recsmith.models.neural import NeuralModel
from tests.helpers import tiny


class Knows:
    """Puts the true item first for the queries of one holdout, and knows nothing of any other."""

    def __init__(self, holdout):
        self.answers = dict(zip(map(tuple, holdout.queries.histories.tolist()), holdout.targets.values, strict=True))

    def fit(self, split):
        self.items = len(split.catalogue)

    def score(self, queries, candidates=None):
        answers = [self.answers.get(tuple(history), -1) for history in queries.histories.tolist()]
        items = np.arange(self.items) if candidates is None else candidates
        return (items == np.array(answers)[:, None]).astype(float)


class Counts:
    def __init__(self):
        self.counts = 0

    def fit(self, split):
        self.counts += np.bincount(split.train.values, minlength=len(split.catalogue))

    def score(self, queries, candidates=None):
        return np.tile(self.counts, (len(queries), 1)) if candidates is None else self.counts[candidates]


@pytest.fixture(scope="module")
def timed_events(shop):
    starts = np.random.default_rng(0).integers(10**6, size=len(shop.users))[shop.histories.rows]
    return shop.to_frame().drop("split").with_columns(timestamp=10**9 + starts + 10**5 * shop.histories.positions)


def test_the_winner_is_the_best_on_validation_and_not_on_the_test(shop, split, tmp_path):
    models = {"lucky": Knows(split.test), "popularity": "popularity", "item-knn": "item-knn"}
    result = recsmith.run(shop, models, protocols="full", out=tmp_path)
    assert max(result["results"], key=lambda row: row["metrics"]["NDCG@10"])["model"] == "lucky"
    assert result["chosen"] == recsmith.compare(tmp_path)["chosen"] == "item-knn"
    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Validation chose item-knn" in report
    assert "it trails lucky, the best of the others" in report
    assert "it leads popularity, the best other rule of thumb" in report
    assert "not that between seeds" in report


def test_every_model_is_judged_on_the_same_users(shop, split, tmp_path):
    models = {"few": recsmith.ItemKNN(validation_users=20), "all": recsmith.ItemKNN(), "popularity": "popularity"}
    scores = recsmith.run(shop, models, protocols="full", out=tmp_path)["validation"]["scores"]
    for name in models:
        model = recsmith.load_model(tmp_path / "models" / name)
        assert scores[name] == recsmith.evaluate(model, split, "full", on="validation").metrics["NDCG@10"]
    assert scores["few"] != recsmith.load_model(tmp_path / "models/few").record.validation_score


def test_several_seeds_have_one_winner(shop, tmp_path):
    result = recsmith.run(shop, ["popularity", "item-knn"], protocols="full", seed=[0, 1], out=tmp_path)
    assert result["chosen"] == "item-knn"


@pytest.mark.parametrize("kind", ["leave-one-out", "time"])
def test_a_query_carries_its_times_and_never_its_targets(timed_events, kind):
    data = recsmith.load(timed_events, split=kind)
    split = data.splits()[0]
    times = {(user, item): time for user, item, time in timed_events.iter_rows()}
    for holdout in (split.validation, split.test.take(np.arange(len(split.test))[::-2])):
        for row, user in enumerate(holdout.users):
            query = holdout.queries.take(slice(row, row + 1))
            assert query.times.tolist() == [times[user, item] for item in data.catalogue.ids.gather(query.histories[0])]
            first_target = min(times[user, item] for item in data.catalogue.ids.gather(holdout.targets[row]))
            assert query.times[-1] <= query.now[0] <= first_target
            assert query.now[0] == (query.times[-1] if kind == "leave-one-out" else holdout.queries.now[0])


@pytest.mark.parametrize("kind", ["leave-one-out", "time"])
def test_a_refit_learns_from_every_event_before_the_test_and_chooses_as_before(timed_events, kind, tmp_path):
    data = recsmith.load(timed_events, split=kind)
    models = {"popularity": "popularity", "item-knn": "item-knn", "own": Counts()}
    plain = recsmith.run(data, models, protocols="forge", out=tmp_path / "plain")
    refitted = recsmith.run(data, models, protocols="forge", refit=True, out=tmp_path / "refit")
    assert refitted["validation"] == plain["validation"]
    assert [row["refit"] for row in (*plain["results"], *refitted["results"])] == [False] * 3 + [True] * 3

    before_test = data.to_frame().filter(pl.col("split").is_in(["train", "validation"]))
    suggestions = recsmith.load_model(tmp_path / "refit/models/popularity").suggest([], 1000)
    counted = {item: count for item, count in zip(suggestions.items, suggestions.scores, strict=True) if count}
    assert counted == dict(before_test["item_id"].value_counts().iter_rows())
    by_model = {row["model"]: row for row in refitted["results"]}
    assert by_model["own"]["metrics"] == by_model["popularity"]["metrics"]
    assert by_model["item-knn"]["details"] == plain["results"][2]["details"]

    labels = [model["model"] for model in recsmith.compare([tmp_path / "plain", tmp_path / "refit"])["models"]]
    assert "item-knn (refit)" in labels
    with pytest.raises(recsmith.InputError, match="refit was False, now True"):
        recsmith.run(data, models, protocols="forge", refit=True, out=tmp_path / "plain")


def test_a_log_with_other_times_is_another_run(timed_events, tmp_path):
    recsmith.run(timed_events, ["popularity"], protocols="full", out=tmp_path)
    with pytest.raises(recsmith.InputError, match=r"a different run \(times was"):
        recsmith.run(timed_events.with_columns(pl.col("timestamp") * 2), ["popularity"], protocols="full", out=tmp_path)


def test_the_finding_begins_with_masked_repeats(cli, write, tmp_path):
    log = write(
        "user,item\n" + "".join(f"{user},{item}\n" for user in range(30) for item in (user % 5, 8, 9, user % 5))
    )
    command = ["run", log, "--models", "popularity,item-knn"]
    findings = cli(*command, "--out", tmp_path / "masked").out.partition("Findings\n")[2]
    assert findings.startswith("100% of the test targets repeat the user's history, and full counts them as misses")
    assert "--keep-seen" in findings.splitlines()[0]
    assert "repeat the user's history" not in cli(*command, "--keep-seen", "--out", tmp_path / "kept").out


@pytest.mark.parametrize("seed_spread", [0, 1, 2, 10])
def test_a_model_differs_from_itself_about_one_time_in_twenty(seed_spread):
    """Each user hits with a chance of their own, which a seed shifts by so many standard errors of the mean."""
    random = np.random.default_rng(0)
    users = 400
    trials = 2_000
    chances = random.beta(4, 4, size=(trials, 1, 1, users))
    shifts = seed_spread * 0.5 / np.sqrt(users) * random.normal(size=(trials, 2, 3, 1))
    hits = (random.random((trials, 2, 3, users)) < chances + shifts).astype(float)
    assert 0.025 <= np.mean([paired_difference(*models).p_value < 0.05 for models in hits]) <= 0.07
    if seed_spread >= 2:
        over_users_alone = stats.ttest_rel(*hits.mean(axis=2).swapaxes(0, 1), axis=1).pvalue
        assert np.mean(over_users_alone < 0.05) > 0.3
        assert np.mean([low < 0.5 < high for low, high in map(interval_over_seeds, hits[:, 0])]) > 0.9


def test_two_models_that_differ_by_user_and_not_on_average_are_told_apart_one_time_in_twenty():
    random = np.random.default_rng(1)
    values = random.normal(size=(2_000, 2, 1, 200)) + 0.5 * random.normal(size=(2_000, 2, 3, 200))
    assert np.mean([paired_difference(*models).p_value < 0.05 for models in values]) == pytest.approx(0.05, abs=0.015)


def test_a_request_with_no_now_counts_the_last_training_event(timed_events):
    model = recsmith.Trending().fit(recsmith.load(timed_events).leave_one_out())
    everything = len(model.catalogue)
    untimed = model.suggest(["item-1"], k=everything)
    timed = model.suggest(["item-1"], k=everything, times=[model.last_training_time])
    assert timed.items == untimed.items
    assert timed.scores == pytest.approx(untimed.scores, rel=1e-3)


def test_times_may_be_given_in_any_unit_or_as_dates(timed_events):
    seen = []

    class Spy(recsmith.Popularity):
        def score(self, queries, candidates=None):
            seen.append((None if queries.times is None else queries.times.tolist(), queries.now.tolist()))
            return super().score(queries, candidates)

    model = Spy().fit(recsmith.load(timed_events).leave_one_out())
    history = ["item-1", "unknown", "item-2"]
    model.suggest(history, times=[1_100_000_000, "2004-11-10", 1_200_000_000_000])
    model.suggest(history, now="2008-01-10T22:20+01:00")
    assert seen == [([1_100_000_000, 1_200_000_000], [1_200_000_000]), (None, [1_200_000_000])]
    for options, words in [
        ({"times": [1_100_000_000]}, "one time for each of the 3 events"),
        ({"times": ["2003-01-01", "2002-01-01", "2004-01-01"]}, "oldest first"),
        ({"times": ["2003-01-01"] * 3, "now": "2002-01-01"}, "earlier than the last"),
        ({"now": 5}, "only one of them is counted from 1970"),
        ({"now": "yesterday"}, "neither a whole number nor a date"),
    ]:
        with pytest.raises(recsmith.InputError, match=words):
            model.suggest(history, **options)


def test_a_run_encodes_each_test_history_once_for_all_protocols(shop, split, tmp_path, monkeypatch):
    encoded = []
    encode = NeuralModel._encode_histories

    def count(model, histories, times):
        if model._state_cache is not None and model.record.training is not None:
            encoded.append(len(histories))
        return encode(model, histories, times)

    monkeypatch.setattr(NeuralModel, "_encode_histories", count)
    results = recsmith.run(shop, [tiny("sasrec", max_epochs=1)], out=tmp_path / "run")
    assert len(results["results"]) == 3
    assert encoded == [len(split.test)]
