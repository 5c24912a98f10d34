"""After a kill or a full disk, the same command finishes with the same result."""

import errno
import random
import subprocess
import sys
import time
from dataclasses import dataclass

import pytest

import recsmith
from recsmith.parallel import spill
from tests.helpers import clustered, write_vectors

RECSMITH_WITH_SMALL_FILES = """
import resource

from recsmith.cli.main import main

resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))
main()
"""


@dataclass
class Build:
    """A build of 20 shards a step, and the fingerprint of the table that it must give."""

    command: list[str]
    fingerprint: str

    def into(self, out):
        return [*self.command, "--out", str(out)]

    def is_at(self, out):
        return recsmith.SidBundle.load(out).table.fingerprint == self.fingerprint


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    source = write_vectors(tmp_path_factory.mktemp("in") / "vectors.parquet", *clustered(3000))
    table = recsmith.build_sids(source, levels="8,8,16", collisions="knn:5").table
    flags = ["--levels", "8,8,16", "--collisions", "knn:5", "--shard-rows", "150"]
    return Build(["sid", "build", str(source), *flags], table.fingerprint)


def test_kills_at_random_moments(build, tmp_path):
    out = tmp_path / "sids"
    program = [sys.executable, "-m", "recsmith", *build.into(out)]
    moments = random.Random(0)
    kills = 0

    def count_finished_shards():
        return len(list(tmp_path.glob(".*.work/*/0*")))

    while kills < 6 and not out.exists():
        goal = count_finished_shards() + moments.randrange(1, 20)
        with subprocess.Popen(program, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None and count_finished_shards() < goal:
                time.sleep(0.002)
            time.sleep(moments.random() / 50)
            process.kill()
        kills += 1
        assert not out.exists() or build.is_at(out)
    assert kills > 1
    if not out.exists() or count_finished_shards():
        last = subprocess.run(program, capture_output=True, text=True, check=True)
        assert "shards were finished before" in last.stderr
    assert build.is_at(out)
    assert not list(tmp_path.glob(".*.work"))


@pytest.mark.parametrize("files_that_fit", [3, 30, 55, 70])
def test_a_disk_that_fills_in_any_step(build, cli, tmp_path, monkeypatch, files_that_fit):
    out = tmp_path / "sids"
    write_arrays = spill.write_arrays
    written = []

    def write_until_full(path, arrays):
        written.append(path)
        if len(written) > files_that_fit:
            path.write_bytes(b"half")
            raise OSError(errno.ENOSPC, "No space left on device")
        write_arrays(path, arrays)

    with monkeypatch.context() as patch:
        patch.setattr(spill, "write_arrays", write_until_full)
        cli(*build.into(out)).refuses("The disk is full", "same command")
    assert cli(*build.into(out)).status == 0
    assert build.is_at(out)
    cli(*build.into(out)).refuses("already holds")


def test_an_output_that_cannot_be_written_whole_is_not_there(build, cli, tmp_path):
    """The system's limit on the size of a file lets the shards through, and stops the bundle."""
    out = tmp_path / "sids"
    program = [sys.executable, "-Bc", RECSMITH_WITH_SMALL_FILES, *build.into(out)]
    done = subprocess.run(program, capture_output=True, text=True)
    assert done.returncode == 2
    assert "The disk is full" in done.stderr
    assert not out.exists()
    assert "20 of 20 shards were finished before" in cli(*build.into(out)).err
    assert build.is_at(out)
