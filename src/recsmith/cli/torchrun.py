"""The program under `torchrun`. The main process alone prints."""

import io
import sys
from collections.abc import Callable
from contextlib import redirect_stdout

from recsmith.core.errors import InputError
from recsmith.core.progress import console
from recsmith.parallel.distributed import together
from recsmith.parallel.process_group import current_group

_RUN_BY_EVERY_PROCESS = (["run"], ["demo"])


def run_in_process_group(program: Callable[[], None]) -> None:
    """Every process runs `run`. The main process runs `sid build`, and calls on the others to train an RQ-VAE."""
    workers_wait = sys.argv[1:3] == ["sid", "build"]
    if not workers_wait and sys.argv[1:2] not in _RUN_BY_EVERY_PROCESS:
        raise InputError("torchrun is for run, demo and sid build. Start this command by itself, or with --ray.")
    with together() as is_main_process, redirect_stdout(sys.stdout if is_main_process else io.StringIO()):
        console.quiet = not is_main_process
        group = current_group()
        group.workers_wait = workers_wait
        if workers_wait and not is_main_process:
            group.serve_calls()
            return
        try:
            program()
        except SystemExit as stop:  # which is how a command ends
            if stop.code:
                raise
        if workers_wait:
            group.broadcast(None)
