"""What the benchmark scripts share: the data, timed commands and verdicts."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
RUNS = ROOT / "runs" / "benchmarks"


@dataclass(frozen=True)
class Timed:
    output: Any
    seconds: float
    peak_gigabytes: float


def data_folder(name: str) -> Path:
    folder = Path(os.environ.get("RECSMITH_TEST_DATA", ""), name)
    if not folder.is_dir():
        sys.exit(f"Skipped: set RECSMITH_TEST_DATA to a folder that holds {name}. See benchmarks/README.md.")
    return folder


def log_and_items(name: str) -> list[str | Path]:
    return [data_folder(name) / "interactions.csv", "--items", data_folder(name) / "items.csv"]


def timed(*command: object) -> Timed:
    """Run a command that prints JSON, from its start to its exit."""
    started = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE) as process:
        printed = process.stdout.read() if process.stdout else b""
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {' '.join(map(str, command))}")
    unit = 1 if sys.platform == "darwin" else 1024
    return Timed(json.loads(printed), time.perf_counter() - started, usage.ru_maxrss * unit / 1e9)


def recsmith(*arguments: object) -> Timed:
    return timed(sys.executable, "-m", "recsmith", *arguments, "--json")


class Verdicts:
    def __init__(self) -> None:
        self.missed = False

    def at_least(self, what: str, value: float, target: float) -> None:
        self._note(f"{what}: {value:.4g} (at least {target:.4g})", value >= target)

    def at_most(self, what: str, value: float, target: float) -> None:
        self._note(f"{what}: {value:.4g} (at most {target:.4g})", value <= target)

    def _note(self, text: str, met: bool) -> None:
        print(f"{'met   ' if met else 'MISSED'} {text}", flush=True)
        self.missed |= not met
