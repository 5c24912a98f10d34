"""`export`: ONNX Runtime must give the model's own lists."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import polars as pl
import pytest
import torch

import recsmith
from recsmith.serving.export import pad_on_the_left
from recsmith.serving.padded import QueryEncoder, embed_items
from tests.helpers import queries_of, tiny

HISTORIES = [[5], [], [1, 2, 3], [3, 3, 9, 3], list(range(70))]
CLIENT = Path(__file__).parents[2] / "examples/onnx_client.py"
WITHOUT_TORCH = "import runpy, sys; sys.modules['torch'] = sys.modules['recsmith'] = None; del sys.argv[0]; "


def check_scores(model, queries, embeddings):
    expected = model.score(queries_of(*HISTORIES))
    for history, found, own in zip(HISTORIES, queries @ embeddings.T, expected, strict=True):
        np.testing.assert_allclose(np.delete(found, history), np.delete(own, history), atol=2e-4)


@pytest.mark.parametrize("kind", ["sasrec-content", "slmrec"])
def test_a_program_without_torch_gives_the_models_top_ten(cli, zoo, kind, tmp_path):
    model = zoo[kind]
    model.save(tmp_path / "model")
    result = cli("export", tmp_path / "model", "--out", tmp_path / "onnx", "--json").json
    assert (result["kind"], result["items"]) == (kind, len(model.catalogue))
    assert b"site-packages" not in (tmp_path / "onnx/model.onnx").read_bytes()
    random = np.random.default_rng(0)
    ids = model.catalogue.ids.to_list()
    histories = [list(random.choice(ids, length)) for length in [1, 2, 90, *random.integers(12, size=57), 0]]
    program = WITHOUT_TORCH + "runpy.run_path(sys.argv[0], run_name='__main__')"
    command = [sys.executable, "-c", program, CLIENT, tmp_path / "onnx", "20"]
    printed = subprocess.run(command, input=json.dumps(histories), capture_output=True, text=True, check=True).stdout
    assert json.loads(printed) == [model.suggest(history).items for history in histories]


@pytest.mark.parametrize("kind", ["gru4rec", "caser", "hgn", "hstu", "lightsans", "bert4rec"])
def test_every_encoder_is_exported(split, kind, tmp_path):
    model = tiny(kind, max_epochs=1, max_length=4, layers=2) if kind == "gru4rec" else tiny(kind, max_epochs=1)
    model.fit(split).save(tmp_path / "model")
    recsmith.export_model(tmp_path / "model", tmp_path / "onnx")
    session = onnxruntime.InferenceSession(tmp_path / "onnx/model.onnx")
    (queries,) = session.run(None, {"history": pad_on_the_left(queries_of(*HISTORIES).histories)})
    check_scores(model, queries, pl.read_parquet(tmp_path / "onnx/items.parquet")["embedding"].to_numpy())


@torch.no_grad()
def test_trends_new_items_the_content_match_and_prompts_are_all_in_the_dot_product(shop):
    log = shop.to_frame().drop("split").with_columns(timestamp=pl.int_range(pl.len()) * 37 % 1000)
    vectors = pl.DataFrame({"item_id": shop.catalogue.ids, "embedding": shop.catalogue.vectors})
    split = recsmith.load(log, embeddings=vectors, new_items=0.1).splits()[0]
    shared = {"max_epochs": 1, "match_weight": 2, "trend_weight": 1, "repeat_weight": 1}
    with torch.enable_grad():
        base = tiny("sasrec-content", max_length=1, **shared).fit(split)
        teacher = tiny("teacher", **shared).fit(split, base=base)
    teacher.network.instruction.data = torch.randn(3, 64)
    teacher.network.response.data = torch.randn(2, 64)
    for model in (base, teacher):
        model.network.new_item_bias = -1.5
        queries = QueryEncoder(model)(torch.tensor(pad_on_the_left(queries_of(*HISTORIES).histories)))
        check_scores(model, queries.numpy(), embed_items(model))


def test_an_export_that_differs_from_its_model_is_not_written(cli, zoo, tmp_path, monkeypatch):
    zoo["sasrec"].save(tmp_path / "model")
    monkeypatch.setattr("recsmith.serving.export.embed_items", lambda model: embed_items(model) * 1.02)
    cli("export", tmp_path / "model", "--out", tmp_path / "onnx").refuses("does not give the model's own scores")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


@pytest.mark.parametrize(
    ("kind", "reason"),
    [("item-knn", "no network"), ("hybrid", "export its base, sasrec-content"), ("generator", "SIDs")],
)
def test_a_model_that_cannot_be_exported_is_told_why_and_what_to_use(cli, zoo, tmp_path, kind, reason):
    zoo[kind].save(tmp_path / "model")
    cli("export", tmp_path / "model", "--out", tmp_path / "onnx").refuses(reason, "recsmith serve")
