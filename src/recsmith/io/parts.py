"""Which files are recsmith's own in each kind of stored folder. Any other file in one is the user's."""

import json
from contextlib import suppress
from pathlib import Path

from recsmith.io.inputs import identify
from recsmith.io.manifests import looks_like_manifest
from recsmith.io.stored import EXPORT, FUSION, MODEL, SID_BUNDLE, TUNING, FolderFormat

RUN = FolderFormat("run", "results.json", "a run", ("report.html", ".lock"))

_FORMATS = (MODEL, SID_BUNDLE, FUSION, TUNING, EXPORT, RUN)
_RUN_FOLDERS = ("models", "ranks", "work")
_HASH = "[0-9a-f]" * 16
_WORK_FILES = (f"work/checkpoint-{_HASH}.safetensors", f"work/text-{_HASH}/{_HASH}.parquet")


def find_format(folder: Path) -> FolderFormat | None:
    """Tell which kind of stored folder this is. Another program's `results.json` does not make it one."""
    return next((stored for stored in _FORMATS if _has_manifest(folder, stored)), None)


def _has_manifest(folder: Path, stored: FolderFormat) -> bool:
    try:
        return looks_like_manifest(folder / stored.manifest)
    except OSError:
        return False


def list_parts(folder: Path, stored: FolderFormat) -> list[Path]:
    """List the files that a stored folder has of its own, and the folders in it that hold them."""
    files = stored.list_files(folder)
    if stored == RUN:
        files += _list_run_files(folder)
    folders = {parent for file in files for parent in file.parents if folder in parent.parents}
    return [*files, *sorted(folders)]


def _list_run_files(folder: Path) -> list[Path]:
    """List a run's ranks, models and work. If its `results.json` does not tell, any file with such a name counts."""
    ranks = list(folder.glob("ranks/*.*.parquet"))
    models = [*folder.glob("models/*/"), *folder.glob("models/.selected/*/")]
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        results = json.loads((folder / RUN.manifest).read_bytes())
        rows = results["results"]
        names = {*results.get("models", ()), *(row[key] for row in rows for key in ("model", "base"))}
        cells = {f"{row['model']}.{row['protocol']}" for row in rows}
        ranks = [file for file in ranks if file.stem in cells]
        models = [model for model in models if model.name in names]
    work = [file for pattern in _WORK_FILES for file in folder.glob(pattern)]
    return [*ranks, *work, *(file for model in models for file in MODEL.list_files(model))]


def is_part(path: Path, folder: Path, stored: FolderFormat) -> bool:
    """Tell whether a path under a folder is one of its parts, or takes a name that such a folder needs."""
    first, *rest = (name.lower() for name in path.relative_to(folder).parts)  # some file systems ignore case
    if first in (stored.manifest, *stored.parts) or (stored == RUN and first in _RUN_FOLDERS and not rest):
        return True
    return path.exists() and identify(path) in map(identify, list_parts(folder, stored))


def find_owner(path: Path) -> tuple[Path, FolderFormat] | None:
    """Find the stored folder of which a resolved path is a part, and its kind."""
    for folder in path.parents:
        for stored in _FORMATS:
            if _has_manifest(folder, stored) and is_part(path, folder, stored):
                return folder, stored
    return None
