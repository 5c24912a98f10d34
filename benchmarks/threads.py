"""Time a short run with the default threads, on an idle machine and beside busy processes. It needs Linux."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from against_release import THREAD_VARIABLES
from harness import RECSMITH, RUNS, Verdicts, find_log, make_empty_folder, measure, print_table

DATA = "amazon18-scientific"
FOLDER = RUNS / "threads"
BUSY_PROCESSES = 4
SETUPS = {
    "The default": {},
    "One thread": {"OMP_NUM_THREADS": "1"},
    "OpenMP's own waiting": {"GOMP_SPINCOUNT": "300000"},
}


@contextmanager
def keeping_busy(processes: int) -> Iterator[None]:
    """Run some endless loops during the block."""
    with ExitStack() as stack:
        for _ in range(processes):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(process.kill)
        yield


def time_run(variables: dict[str, str]) -> float:
    """Return the seconds that `sasrec` takes to train, validate and be tested, without those of starting Python."""
    environment = {name: value for name, value in os.environ.items() if name not in THREAD_VARIABLES} | variables
    flags = ["--models", "sasrec", "--protocols", "full", "--set", "max_epochs=4", "--out", make_empty_folder(FOLDER)]
    (row,) = measure(*RECSMITH, "run", find_log(DATA), *flags, "--json", environment=environment).output["results"]
    return row["train_seconds"] + row["inference_seconds"]


def main() -> None:
    idle = {name: min(time_run(variables) for _ in range(3)) for name, variables in SETUPS.items()}
    with keeping_busy(BUSY_PROCESSES):
        busy = {name: time_run(variables) for name, variables in SETUPS.items()}
    rows = [[name, f"{idle[name]:.1f} s", f"{busy[name]:.1f} s"] for name in SETUPS]
    print_table(["Threads", "Idle, best of three", f"Beside {BUSY_PROCESSES} busy processes"], rows)
    verdicts = Verdicts()
    verdicts.check_at_most("busy: the default over one thread", busy["The default"] / busy["One thread"], 1.3)
    verdicts.check_at_most("idle: over OpenMP's own waiting", idle["The default"] / idle["OpenMP's own waiting"], 1.05)
    verdicts.exit()


if __name__ == "__main__":
    main()
