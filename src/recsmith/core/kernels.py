"""Loops that NumPy and torch cannot do in one pass, compiled by numba.

A kernel checks no index, so its caller must. It takes arrays and numbers by position, and cannot call another kernel.
"""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from recsmith.core.arrays import chunks
from recsmith.core.model_clock import charge

_VECTOR_ARITHMETIC = {"reassoc", "contract"}
"""These let a sum use vector instructions. The rest of `fastmath` would assume that nothing is NaN or infinite."""
_LEAST_CELLS_FOR_A_THREAD = 1 << 16

P = ParamSpec("P")
ResultT = TypeVar("ResultT")


def kernel(function: Callable[P, ResultT]) -> Callable[P, ResultT]:
    """Compile a function when it is first called, so that a command which needs no kernel never imports numba."""
    compiled = None

    @wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> ResultT:
        nonlocal compiled
        if compiled is None:
            compiled = _compile(function, arguments)
        return compiled(*arguments, **keywords)

    return call


def _compile(function: Callable[..., Any], arguments: tuple[object, ...]) -> Any:
    """Compile for these arguments, or load what an earlier process compiled. It is no part of a model's time."""
    started = time.perf_counter()
    import numba

    options = {"nogil": True, "fastmath": _VECTOR_ARITHMETIC}
    try:
        compiled = numba.njit(function, cache=True, **options)
    except RuntimeError:  # it can write to no folder, as in a read-only container
        compiled = numba.njit(function, **options)
    compiled.compile(tuple(map(numba.typeof, arguments)))
    charge(started - time.perf_counter())
    return compiled


def share_rows(work: Callable[[slice], object], rows: int, cells: int, threads: int) -> None:
    """Call `work` on consecutive slices of some rows: one for each thread, if their cells are enough to repay it."""
    threads = min(threads, rows, cells // _LEAST_CELLS_FOR_A_THREAD)
    if threads <= 1:
        work(slice(0, rows))
        return
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, chunks(rows, -(-rows // threads))))
