"""What every built-in model must do."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import recsmith
from recsmith.core.arrays import NO_ITEM, Ragged
from recsmith.models.registry import KINDS
from tests.helpers import Zoo, dataset_of, queries_of, random_log, tiny

pytestmark = pytest.mark.parametrize("kind", KINDS)


@pytest.fixture(scope="module")
def queries(split):
    usual = split.test.queries.histories.take(slice(40)).tolist()
    return queries_of(*usual, [], [0], [3, 3, 3], [item % 100 for item in range(130)])


def test_it_learns(zoo, split, kind):
    chance = 10 / len(split.catalogue)
    assert recsmith.evaluate(zoo[kind], split, "full").metrics["HR@10"] > chance * (1.5 if kind == "popularity" else 4)


def test_it_loads_with_the_same_scores(zoo, queries, kind, tmp_path):
    zoo[kind].save(tmp_path / "model")
    loaded = recsmith.load_model(tmp_path / "model", "cpu")
    assert (type(loaded), loaded.settings, loaded.record) == (KINDS[kind], zoo[kind].settings, zoo[kind].record)
    np.testing.assert_array_equal(loaded.score(queries), zoo[kind].score(queries))
    assert {path.suffix for path in (tmp_path / "model").iterdir()} == {".json", ".parquet", ".safetensors"}
    assert len({path.stat().st_mode for path in (tmp_path / "model").iterdir()}) == 1


def test_a_score_does_not_depend_on_the_rest_of_the_batch(zoo, queries, kind):
    alone = np.concatenate([zoo[kind].score(queries.take(slice(row, row + 1))) for row in range(len(queries))])
    assert np.isfinite(alone).all()
    np.testing.assert_allclose(zoo[kind].score(queries), alone, atol=2e-4)


@pytest.mark.parametrize("width", [2, 60])
def test_candidates_score_as_in_the_whole_catalogue(zoo, split, queries, kind, width):
    candidates = np.random.default_rng(0).integers(len(split.catalogue), size=(len(queries), width))
    candidates[:, 0] = np.maximum(queries.histories.tail(1).padded()[:, 0], 0)
    expected = np.take_along_axis(zoo[kind].score(queries), candidates, axis=1)
    np.testing.assert_allclose(zoo[kind].score(queries, candidates), expected, atol=2e-4)


@pytest.mark.parametrize("keep_seen", [False, True])
def test_it_recommends_what_it_scores_highest(zoo, split, queries, kind, keep_seen):
    ranking = zoo[kind].recommend(queries, 200, keep_seen=keep_seen)
    scores = zoo[kind].score(queries)
    for row in range(len(queries)):
        items = ranking.items[row][ranking.items[row] != NO_ITEM]
        allowed = set(range(len(split.catalogue))) - set([] if keep_seen else queries.histories[row])
        assert sorted(items) == sorted(allowed)
        np.testing.assert_allclose(scores[row, items], np.sort(scores[row, items])[::-1], atol=2e-4)


def test_unknown_ids_are_passed_over_and_no_history_means_popularity(zoo, split, kind):
    known = split.catalogue.ids[:2].to_list()
    with_unknown = zoo[kind].suggest([known[0], "no such item", known[1]], 5)
    assert (with_unknown.items, with_unknown.unknown) == (zoo[kind].suggest(known, 5).items, ["no such item"])
    assert zoo[kind].suggest([], 5).items == zoo["popularity"].suggest([], 5).items


def test_it_refuses_unknown_settings_and_use_before_training(split, kind):
    with pytest.raises(recsmith.InputError, match="Did you mean 'seed'"):
        KINDS[kind](sed=1)
    with pytest.raises(recsmith.InputError, match="not trained yet"):
        tiny(kind).score(split.test.queries)


@pytest.fixture(scope="module")
def noise():
    split = random_log(users=1500, items=100, length=5).leave_one_out()
    vectors = np.random.default_rng(1).normal(size=(100, 8))
    return Zoo(split.with_catalogue(split.catalogue.with_vectors(vectors)), max_epochs=2)


@pytest.mark.parametrize("protocol", ["slmrec", "full"])
def test_it_is_at_chance_when_the_next_item_is_random(noise, kind, protocol):
    chance = 10 / 96
    found = recsmith.evaluate(noise[kind], noise.split, protocol).metrics["HR@10"]
    assert found == pytest.approx(chance, abs=3.5 * np.sqrt(chance * (1 - chance) / 1500))


@pytest.fixture(scope="module")
def other_targets(split):
    targets = Ragged(np.roll(split.test.targets.values, 1), split.test.targets.offsets)
    return Zoo(replace(split, test=replace(split.test, targets=targets)))


def test_the_test_targets_change_no_weight(zoo, other_targets, kind):
    assert other_targets.split.fingerprint != zoo.split.fingerprint
    torch.testing.assert_close(other_targets[kind]._state()[1], zoo[kind]._state()[1], rtol=0, atol=0)


@pytest.fixture(scope="module", params=[{"u": "aaaa"}, {"u": "abcd", "v": "b"}], ids=["one item", "one sequence"])
def smallest(request):
    split = dataset_of(request.param).leave_one_out()
    return Zoo(split.with_catalogue(split.catalogue.with_vectors(np.ones((len(split.catalogue), 3)))), max_epochs=2)


def test_the_smallest_logs_work(smallest, kind):
    assert recsmith.evaluate(smallest[kind], smallest.split, "forge").metrics["HR@20"] == 1
