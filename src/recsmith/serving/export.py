"""`export`: a dot-product model as an ONNX graph and a table of item vectors, checked against the model itself."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import cast

import numpy as np
import polars as pl
import torch
from typing_extensions import TypedDict

from recsmith.core.arrays import NO_ITEM, Floats, Ints, Ragged
from recsmith.core.errors import InputError, RecsmithError
from recsmith.core.extras import import_extra
from recsmith.core.hashing import derive_seed
from recsmith.core.progress import logger
from recsmith.core.split import Queries
from recsmith.io.atomic import expand
from recsmith.io.outputs import OutputFolder, guarding
from recsmith.io.stored import EXPORT
from recsmith.models.base import Model
from recsmith.models.dense import DenseNetwork
from recsmith.models.hybrid.model import Hybrid
from recsmith.models.loading import load_model
from recsmith.models.neural import NeuralModel
from recsmith.serving.padded import QueryEncoder, embed_items

_GRAPH, _ITEMS = EXPORT.parts
_OPSET = 20
_LARGEST_SINGLE_FILE = 1_900_000_000
"""ONNX's file format holds 2 GB. Larger weights go into a file beside it."""
_ITEMS_TO_CHECK = 20_000
_TOLERANCE = 1e-3
"""The most that a score may differ, as a share of the range of its history's scores."""
_USE_SERVE = "Use `serve()`, which takes every model"


class ExportedModel(TypedDict):
    """What `export_model` wrote, and how well it agrees with the model."""

    out: str
    kind: str
    items: int
    dim: int
    """How many values a query and an item's vector have."""
    max_length: int
    """How many of a history's last events are read."""
    checked_histories: int
    largest_error: float
    """The largest difference from the model's own score, as a share of the range of that history's scores."""


def export_model(
    model_dir: str | Path, out: str | Path, *, model_class: type | str | None = None, overwrite: bool = False
) -> ExportedModel:
    """Write a saved model as `model.onnx` and `items.parquet`, which any language and vector index can serve.

    The graph's input `history` is int64 of shape (batch, length): rows of `items.parquet`, oldest first, padded on the
    left with -1. Its output is `query`. Outside the history, an item's score is the dot product of that and its
    `embedding`. It needs the extra `export`.

    Args:
        model_dir: A model that scores by a dot product: a sequential one, a teacher or a student.
        out: The folder to write. Nothing is written unless ONNX Runtime then gives the model's own scores.
        model_class: For a `SequentialModel` of your own, its class or its import path.
        overwrite: Whether to replace an export that is in `out`.

    Returns:
        The sizes of the export, and the outcome of the check.

    Example:
        >>> recsmith.SASRec(dim=16, max_epochs=1).fit(split).save("to-export")
        >>> recsmith.export_model("to-export", "exported")["largest_error"] < 0.001
        True
    """
    _import_onnxruntime()
    import_extra("onnxscript", "export")
    with guarding([OutputFolder("out", out, EXPORT, overwrite)], [model_dir]):
        model = _check_exportable(load_model(model_dir, "cpu", model_class=model_class))
        embeddings = embed_items(model)
        columns = {"item_id": model.catalogue.ids, "embedding": embeddings}
        sizes = {"items": len(embeddings), "dim": embeddings.shape[1], "max_length": model.settings.max_length}
        with EXPORT.writing(expand(out), {"kind": model.kind, "model": model.record.key, **sizes}, overwrite) as draft:
            pl.DataFrame(columns).write_parquet(draft / _ITEMS)
            _write_graph(model, draft / _GRAPH)
            histories, error = _compare_with_model(model, draft / _GRAPH, embeddings)
    if "time" in model.reads:
        logger.info("The export reads no times. It answers as the model does without them, as of the end of training.")
    return cast(
        ExportedModel,
        {"out": str(out), "kind": model.kind, **sizes} | {"checked_histories": histories, "largest_error": error},
    )


def _import_onnxruntime() -> ModuleType:
    """ONNX Runtime reports usage from the moment that it is imported, unless this variable is set before."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return import_extra("onnxruntime", "export")


def _check_exportable(model: Model) -> NeuralModel[DenseNetwork]:
    refusal = f"A {model.kind} model cannot be exported"
    if isinstance(model, Hybrid):
        base = "" if model.base is None else f", or export its base, {model.base.kind}, from the folder base inside it"
        raise InputError(f"{refusal}: it ranks with trees over many counts. {_USE_SERVE}{base}.")
    if not isinstance(model, NeuralModel):
        raise InputError(f"{refusal}: it has no network that makes a query vector. {_USE_SERVE}.")
    if not isinstance(model.network, DenseNetwork):
        raise InputError(
            f"{refusal}: it searches a tree of SIDs, and has no one vector for each item. {_USE_SERVE}, or train "
            "sasrec-content."
        )
    if model.is_untrained:
        raise InputError(f"{refusal} when it had no sequence to learn from. {_USE_SERVE}.")
    return model


@contextmanager
def _quietly() -> Iterator[None]:
    """torch's exporter warns of libraries that are absent and of its own internals, none of which the user can mend."""
    exporter = logging.getLogger("torch.onnx")
    level = exporter.level
    exporter.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        exporter.setLevel(level)


def _write_graph(model: NeuralModel[DenseNetwork], path: Path) -> None:
    encoder = QueryEncoder(model).eval()
    example = torch.zeros(3, 5, dtype=torch.long)
    size = sum(weight.numel() * weight.element_size() for weight in encoder.state_dict().values())
    try:
        with _quietly(), torch.no_grad():
            program = torch.onnx.export(
                encoder,
                (example,),
                input_names=["history"],
                output_names=["query"],
                dynamic_shapes=({0: "batch", 1: "length"},),
                opset_version=_OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:200]
        raise InputError(
            f"This {model.kind} model has an operation that ONNX lacks ({cause}). {_USE_SERVE}."
        ) from error
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    program.save(path, external_data=size > _LARGEST_SINGLE_FILE)


def _compare_with_model(model: Model, graph: Path, embeddings: Floats) -> tuple[int, float]:
    """Return how many histories were tried, and the largest error. Raise if it is more than rounding."""
    session = _import_onnxruntime().InferenceSession(graph, providers=["CPUExecutionProvider"])
    random = np.random.default_rng(derive_seed("export"))
    items = random.permutation(len(embeddings))[:_ITEMS_TO_CHECK]
    longest = model.settings.max_length
    errors = []
    for lengths in ([1], [0], [longest + 7], [0, 1, 2, 3, 5, 8], [2, max(longest - 1, 1), longest, longest + 1]):
        histories = Ragged.from_lists(random.integers(len(embeddings), size=length).tolist() for length in lengths)
        try:
            (queries,) = session.run(None, {"history": pad_on_the_left(histories)})
        except Exception as error:  # ONNX Runtime's errors have no base of their own
            raise InputError(
                f"This {model.kind} model's graph fails at other sizes than it was traced at. {_USE_SERVE}."
            ) from error
        expected = model.score(Queries(histories), np.tile(items, (len(lengths), 1)))
        for row, found in enumerate(queries @ embeddings[items].T):
            differences = np.abs(found - expected[row])[~np.isin(items, histories[row])]
            errors.append(differences.max(initial=0) / max(np.ptp(expected[row]), 1.0))
    largest = float(np.max(errors))
    if not largest <= _TOLERANCE:
        raise RecsmithError(
            f"The exported {model.kind} does not give the model's own scores: they differ by {largest:.2g} of their "
            f"range. Nothing was written. {_USE_SERVE}."
        )
    return len(errors), largest


def pad_on_the_left(histories: Ragged) -> Ints:
    """Lay histories out as the graph's input."""
    width = int(histories.lengths.max())
    padded = np.full((len(histories), width), NO_ITEM, dtype=np.int64)
    padded[histories.rows, width - histories.lengths[histories.rows] + histories.positions] = histories.values
    return padded
