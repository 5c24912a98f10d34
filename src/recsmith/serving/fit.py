"""`fit`: a saved model's settings and length of training, on every event of a log."""

import math
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from recsmith.core.dataset import Dataset
from recsmith.core.errors import InputError
from recsmith.core.progress import format_duration, logger
from recsmith.core.split import Split
from recsmith.core.times import match_unit
from recsmith.data.loading import load
from recsmith.io.atomic import expand, resolve
from recsmith.io.outputs import OutputFolder, WorkFolder, guarding, protect
from recsmith.io.stored import MODEL
from recsmith.io.tables.sources import TableLike
from recsmith.models.base import Model
from recsmith.models.hybrid.model import Hybrid
from recsmith.models.loading import load_model
from recsmith.models.records import BaseRecipe, FitRecord, ModelManifest
from recsmith.models.registry import KINDS
from recsmith.parallel.process_group import current_group

_CHECKPOINTS = f"checkpoint-{'[0-9a-f]' * 16}.safetensors"


def fit(
    model_dir: str | Path,
    data: Dataset | TableLike,
    out: str | Path,
    *,
    device: str = "auto",
    model_class: type | str | None = None,
    overwrite: bool = False,
) -> Model:
    """Train a saved model again on every event of a log, with its bases, and save the result.

    Everything that validation chose is kept: the settings, the number of epochs, and weights such as the priors'.
    The log may be newer, with other users and items. The same call resumes after an interruption.

    Args:
        model_dir: A saved model, such as one of a run, or the result of an earlier `fit`.
        data: What `load` returned, or a log that it can read with no options. Nothing is held out.
        out: The folder for the new model, which needs no other folder to be served.
        device: Where to train: `auto`, `cpu`, `cuda` or `cuda:N`.
        model_class: For a `SequentialModel` of your own, its class or its import path.
        overwrite: Whether to replace a model that is in `out`. If that is an earlier fit of the same model, its
            items keep their SIDs.

    Returns:
        The new model.

    Example:
        >>> recsmith.ItemKNN().fit(split).save("chosen")
        >>> model = recsmith.fit("chosen", data, "live")
        >>> len(model.suggest(["item-1"], k=3).items)
        3
    """
    folder = expand(model_dir)
    target = OutputFolder("out", out, MODEL, overwrite)
    work = WorkFolder("out", target.path.parent / f".{target.path.name}.recsmith-fit")
    group = current_group()
    with guarding([target, work], [folder, data]):
        chain = _list_chain(load_model(folder, device, model_class=model_class), folder, device)
        _keep_published_sids(chain, target.path, device)
        dataset = data if isinstance(data, Dataset) else load(data)
        protect(dataset)
        split = _match_time_unit(dataset.all_events(), chain[0])
        for selected in chain:
            selected.check_refit(split)  # before a base is trained for nothing

        model = None
        for selected in reversed(chain):
            started = time.perf_counter()
            model = selected.refit(split, base=model, workspace=work.path)
            if not selected.record.refit_of:  # the time of the training that chose the settings is not this model's
                model.record.train_seconds = max(model.record.train_seconds - selected.record.train_seconds, 0.0)
            logger.info("%s: trained on every event in %s.", model.kind, format_duration(time.perf_counter() - started))
        assert model is not None
        group.on_main_process(lambda: _publish(model, target.path, work.path, overwrite))
    return model


def _list_chain(model: Model, folder: Path, device: str) -> list[Model]:
    """List a model, its base, that model's base and so on, each ready to be refitted."""
    if isinstance(model, Hybrid):
        return [model] if model.base is None else [model, *_list_chain(model.base, folder, device)]
    recipes = model.record.bases
    if recipes and not any(recipe["choices"].get("warm_start") for recipe in recipes):
        return [model, *(_open_recipe(recipe, device) for recipe in recipes)]
    if not recipes and model.record.base_train_seconds == 0:
        return [model]

    # A warm-started base continues from its weights, and a model from version 0.1 does not describe its base.
    base_folder = _find_base_beside(folder, model.record)
    if base_folder is None:
        raise InputError(
            f"{folder} is built on a model that it does not describe in full. "
            "Name it where it lies in its run, beside that base."
        )
    return [model, *_list_chain(load_model(base_folder, device), base_folder, device)]


def _open_recipe(recipe: BaseRecipe, device: str) -> Model:
    from recsmith.models.neural import NeuralModel  # imports torch

    kind = KINDS.get(recipe["kind"])
    if kind is None or not issubclass(kind, NeuralModel):
        raise InputError(
            f"The model is built on {recipe['kind']!r}, which this version cannot train. Upgrade recsmith."
        )
    return kind.from_recipe(recipe, device)


def _find_base_beside(folder: Path, record: FitRecord) -> Path | None:
    """Find a base among the other models of a run, by the exact training time that was noted of it."""
    for manifest in sorted(resolve(folder).parent.glob(f"*/{MODEL.manifest}")):
        other = FitRecord(**MODEL.read_manifest(manifest.parent, ModelManifest).content["record"])
        seconds = other.train_seconds + other.base_train_seconds
        if other.trained_on == record.trained_on and math.isclose(seconds, record.base_train_seconds, rel_tol=1e-12):
            return manifest.parent
    return None


def _keep_published_sids(chain: list[Model], out: Path, device: str) -> None:
    """If `out` holds an earlier fit of the same model, let the items that it added keep their SIDs too."""
    generator = next((model for model in chain if hasattr(model, "keep_sids_of")), None)
    if generator is None or not MODEL.is_at(out):
        return
    chosen = chain[0].record
    if MODEL.read_manifest(out, ModelManifest).content["record"].get("refit_of") != (chosen.refit_of or chosen.key):
        logger.warning("%s holds a fit of another model, so the new one has other SIDs.", out)
        return
    earlier = load_model(out, device)
    generator.keep_sids_of(earlier.base if isinstance(earlier, Hybrid) else earlier)


def _match_time_unit(split: Split, model: Model) -> Split:
    """Half-lives were chosen in the unit of the model's own log."""
    if split.train_times is None or model.last_training_time is None:
        return split
    return replace(split, train_times=match_unit(split.train_times, model.last_training_time))


def _publish(model: Model, out: Path, work: Path, overwrite: bool) -> None:
    """Save the model and delete the checkpoints. Encoded text stays, so that the next fit encodes only new items."""
    model.save(out, overwrite=overwrite)
    for checkpoint in work.glob(_CHECKPOINTS):
        checkpoint.unlink()
    with suppress(OSError):
        work.rmdir()
