"""The JSON file that says what a stored folder holds and in which version of the format."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import polars as pl
from pydantic import TypeAdapter, ValidationError
from safetensors import SafetensorError

from recsmith.core.errors import InputError, RecsmithError
from recsmith.core.version import VERSION
from recsmith.io.atomic import write_text

FORMAT_VERSIONS = {"model": 1, "run": 1, "sids": 1, "fusion": 1, "table": 1}

Manifest = TypeVar("Manifest")


def with_format(kind: str, content: Mapping[str, object]) -> dict[str, Any]:
    return {"format": f"recsmith-{kind}", "format_version": FORMAT_VERSIONS[kind], "written_by": VERSION, **content}


def write_manifest(path: Path, kind: str, content: Mapping[str, object]) -> None:
    write_text(path, json.dumps(with_format(kind, content), indent=2, allow_nan=False) + "\n")


def read_manifest_as(path: Path, kind: str, schema: type[Manifest]) -> Manifest:
    """Read a manifest and check it against a TypedDict. Keys that the type does not name are kept."""
    return check_stored(read_manifest(path, kind), schema, path)


def check_stored(content: Any, schema: type[Manifest], path: Path) -> Manifest:
    """Return parsed JSON unchanged if it has the keys and types of `schema`. Otherwise `path` is damaged."""
    try:
        # Strict, because the content itself is returned: pydantic's converted copy would lose the unknown keys.
        TypeAdapter(schema).validate_python(content, strict=True)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(str(step) for step in first["loc"])
        raise _damaged(path, f"{key}: {first['msg']}") from error
    return content


def _damaged(path: Path, cause: str) -> InputError:
    return InputError(f"{path} is damaged ({cause}). Restore it from a copy, or delete it and run again.")


def read_manifest(path: Path, kind: str) -> dict[str, Any]:  # TRANSITIONAL
    if not path.is_file():
        raise InputError(f"{path.parent} is not a recsmith {kind} folder: it has no {path.name}.")
    with reading_stored(path):
        return check_format(json.loads(path.read_text(encoding="utf-8")), path, kind)


def check_format(content: Any, path: Path, kind: str) -> dict[str, Any]:
    if not isinstance(content, dict) or content.get("format") != f"recsmith-{kind}":
        raise InputError(f"{path} does not describe a recsmith {kind}.")
    if content["format_version"] > FORMAT_VERSIONS[kind]:
        raise InputError(
            f"{path} has format version {content['format_version']}, and recsmith {VERSION} reads up to "
            f"{FORMAT_VERSIONS[kind]}. Upgrade recsmith to open it."
        )
    return content


@contextmanager
def reading_stored(path: Path) -> Iterator[None]:
    """Turn whatever a damaged file makes its reader raise into one clear error."""
    try:
        yield
    except RecsmithError:
        raise
    except (
        OSError,
        ValueError,
        KeyError,
        TypeError,
        RuntimeError,
        SafetensorError,
        pl.exceptions.PolarsError,
    ) as error:
        first_line = str(error).partition("\n")[0]
        raise _damaged(path, f"{type(error).__name__}: {first_line}") from error
