"""The default run on Amazon Scientific, with the real SmolLM2-135M: its time and its peak memory."""

import shutil
import sys

from harness import RUNS, Verdicts, log_and_items, recsmith

from recsmith.report.grid import as_markdown
from recsmith.report.results import headline_grid

shutil.rmtree(RUNS / "default", ignore_errors=True)
run = recsmith("run", *log_and_items("amazon18-scientific"), "--out", RUNS / "default")
print(as_markdown(headline_grid(run.output)))
verdicts = Verdicts()
verdicts.at_most("minutes", run.seconds / 60, 15)
verdicts.at_most("peak memory, GB", run.peak_gigabytes, 6)
sys.exit(verdicts.missed)
