"""Stored folders, such as a model's: each is replaced whole, and known by its manifest."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save

from recsmith.core.errors import InputError
from recsmith.io.atomic import finish_replacing, locked, replacing
from recsmith.io.manifest import Manifest, read_manifest, read_manifest_as, write_manifest


@dataclass(frozen=True)
class FolderFormat:
    kind: str
    manifest: str
    noun: str

    def is_at(self, path: Path) -> bool:
        finish_replacing(path)
        return (path / self.manifest).is_file()

    def check_free(self, path: Path, overwrite: bool) -> None:
        is_ours = self.is_at(path)
        if path.is_file() or (path.is_dir() and any(path.iterdir())):
            if not is_ours:
                raise InputError(f"{path} already holds something that is not {self.noun}. Choose another folder.")
            if not overwrite:
                raise InputError(
                    f"{path} already holds {self.noun}. Choose another folder, or pass --overwrite (overwrite=True)."
                )

    @contextmanager
    def writing(self, path: Path, content: Mapping[str, object], overwrite: bool) -> Iterator[Path]:
        """Yield the folder to write into. What else the user kept in the one that it replaces is carried over."""
        self.check_free(path, overwrite)
        with replacing(path.resolve()) as draft:
            draft.mkdir()
            yield draft
            write_manifest(draft / self.manifest, self.kind, content)
            if path.is_dir():
                ours = [file.name for file in draft.iterdir()]
                shutil.copytree(
                    path, draft, True, lambda folder, _: ours if Path(folder) == path else [], dirs_exist_ok=True
                )

    @contextmanager
    def claimed(self, path: Path) -> Iterator[None]:
        """Hold the folder against others who would read, change and write it back."""
        folder = path.resolve()
        busy = f"Another command is changing {path}. Wait for it, then try again."
        with locked(folder.parent / f".{folder.name}.lock", busy):
            yield

    def read_as(self, path: Path, schema: type[Manifest]) -> Manifest:
        """Read the folder's manifest, checked against a TypedDict."""
        finish_replacing(path)
        return read_manifest_as(path / self.manifest, self.kind, schema)

    def read(self, path: Path) -> dict[str, Any]:  # TRANSITIONAL
        finish_replacing(path)
        return read_manifest(path / self.manifest, self.kind)


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    path.write_bytes(save({name: np.ascontiguousarray(array) for name, array in arrays.items()}))


MODEL = FolderFormat("model", "model.json", "a model")
SID_BUNDLE = FolderFormat("sids", "sids.json", "a SID bundle")
FUSION = FolderFormat("fusion", "fusion.json", "a fusion")
