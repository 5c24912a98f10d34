"""After a kill or a full disk, the same command finishes with the same result."""

import errno
import random
import subprocess
import sys
import time

import pytest

import recsmith
from recsmith.parallel import spill
from tests.helpers import clustered, write_vectors


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    """The command, less its output, and the fingerprint of its table."""
    ids, vectors = clustered(3000)
    source = write_vectors(tmp_path_factory.mktemp("in") / "vectors.parquet", ids, vectors)
    table = recsmith.build_sids(source, levels="8,8,16", collisions="knn:5").table
    return [
        "sid",
        "build",
        source,
        "--levels",
        "8,8,16",
        "--collisions",
        "knn:5",
        "--shard-rows",
        150,
    ], table.fingerprint


def program(*arguments):
    return [sys.executable, "-m", "recsmith", *map(str, arguments)]


def test_kills_at_random_moments(task, tmp_path):
    (command, expected) = task
    out = tmp_path / "sids"
    moments = random.Random(0)
    kills = 0

    def finished():
        return len(list(tmp_path.glob(".*.work/*/0*")))

    while kills < 6 and not out.exists():
        goal = finished() + moments.randrange(1, 20)
        with subprocess.Popen(program(*command, "--out", out), stdout=subprocess.DEVNULL) as process:
            while process.poll() is None and finished() < goal:
                time.sleep(0.002)
            time.sleep(moments.random() / 50)
            process.kill()
        kills += 1
        assert not out.exists() or recsmith.SidBundle.load(out).table.fingerprint == expected
    assert kills > 1
    if not out.exists() or finished():
        last = subprocess.run(program(*command, "--out", out), capture_output=True, text=True, check=True)
        assert "shards were finished before" in last.stderr
    assert recsmith.SidBundle.load(out).table.fingerprint == expected
    assert not list(tmp_path.glob(".*.work"))


@pytest.mark.parametrize("room", [3, 30, 55, 70])
def test_a_disk_that_fills_in_any_step(task, cli, tmp_path, monkeypatch, room):
    (command, expected) = task
    out = tmp_path / "sids"
    write = spill.write_arrays
    written = []

    def filling(path, arrays):
        written.append(path)
        if len(written) > room:
            path.write_bytes(b"half")
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, arrays)

    with monkeypatch.context() as patch:
        patch.setattr(spill, "write_arrays", filling)
        cli(*command, "--out", out).refuses("The disk is full", "same command")
    assert cli(*command, "--out", out).status == 0
    assert recsmith.SidBundle.load(out).table.fingerprint == expected
    cli(*command, "--out", out).refuses("already holds")


def test_an_output_that_cannot_be_written_whole_is_not_there(task, cli, tmp_path):
    """The system's limit on the size of a file lets the shards through, and stops the bundle."""
    (command, expected) = task
    out = tmp_path / "sids"
    limited = (
        "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000)); "
        "from recsmith.cli.main import main; main()"
    )
    done = subprocess.run(
        [sys.executable, "-Bc", limited, *map(str, command), "--out", out], capture_output=True, text=True
    )
    assert (done.returncode, out.exists()) == (2, False)
    assert "The disk is full" in done.stderr
    assert "20 of 20 shards were finished before" in cli(*command, "--out", out).err
    assert recsmith.SidBundle.load(out).table.fingerprint == expected
