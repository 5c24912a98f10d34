"""Compiling a kernel, wherever the package is installed."""

import numpy as np
from numba.core.caching import CacheImpl

from recsmith.core.kernels import kernel


def test_a_kernel_runs_where_no_folder_can_hold_its_compiled_code(monkeypatch):
    monkeypatch.setattr(CacheImpl, "_locator_classes", [])

    @kernel
    def count_infinities(values):
        return (values == np.inf).sum()

    assert count_infinities(np.array([1, np.inf, np.nan, np.inf])) == 2
