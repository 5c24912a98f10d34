"""What the benchmark scripts share: the public data, measured commands and verdicts on targets."""

import json
import multiprocessing
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

ROOT = Path(__file__).resolve().parents[1]
RUNS = ROOT / "runs" / "benchmarks"
RELEASE = "13fd540"
RECSMITH = (sys.executable, "-m", "recsmith")

Result = TypeVar("Result")


@dataclass(frozen=True)
class Measurement:
    """The JSON that a command printed, and what the command cost from its start to its exit."""

    output: Any
    seconds: float
    peak_gigabytes: float


def find_data(name: str) -> Path:
    """Return the folder of a public data set, or exit with advice if it is missing."""
    folder = Path(os.environ.get("RECSMITH_TEST_DATA", ""), name).resolve()
    if not folder.is_dir():
        sys.exit(f"Skipped: set RECSMITH_TEST_DATA to a folder that holds {name}. See benchmarks/README.md.")
    return folder


def find_log(name: str) -> Path:
    """Return the interaction log of a public data set."""
    return find_data(name) / "interactions.csv"


def find_items(name: str) -> Path:
    """Return the item table of a public data set."""
    return find_data(name) / "items.csv"


def make_data_arguments(name: str) -> list[str | Path]:
    """Return the arguments that give `recsmith run` the log and the item table of a public data set."""
    return [find_log(name), "--items", find_items(name)]


def make_empty_folder(folder: Path) -> Path:
    """Create the folder, deleting whatever an earlier benchmark left in it."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def measure(*command: object, environment: Mapping[str, str] | None = None, cwd: Path | None = None) -> Measurement:
    """Run a command that prints JSON, and exit if it fails."""
    arguments = [str(argument) for argument in command]
    started = time.perf_counter()
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, env=environment, cwd=cwd) as process:
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    if status != 0:
        sys.exit(f"Failed: {' '.join(arguments)}")
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return Measurement(json.loads(printed), seconds, usage.ru_maxrss * bytes_per_unit / 1e9)


def measure_recsmith(*arguments: object) -> Measurement:
    """Run a recsmith command with `--json`."""
    return measure(*RECSMITH, *arguments, "--json")


def run_seeds(folder: Path, seeds: int, *arguments: object) -> tuple[dict[str, float], list[str]]:
    """Return the mean test NDCG@10 under `full` of each model and of the `chosen` one, and each seed's choice."""
    figures = []
    choices = []
    for seed in range(seeds):
        run = measure_recsmith("run", *arguments, "--seed", seed, "--out", folder / str(seed)).output
        ndcg = {row["model"]: row["metrics"]["NDCG@10"] for row in run["results"] if row["protocol"] == "full"}
        listed = ", ".join(f"{model} {value:.4f}" for model, value in ndcg.items())
        print(f"{folder.relative_to(RUNS)}, seed {seed}: {listed}; chosen: {run['chosen']}", flush=True)
        figures.append(ndcg | {"chosen": ndcg[run["chosen"]]})
        choices.append(run["chosen"])
    return {model: statistics.mean(each[model] for each in figures) for model in figures[0]}, choices


def call_in_subprocess(function: Callable[..., Result], *arguments: object) -> Result:
    """Call a function in a fresh process, so that its memory does not count towards a later command's peak.

    A child process starts with the peak memory of its parent, so the script itself must stay small.
    """
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as executor:
        return executor.submit(function, *arguments).result()


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table."""
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|")


class Verdicts:
    """Prints whether each target is met, and remembers whether any was missed."""

    def __init__(self) -> None:
        self.missed = False

    def check(self, target: str, met: bool) -> None:
        """Print the verdict on one target."""
        print(f"{'met   ' if met else 'MISSED'} {target}", flush=True)
        if not met:
            self.missed = True

    def check_at_least(self, what: str, value: float, bound: float) -> None:
        """Check a figure against its lower bound."""
        self.check(f"{what}: {value:.4g} (at least {bound:.4g})", value >= bound)

    def check_at_most(self, what: str, value: float, bound: float) -> None:
        """Check a figure against its upper bound."""
        self.check(f"{what}: {value:.4g} (at most {bound:.4g})", value <= bound)

    def exit(self) -> None:
        """End the script, with status 1 if a target was missed."""
        sys.exit(1 if self.missed else 0)
