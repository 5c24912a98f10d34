"""Stored folders, such as a model's: each is replaced whole, and known by its manifest."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from safetensors.numpy import save

from recsmith.core.errors import InputError
from recsmith.io.atomic import finish_replacing, replacing
from recsmith.io.manifest import read_manifest, write_manifest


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
    def writing(self, path: Path, content: Mapping[str, Any], overwrite: bool) -> Iterator[Path]:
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
        place = path.resolve()
        try:
            with FileLock(place.parent / f".{place.name}.lock", timeout=0):
                yield
        except Timeout:
            raise InputError(f"Another command is changing {path}. Wait for it, then try again.") from None

    def read(self, path: Path) -> dict[str, Any]:
        finish_replacing(path)
        return read_manifest(path / self.manifest, self.kind)


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    path.write_bytes(save({name: np.ascontiguousarray(array) for name, array in arrays.items()}))


MODEL = FolderFormat("model", "model.json", "a model")
SID_BUNDLE = FolderFormat("sids", "sids.json", "a SID bundle")
FUSION = FolderFormat("fusion", "fusion.json", "a fusion")
