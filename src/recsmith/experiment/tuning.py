"""`tune`: a search of each model's settings on validation, with the same number of trials for each."""

import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from typing_extensions import TypedDict

from recsmith.core.dataset import Dataset
from recsmith.core.errors import InputError, RecsmithError, UnavailableError
from recsmith.core.extras import import_extra
from recsmith.core.hashing import fingerprint
from recsmith.core.progress import logger
from recsmith.core.split import Split
from recsmith.data.loading import load
from recsmith.evaluation.protocols import ProtocolLike, resolve_protocol
from recsmith.experiment.config import UNSET, RawSettings, RunConfig, check_model_settings, merge_layers
from recsmith.experiment.plan import Plan, PlannedModel, check_names, make_plan
from recsmith.experiment.search_spaces import SEARCH_SPACES, Space
from recsmith.experiment.trials import Proposal, Pruned, TuningTrial
from recsmith.io.atomic import expand
from recsmith.io.outputs import OutputFolder, guarding
from recsmith.io.stored import TUNING
from recsmith.io.tables.sources import TableLike
from recsmith.models.base import NO_BASE, Model
from recsmith.models.custom import withhold_test
from recsmith.training.state import checkpoint_path

(CONFIG,) = TUNING.parts
_CONFIG_HEADER = "# Chosen on validation by `recsmith tune`. Give this file to `recsmith run LOG --config`.\n"


class TunedModel(TypedDict):
    """The search of one model."""

    inputs: str
    """A fingerprint of the data, the protocol, the given settings, the base and the search space."""
    default_score: float | None
    best_score: float | None
    settings: dict[str, float]
    """Those of the best trial. They are empty if none beat the default."""
    trials: list[TuningTrial]


class TuningResult(TypedDict):
    """What `tune` returns. Every score is of validation, and the best of many is too high as an estimate."""

    selected_by: str
    models: dict[str, TunedModel]
    config: str
    """The path of the file for `run --config`."""


def tune(
    data: Dataset | TableLike,
    models: Sequence[str] | str,
    *,
    out: str | Path,
    trials: int = 20,
    protocol: ProtocolLike = "slmrec",
    keep_seen: bool = False,
    seed: int = 0,
    negatives_seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
    overwrite: bool = False,
) -> TuningResult:
    """Search the settings of built-in models on validation, and write the best to `tuned.toml`.

    This is `recsmith tune`, and needs the extra `tune`. The same call resumes a search, and more trials extend it.

    Args:
        data: What `load` returned, or a log that it can read with no options. Its test targets are never read.
        models: The kinds to tune, or variants that `settings` defines. A base is tuned before what is built on it.
        out: The folder for the trials and for `tuned.toml`.
        trials: How many fits each model gets. The first is its default, and pruned ones count.
        protocol: The protocol whose validation score is raised.
        keep_seen: Let items of the history compete, where the protocol would mask them.
        seed: The seed of the search, and of every fit.
        negatives_seed: The seed of the negatives and of samples of users.
        settings: Settings as for `run`. One that is given here is not searched.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        overwrite: Replace a different search that the folder holds.

    Returns:
        Each model's trials, its best settings, and its validation score with those and with its defaults.

    Example:
        >>> tuned = recsmith.tune(data, ["item-knn"], trials=3, out="tuning")["models"]["item-knn"]
        >>> len(tuned["trials"]), tuned["best_score"] >= tuned["default_score"]
        (3, True)
    """
    selector = resolve_protocol(protocol)
    arguments = {
        "models": [models] if isinstance(models, str) else list(models),
        "protocols": [protocol if isinstance(protocol, str) else selector.name],
        "keep_seen": keep_seen,
        "seeds": [seed],
        "negatives_seed": negatives_seed,
        "device": device,
    }
    config = merge_layers([check_model_settings(settings or {}), arguments], [selector])
    check_request(config, trials)
    return search_settings(data if isinstance(data, Dataset) else load(data), config, trials, expand(out), overwrite)


def check_request(config: RunConfig, trials: int) -> None:
    """Refuse what cannot be searched, which needs no data."""
    import_extra("optuna", "tune")
    import_extra("tomli_w", "tune")
    if trials < 1:
        raise InputError(f"`trials=` must be 1 or more, not {trials}.")
    if not config.run.models:
        raise InputError("Name the models to tune with `models=`.")
    if len(config.run.seeds) > 1 or config.run.warm_start is not None:
        raise InputError("A search has one seed, and starts from scratch. Drop the other seeds and the warm start.")
    check_names(config)


def search_settings(dataset: Dataset, config: RunConfig, trials: int, out: Path, overwrite: bool) -> TuningResult:
    """Tune each model of the config in turn, and store the state after every trial."""
    if dataset.splitting.split == "stages":
        raise InputError("A search needs one validation set, and stages have several. Choose `split='time'`.")
    (split,) = dataset.splits()
    target = OutputFolder("out", out, TUNING, overwrite=True)  # it resumes, so only the search can tell what may go
    with guarding([target], [dataset, *config.list_inputs()]), tempfile.TemporaryDirectory() as workspace:
        search = _Search(withhold_test(split), config, out, overwrite, Path(workspace))
        search.resume()
        for name in search.list_models():
            search.tune_model(name, trials)
        return search.describe()


class _Stored(TypedDict):
    models: dict[str, TunedModel]


@dataclass
class _Search:
    split: Split
    config: RunConfig
    out: Path
    overwrite: bool
    workspace: Path
    stored: dict[str, TunedModel] = field(default_factory=dict)
    """Every search that the folder holds, whether or not it is asked for now."""
    tuned: dict[str, TunedModel] = field(default_factory=dict)
    bases: dict[str, Model] = field(default_factory=dict)
    """The trained bases, by their cache keys."""

    def resume(self) -> None:
        try:
            if TUNING.was_written_at(self.out):
                self.stored = TUNING.read_as(self.out, _Stored)["models"]
        except InputError as error:
            if not self.overwrite:
                raise
            logger.warning("%s The search starts again.", error)

    def list_models(self) -> list[str]:
        """List the models to tune, each after its base."""
        plan = make_plan(self.config, self.split, self.config.run.seeds[0])
        if own := [name for name, planned in plan.models.items() if planned.is_from_outside]:
            raise InputError(f"Only built-in models have a search space, and {own[0]} is your own.")
        return [name for name in plan.models if name in plan.reported]

    def tune_model(self, name: str, trials: int) -> None:
        default = self._plan(name, {}).models[name]
        given = (
            self.config.shared | self.config.by_model.get(default.model.kind, {}) | self.config.by_model.get(name, {})
        )
        space = {
            setting: values for setting, values in SEARCH_SPACES[default.model.kind].items() if setting not in given
        }
        tuned = self._find_earlier(name, fingerprint(default.key, space))
        self.tuned[name] = tuned
        if not space:
            logger.info("%s has no setting to search, so it gets one trial.", name)
        while len(tuned["trials"]) < (trials if space else 1):
            trial = self._try(name, space, tuned["trials"])
            tuned["trials"].append(trial)
            if len(tuned["trials"]) == 1:
                tuned["default_score"] = tuned["best_score"] = trial["score"]
            elif trial["score"] is not None and trial["score"] > (tuned["best_score"] or 0):
                tuned["best_score"] = trial["score"]
                tuned["settings"] = trial["settings"]
            outcome = trial["state"] if trial["score"] is None else f"{trial['score']:.4f}"
            logger.info("%s, trial %d of %d: %s.", name, len(tuned["trials"]), trials, outcome)
            self._save()
        self._save()

    def describe(self) -> TuningResult:
        selector = self.config.protocols[0]
        selected_by = f"validation {selector.selects_on} under {selector.name}"
        return {"selected_by": selected_by, "models": self.tuned, "config": str(self.out / CONFIG)}

    def _find_earlier(self, name: str, inputs: str) -> TunedModel:
        earlier = self.stored.get(name)
        if earlier is not None and earlier["inputs"] == inputs:
            return earlier
        if earlier is not None and not self.overwrite:
            raise InputError(
                f"{self.out} holds a search of {name} with other data, settings or protocol, or on another base. "
                "Choose another `out=`, or pass `overwrite=True` to search again."
            )
        return {"inputs": inputs, "default_score": None, "best_score": None, "settings": {}, "trials": []}

    def _merge_settings(self, found: Mapping[str, RawSettings]) -> dict[str, RawSettings]:
        """Add settings to those that each model was given."""
        given = self.config.by_model
        return {name: given.get(name, {}) | found.get(name, {}) for name in (*given, *found)}

    def _plan(self, name: str, settings: RawSettings) -> Plan:
        """Plan one model with these settings, on bases that have their best ones."""
        found = {other: tuned["settings"] for other, tuned in self.tuned.items()} | {name: settings}
        run = self.config.run.model_copy(update={"models": (name,)})
        return make_plan(replace(self.config, run=run, by_model=self._merge_settings(found)), self.split, run.seeds[0])

    def _try(self, name: str, space: Space, finished: list[TuningTrial]) -> TuningTrial:
        proposal = Proposal(space, finished, self.config.run.seeds[0])
        settings = proposal.settings
        if same := next((trial for trial in finished if trial["settings"] == settings), None):
            return {**same, "seconds": 0.0}
        trial: TuningTrial = {"settings": settings, "state": "complete", "score": None, "curve": [], "seconds": 0.0}
        started = time.perf_counter()
        try:
            plan = self._plan(name, settings)
            trial["score"] = self._fit(plan, plan.models[name], proposal).record.validation_score
        except Pruned:
            trial["state"] = "pruned"
        except RecsmithError as error:
            if not finished or isinstance(error, UnavailableError):
                raise
            logger.warning("%s failed with %s: %s", name, settings, error)
            trial["state"] = "failed"
        return {**trial, "curve": proposal.curve, "seconds": time.perf_counter() - started}

    def _fit(self, plan: Plan, planned: PlannedModel, proposal: Proposal | None = None) -> Model:
        base = None
        if planned.base is not None:
            of_base = plan.models[planned.base]
            if of_base.key not in self.bases:
                self.bases[of_base.key] = self._fit(plan, of_base)
            base = self.bases[of_base.key]
        try:
            return planned.model.fit(
                self.split,
                self.config.protocols[0],
                base=NO_BASE if base is None and planned.model.takes_any_base else base,
                negatives_seed=self.config.run.negatives_seed,
                workspace=self.workspace,
                label=planned.name,
                on_validation=None if proposal is None else proposal.report,
            )
        finally:
            checkpoint_path(self.workspace, planned.key).unlink(missing_ok=True)

    def _save(self) -> None:
        self.stored |= self.tuned
        run = self.config.run
        tables = self._merge_settings({name: tuned["settings"] for name, tuned in self.tuned.items()})
        document = run.model_dump(include={"models", "protocols", "keep_seen", "negatives_seed"})
        document |= _spell_unset(self.config.shared) | {
            name: _spell_unset(each) for name, each in tables.items() if each
        }
        with TUNING.writing(self.out, {"models": self.stored}, overwrite=True) as draft:
            (draft / CONFIG).write_text(
                _CONFIG_HEADER + import_extra("tomli_w", "tune").dumps(document), encoding="utf-8"
            )


def _spell_unset(settings: RawSettings) -> RawSettings:
    return {name: UNSET if value is None else value for name, value in settings.items()}
