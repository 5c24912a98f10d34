"""Measuring free memory in nested control groups, and the one message when it runs out."""

import errno
import threading
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch

from recsmith import InputError
from recsmith.core import control_groups, free_memory, memory
from recsmith.core.memory import OutOfMemoryError, explaining_memory, warning_of_low_memory
from recsmith.io.stored import reading_stored

MACHINE = 10**6
NO_LIMIT_IN_VERSION_1 = 9223372036854771712


def version_2(limit, used, cached=0):
    stat = f"anon 1\nfile {cached + 7}\nshmem 7\nactive_file {cached // 2}\ninactive_file {cached // 2}\n"
    return {"memory.max": limit, "memory.current": used, "memory.stat": stat}


def version_1(limit, used, cached=0):
    stat = f"inactive_file 1\ntotal_active_file 0\ntotal_inactive_file {cached}\n"
    return {"memory.limit_in_bytes": limit, "memory.usage_in_bytes": used, "memory.stat": stat}


@pytest.mark.parametrize(
    ("own_groups", "groups", "free"),
    [
        pytest.param(None, {}, MACHINE, id="no control groups"),
        pytest.param("0::/\n", {"": version_2(900, 500, cached=100)}, 500, id="container"),
        pytest.param("0::/\n", {"": {"memory.max": 900}}, 900, id="the limit alone"),
        pytest.param("0::/\n", {"": version_2(900, 950)}, 0, id="over its limit"),
        pytest.param("0::/\n", {"": version_2(2 * MACHINE, 1)}, MACHINE, id="more than the machine has"),
        pytest.param(
            "0::/slurm/job_7/step_0/task_0\n",
            {
                "slurm/job_7": version_2(1000, 800),
                "slurm/job_7/step_0": version_2(600, 100),
                "slurm/job_7/step_0/task_0": version_2("max", 100),
                "slurm/job_8": version_2(10, 9),
            },
            200,
            id="a job that its other steps have filled",
        ),
        pytest.param(
            "5:cpu,cpuacct:/other\n4:memory:/system.slice/a:b.service\n0::/\n",
            {
                "memory": version_1(NO_LIMIT_IN_VERSION_1, 5000),
                "memory/system.slice/a:b.service": version_1(700, 600, cached=200),
                "memory/other": version_1(10, 9),
            },
            300,
            id="a unit under version 1",
        ),
        pytest.param("4:memory:/docker/abc\n", {"memory": version_1(700, 300)}, 400, id="mounted at its own group"),
    ],
)
def test_free_memory_is_the_least_that_any_enclosing_group_has_left(
    write, tmp_path, monkeypatch, own_groups, groups, free
):
    for folder, files in groups.items():
        for name, content in files.items():
            write(f"{content}".strip() + "\n", f"mount/{folder}/{name}")
    monkeypatch.setattr(control_groups, "_OWN_GROUPS", write(own_groups, "own") if own_groups else tmp_path / "absent")
    monkeypatch.setattr(control_groups, "_MOUNT", tmp_path / "mount")
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=MACHINE))
    assert free_memory.measure_free_memory() == free


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux enforces ulimit -v")
def test_a_limit_on_the_address_space_counts_what_is_mapped():
    process = psutil.Process()
    before = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 10**9, before[1]))
    try:
        assert free_memory.measure_free_address_space() == pytest.approx(10**9, rel=0.2)
    finally:
        process.rlimit(psutil.RLIMIT_AS, before)


def fail_with(error):
    def fail():
        raise error

    return fail


def fail_while_reading():
    with reading_stored("weights.safetensors"):
        torch.empty(2**60, dtype=torch.uint8)


@pytest.mark.parametrize(
    "allocate",
    [
        lambda: np.empty(2**60, np.uint8),
        lambda: torch.empty(2**60, dtype=torch.uint8),
        lambda: bytearray(2**60),
        fail_with(OSError(errno.ENOMEM, "No room")),
        fail_while_reading,
    ],
)
def test_the_innermost_work_gives_the_advice_and_the_outer_says_how_to_resume(allocate):
    with (
        pytest.raises(OutOfMemoryError, match=r"^Inner ran out of memory\. Lower b\. Run again\.$"),
        explaining_memory("Outer", "Lower a.", resuming="Run again."),
        explaining_memory("Inner", "Lower b.", "Use the CPU."),
    ):
        allocate()


def test_a_gpu_has_advice_of_its_own():
    with (
        pytest.raises(MemoryError, match=r"^Work ran out of GPU memory\. Use the CPU\.$"),
        explaining_memory("Work", "Lower b.", "Use the CPU."),
    ):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")


@pytest.mark.parametrize(
    "error",
    [
        InputError("There is no item 'out of memory'."),
        KeyError("out of memory"),
        FileNotFoundError(errno.ENOENT, "No such file", "out of memory.csv"),
        RuntimeError("shapes differ"),
    ],
)
def test_other_errors_pass_unchanged(error):
    with pytest.raises(type(error)) as raised, explaining_memory("Work", "Lower b."):
        raise error
    assert raised.value is error


@pytest.mark.parametrize(
    ("megabytes", "left"),
    [([9000, 3000, 600, 400, 100], 400), ([300, 200, 40, 20, 10], 20), ([9000, 600], None)],
)
def test_advice_comes_once_before_the_system_would_kill_the_process(monkeypatch, megabytes, left):
    readings = list(megabytes)
    began = threading.Event()
    finished = threading.Event()
    warnings = []

    def measure():
        began.wait()
        if not readings:
            finished.set()
        return 10**6 * (readings.pop(0) if readings else megabytes[-1])

    def warn(message, *values):
        warnings.append(message % values)
        finished.set()

    monkeypatch.setattr(memory, "measure_free_memory", measure)
    monkeypatch.setattr(memory, "_FIRST_LOOK_SECONDS", 0)
    monkeypatch.setattr(memory, "_LONGEST_WAIT_SECONDS", 0.001)
    monkeypatch.setattr(memory.logging.getLogger("recsmith"), "warning", warn)
    with warning_of_low_memory(), explaining_memory("Outer", "Lower a."), explaining_memory("Inner", "Lower b."):
        began.set()
        assert finished.wait(60)
    expected = f"Inner is running out of memory: {left} MB are left, and it may be killed. Lower b."
    assert warnings == ([] if left is None else [expected])
