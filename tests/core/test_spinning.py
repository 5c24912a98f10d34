"""When OpenMP's threads may spin, and the spare team that stops them."""

import os
import subprocess
import sys

import pytest

from recsmith.core import spinning

TEAM_SCRIPT = """
import queue, threading, time, torch
from recsmith.core import spinning

asked = queue.Queue()
answers = queue.Queue()
spinning._is_busy = lambda: asked.put(threading.current_thread().name) or answers.get()

def count_threads_after(*busy):
    for answer in busy:
        answers.put(answer)
        asked.get(timeout=60)
    return len(spinning._read_waits())

spinning.spin_only_when_idle({})
asked.get(timeout=60)
idle = count_threads_after(False)
print(count_threads_after(True, False, False, True, False, False, False) - idle)
while count_threads_after(False) > idle:
    time.sleep(0.01)
"""


@pytest.mark.skipif(not any(spinning._TASKS.glob("*/schedstat")), reason="it needs Linux's scheduler statistics")
def test_a_spare_team_larger_than_the_machine_is_kept_until_the_machine_is_calm():
    done = subprocess.run([sys.executable, "-c", TEAM_SCRIPT], capture_output=True, text=True, timeout=120, check=True)
    assert int(done.stdout) == len(os.sched_getaffinity(0)) + 1


@pytest.mark.parametrize(("waited", "is_busy"), [(0.0, False), (1000.0, True)])
def test_only_the_waiting_since_the_last_look_counts(monkeypatch, waited, is_busy):
    readings = iter([{"1": 5000.0, "2": 7.0}, {"1": 5000.0, "3": waited}])
    monkeypatch.setattr(spinning, "_read_waits", lambda: next(readings))
    assert spinning._is_busy() == is_busy


@pytest.mark.parametrize("own", [{"GOMP_SPINCOUNT": "7"}, {"OMP_WAIT_POLICY": "ACTIVE"}])
def test_the_users_own_way_to_wait_stays(own):
    environment = own | {"OMP_NUM_THREADS": "2"}
    spinning.spin_only_when_idle(environment)
    assert environment == own | {"OMP_NUM_THREADS": "2"}


def test_threads_soon_sleep_where_their_number_is_set_or_the_cores_cannot_be_watched(monkeypatch, tmp_path):
    counted = {"OMP_NUM_THREADS": "2"}
    spinning.spin_only_when_idle(counted)
    monkeypatch.setattr(spinning, "_TASKS", tmp_path)
    unwatched = {}
    spinning.spin_only_when_idle(unwatched)
    assert counted["GOMP_SPINCOUNT"] == unwatched["GOMP_SPINCOUNT"] == "1000"
