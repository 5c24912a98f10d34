"""The folder of a saved model: `model.json`, `items.parquet`, `weights.safetensors` and whatever its kind adds."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from recsmith.core.arrays import Ragged
from recsmith.core.catalogue import Catalogue
from recsmith.core.recommender import Recommender
from recsmith.core.sid_index import IndexedCatalogue
from recsmith.core.split import Queries
from recsmith.data.index_files import map_index
from recsmith.io.atomic import expand
from recsmith.io.checksums import RESTORE, DamagedError, explain_damage
from recsmith.io.manifests import Manifest
from recsmith.io.outputs import OutputFolder, guarding
from recsmith.io.stored import MODEL, SID_INDEX, reading_stored
from recsmith.models.records import FitRecord, ModelManifest

_ITEMS = "items.parquet"
_INDEX = "index"
"""What a model from a streamed log has in the place of the items."""
_WEIGHTS = "weights.safetensors"


@contextmanager
def writing_model(folder: str | Path, manifest: ModelManifest, catalogue: Catalogue, overwrite: bool) -> Iterator[Path]:
    """Yield the path to write a model's weights to. Every file that is put beside it gets a checksum too."""
    items = {"item_id": catalogue.ids}
    if catalogue.titles is not None:
        items["title"] = catalogue.titles
    with (
        guarding([OutputFolder("folder", folder, MODEL, overwrite)]),
        MODEL.writing(expand(folder), manifest, overwrite) as draft,
    ):
        if isinstance(catalogue, IndexedCatalogue):
            shutil.copytree(catalogue.folder, draft / _INDEX)
            plain_file = draft / _INDEX / SID_INDEX.manifest
        else:
            plain_file = draft / _ITEMS
            pl.DataFrame(items).write_parquet(plain_file)
        yield draft / _WEIGHTS
        shutil.copymode(plain_file, draft / _WEIGHTS)  # safetensors leaves it readable by its owner alone


@dataclass(frozen=True, eq=False)
class SavedModel:
    """A model's folder that has been verified, with all but its weights read."""

    manifest: Manifest[ModelManifest]
    catalogue: Catalogue
    record: FitRecord
    weights: Path

    @classmethod
    def open(cls, folder: Path) -> "SavedModel":
        """Verify and read a folder."""
        stored = MODEL.open(folder, ModelManifest)
        is_indexed = f"{_INDEX}/{SID_INDEX.manifest}" in (stored.files or ())
        place = folder / (_INDEX if is_indexed else _ITEMS)
        with reading_stored(place):
            catalogue = map_index(place) if is_indexed else _read_items(place)
            is_its_own = catalogue.fingerprint == stored.content["catalogue"]
        if not is_its_own:
            raise DamagedError(f"{place} is not the item list that {stored.path} was written with. {RESTORE}")
        with reading_stored(stored.path):
            record = FitRecord(**stored.content["record"])
        return cls(stored, catalogue, record, folder / _WEIGHTS)

    def check_tensors(self, tensors: Mapping[str, Any]) -> None:
        """Refuse weights that have no checksum and hold NaN, which no training leaves behind."""
        if self.manifest.files is not None:
            return
        for name, tensor in tensors.items():
            if (tensor != tensor).any():  # the one test that NumPy and torch share
                raise explain_damage(self.weights, f"{name} holds NaN")


def _read_items(path: Path) -> Catalogue:
    items = pl.read_parquet(path, glob=False)
    return Catalogue(items["item_id"], items.get_column("title", default=None))


def reading_weights(weights: Path) -> AbstractContextManager[None]:
    """Explain a failure to read a model's weights, or to fit them to what its manifest describes."""
    manifest = weights.with_name(MODEL.manifest)
    return reading_stored(weights, f"It may also not be the file that {manifest} was written with. {RESTORE}")


def check_scores(folder: Path, model: Recommender) -> None:
    """Refuse weights that do not score the folder's items. Without checksums, that is what shows another model's."""
    if model.beam_width(1) is not None:  # to score every item, a generator would take very long
        return
    with reading_weights(folder / _WEIGHTS):
        scored = model.score(Queries(Ragged.from_lists([[0]]))).shape[1]
        if scored != len(model.catalogue):
            raise ValueError(f"it scores {scored:,} items, and the model has {len(model.catalogue):,}")
