"""Finding the files behind the arguments of a call, so that the guard can keep its outputs off them."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

from recsmith.core.dataset import Dataset
from recsmith.core.plugins import is_import_path
from recsmith.core.streamed_dataset import StreamedDataset
from recsmith.io.atomic import expand
from recsmith.io.tables.sources import File

Identity: TypeAlias = tuple[int, int]
"""A file's device and inode, which all its names and links share."""


def identify(path: Path) -> Identity | None:
    """Return what a path leads to, or None if that is nothing."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def list_input_paths(inputs: Iterable[object]) -> list[Path]:
    """List the files and folders behind paths and datasets. Any other argument, such as a frame or None, has none."""
    paths: list[Path] = []
    for given in inputs:
        if isinstance(given, Dataset | StreamedDataset):
            paths += given.provenance.files
        elif isinstance(given, str | os.PathLike | File):
            paths.append(expand(str(given)))
    return [path for path in dict.fromkeys(paths) if identify(path) is not None]


def list_module_files(*names: object) -> list[Path]:
    """List where the source behind names such as `my.module:MyClass` may lie. A name such as `opq` is no path."""
    modules = [str(name).partition(":")[0] for name in names if is_import_path(name)]
    places = [Path(folder, *module.split(".")) for module in modules for folder in ("", *sys.path)]
    return [file for place in places for file in (place.with_suffix(".py"), place / "__init__.py")]


def list_contents(folder: Path) -> tuple[set[Identity], list[Path]]:
    """Return the folders in a folder, itself included, and the files in them. Links are followed."""
    folders: set[Identity] = set()
    files: list[Path] = []
    for parent, children, names in os.walk(folder, followlinks=True):
        identity = identify(Path(parent))
        if identity is None or identity in folders:  # links may form a circle
            children.clear()
            continue
        folders.add(identity)
        files += [Path(parent, name) for name in names]
    return folders, files
