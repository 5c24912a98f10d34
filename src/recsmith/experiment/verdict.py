"""Choosing a run's winner. Every model is judged on the same validation users, and the test has no say."""

from collections.abc import Iterable

from recsmith.core.split import Split
from recsmith.evaluation.evaluator import Evaluator
from recsmith.evaluation.protocols import Protocol
from recsmith.evaluation.run_results import Validation
from recsmith.models.base import Model
from recsmith.parallel.process_group import ProcessGroup

_MOST_USERS = 25_000


class Judge:
    """Scores any model on one sample of the validation users, by the metric that the run selects on."""

    def __init__(
        self, split: Split, protocol: Protocol, negatives_seed: int, test_users: int | None, group: ProcessGroup
    ) -> None:
        """`test_users` bounds the sample too, since a user who samples the test has a model that is slow to ask."""
        holdout = split.validation.sample(min(test_users or _MOST_USERS, _MOST_USERS), negatives_seed)
        self._evaluator = Evaluator(split.catalogue, holdout, protocol, negatives_seed, group)

    def describe(self) -> Validation:
        """Describe the measure, with no model scored yet."""
        protocol = self._evaluator.protocol
        return {
            "protocol": protocol.name,
            "metric": protocol.selects_on,
            "candidates": self._evaluator.candidates,
            "users": len(self._evaluator.holdout),
            "scores": {},
        }

    def score(self, model: Model) -> float:
        """Score a model that was fitted under this run's protocol, and has not been refitted."""
        record = model.record
        # Samples of one size and one seed hold the same users, so training has already measured this.
        if record.validation_score is not None and record.validation_users == len(self._evaluator.holdout):
            return record.validation_score
        evaluation = self._evaluator(model.for_validation())
        return evaluation.metrics[self._evaluator.protocol.selects_on]


def is_same_measure(one: Validation, other: Validation) -> bool:
    """Tell whether two sets of validation scores may be compared."""
    return {**one, "scores": {}} == {**other, "scores": {}}


def choose(validations: Iterable[Validation], names: Iterable[str]) -> str | None:
    """Return the name with the best mean validation score over the seeds. Of equals, the first is the cheapest."""
    every_seed = [validation["scores"] for validation in validations]
    judged = [name for name in names if all(name in scores for scores in every_seed)]
    return max(judged, key=lambda name: sum(scores[name] for scores in every_seed), default=None)
