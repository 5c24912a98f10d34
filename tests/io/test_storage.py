import json
from pathlib import Path

import polars as pl
import pytest

from recsmith import InputError
from recsmith.evaluation.run_folder import RunFolder
from recsmith.io.atomic import replacing, write_batches, write_table
from recsmith.io.manifest import read_manifest, write_manifest


def test_a_failed_write_leaves_the_old_file_and_nothing_else(write, tmp_path):
    path = write("old")

    def fail_half_way():
        with replacing(path) as draft:
            draft.write_text("ne")
            raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        fail_half_way()
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_a_folder_is_replaced_whole(write, tmp_path):
    write("old", "model/stale.txt")
    with replacing(tmp_path / "model") as draft:
        draft.mkdir()
        (draft / "new.txt").write_text("new")
    assert [path.name for path in tmp_path.rglob("*")] == ["model", "new.txt"]


def test_a_manifest_of_a_newer_format_asks_for_an_upgrade(tmp_path):
    path = tmp_path / "model.json"
    write_manifest(path, "model", {"a": 1})
    assert read_manifest(path, "model")["a"] == 1
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade"):
        read_manifest(path, "model")


@pytest.mark.parametrize("content", ["{", "[]", '{"format": "recsmith-run"}', '{"format": "other"}'])
def test_a_damaged_manifest_is_named(write, content):
    with pytest.raises(InputError, match=r"results\.json"):
        read_manifest(write(content, "results.json"), "run")


def test_two_runs_cannot_share_a_folder(tmp_path):
    with RunFolder(tmp_path).claimed(), pytest.raises(InputError, match="Another run"), RunFolder(tmp_path).claimed():
        pass


@pytest.mark.parametrize("name", ["a.parquet", "a.csv", "a.tsv", "a.jsonl"])
def test_batches_give_the_file_of_the_whole_table(tmp_path, name):
    table = pl.DataFrame({"item_id": list("abcde"), "score": [1.5, 2, 3, 4, 5]})
    write_table(tmp_path / f"whole-{name}", table)
    write_batches(tmp_path / name, table.iter_slices(2))
    read = pl.read_parquet if name.endswith("parquet") else Path.read_text
    assert str(read(tmp_path / name)) == str(read(tmp_path / f"whole-{name}"))
    assert len(list(tmp_path.iterdir())) == 2
