"""Taking over a run folder: what it already holds is used again, refused, or replaced if the user says so."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pydantic import JsonValue
from typing_extensions import TypedDict

from recsmith.core.errors import InputError
from recsmith.core.progress import logger
from recsmith.evaluation.metrics import is_built_in
from recsmith.evaluation.protocols import PROTOCOLS, Protocol
from recsmith.evaluation.run_folder import RunFolder
from recsmith.evaluation.run_results import (
    ResultRow,
    RunIdentity,
    RunResults,
    Validation,
    describe_rules,
    find_protocol,
)
from recsmith.experiment.plan import Plan, PlannedModel
from recsmith.experiment.records import Record, recompute_metrics
from recsmith.experiment.verdict import choose, is_same_measure
from recsmith.experiment.warm_start import measure_convergence
from recsmith.io.stored import MODEL

_CHOICE = "Choose another `out=`, or pass `overwrite=True` to replace"
_OTHER_CAUSES = "its base model, the item content, the SIDs or the first protocol, which selects it, differs"


class _StoredRecord(TypedDict):
    key: str


class _StoredModel(TypedDict):
    """The part of a model's manifest that says which model it is."""

    record: _StoredRecord
    settings: dict[str, JsonValue]


@dataclass(frozen=True)
class _StoredFit:
    key: str
    settings: dict[str, JsonValue]


def take_over(
    folder: RunFolder, fresh: RunResults, plan: Plan, protocols: Sequence[Protocol], overwrite: bool
) -> RunResults:
    """Write `fresh`, which has no rows, into the folder with the stored rows that still hold, and return that.

    Every refusal comes before the first change to the folder.
    """
    stored = folder.read() if folder.exists() else None
    changes = "" if stored is None else _describe_identity_changes(stored["identity"], fresh["identity"])
    if changes and not overwrite:
        raise InputError(f"{folder.path} holds a different run ({changes}). {_CHOICE} it.")
    rows = [] if stored is None or changes else stored["results"]
    _check_names_differ([*plan.models, *(row["model"] for row in rows)])
    if stored is not None and changes:
        folder.write({**stored, "results": []})
        folder.clear()

    stale_models = _find_stale_models(folder, plan, rows, fresh["identity"]["refit"], overwrite)
    stale_rows = [
        row for row in rows if row["model"] in stale_models or _is_redefined(row, protocols, folder, overwrite)
    ]
    if stored is not None and not changes and "validation" in stored:
        fresh = _keep_validation_scores(fresh, stored["validation"], stale_models)
    results = with_rows(fresh, [row for row in rows if row not in stale_rows])
    folder.write(results)
    for name in stale_models:
        folder.remove_model(name)
    for row in stale_rows:
        folder.remove_ranks(row["model"], row["protocol"])

    results = with_rows(results, [_update_metrics(folder, row, protocols) for row in results["results"]])
    folder.write(results)
    return results


def with_rows(results: RunResults, rows: list[ResultRow]) -> RunResults:
    """Return the results with these rows, and with what follows from them."""
    chosen = choose([results["validation"]], dict.fromkeys(row["model"] for row in rows))
    return {**results, "results": rows, "chosen": chosen, "warm_start": measure_convergence(rows)}


def _keep_validation_scores(fresh: RunResults, stored: Validation, stale_models: Sequence[str]) -> RunResults:
    if not is_same_measure(stored, fresh["validation"]):
        return fresh
    scores = {name: score for name, score in stored["scores"].items() if name not in stale_models}
    return {**fresh, "validation": {**stored, "scores": scores}}


def is_finished(folder: RunFolder, row: ResultRow, protocol: Protocol) -> bool:
    """Tell whether a row's stored ranks can give every metric of the protocol. A beam may have been too narrow."""
    is_wide_enough = row["beam_width"] is None or row["beam_width"] >= protocol.largest_k
    return is_wide_enough and folder.has_ranks(row["model"], row["protocol"])


def _check_names_differ(names: Sequence[str]) -> None:
    spellings: dict[str, str] = {}
    for name in names:
        other = spellings.setdefault(name.lower(), name)
        if other != name:
            raise InputError(f"The models {other} and {name} would share a folder on some systems. Rename one.")


def _find_stale_models(
    folder: RunFolder, plan: Plan, rows: Sequence[ResultRow], refit: bool, overwrite: bool
) -> list[str]:
    """List the planned models under whose names the folder holds something else."""
    stale: list[str] = []
    for name, planned in plan.models.items():
        own_rows = [row for row in rows if row["model"] == name]
        fits = [_StoredFit(row["fingerprints"]["model"], row["config"]) for row in own_rows]
        if folder.selected_model(name, refit).exists():
            manifest = MODEL.read_as(folder.selected_model(name, refit), _StoredModel)
            fits.append(_StoredFit(manifest["record"]["key"], manifest["settings"]))
        different = [fit for fit in fits if fit.key != planned.key]
        if different and not overwrite:
            why = _describe_setting_changes(different[0], planned) or _OTHER_CAUSES
            raise InputError(f"{folder.path} holds a different {name} ({why}). {_CHOICE} that model.")
        if different:
            stale.append(name)
        elif fits and (planned.base in stale or not _has_same_code(planned, own_rows, overwrite)):
            logger.info("%s is trained again, since its code or its base may have changed.", name)
            stale.append(name)
    return stale


def _has_same_code(planned: PlannedModel, rows: Sequence[ResultRow], overwrite: bool) -> bool:
    """A user's class may depend on files that its fingerprint misses, so `overwrite` always fits it again."""
    if not planned.is_from_outside:
        return True
    if overwrite or planned.code is None or not rows:
        return False
    return all(row["fingerprints"].get("code") == planned.code for row in rows)


def _is_redefined(row: ResultRow, protocols: Sequence[Protocol], folder: RunFolder, overwrite: bool) -> bool:
    """Tell whether a row is of another protocol than the one that has its name in this run."""
    protocol = next((each for each in protocols if each.name == row["protocol"]), None)
    if protocol is None or protocol.name in PROTOCOLS:
        return False
    before = find_protocol(row)
    now = protocol.definition
    if (describe_rules(before), before["keep_seen"]) == (describe_rules(now), now["keep_seen"]):
        return False
    if not overwrite:
        changes = _describe_changes(before, now)
        raise InputError(f"{folder.path} holds a different protocol {protocol.name} ({changes}). {_CHOICE} its rows.")
    return True


def _update_metrics(folder: RunFolder, row: ResultRow, protocols: Sequence[Protocol]) -> ResultRow:
    """Give a stored row the metrics that it lacks. A user's own are always computed again: their code may differ."""
    protocol = next((each for each in protocols if each.name == row["protocol"]), None)
    if protocol is None or not is_finished(folder, row, protocol):
        return row
    if all(is_built_in(name) and name in row["metrics"] for name in protocol.metric_names):
        return row
    record = recompute_metrics(Record(row, folder.read_ranks(row["model"], row["protocol"])), protocol)
    folder.write_ranks(row["model"], row["protocol"], record.ranks)
    return record.row


def _describe_identity_changes(stored: RunIdentity, now: RunIdentity) -> str:
    """A stored run that says nothing of refits or of times did not refit, and its models read no time."""
    return _describe_changes({"refit": False, "times": now["times"], **stored}, now)


def _describe_setting_changes(stored: _StoredFit, planned: PlannedModel) -> str:
    """A setting that the stored model lacks was added since, and that model had its default."""
    fields = planned.model.settings_type.model_fields
    before = {name: field.default for name, field in fields.items()} | stored.settings
    return _describe_changes(before, planned.model.settings.model_dump(mode="json"))


def _describe_changes(before: Mapping[str, object], now: Mapping[str, object]) -> str:
    changed = [key for key in now if before.get(key) != now[key]]
    return "; ".join(f"{key} was {before.get(key)}, now {now[key]}" for key in changed)
