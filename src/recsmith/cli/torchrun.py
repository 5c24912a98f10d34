"""The program under `torchrun`. The leader alone prints."""

import os
import sys
from collections.abc import Callable
from contextlib import redirect_stdout

from recsmith.core.errors import InputError
from recsmith.core.progress import console
from recsmith.parallel.distributed import together
from recsmith.parallel.process_group import current_group

_RUN_BY_ALL = ("run", "demo")


def run_together(program: Callable[[], None]) -> None:
    """Every process runs `run`. `sid build` is the leader's, and the others wait to help it train an RQ-VAE."""
    command = sys.argv[1:3]
    if command != ["sid", "build"] and not set(command[:1]) & set(_RUN_BY_ALL):
        raise InputError("torchrun is for run, demo and sid build. Start this command by itself, or with --ray.")
    with together() as leads, open(os.devnull, "w") as nowhere, redirect_stdout(sys.stdout if leads else nowhere):  # noqa: PTH123
        console.quiet = not leads
        current_group().workers_wait = command[0] not in _RUN_BY_ALL
        if current_group().workers_wait and not leads:
            current_group().serve_calls()
            return
        try:
            program()
        except SystemExit as stop:  # which is how a command ends
            if stop.code:
                raise
        if current_group().workers_wait:
            current_group().broadcast(None)
