"""The trials of one model's search: which settings come next, and when to give up on them. Optuna decides both."""

from typing import Literal

from typing_extensions import TypedDict

from recsmith.core.extras import import_extra
from recsmith.core.hashing import derive_seed
from recsmith.experiment.search_spaces import Space

_RANDOM_TRIALS = 6
_TRIALS_BEFORE_PRUNING = 4
_VALIDATIONS_BEFORE_PRUNING = 2


class TuningTrial(TypedDict):
    """One fit. A model's first has no `settings`, and so is its default."""

    settings: dict[str, float]
    state: Literal["complete", "pruned", "failed"]
    score: float | None
    """The validation score, if it is complete."""
    curve: list[float]
    """The validation scores during training."""
    seconds: float


class Pruned(Exception):
    """Ends a fit that trails the earlier ones."""


class Proposal:
    """The next trial. It depends on the seed and the finished trials alone, so a search can resume from those.

    Attributes:
        settings: The values to try.
        curve: The scores that have been reported.
    """

    def __init__(self, space: Space, finished: list[TuningTrial], seed: int) -> None:
        optuna = import_extra("optuna", "tune")
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        sampler_seed = derive_seed("trial", seed, len(finished)) % 2**32
        study = optuna.create_study(
            direction="maximize",
            sampler=optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=sampler_seed),
            pruner=optuna.pruners.MedianPruner(_TRIALS_BEFORE_PRUNING, _VALIDATIONS_BEFORE_PRUNING),
        )
        # Optuna is given each value's place in its list, so that it knows which values are near each other.
        places = {name: optuna.distributions.IntDistribution(0, len(values) - 1) for name, values in space.items()}
        states = {"complete": optuna.trial.TrialState.COMPLETE, "pruned": optuna.trial.TrialState.PRUNED}
        for trial in finished:
            if trial["state"] in states:
                earlier = optuna.trial.create_trial(
                    state=states[trial["state"]],
                    value=trial["score"],
                    params={name: space[name].index(value) for name, value in trial["settings"].items()},
                    distributions={name: places[name] for name in trial["settings"]},
                    intermediate_values=dict(enumerate(trial["curve"])),
                )
                study.add_trial(earlier)
        self._trial = study.ask(places if finished else {})
        self.settings = {name: space[name][place] for name, place in self._trial.params.items()}
        self.curve: list[float] = []

    def report(self, score: float) -> None:
        """Take a validation score of the fit, and end the fit if its best is below the median at that point."""
        self._trial.report(score, len(self.curve))
        self.curve.append(score)
        if self._trial.should_prune():
            raise Pruned
