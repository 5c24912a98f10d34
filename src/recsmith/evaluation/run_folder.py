"""The folder that a run fills: `results.json`, `report.html`, `models/`, `ranks/` and `work/`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
from filelock import FileLock, Timeout

from recsmith.core.errors import InputError, listed
from recsmith.io.atomic import remove, write_table
from recsmith.io.manifest import read_manifest, reading_stored, write_manifest

RESULTS = "results.json"
REPORT = "report.html"
WORK = "work"
_RANK_COLUMNS = "query_id", "item_id", "better", "tied", "history_length", "item_popularity"
_ROW_KEYS = """
    model protocol split candidates metrics intervals queries sampled counts beam_width selected_by validation_score
    train_seconds base base_train_seconds inference_seconds latency_seconds parameters trained_parameters
    peak_memory_bytes seed config training details
"""
_CONTENTS = ("models", "ranks", WORK, REPORT, RESULTS)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def model(self, name: str) -> Path:
        return self.path / "models" / name

    def _ranks(self, name: str, protocol: str) -> Path:
        return self.path / "ranks" / f"{name}.{protocol}.parquet"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder against other runs. A folder whose files a run would replace must be a run's."""
        if self.path.is_file():
            raise InputError(f"{self.path} is a file. Give --out a folder.")
        theirs = [name for name in _CONTENTS if (self.path / name).exists()]
        if theirs and RESULTS not in theirs:
            raise InputError(
                f"{self.path} is not a run folder but already holds {listed(theirs)}. Choose another --out."
            )
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(self.path / ".lock", timeout=0):
                yield
        except Timeout:
            raise InputError(f"Another run is writing to {self.path}. Wait for it, or choose another --out.") from None

    def exists(self) -> bool:
        return (self.path / RESULTS).exists()

    def read(self) -> dict[str, Any]:
        document = read_manifest(self.path / RESULTS, "run")
        with reading_stored(self.path / RESULTS):
            for row in document["results"]:
                _ = [row[key] for key in _ROW_KEYS.split()], row["fingerprints"]["model"], row["fingerprints"]["recipe"]
            _ = document["identity"]["split"], document["data"]["source"]
        return document

    def write(self, document: Mapping[str, Any]) -> None:
        write_manifest(self.path / RESULTS, "run", document)

    def has_ranks(self, name: str, protocol: str) -> bool:
        return self._ranks(name, protocol).exists()

    def read_ranks(self, name: str, protocol: str) -> pl.DataFrame:
        with reading_stored(self._ranks(name, protocol)):
            return pl.read_parquet(self._ranks(name, protocol), glob=False).select(_RANK_COLUMNS)

    def write_ranks(self, name: str, protocol: str, ranks: pl.DataFrame) -> None:
        write_table(self._ranks(name, protocol), ranks)

    def forget(self, name: str) -> None:
        """Delete one model and its ranks."""
        for path in (self.model(name), *self.path.glob(f"ranks/{name}.*.parquet")):
            remove(path)

    def clear(self) -> None:
        """Delete all but `results.json`, which marks the folder as a run's until it is replaced."""
        for name in _CONTENTS[:-1]:
            remove(self.path / name)


def runs_under(path: Path) -> list[RunFolder]:
    """The run at `path`, or the runs of a study there: one for each log and seed."""
    if RunFolder(path).exists():
        return [RunFolder(path)]
    found = sorted(file.parent for pattern in (f"*/{RESULTS}", f"*/seed-*/{RESULTS}") for file in path.glob(pattern))
    if not found:
        raise InputError(f"{path} is not a run folder: it has no {RESULTS}.")
    return [RunFolder(folder) for folder in found]
