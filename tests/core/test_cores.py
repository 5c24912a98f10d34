"""Threads that suit the cores that a process may use."""

import pytest

from recsmith.core import control_groups, cores


@pytest.fixture
def confine(tmp_path, monkeypatch):
    """Put the process on eight cores, in the control group jobs/mine, with some files of the groups."""

    def write_groups(files):
        (tmp_path / "own").write_text("4:cpu,cpuacct:/jobs/mine\n0::/jobs/mine\n")
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
        monkeypatch.setattr(control_groups, "_OWN_GROUPS", tmp_path / "own")
        monkeypatch.setattr(control_groups, "_MOUNT", tmp_path)
        monkeypatch.setattr(cores.os, "sched_getaffinity", lambda _: set(range(8)), raising=False)

    return write_groups


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 8),
        ({"jobs/mine/cpu.max": "max 100000"}, 8),
        ({"jobs/mine/cpu.max": "250000 100000"}, 2),
        ({"jobs/mine/cpu.max": "600000 100000", "jobs/cpu.max": "150000 50000"}, 3),
        ({"cpu.max": "20000 100000"}, 1),
        ({"cpu.max": "3200000 100000"}, 8),
        ({"cpu/jobs/cpu.cfs_quota_us": "400000", "cpu/jobs/cpu.cfs_period_us": "100000"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_the_threads_are_the_fewest_that_affinity_or_any_quota_allows(confine, files, expected):
    confine(files)
    environment = {}
    cores.suit_threads(environment)
    assert cores.count_cores() == expected
    assert environment.get("OMP_NUM_THREADS") == (None if expected == 8 else str(expected))


def test_what_the_user_set_stays(confine):
    confine({"cpu.max": "200000 100000"})
    own = {"OMP_NUM_THREADS": "5", "OMP_WAIT_POLICY": "ACTIVE"}
    environment = dict(own)
    cores.suit_threads(environment)
    assert environment == own
