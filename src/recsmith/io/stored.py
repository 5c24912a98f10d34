"""What recsmith stores and opens again: folders known by a versioned manifest, and Parquet files with metadata."""

import json
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import polars as pl
from pydantic import TypeAdapter, ValidationError
from safetensors import SafetensorError
from safetensors.numpy import save

from recsmith.core.errors import InputError, RecsmithError
from recsmith.core.lineage import Lineage
from recsmith.core.version import VERSION
from recsmith.io.atomic import locked, replacing, restore_interrupted, write_parquet, write_text

FORMAT_VERSIONS = {"model": 1, "run": 1, "sids": 1, "fusion": 1, "table": 1}
"""The newest format of each kind of thing that is stored. Older ones stay readable."""

Manifest = TypeVar("Manifest")

_PARQUET_METADATA_KEY = "recsmith"
_SIGNS_OF_DAMAGE = (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError, pl.exceptions.PolarsError)


@contextmanager
def reading_stored(path: Path) -> Iterator[None]:
    """Turn whatever a damaged file makes its reader raise into one clear error."""
    try:
        yield
    except RecsmithError:
        raise
    except _SIGNS_OF_DAMAGE as error:
        first_line = str(error).partition("\n")[0]
        raise _explain_damage(path, f"{type(error).__name__}: {first_line}") from error


def check_stored(content: Any, schema: type[Manifest], path: Path) -> Manifest:
    """Return parsed JSON unchanged if it has the keys and types of `schema`. Otherwise `path` is damaged."""
    try:
        # Strict, because the content itself is returned: pydantic's converted copy would lose the unknown keys.
        TypeAdapter(schema).validate_python(content, strict=True)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(str(step) for step in first["loc"])
        raise _explain_damage(path, f"{key}: {first['msg']}") from error
    return content


def _explain_damage(path: Path, cause: str) -> InputError:
    return InputError(f"{path} is damaged ({cause}). Restore it from a copy, or delete it and run again.")


def with_format(kind: str, content: Mapping[str, object]) -> dict[str, Any]:
    """Put the name and the version of a format before some content."""
    return {"format": f"recsmith-{kind}", "format_version": FORMAT_VERSIONS[kind], "written_by": VERSION, **content}


def _parse_versioned(text: str, path: Path, kind: str) -> Any:
    """Parse JSON that `with_format` made, unless it is of another kind or of a newer version."""
    content = json.loads(text)
    if not isinstance(content, dict) or content.get("format") != f"recsmith-{kind}":
        raise InputError(f"{path} does not describe a recsmith {kind}.")
    if content["format_version"] > FORMAT_VERSIONS[kind]:
        raise InputError(
            f"{path} has format version {content['format_version']}, and recsmith {VERSION} reads up to "
            f"{FORMAT_VERSIONS[kind]}. Upgrade recsmith to open it."
        )
    return content


def write_manifest(path: Path, kind: str, content: Mapping[str, object]) -> None:
    """Write the JSON file that says what a folder holds, and in which version of the format."""
    write_text(path, json.dumps(with_format(kind, content), indent=2, allow_nan=False) + "\n")


def read_manifest_as(path: Path, kind: str, schema: type[Manifest]) -> Manifest:
    """Read a manifest and check it against a TypedDict. Keys that the type does not name are kept."""
    if not path.is_file():
        raise InputError(f"{path.parent} is not a recsmith {kind} folder: it has no {path.name}.")
    with reading_stored(path):
        content = _parse_versioned(path.read_text(encoding="utf-8"), path, kind)
    return check_stored(content, schema, path)


@dataclass(frozen=True)
class FolderFormat:
    """A kind of stored folder, such as a model's. Each is known by its manifest, and is replaced whole."""

    kind: str
    manifest: str
    """The manifest's file name."""
    noun: str
    """What messages call such a folder."""

    def is_at(self, path: Path) -> bool:
        """Tell whether `path` is a folder of this kind."""
        restore_interrupted(path)
        return (path / self.manifest).is_file()

    def check_free(self, path: Path, overwrite: bool) -> None:
        """Raise unless `path` is absent, is empty, or is a folder of this kind that may be replaced."""
        if self.is_at(path):
            if not overwrite:
                raise InputError(f"{path} already holds {self.noun}. Choose another folder, or pass `overwrite=True`.")
        elif path.is_file() or (path.is_dir() and any(path.iterdir())):
            raise InputError(f"{path} already holds something that is not {self.noun}. Choose another folder.")

    @contextmanager
    def writing(self, path: Path, content: Mapping[str, object], overwrite: bool) -> Iterator[Path]:
        """Yield a draft folder to write into. It then gets `content` as its manifest, and replaces `path`."""
        self.check_free(path, overwrite)
        with replacing(path.resolve()) as draft:
            draft.mkdir()
            yield draft
            write_manifest(draft / self.manifest, self.kind, content)
            if path.is_dir():
                _copy_other_files(path, draft)

    @contextmanager
    def claimed(self, path: Path) -> Iterator[None]:
        """Lock the folder against others who would read, change and write it back."""
        folder = path.resolve()
        busy = f"Another command is changing {path}. Wait for it, then try again."
        with locked(folder.parent / f".{folder.name}.lock", busy):
            yield

    def read_as(self, path: Path, schema: type[Manifest]) -> Manifest:
        """Read the folder's manifest, checked against a TypedDict."""
        restore_interrupted(path)
        return read_manifest_as(path / self.manifest, self.kind, schema)


MODEL = FolderFormat("model", "model.json", "a model")
SID_BUNDLE = FolderFormat("sids", "sids.json", "a SID bundle")
FUSION = FolderFormat("fusion", "fusion.json", "a fusion")


def _copy_other_files(old: Path, draft: Path) -> None:
    """Copy what else the user kept in a folder into the draft that replaces it."""
    rewritten = [file.name for file in draft.iterdir()]

    def ignore(folder: str, _: list[str]) -> list[str]:
        return rewritten if Path(folder) == old else []

    shutil.copytree(old, draft, symlinks=True, ignore=ignore, dirs_exist_ok=True)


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
    """Write vectors or SIDs as Parquet, with the metadata in the file's footer."""
    text = json.dumps(with_format("table", asdict(metadata)))
    write_parquet(path, batches, compression="lz4", metadata={_PARQUET_METADATA_KEY: text})


def read_metadata(shards: Sequence[Path]) -> TableMetadata:
    """Read the metadata of one table, whose lineage is that of all its shards. Other tools' files have none."""
    metadata = TableMetadata()
    for path in shards:
        with reading_stored(path):
            text = _read_footer_text(path)
            if text:
                stored = _parse_versioned(text, path, "table")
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
