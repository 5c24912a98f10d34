"""`load_model`: open a saved model, whatever its kind."""

from pathlib import Path

from recsmith.core.errors import InputError
from recsmith.core.plugins import import_object
from recsmith.io.atomic import expand
from recsmith.io.stored import MODEL
from recsmith.models.base import Model
from recsmith.models.custom import CustomModel
from recsmith.models.records import ModelManifest
from recsmith.models.registry import KINDS, STREAMED_KIND, load_streamed_type
from recsmith.models.storage import check_scores


def load_model(folder: str | Path, device: str = "auto", *, model_class: type | str | None = None) -> Model:
    """Open a saved model. It needs neither the training data nor a network connection.

    Args:
        folder: What `save` wrote, or one model of a run, such as `RUN/models/sasrec`.
        device: Where to score: `auto`, `cpu`, `cuda` or `cuda:N`.
        model_class: For a model of your own, its class or its import path. A folder never says what to import, so
            opening one cannot run code that you did not name.

    Returns:
        The trained model.

    Example:
        >>> recsmith.ItemKNN().fit(split).save("knn")
        >>> model = recsmith.load_model("knn")
        >>> len(model.suggest(["item-1", "item-2"], k=3).items)
        3
    """
    path = expand(folder)
    inside = sorted(manifest.parent for manifest in path.glob(f"models/[!.]*/{MODEL.manifest}"))
    if inside and not MODEL.is_at(path):
        raise InputError(f"{path} is a whole run. Name one of its models: {', '.join(map(str, inside))}.")
    stored = MODEL.read_manifest(path, ModelManifest)
    manifest = stored.content
    kind = manifest["kind"]

    if model_class is None:
        if kind in KINDS:
            model = KINDS[kind].load(path, device)
            if stored.files is None:
                check_scores(path, model)
            return model
        if kind == STREAMED_KIND:
            return load_streamed_type().load(path, device)
        label = manifest["settings"].get("model_class", kind)
        raise InputError(
            f"{stored.path} describes a model that is not built in, {label!r}. If it is your own, name its class with "
            "`model_class=`. Otherwise, upgrade recsmith."
        )
    own_class = import_object(model_class) if isinstance(model_class, str) else model_class
    if not isinstance(own_class, type):
        raise InputError(f"`model_class=` must be a class, and {model_class!r} is not one.")
    if issubclass(own_class, Model):
        return own_class.load(path, device)
    return CustomModel.load_own(path, own_class)
