"""Work that must succeed on the imitation GPU. Run as a script, with a folder to work in. It prints what has passed."""

import io
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from PIL import Image

import recsmith
from recsmith.data.generated import generate_shop
from tests.forge_files import make_sequences
from tests.helpers import histories_of, tiny
from tests.imitation_gpu.imitation import build_library, imitation_gpu
from tests.nn.checkpoints import save_decoder, save_image_encoder, save_text_encoder

SHOP = generate_shop(users=20, items=24)
SPLIT = SHOP.leave_one_out()
QUERIES = SPLIT.test.queries.take(slice(5))


def train(folder, kind, base=None, **settings):
    """Train in bfloat16, and check that the saved model gives the same scores there and on the CPU."""
    model = tiny(kind, max_epochs=1, precision="auto", **settings).clone(device="auto")
    model.fit(SPLIT, "full", base=base, workspace=folder / "work")
    assert model.record.training["hardware"] == "imitation GPU, bf16"
    assert all(weight.is_cuda for weight in model.network.state_dict().values())
    model.save(folder / kind)
    for device in ("cpu", "cuda:0"):
        loaded = recsmith.load_model(folder / kind, device=device)
        np.testing.assert_allclose(loaded.score(QUERIES), model.score(QUERIES), atol=0.01)
        assert loaded.recommend(QUERIES, 3).items.shape == (5, 3)
    print(kind)
    return model


def check_the_imitation():
    on_gpu = torch.ones(2, device="cuda")
    with pytest.raises(RuntimeError, match="same device"):
        on_gpu + torch.ones(2)
    with pytest.raises(TypeError, match="numpy"):
        on_gpu.numpy()
    print("rules")


def distil_across_devices(teacher):
    scores = teacher.score(QUERIES)
    tiny("slmrec", max_epochs=1).fit(SPLIT, "full", base=teacher)
    np.testing.assert_array_equal(teacher.score(QUERIES), scores)
    print("a student on the CPU")


def train_on_a_stream(folder):
    items = np.arange(len(SHOP.catalogue))
    table = recsmith.SemanticIds(SHOP.catalogue.ids, np.column_stack([items % 4, items]), (4, 64))
    table.to_frame().write_csv(folder / "sids.csv")
    for name, rows in zip(("train", "test"), make_sequences(histories_of(SHOP).values()), strict=True):
        rows.write_csv(folder / f"{name}.csv")
    files = {"sids": folder / "sids.csv", "test": folder / "test.csv", "validation": folder / "test.csv"}
    with recsmith.scaling(scratch=folder):
        stream = recsmith.load_stream(folder / "train.csv", sid_levels="4,64", **files)
    settings = {"item_features": False, "dim": 16, "max_epochs": 1, "beam_width": 2}
    (row,) = recsmith.run(stream, ["generator"], protocols="full", settings=settings, out=folder / "run")["results"]
    assert row["training"]["hardware"] == "imitation GPU, bf16"
    print("a stream")


def embed(folder, encoders):
    pictures = []
    for item in range(len(SHOP.catalogue)):
        pictures.append(io.BytesIO())
        Image.new("L", (8, 8), item * 10).save(pictures[-1], "png")
    columns = {"item_id": SHOP.catalogue.ids, "title": SHOP.catalogue.titles}
    items = pl.DataFrame(columns | {"image": [picture.getvalue() for picture in pictures]})
    out = folder / "vectors.parquet"
    result = recsmith.embed(items, out=out, log=SHOP, cache=folder / "cache", device="cuda", max_epochs=1, **encoders)
    assert (list(result["modalities"]), result["items"]) == (["text", "image"], len(items))
    print("embed")
    bundle = recsmith.build_sids(out, levels="2x6", quantizer="rq-vae", device="cuda", max_epochs=1)
    assert len(bundle.table.ids) == len(items)
    print("rq-vae")


def main(folder):
    unpacked = save_decoder(folder / "bloom", "bloom")
    encoders = {"text_encoder": save_text_encoder(folder / "bert"), "image_encoder": save_image_encoder(folder / "vit")}
    with imitation_gpu(build_library(folder)):
        check_the_imitation()
        base = train(folder, "sasrec-content")
        for kind in ("bert4rec", "caser", "hstu"):
            train(folder, kind)
        train(folder, "generator", base)
        train(folder, "generator-lm", base)
        train(folder, "student", base, backbone=unpacked, instruction="a red", response=":", token_dim=0)
        teacher = train(folder, "teacher", base)
        train(folder, "slmrec", teacher)
        distil_across_devices(teacher)
        assert tiny("hybrid").fit(SPLIT, "full", base=base).recommend(QUERIES, 3).items.shape == (5, 3)
        print("hybrid")
        train_on_a_stream(folder)
        embed(folder, encoders)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
