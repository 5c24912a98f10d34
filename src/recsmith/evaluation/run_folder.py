"""The folder that a run fills: `results.json`, `report.html`, `models/`, `ranks/` and `work/`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from recsmith.core.errors import InputError, format_values
from recsmith.evaluation.run_results import RunResults
from recsmith.io.atomic import locked, remove, write_table
from recsmith.io.stored import read_manifest_as, reading_stored, write_manifest

RESULTS = "results.json"
REPORT = "report.html"
WORK = "work"
METRIC_PREFIX = "metric:"
"""Begins the name of a column that holds a user's own metric, so that `compare` can read it without its code."""
_RANK_COLUMNS = ("query_id", "item_id", "better", "tied", "history_length", "item_popularity")
_CONTENTS = ("models", "ranks", WORK, REPORT)


@dataclass(frozen=True)
class RunFolder:
    """Reads and writes the files of one run."""

    path: Path

    def model(self, name: str) -> Path:
        """Return the folder of one model."""
        return self.path / "models" / name

    def selected_model(self, name: str, refit: bool) -> Path:
        """Return the folder of a model as validation chose it. In a run that refits, users want the other one."""
        return self.path / "models" / ".selected" / name if refit else self.model(name)

    def _ranks(self, name: str, protocol: str) -> Path:
        return self.path / "ranks" / f"{name}.{protocol}.parquet"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder against other runs. A folder whose files a run would replace must be a run's."""
        if self.path.is_file():
            raise InputError(f"{self.path} is a file. Give `out=` a folder.")
        in_the_way = [name for name in _CONTENTS if (self.path / name).exists()]
        if in_the_way and not self.exists():
            raise InputError(
                f"{self.path} is not a run folder but already holds {format_values(in_the_way)}. Choose another `out=`."
            )
        self.path.mkdir(parents=True, exist_ok=True)
        busy = f"Another run is writing to {self.path}. Wait for it, or choose another `out=`."
        with locked(self.path / ".lock", busy):
            yield

    def exists(self) -> bool:
        """Tell whether a run has been started here."""
        return (self.path / RESULTS).exists()

    def read(self) -> RunResults:
        """Read and check `results.json`."""
        return read_manifest_as(self.path / RESULTS, "run", RunResults)

    def write(self, results: RunResults) -> None:
        """Replace `results.json`."""
        write_manifest(self.path / RESULTS, "run", results)

    def has_ranks(self, name: str, protocol: str) -> bool:
        """Tell whether a model's ranks under a protocol are stored."""
        return self._ranks(name, protocol).exists()

    def read_ranks(self, name: str, protocol: str) -> pl.DataFrame:
        """Read a model's ranks under a protocol, with the columns of any metrics of the user's own."""
        path = self._ranks(name, protocol)
        with reading_stored(path):
            return pl.read_parquet(path, glob=False).select(*_RANK_COLUMNS, pl.selectors.starts_with(METRIC_PREFIX))

    def write_ranks(self, name: str, protocol: str, ranks: pl.DataFrame) -> None:
        """Store a model's ranks under a protocol."""
        write_table(self._ranks(name, protocol), ranks)

    def remove_ranks(self, name: str, protocol: str) -> None:
        """Delete a model's ranks under one protocol."""
        remove(self._ranks(name, protocol))

    def remove_model(self, name: str) -> None:
        """Delete one model and all its ranks."""
        for path in (
            self.model(name),
            self.selected_model(name, refit=True),
            *self.path.glob(f"ranks/{name}.*.parquet"),
        ):
            remove(path)

    def clear(self) -> None:
        """Delete all but `results.json`, which marks the folder as a run's until it is replaced."""
        for name in _CONTENTS:
            remove(self.path / name)


def find_runs(path: Path) -> list[RunFolder]:
    """Find the run at `path`, or the runs under it: one for each log, stage and seed."""
    if RunFolder(path).exists():
        return [RunFolder(path)]
    found = sorted(file.parent for pattern in (f"*/{RESULTS}", f"*/seed-*/{RESULTS}") for file in path.glob(pattern))
    if not found:
        raise InputError(f"{path} is not a run folder: it has no {RESULTS}.")
    return [RunFolder(folder) for folder in found]
