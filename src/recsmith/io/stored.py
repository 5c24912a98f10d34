"""What recsmith stores and opens again: folders known by a manifest, and Parquet files with metadata."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TypeVar

import numpy as np
import polars as pl
from safetensors import SafetensorError
from safetensors.numpy import save

from recsmith.core.errors import InputError, RecsmithError
from recsmith.core.lineage import Lineage
from recsmith.core.memory import is_out_of_memory
from recsmith.io.atomic import replacing, restore_interrupted, write_parquet
from recsmith.io.checksums import RESTORE, explain_damage, seal_parquet
from recsmith.io.manifests import (
    Manifest,
    compute_checksums,
    looks_like_manifest,
    parse_versioned,
    read_listed_names,
    read_manifest,
    with_format,
    write_manifest,
)

Content = TypeVar("Content")

_PARQUET_METADATA_KEY = "recsmith"
_SIGNS_OF_DAMAGE = (
    OSError,
    ValueError,
    LookupError,
    TypeError,
    RuntimeError,
    SafetensorError,
    pl.exceptions.PolarsError,
    pl.exceptions.PanicException,
)


@contextmanager
def reading_stored(path: Path, advice: str = RESTORE) -> Iterator[None]:
    """Turn whatever a damaged file makes its reader raise into one clear error."""
    try:
        yield
    except (RecsmithError, PermissionError):
        raise
    except _SIGNS_OF_DAMAGE as error:
        if is_out_of_memory(error):
            raise
        first_line = str(error).partition("\n")[0]
        raise explain_damage(path, f"{type(error).__name__}: {first_line}", advice) from error


@dataclass(frozen=True)
class FolderFormat:
    """A kind of stored folder, such as a model's. Its manifest lists its files, and any other file is the user's."""

    kind: str
    manifest: str
    """The manifest's file name."""
    noun: str
    """What messages call such a folder."""
    parts: tuple[str, ...] = ()
    """The other files that every such folder has."""

    def is_at(self, path: Path) -> bool:
        """Tell whether `path` is a folder of this kind, as far as the name of its manifest shows."""
        restore_interrupted(path)
        return (path / self.manifest).is_file()

    def read_manifest(self, path: Path, schema: type[Content]) -> Manifest[Content]:
        """Read the folder's manifest alone, checked against a TypedDict."""
        restore_interrupted(path)
        return read_manifest(path / self.manifest, self.kind, schema)

    def open(self, path: Path, schema: type[Content]) -> Manifest[Content]:
        """Read the folder's manifest, and verify every file that it lists."""
        manifest = self.read_manifest(path, schema)
        manifest.verify_files()
        return manifest

    def read_as(self, path: Path, schema: type[Content]) -> Content:
        """Return what the manifest says, once the folder has been verified."""
        return self.open(path, schema).content

    def verify_part(self, file: Path) -> None:
        """Verify a file that was named by itself, if it belongs to a folder of this kind."""
        if file.name in self.parts and looks_like_manifest(file.parent / self.manifest):
            self.read_manifest(file.parent, dict).verify(file)

    def list_files(self, path: Path) -> list[Path]:
        """List the folder's own files, with the manifest last."""
        names = dict.fromkeys([*self.parts, *(read_listed_names(path / self.manifest) or ()), self.manifest])
        return [path / name for name in names if (path / name).is_file()]

    def was_written_at(self, path: Path) -> bool:
        """Tell a folder of this kind, even a damaged one, from one with another program's file of that name."""
        if not self.is_at(path):
            return False
        return looks_like_manifest(path / self.manifest) or all((path / name).is_file() for name in self.parts)

    def check_free(self, path: Path, overwrite: bool) -> None:
        """Raise unless `path` is absent, is empty, or is a folder of this kind that may be replaced."""
        if self.was_written_at(path):
            if not overwrite:
                raise InputError(f"{path} already holds {self.noun}. Choose another folder, or pass `overwrite=True`.")
        elif path.is_file() or (path.is_dir() and any(path.iterdir())):
            raise InputError(f"{path} already holds something that is not {self.noun}. Choose another folder.")

    def check_room(self, path: Path) -> None:
        """Raise if something of the user's has a name that a new folder of this kind needs."""
        if self.was_written_at(path):
            return
        for place in (path, *(path / name for name in (self.manifest, *self.parts))):
            if os.path.lexists(place) and not (place == path and path.is_dir()):
                raise explain_clash(place)

    @contextmanager
    def writing(self, path: Path, content: Mapping[str, object], overwrite: bool) -> Iterator[Path]:
        """Yield a draft folder to write into. It then gets `content` as its manifest, and replaces `path`."""
        self.check_free(path, overwrite)
        with self.replacing(path) as draft:
            draft.mkdir()
            yield draft
            write_manifest(draft / self.manifest, self.kind, content, compute_checksums(draft))

    @contextmanager
    def replacing(self, path: Path) -> Iterator[Path]:
        """Yield a scratch name for a new folder. It replaces `path`, and takes over the user's files in there."""
        with replacing(path.resolve()) as draft:
            yield draft
            if path.is_dir():
                _copy_other_files(path, draft, set(self.list_files(path) if self.was_written_at(path) else ()))

    def remove(self, path: Path) -> None:
        """Delete the folder's own files, and the folders that this leaves empty."""
        if path.is_symlink():  # what it leads to is kept somewhere else, and not ours to delete
            path.unlink()
        else:
            remove_files(self.list_files(path), path)


MODEL = FolderFormat("model", "model.json", "a model", ("items.parquet", "weights.safetensors"))
SID_BUNDLE = FolderFormat(
    "sids", "sids.json", "a SID bundle", ("sids.parquet", "retired.parquet", "sample.parquet", "quantizer.safetensors")
)
FUSION = FolderFormat("fusion", "fusion.json", "a fusion", ("weights.safetensors",))
TUNING = FolderFormat("tuning", "trials.json", "a search of settings", ("tuned.toml",))
SID_INDEX = FolderFormat("index", "index.json", "an index of a SID table")
EVENT_SHARDS = FolderFormat("stream", "stream.json", "shards of training rows")
EXPORT = FolderFormat("export", "export.json", "an exported model", ("model.onnx", "items.parquet"))


def remove_files(files: Iterable[Path], top: Path) -> None:
    """Delete files, and those of their folders that are then empty, up to `top` and including it."""
    for file in files:
        folders = [folder for folder in file.parents if folder.is_relative_to(top)]
        if any(folder.is_symlink() for folder in folders if folder != top):  # a link could lead to anyone's files
            continue
        file.unlink(missing_ok=True)
        with suppress(OSError):
            for folder in folders:
                folder.rmdir()


def _copy_other_files(old: Path, draft: Path, own: set[Path]) -> None:
    """Copy what else the user kept in a folder into the draft that replaces it."""
    for entry in old.iterdir():
        target = draft / entry.name
        if entry in own:
            continue
        is_folder = entry.is_dir() and not entry.is_symlink()
        if os.path.lexists(target) and not (is_folder and target.is_dir()):
            raise explain_clash(entry)
        if not is_folder:
            draft.mkdir(parents=True, exist_ok=True)
            shutil.copy2(entry, target, follow_symlinks=False)
            continue
        if not any(file.is_relative_to(entry) for file in own):  # the user's own folder is kept even if it is empty
            target.mkdir(parents=True, exist_ok=True)
        _copy_other_files(entry, target, own)


def explain_clash(path: Path) -> InputError:
    """Make the error for a user's file that has the name of one that must be written."""
    return InputError(f"{path} is in the way, and nothing shows that recsmith wrote it. Move it, then try again.")


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Write named arrays as a safetensors file."""
    path.write_bytes(save({name: np.ascontiguousarray(array) for name, array in arrays.items()}))


@dataclass(frozen=True)
class TableMetadata:
    """What a Parquet file of vectors or SIDs says about itself, so that it travels with the rows."""

    lineage: Lineage = field(default_factory=Lineage)
    levels: tuple[int, ...] | None = None
    """For SIDs, the number of codes at each level."""
    has_suffix: bool = False
    """For SIDs, whether the last level only tells apart items that collide."""


def write_with_metadata(path: Path, batches: Iterable[pl.DataFrame], metadata: TableMetadata) -> None:
    """Write vectors or SIDs as Parquet, with the metadata in the file's footer, and a checksum."""
    text = json.dumps(with_format("table", asdict(metadata)))
    with replacing(path) as draft:
        write_parquet(draft, batches, compression="lz4", metadata={_PARQUET_METADATA_KEY: text})
        seal_parquet(draft)


def read_metadata(shards: Sequence[Path]) -> TableMetadata:
    """Read the metadata of one table, whose lineage is that of all its shards. Other tools' files have none."""
    metadata = TableMetadata()
    for path in shards:
        SID_BUNDLE.verify_part(path)
        with reading_stored(path):
            text = _read_footer_text(path)
            if text:
                stored = parse_versioned(text, path, "table")
                lineage = Lineage.from_json(stored["lineage"]).including(*metadata.lineage.behaviour)
                levels = tuple(stored["levels"]) if stored["levels"] else None
                metadata = TableMetadata(lineage, levels, stored["has_suffix"])
    return metadata


def _read_footer_text(path: Path) -> str | None:
    with path.open("rb") as file:
        if file.read(4) != b"PAR1":
            return None
        file.seek(0)
        return pl.read_parquet_metadata(file).get(_PARQUET_METADATA_KEY)
