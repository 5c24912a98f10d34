"""A job and its store, in memory and on disk."""

from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recsmith import InputError
from recsmith.io.tables.sources import File, Frame
from recsmith.parallel import sizing
from recsmith.parallel.jobs import Job
from recsmith.parallel.rows import EVERY_KEY, Rows, even_ranges
from recsmith.parallel.scale import Scale
from recsmith.parallel.store import PLACE, rows_in
from tests.helpers import clustered, write_vectors

KEYS = st.integers(0, 2**64 - 1) | st.sampled_from([0, 2**63, 2**64 - 1])
BATCHES = st.lists(st.tuples(KEYS, st.text("aé,\n \0")), min_size=1)


def put_batch(store, batch, shared):
    keys = np.array([key for key, _ in batch], np.uint64)
    ids = pl.Series([text for _, text in batch])
    store.put_rows("rows", Rows(keys, {"twice": np.column_stack([keys, keys])}, {"id": ids}))


@pytest.mark.parametrize("on_disk", [False, True])
@given(batches=st.lists(BATCHES, min_size=1, max_size=3))
def test_ranges_hold_each_row_once_and_equal_keys_keep_their_order(tmp_path_factory, on_disk, batches):
    job = Job(Scale(scratch=tmp_path_factory.mktemp("scratch")), [], [], large=on_disk)
    found = []
    with job.running():
        stored = rows_in(job.step("Putting", put_batch, batches, None), "rows")
        for keys in even_ranges(4, 1):
            rows = stored.read(keys, "id", PLACE)
            found += sorted(zip(rows.keys.tolist(), rows.ids, strict=True), key=lambda row: row[0])
            if len(rows):
                np.testing.assert_array_equal(stored.fetch(rows[PLACE], "twice")[:, 1], rows.keys)
    assert found == sorted((row for batch in batches for row in batch), key=lambda row: row[0])


def test_a_job_in_memory_writes_nothing_and_copies_nothing(tmp_path):
    rows = Rows(np.array([3, 1, 2], np.uint64), {"value": np.arange(3.0)})
    job = Job(Scale(scratch=tmp_path), [], [], large=False, out=tmp_path / "out")
    with job.running():
        shard = job.once("Putting", lambda store: store.put_rows("rows", rows))
        job.begin_publishing()
        assert not list(tmp_path.iterdir())
    assert job.key_ranges(10**9, 1) == [EVERY_KEY]
    assert rows_in([shard], "rows").read(EVERY_KEY, "value")["value"] is rows["value"]


def run_until_stopped(source, scratch):
    """Run one step of a job on disk and stop it. Return whether the step had to be run."""
    calls = []
    job = Job(Scale(scratch=scratch), [source], [], large=True)
    with suppress(KeyboardInterrupt), job.running():
        job.once("Working", lambda store: calls.append(store))
        raise KeyboardInterrupt
    return bool(calls)


def test_a_stopped_job_carries_on_only_while_its_files_are_the_same(write, tmp_path):
    source = File(write("item_id\na\n"))
    assert run_until_stopped(source, tmp_path)
    assert not run_until_stopped(source, tmp_path)
    write("item_id\na\nb\n")
    assert run_until_stopped(source, tmp_path)


def test_a_stopped_job_on_a_frame_leaves_no_work_behind(tmp_path):
    assert run_until_stopped(Frame("the frame", pl.DataFrame({"item_id": ["a"]})), tmp_path)
    assert not list(tmp_path.glob("*.work"))


def test_two_jobs_cannot_work_on_one_output(tmp_path):
    first = Job(Scale(), [], ["first"], large=True, out=tmp_path / "out")
    second = Job(Scale(), [], ["second"], large=True, out=tmp_path / "out")
    with first.running(), pytest.raises(InputError, match="Another command is working"), second.running():
        pass


def test_what_cannot_fit_is_refused_at_once_with_the_figure(cli, tmp_path, monkeypatch):
    vectors = write_vectors(tmp_path / "vectors.parquet", *clustered(99))
    build = ["sid", "build", vectors, "--out", tmp_path / "sids", "--shard-rows", 10]
    with monkeypatch.context() as patch:
        patch.setattr(sizing, "free_memory", lambda: 2e8)
        cli(*build).refuses("MB of memory, and 200.0 MB is free")
    monkeypatch.setattr(sizing.shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    cli(*build).refuses("kB of disk", "1.0 kB is free", "--scratch")
    assert [path.name for path in tmp_path.iterdir()] == ["vectors.parquet"]
