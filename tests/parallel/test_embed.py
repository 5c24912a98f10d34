"""`embed` gives the same result, warnings and refusals in one partition and in many."""

import json
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from safetensors.numpy import load_file

import recsmith
from recsmith.core.hashing import hash_ids
from recsmith.embedding import embed as entry_point
from recsmith.embedding import images, modalities, partitions
from tests.helpers import clustered, write_vectors
from tests.parallel.outcomes import FORMS, observe, write_in_form

IDS = st.integers(0, 15).map("item-{}".format)
CELLS = {
    "title": st.sampled_from([None, "", "red shoe", "<b>steel</b> pan", "a long woollen scarf"]),
    "remark": st.sampled_from([None, "12", "fits well", "too small"]),
    "brand": st.sampled_from([None, "Acme", "acme", "Bolt|Crux"]),
    "price": st.sampled_from([None, "1.200", "1.300,50 €", "7", "two for one"]),
    "image": st.sampled_from(
        [None, "dark.png", "light.png", "damaged.png", "absent.png", "https://shop.invalid/a.png"]
    ),
}


@pytest.fixture(scope="module", autouse=True)
def quick_encoders():
    """Stand-ins for the pretrained encoders, whose vectors depend on nothing but the text or the picture."""

    def encode_texts(texts, *_, quiet):
        return np.column_stack([hash_ids(texts, seed) % 100 for seed in range(3)]).astype(np.float32)

    def encode_pictures(pictures):
        decoded = map(images._decode, pictures)
        return np.array([(0, 0, 0) if image is None else image.getpixel((0, 0)) for image in decoded], np.float32)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(modalities, "encode_texts", encode_texts)
        patch.setattr(images, "_load_encoder", lambda *_: SimpleNamespace(encode=encode_pictures))
        yield


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    for name, colour in {"dark": (9, 20, 40), "light": (250, 240, 200)}.items():
        Image.new("RGB", (4, 4), colour).save(folder / f"{name}.png")
    (folder / "damaged.png").write_bytes(b"no picture")
    return folder


@st.composite
def item_tables(draw, pictures):
    """Some of the columns, with gaps in each, and with items that have several rows."""
    columns = draw(st.lists(st.sampled_from(list(CELLS)), min_size=1, unique=True))
    row = st.tuples(IDS, *(CELLS[name] for name in columns))
    rows = draw(st.lists(row, min_size=8, max_size=20))
    table = pl.DataFrame(rows, dict.fromkeys(["item_id", *columns], pl.String), orient="row")
    if "image" in columns:
        table = table.with_columns(pl.col("image").str.replace(r"^(\w+\.png)$", f"{pictures.as_posix()}/${{1}}"))
    return table


def embed_both_ways(folder, shard_rows, items, **options):
    """Assert that all that `embed` writes, returns and warns of is the same, and return the outcome."""
    out = folder / "out.parquet"
    vectors = []
    if "fusion" not in options:
        options |= {"dim": 4, "hidden_dim": 4}

    def work():
        result = recsmith.embed(items, out, cache=folder / "cache", overwrite=True, **options)
        if result["training"] is not None:
            for point in result["training"]["curve"]:
                point["seconds"] = 0
        written = pl.read_parquet(out)
        vectors.append(written["embedding"].to_numpy())
        fusion = {file.name: file.read_bytes() for file in out.with_suffix(".fusion").glob("*")}
        return json.dumps(result), written["item_id"].to_list(), pl.read_parquet_metadata(out)["recsmith"], fusion

    whole = observe(work)
    assert observe(work, shard_rows=shard_rows) == whole
    if vectors:  # the last digit of a product of matrices depends on their shapes
        np.testing.assert_allclose(*vectors, atol=1e-5)
    assert not list(folder.glob(".*.work"))
    return whole


@pytest.fixture(params=["fitted on all", "fitted on a sample"])
def input_size(request, monkeypatch):
    """Make even a few rows count as large, in the second case."""
    if request.param == "fitted on a sample":
        monkeypatch.setattr(entry_point, "_ITEMS_IN_MEMORY", 0)
        monkeypatch.setattr(partitions, "_SAMPLE_SIZE", 6)


@pytest.mark.usefixtures("input_size")
@settings(max_examples=12)
@given(data=st.data(), form=st.sampled_from(FORMS), shard_rows=st.integers(2, 6))
def test_the_outcome_does_not_depend_on_the_partitions(tmp_path_factory, pictures, data, form, shard_rows):
    folder = tmp_path_factory.mktemp("embed")
    items = write_in_form(data.draw(item_tables(pictures)), form, folder / "items")
    embeddings = []
    for number, ids in enumerate(data.draw(st.lists(st.lists(IDS, min_size=13, unique=True), max_size=2))):
        table = pl.DataFrame({"item_id": ids, "embedding": clustered(len(ids), width=3, seed=number)[1]})
        embeddings.append(write_in_form(table, form, folder / f"vectors-{number}"))
    fitted = embed_both_ways(folder, shard_rows, items, embeddings=embeddings)

    if fitted.refusal is None:
        later = tmp_path_factory.mktemp("later")
        new_items = write_in_form(data.draw(item_tables(pictures)), form, later / "items")
        embed_both_ways(later, shard_rows, new_items, embeddings=embeddings[:1], fusion=folder / "out.fusion")


def test_each_warning_is_given_once_for_all_the_items(tmp_path, pictures):
    ids = [f"item-{number}" for number in range(30)]
    prices = ["5,50", "1.200", "7"] * 6 + ["on request"] * 12
    paths = [str(pictures / "dark.png")] * 18 + [str(pictures / "absent.png")] * 8 + ["https://shop.invalid/a.png"] * 4
    outcome = embed_both_ways(tmp_path, 2, pl.DataFrame({"item_id": ids, "price": prices, "image": paths}))
    no_text, addresses, cells, unread, no_content = outcome.warnings
    assert "no text column" in no_text
    assert "4 images are addresses" in addresses
    assert cells.startswith("12 cells of price")
    assert unread.endswith("and 3 more.")
    assert no_content.endswith("and 7 more.")


@pytest.mark.parametrize("is_large", [False, True])
def test_the_fusion_is_fitted_on_a_sample_only_if_the_input_is_large(tmp_path, monkeypatch, is_large):
    ids, vectors = clustered(400)
    items = write_vectors(tmp_path / "items.parquet", ids, vectors)
    pairs = pl.DataFrame({"item_id": ids[:60], "related_id": ids[12:72]})
    monkeypatch.setattr(partitions, "_SAMPLE_SIZE", 100)
    monkeypatch.setattr(entry_point, "_ITEMS_IN_MEMORY", 399 if is_large else 400)
    outcome = embed_both_ways(tmp_path, 70, items, pairs=pairs, max_epochs=2, precision="fp32")

    hashes = hash_ids(pl.Series(ids))
    assert outcome.result[1] == [ids[row] for row in np.argsort(hashes)]
    in_sample = (hashes < 2**62) | (np.arange(400) < 72) if is_large else slice(None)
    mean = load_file(tmp_path / "out.fusion/weights.safetensors")["mean"]
    np.testing.assert_allclose(mean, vectors[in_sample].mean(axis=0), atol=1e-5)


@pytest.mark.parametrize(
    ("vectors", "words"),
    [
        ('a,"[1,2]"\nb,"[3,4]"\na,"[5,6]"\n', "more than one row: 'a'"),
        ('x,"[1,2]"\ny,"[3,4]"\n', "none of its ids"),
        ("", "no rows"),
    ],
)
def test_faulty_vectors_are_refused_alike(write, tmp_path, vectors, words):
    items = write("item_id,brand\na,Acme\nb,Bolt\n", "items.csv")
    embeddings = write("item_id,embedding\n" + vectors, "vectors.csv")
    assert words in embed_both_ways(tmp_path, 1, items, embeddings=embeddings).refusal


def test_a_faulty_cell_is_named_by_its_own_file_and_row(write, tmp_path):
    write("item_id,price\na,1.5\nb,2.5\n", "items/0.csv")
    write("item_id,price\nc,3.5\nd,1.2.3\n", "items/1.csv")
    assert "1.csv, row 3, column 'price'" in embed_both_ways(tmp_path, 1, tmp_path / "items").refusal
