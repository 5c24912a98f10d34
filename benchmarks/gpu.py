"""Check what runs on a GPU against the CPU's answer, and time both. The data is generated, and nothing is downloaded.

The language models have a tiny random backbone, so the times say little about real ones. Training under torchrun,
and `embed` under Ray, need several GPUs and are not checked.
"""

import argparse
import io
import sys
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl
import torch
from harness import ROOT, RUNS, Verdicts, make_empty_folder, print_table
from PIL import Image

import recsmith
from recsmith.data.generated import generate_shop
from recsmith.models.neural import NeuralModel
from recsmith.models.registry import KINDS

FOLDER = RUNS / "gpu"
LARGE_CATALOGUE = 50_000
"""Enough items for sparse updates, and for a generator that computes its last level's vectors as it needs them."""
BRIEF = {"backbone": "tiny-random", "max_epochs": 2, "pretraining_epochs": 1, "validation_steps": 1000}
SCORE_TOLERANCE = 0.01
TRAINING_TOLERANCE = 0.25
"""The devices draw other dropout masks, so two short trainings differ as those of two seeds do."""

Result = TypeVar("Result")


class Comparison(NamedTuple):
    """One job on both devices."""

    job: str
    difference: float
    tolerance: float
    gpu_seconds: float
    cpu_seconds: float


def compare(job: str, work: Callable[[str], Result], gpu: str, tolerance: float, relative: bool = False) -> Comparison:
    """Do some work on each device. Its result is on the host, so the GPU has finished when it returns."""
    results = []
    seconds = []
    for device in (gpu, "cpu"):
        started = time.perf_counter()
        results.append(np.asarray(work(device)))
        seconds.append(time.perf_counter() - started)
    found, expected = results
    difference = np.abs(found - expected).max() / (np.abs(expected).max() if relative else 1)
    return Comparison(job, float(difference), tolerance, *seconds)


def compare_model(
    label: str, kind: str, split: recsmith.Split, gpu: str, trained: dict[str, recsmith.Model], **settings: object
) -> Iterator[Comparison]:
    """Train a model on each device, and ask the GPU's weights for their scores on each.

    Trainings are compared by their last loss. `teacher-inner` has none, so its validation score stands in.
    """
    fields = KINDS[kind].settings_type.model_fields
    brief = {name: value for name, value in BRIEF.items() if name in fields} | settings
    if "backbone" in fields:
        brief["layers"] = 1 if kind in ("student", "teacher-inner") else 2
    bases = KINDS[kind](**brief).base_types(split.catalogue)

    def train(device: str) -> float:
        model = KINDS[kind](device=device, **brief).fit(split, "full", base=trained[bases[0].kind] if bases else None)
        trained.setdefault(label, model)
        training = model.record.training
        return model.record.validation_score if training is None else training["curve"][-1]["loss"]

    yield compare(f"{label}: training", train, gpu, TRAINING_TOLERANCE, relative=True)
    trained[label].save(FOLDER / label)
    models = {device: recsmith.load_model(FOLDER / label, device=device) for device in (gpu, "cpu")}
    queries = split.test.queries.take(slice(32))
    candidates = np.random.default_rng(0).integers(len(split.catalogue), size=(len(queries), 4))
    jobs = {
        "candidates' scores": lambda device: models[device].score(queries, candidates),
        "the top ten's scores": lambda device: models[device].recommend(queries, 10).scores,
    }
    for job, work in jobs.items():
        yield compare(f"{label}: {job}", work, gpu, SCORE_TOLERANCE)


def compare_models(shop: recsmith.Dataset, gpu: str) -> Iterator[Comparison]:
    """Compare every neural model, and then two of them on a large catalogue."""
    trained: dict[str, recsmith.Model] = {}
    split = shop.leave_one_out()
    first = ["sasrec", "sasrec-content", "teacher"]  # the others' bases
    for kind in dict.fromkeys([*first, *KINDS]):
        if issubclass(KINDS[kind], NeuralModel):
            yield from compare_model(kind, kind, split, gpu, trained)

    ids = [*shop.catalogue.ids, *(f"unsold-{number}" for number in range(LARGE_CATALOGUE))]
    codes = np.random.default_rng(0).integers(512, size=(3, len(ids)))
    sids = pl.DataFrame({"item_id": ids} | {f"code_{level}": codes[level] for level in range(3)})
    large = recsmith.load(shop.to_frame().drop("split"), sids=sids, all_items=True).leave_one_out()
    for kind in ("sasrec", "generator-codes"):
        yield from compare_model(f"{kind} on a large catalogue", kind, large, gpu, trained)


def compare_vectors(shop: recsmith.Dataset, gpu: str) -> Iterator[Comparison]:
    """Compare the encoders of text and images, and the training of an RQ-VAE."""
    sys.path.append(str(ROOT))
    from tests.nn.checkpoints import save_image_encoder, save_text_encoder

    pictures = [io.BytesIO() for _ in range(len(shop.catalogue))]
    for number, picture in enumerate(pictures):
        Image.new("L", (8, 8), number % 256).save(picture, "png")
    columns = {"item_id": shop.catalogue.ids, "title": shop.catalogue.titles}
    items = pl.DataFrame(columns | {"image": [picture.getvalue() for picture in pictures]})
    encoders = {"text_encoder": save_text_encoder(FOLDER / "bert"), "image_encoder": save_image_encoder(FOLDER / "vit")}

    def embed(device: str) -> np.ndarray:
        folder = make_empty_folder(FOLDER / "embed")
        recsmith.embed(items, out=folder / "vectors.parquet", cache=folder / "cache", device=device, **encoders)
        vectors = pl.read_parquet(folder / "vectors.parquet")["embedding"].to_numpy()
        return vectors @ vectors[:100].T  # the axes of a projection may flip, and these do not

    def quantize(device: str) -> float:
        vectors = (shop.catalogue.ids, shop.catalogue.vectors)
        bundle = recsmith.build_sids(vectors, levels="2x16", quantizer="rq-vae", device=device, max_epochs=20)
        return recsmith.inspect_sids(bundle, embeddings=vectors)["mse"]

    yield compare("embed: cosines of text and images", embed, gpu, 0.05)
    yield compare("rq-vae: the error", quantize, gpu, TRAINING_TOLERANCE, relative=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="With `cpu`, it only shows that the script runs.")
    parser.add_argument("--users", type=int, default=500)
    options = parser.parse_args()
    if options.device != "cpu" and not torch.cuda.is_available():
        sys.exit("Skipped: torch sees no GPU.")

    make_empty_folder(FOLDER)
    shop = generate_shop(users=options.users, items=200)
    verdicts = Verdicts()
    rows = []
    for jobs in (compare_models, compare_vectors):
        for each in jobs(shop, options.device):
            verdicts.check_at_most(f"{each.job}, difference", each.difference, each.tolerance)
            rows.append([each.job, f"{each.difference:.1e}", f"{each.gpu_seconds:.2f} s", f"{each.cpu_seconds:.2f} s"])
    print_table(["Job", "Difference", options.device, "cpu"], rows)
    verdicts.exit()


if __name__ == "__main__":
    main()
