"""Manifests: the JSON files that say what a stored folder holds, with the checksums of its files and of themselves."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PureWindowsPath
from typing import Any, Generic, TypeAlias, TypeVar

from pydantic import TypeAdapter, ValidationError

from recsmith.core.errors import InputError
from recsmith.core.version import VERSION
from recsmith.io.atomic import write_text
from recsmith.io.checksums import BLANK_CHECKSUM, RESTORE, DamagedError, compute_checksum, explain_damage, verify_file

FORMAT_VERSIONS = {
    "model": 1,
    "run": 1,
    "sids": 1,
    "fusion": 1,
    "tuning": 1,
    "export": 1,
    "table": 1,
    "shard": 1,
    "index": 1,
    "stream": 1,
}
"""The newest format of each kind of thing that is stored. Older ones stay readable."""

Content = TypeVar("Content")
Checksums: TypeAlias = dict[str, str]
"""The checksums of a folder's files, by their paths within it."""

_FILES = "files"
_CHECKSUM = "checksum"
_SHARD_MANIFEST = "checksums.json"
_START_OF_MANIFEST = 256
_make_validator: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


@dataclass(frozen=True)
class Manifest(Generic[Content]):
    """A manifest that has been read, and is itself undamaged."""

    path: Path
    content: Content
    files: Checksums | None
    """None if the folder was written before there were checksums."""

    @contextmanager
    def interpreting(self) -> Iterator[None]:
        """Name the manifest in the refusal of a value in it, such as a setting that this version lacks."""
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.path} is damaged, or needs a later recsmith. {error}") from error

    def verify_files(self) -> None:
        """Raise unless every listed file is as it was written."""
        for name, checksum in (self.files or {}).items():
            verify_file(self.path.parent / name, checksum, self.path)

    def verify(self, path: Path) -> bool:
        """Raise if one file of the folder is not as it was written. Return whether it has a checksum to tell by."""
        checksum = (self.files or {}).get(path.relative_to(self.path.parent).as_posix())
        if checksum is not None:
            verify_file(path, checksum, self.path)
        return checksum is not None


def with_format(kind: str, content: Mapping[str, object]) -> dict[str, Any]:
    """Put the name and the version of a format before some content."""
    return {"format": f"recsmith-{kind}", "format_version": FORMAT_VERSIONS[kind], "written_by": VERSION, **content}


def parse_versioned(text: str, path: Path, kind: str) -> dict[str, Any]:
    """Parse JSON that `with_format` made, unless it is of another kind or of a newer version."""
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise explain_damage(path, f"it is not JSON: {error}") from error
    if not isinstance(content, dict) or content.get("format") != f"recsmith-{kind}":
        raise DamagedError(f"{path} does not describe a recsmith {kind}.")
    version = content.get("format_version")
    if not isinstance(version, int):
        raise explain_damage(path, "it has no format version")
    if version > FORMAT_VERSIONS[kind]:
        raise InputError(
            f"{path} has format version {version}, and recsmith {VERSION} reads up to {FORMAT_VERSIONS[kind]}. "
            "Upgrade recsmith to open it."
        )
    return content


def write_manifest(path: Path, kind: str, content: Mapping[str, object], files: Checksums) -> None:
    """Write the JSON file that says what a folder holds, and in which version of the format."""
    write_text(path, _format_manifest(kind, content, files))


def _format_manifest(kind: str, content: Mapping[str, object], files: Checksums) -> str:
    whole = with_format(kind, {**content, _FILES: files, _CHECKSUM: BLANK_CHECKSUM})
    text = json.dumps(whole, indent=2, allow_nan=False) + "\n"
    return _replace_last(text, BLANK_CHECKSUM, _hash_text(text))


def read_manifest(path: Path, kind: str, schema: type[Content]) -> Manifest[Content]:
    """Read a manifest, and check it against its own checksum and a TypedDict. Keys that the type lacks are kept."""
    if not path.is_file():
        raise InputError(f"{path.parent} is not a recsmith {kind} folder: it has no {path.name}.")
    try:
        text = path.read_text(encoding="utf-8")  # with any line ends, since git may have changed them
    except UnicodeDecodeError as error:
        raise explain_damage(path, "it is not text") from error
    content: Any = parse_versioned(text, path, kind)
    files = None
    if _FILES in content or _CHECKSUM in content:
        checksum = content.pop(_CHECKSUM, None)
        if not checksum or checksum != _hash_text(_replace_last(text, str(checksum), BLANK_CHECKSUM)):
            raise explain_damage(path, "its checksum differs")
        files = content.pop(_FILES, None)
        if not _is_list_of_files(files):
            raise explain_damage(path, "it lists files outside its folder")
    try:
        # Strict, because the content itself is returned: pydantic's converted copy would lose the unknown keys.
        _make_validator(schema).validate_python(content, strict=True)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(str(step) for step in first["loc"])
        raise explain_damage(path, f"{key}: {first['msg']}") from error
    return Manifest(path, content, files)


def read_listed_names(path: Path) -> list[str] | None:
    """Read which files a manifest lists, even if it is damaged elsewhere. None means that it does not tell."""
    try:
        files = json.loads(path.read_bytes())[_FILES]
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return None
    return list(files) if _is_list_of_files(files) else None


def looks_like_manifest(path: Path) -> bool:
    """Tell a manifest, even a damaged one, from another program's file of the same name."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(_START_OF_MANIFEST)
    return b'"format": "recsmith-' in start or (b'"format_version"' in start and b'"written_by"' in start)


def compute_checksums(folder: Path) -> Checksums:
    """Compute the checksum of every file in a folder, at any depth."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): compute_checksum(path) for path in files}


def write_checksums(folder: Path, name: str) -> None:
    """Add a manifest to a job's finished shard. `name` tells the shard from every other."""
    text = _format_manifest("shard", {"name": name}, compute_checksums(folder))
    (folder / _SHARD_MANIFEST).write_text(text, encoding="utf-8")  # with no sync: a torn shard is made again


def verify_checksums(folder: Path, name: str) -> None:
    """Raise `DamagedError` unless a folder is the shard of this name, as `write_checksums` left it."""
    path = folder / _SHARD_MANIFEST
    if not path.is_file():
        raise DamagedError(f"{path} is missing. {RESTORE}")
    try:
        manifest = read_manifest(path, "shard", dict)
    except DamagedError:
        raise
    except InputError:  # only the version that wrote a shard takes it up
        raise explain_damage(path, "it has another format version") from None
    if manifest.content.get("name") != name:
        raise explain_damage(path, "it is that of another shard")
    manifest.verify_files()


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _replace_last(text: str, old: str, new: str) -> str:
    return new.join(text.rsplit(old, 1))


def _is_list_of_files(files: object) -> bool:
    """The listed files are deleted with their folder, so a manifest must not be able to name any other."""
    if not isinstance(files, dict):
        return False
    paths = [PureWindowsPath(name) for name in files]  # which splits at either kind of slash
    return all(path.parts and not path.anchor and ".." not in path.parts for path in paths)
