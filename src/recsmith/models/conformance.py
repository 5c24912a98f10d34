"""What every model must do. The built-in ones are held to it, and a user can hold their own to it."""

import math
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import ClassVar
from unittest import SkipTest

import numpy as np
import polars as pl
from numpy.testing import assert_allclose, assert_array_equal

from recsmith.core.arrays import NO_ITEM, Ragged
from recsmith.core.dataset import Dataset
from recsmith.core.split import Queries, Split
from recsmith.data.filters import build_dataset
from recsmith.data.generated import generate_shop
from recsmith.evaluation.evaluator import evaluate
from recsmith.models.base import Model
from recsmith.models.custom import CustomModel, load_like

_NOISE_USERS = 1_500
_NOISE_ITEMS = 100
_NOISE_EVENTS = 5


class ConformanceSuite:
    """The tests that every model must pass, on small generated logs.

    Subclass it in a test file under a name that starts with `Test`, write `make_model`, and run pytest. Each method
    whose name starts with `test_` raises an `AssertionError` if the model breaks its rule. Items have vectors and
    titles, and no other text.

    Attributes:
        least_lift: How many times better than chance the model's HR@10 must be on the generated shop.
        tolerance: How far two ways of computing one score may differ.

    Example:
        >>> class TestItemKNN(recsmith.ConformanceSuite):
        ...     def make_model(self):
        ...         return recsmith.ItemKNN()
        >>> TestItemKNN().test_it_learns()
    """

    least_lift: ClassVar[float] = 1.5
    tolerance: ClassVar[float] = 2e-4
    _trained: ClassVar[dict[str, Model]]

    def __init_subclass__(cls) -> None:
        cls._trained = {}

    def make_model(self) -> object:
        """Make the model to test.

        Returns:
            An untrained model, with settings that let it train in about a second.
        """
        raise NotImplementedError(f"{type(self).__name__} must define make_model().")

    def fit(self, split: Split) -> Model:
        """Train a new model as a run would. Override this to pass it a small base.

        Args:
            split: One of the suite's generated splits.

        Returns:
            The trained model. Your own object is wrapped as it is in a run.
        """
        model = self.make_model()
        if not isinstance(model, Model):
            model = CustomModel.wrap(model, type(model).__name__)
        # Sampled negatives avoid a user's test item by definition, so only this protocol is blind to the test.
        return model.fit(split, "full")

    def _train_once(self, split: Split) -> Model:
        if split.fingerprint not in self._trained:
            self._trained[split.fingerprint] = self.fit(split)
        return self._trained[split.fingerprint]

    @property
    def _model(self) -> Model:
        return self._train_once(_make_shop().leave_one_out())

    def test_it_learns(self) -> None:
        """Check that it does better than chance on a shop with patterns to find."""
        split = _make_shop().leave_one_out()
        found = evaluate(self._model, split, "full").metrics["HR@10"]
        least = self.least_lift * 10 / len(split.catalogue)
        _require(found > least, f"HR@10 is {found:.3f}, and should be above {least:.3f}.")

    def test_it_is_at_chance_when_the_next_item_is_random(self) -> None:
        """Check that it does no better than chance where nothing can be learned, as it would by a leak."""
        split = _make_noise()
        chance = 10 / (_NOISE_ITEMS - _NOISE_EVENTS + 1)
        margin = 3.5 * math.sqrt(chance * (1 - chance) / _NOISE_USERS)
        for protocol in ("slmrec", "full"):
            found = evaluate(self._train_once(split), split, protocol).metrics["HR@10"]
            _require(
                abs(found - chance) < margin, f"HR@10 under {protocol} is {found:.3f}, and chance is {chance:.3f}."
            )

    def test_the_test_events_change_nothing(self) -> None:
        """Check that a log with other test events gives the same model. So training must be repeatable, too."""
        shop = _make_shop()
        items = shop.histories.values.copy()
        last_events = shop.histories.offsets[1:] - 1
        items[last_events] = np.roll(items[last_events], 1)
        other = replace(shop, histories=Ragged(items, shop.histories.offsets)).leave_one_out()
        assert_array_equal(self._train_once(other).score(_make_queries()), self._model.score(_make_queries()))

    def test_a_score_does_not_depend_on_the_rest_of_the_batch(self) -> None:
        """Check that each query scores alone as it does among others, be it empty, repetitive or long."""
        queries = _make_queries()
        alone = np.concatenate([self._model.score(queries.take(slice(row, row + 1))) for row in range(len(queries))])
        _require(not np.isnan(alone).any(), "Some scores are NaN.")
        assert_allclose(self._model.score(queries), alone, atol=self.tolerance)

    def test_candidates_score_as_in_the_whole_catalogue(self) -> None:
        """Check that asking for a few candidates gives the same scores as asking for every item."""
        queries = _make_queries()
        whole = self._model.score(queries)
        for width in (2, 60):
            candidates = np.random.default_rng(0).integers(whole.shape[1], size=(len(queries), width))
            candidates[:, 0] = np.maximum(queries.histories.tail(1).padded()[:, 0], 0)  # an item that was just seen
            expected = np.take_along_axis(whole, candidates, axis=1)
            assert_allclose(self._model.score(queries, candidates), expected, atol=self.tolerance)

    def test_it_recommends_what_it_scores_highest(self) -> None:
        """Check that a long enough list holds every allowed item once, best first."""
        self._check_lists(self._model, _make_queries())

    def _check_lists(self, model: Model, queries: Queries) -> None:
        scores = model.score(queries)
        every_item = set(range(len(model.catalogue)))
        for keep_seen in (False, True):
            ranking = model.recommend(queries, len(every_item) + 50, keep_seen=keep_seen)
            for row, listed in enumerate(ranking.items):
                items = listed[listed != NO_ITEM]
                allowed = every_item if keep_seen else every_item - set(queries.histories[row])
                assert_array_equal(np.sort(items), sorted(allowed))
                assert_allclose(scores[row, items], np.sort(scores[row, items])[::-1], atol=self.tolerance)

    def test_unknown_ids_are_passed_over(self) -> None:
        """Check that an id which the model never saw is named, and changes nothing."""
        first, second = self._model.catalogue.ids[:2]
        suggestions = self._model.suggest([first, "no such item", second], 5)
        assert_array_equal(suggestions.items, self._model.suggest([first, second], 5).items)
        assert_array_equal(suggestions.unknown, ["no such item"])

    def test_it_loads_with_the_same_scores(self) -> None:
        """Check that saving and loading changes no score. This is skipped for a model that cannot be saved."""
        model = self._model
        if isinstance(model, CustomModel) and not model.can_save:
            raise SkipTest("The model has no save method.")
        with TemporaryDirectory() as scratch:
            folder = Path(scratch, "model")
            model.save(folder)
            loaded = load_like(model, folder)
            assert_array_equal(loaded.score(_make_queries()), model.score(_make_queries()))
        _require(loaded.settings == model.settings and loaded.record == model.record, "Its record was not restored.")

    def test_the_smallest_logs_work(self) -> None:
        """Check that it trains on a log of one item and on one of one sequence, and ranks as it scores."""
        for histories in ({"u": "aaaa"}, {"u": "abcd", "v": "b"}):
            events = [(user, item) for user, items in histories.items() for item in items]
            split = _make_dataset(events, np.ones((len({item for _, item in events}), 3))).leave_one_out()
            model = self._train_once(split)
            scores = model.score(split.test.queries)
            _require(scores.shape == (1, len(split.catalogue)), f"The scores have the shape {scores.shape}.")
            _require(not np.isnan(scores).any(), "Some scores are NaN.")
            self._check_lists(model, split.test.queries)


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise AssertionError(message)


@cache
def _make_shop() -> Dataset:
    return generate_shop(users=400, items=150)


@cache
def _make_queries() -> Queries:
    usual = _make_shop().leave_one_out().test.queries.histories.take(slice(40)).tolist()
    unusual = [[], [0], [3, 3, 3], [item % 100 for item in range(130)]]
    return Queries(Ragged.from_lists([*usual, *unusual]))


@cache
def _make_noise() -> Split:
    """Each event is uniform over the items that its user has not had yet."""
    random = np.random.default_rng(0)
    events = [
        (str(user), str(item))
        for user in range(_NOISE_USERS)
        for item in random.choice(_NOISE_ITEMS, _NOISE_EVENTS, replace=False)
    ]
    return _make_dataset(events, random.normal(size=(_NOISE_ITEMS, 8))).leave_one_out()


def _make_dataset(events: list[tuple[str, str]], vectors: np.ndarray) -> Dataset:
    dataset = build_dataset(pl.DataFrame(events, schema=["user", "item"], orient="row"), "generated log")
    catalogue = dataset.catalogue
    return replace(dataset, catalogue=replace(catalogue, titles=catalogue.ids, vectors=vectors))
