import base64
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recsmith import InputError
from recsmith.core.item_vectors import ItemVectors
from recsmith.data.vector_files import VectorTable
from recsmith.data.vectors import read_vectors
from recsmith.io.tables.sources import File, Frame
from recsmith.parallel.jobs import Job
from recsmith.parallel.scale import Scale
from tests.helpers import clustered, write_vectors

values = st.floats(-1e6, 1e6, width=32)


@given(rows=st.lists(st.tuples(values, values, values), min_size=1, max_size=5))
def test_every_layout_gives_the_same_vectors(tmp_path_factory, rows):
    folder = tmp_path_factory.mktemp("vectors")
    matrix = np.array(rows, dtype=np.float32)
    given = dict(zip(["007", "7", "NA", "é", "x"], matrix.tolist(), strict=False))
    coded = [f"{item},{base64.b64encode(np.array(row, '<f4').tobytes()).decode()}\n" for item, row in given.items()]
    texts = {
        "a.csv": "item_id;embedding\n" + "".join(f"{item};{row}\n" for item, row in given.items()),
        "a.jsonl": "".join(json.dumps({"item_id": item, "embedding": row}) + "\n" for item, row in given.items()),
        "a.json": json.dumps(given),
        "forge.csv": "".join("base62_string,feature\n" + line for line in coded),
    }
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8")
    write_vectors(folder / "a.parquet", list(given), matrix)
    np.savez(folder / "a.npz", ids=np.array(list(given)), embeds=matrix)
    for file in folder.iterdir():
        vectors = read_vectors(File(file))
        assert dict(zip(vectors.ids, vectors.values.tolist(), strict=True)) == given, file.name


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("bad;[1, NaN]", "NaN"),
        ("bad;[1, -Infinity]", "infinity"),
        ("bad;[1, 1e30]", "beyond"),
        ("bad;[1, 2, 3]", "most vectors have 2 values"),
        ("bad;", "no vector"),
        ("bad;[1, 2]\nbad;[3, 4]", "more than one row"),
    ],
)
def test_a_faulty_vector_is_refused_with_its_id(write, row, words):
    with pytest.raises(InputError, match=f"{words}.*: 'bad'"):
        read_vectors(File(write(f"item_id;embedding\na;[1, 2]\nb;[3, 4]\n{row}\n")))


@pytest.mark.parametrize("arrays", [{"arr_0": {"a": [1]}}, {"ids": np.array(["a"], object), "embeds": [[1]]}])
def test_a_pickle_is_never_opened(tmp_path, arrays):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=r"pickle.*numpy\.savez"):
        read_vectors(File(tmp_path / "a.npz"))


@pytest.mark.parametrize("form", ["parquet", "archive", "frame", "loaded"])
@pytest.mark.parametrize(("shard_rows", "batch_sizes"), [(None, [10]), (4, [4, 4, 2])])
def test_the_pieces_of_any_source_hold_each_vector_once(tmp_path, form, shard_rows, batch_sizes):
    ids, matrix = clustered(10)
    loaded = ItemVectors.checked(ids, matrix)
    np.savez(tmp_path / "a.npz", ids=np.array(ids), embeds=matrix)
    sources = {
        "parquet": File(write_vectors(tmp_path / "a.parquet", ids, matrix)),
        "archive": File(tmp_path / "a.npz"),
        "frame": Frame("the frame", loaded.to_frame()),
        "loaded": loaded,
    }
    job = Job(Scale(shard_rows=shard_rows, scratch=tmp_path), [sources[form]], [], large=False)
    batches = [batch for piece in VectorTable.open(sources[form], job).pieces for batch in piece.read()]
    assert [len(batch) for batch in batches] == batch_sizes
    assert sorted(row for batch in batches for row in batch.to_frame().rows()) == sorted(loaded.to_frame().rows())
