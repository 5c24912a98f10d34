"""The JSON file that says what a stored folder holds and in which version of the format."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl
from safetensors import SafetensorError

from recsmith.core.errors import InputError, RecsmithError
from recsmith.core.version import VERSION
from recsmith.io.atomic import write_text

FORMAT_VERSIONS = {"model": 1, "run": 1, "sids": 1, "fusion": 1, "table": 1}


def with_format(kind: str, content: Mapping[str, Any]) -> dict[str, Any]:
    return {"format": f"recsmith-{kind}", "format_version": FORMAT_VERSIONS[kind], "written_by": VERSION, **content}


def write_manifest(path: Path, kind: str, content: Mapping[str, Any]) -> None:
    write_text(path, json.dumps(with_format(kind, content), indent=2, allow_nan=False) + "\n")


def read_manifest(path: Path, kind: str) -> dict[str, Any]:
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
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
        raise InputError(f"{path} is damaged ({cause}). Restore it from a copy, or delete it and run again.") from error
