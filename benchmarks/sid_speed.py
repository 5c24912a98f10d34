"""`sid build` and encoding beside faiss, on generated vectors: clustered, and of unit length."""

import shutil
import sys
import time
from collections.abc import Callable

import faiss
import numpy as np
import polars as pl
from harness import RUNS, Verdicts, recsmith

from recsmith.sid.quantizers.rq_kmeans import RQKMeans

ITEMS = 200_000
CLUSTERS = 1_000
LEVELS = 3
CODES = 8192
FOLDER = RUNS / "sid-speed"


def generated(items: int, width: int) -> np.ndarray:
    random = np.random.default_rng(0)
    centres = random.standard_normal((CLUSTERS, width), np.float32)
    vectors = centres[random.integers(CLUSTERS, size=items)] + 0.6 * random.standard_normal((items, width), np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def best_seconds(*works: Callable[[], object]) -> np.ndarray:
    """Each one's best of seven. They take turns, so that a busy spell of the machine falls on all alike."""
    times = np.empty((7, len(works)))
    for attempt, place in np.ndindex(times.shape):
        time.sleep(0.3)  # the previous library's threads stop spinning
        started = time.perf_counter()
        works[place]()
        times[attempt, place] = time.perf_counter() - started
    return times.min(axis=0)


def whole_build(verdicts: Verdicts) -> None:
    vectors = generated(ITEMS, 64)
    file = FOLDER / "vectors.parquet"
    pl.DataFrame({"item_id": np.arange(ITEMS), "embedding": vectors}).write_parquet(file)
    ours = recsmith("sid", "build", file, "--levels", f"{LEVELS}x{CODES}", "--out", FOLDER / "three")
    wide = recsmith("sid", "build", file, "--levels", "2x32768", "--out", FOLDER / "two")

    peer = faiss.ResidualQuantizer(64, LEVELS, CODES.bit_length() - 1)
    peer.train_type = faiss.ResidualQuantizer.Train_default
    peer.max_beam_size = 1
    peer.cp.niter = 10
    peer.cp.min_points_per_centroid = 1  # only silences a warning
    started = time.perf_counter()
    peer.train(vectors)
    codes = peer.compute_codes(vectors)
    seconds = time.perf_counter() - started
    error = np.square(vectors - peer.decode(codes)).sum(axis=1).mean()

    print(f"faiss {faiss.__version__}, fit and encode: {seconds:.1f} s, error {error:.4f}")
    for name, run in ((f"{LEVELS}x{CODES}", ours), ("2x32768", wide)):
        print(f"sid build, {name}: {run.seconds:.1f} s, error {run.output['mse']:.4f}, {run.peak_gigabytes:.2f} GB")
    verdicts.at_least("faiss / sid build, time", seconds / ours.seconds, 3)
    verdicts.at_most("sid build / faiss, error", ours.output["mse"] / error, 1.01)
    verdicts.at_most("2x32768, peak GB (all distances would take 26)", wide.peak_gigabytes, 1.5)


def encoding(verdicts: Verdicts, width: int, items: int) -> None:
    vectors = generated(items, width)
    quantizer = RQKMeans([CODES] * LEVELS, rounds=1).fit(generated(2 * CODES, width))

    def knn_loop() -> np.ndarray:
        residuals = vectors.copy()
        codes = []
        for codebook in quantizer.codebooks:
            codes.append(faiss.knn(residuals, codebook, 1)[1][:, 0])
            residuals -= codebook[codes[-1]]
        return np.column_stack(codes)

    found = {}
    square = generated(4096, 4096)
    ours, peer, products = 1 / best_seconds(
        lambda: found.update(ours=quantizer.encode(vectors)),
        lambda: found.update(peer=knn_loop()),
        lambda: square @ square,
    )
    ours = items * ours
    peer = items * peer
    limit = products * 4096**3 / (width * CODES * LEVELS)
    print(f"The limit, a product of 4096 x 4096 float32 matrices: {2 * 4096**3 * products / 1e9:.0f} GFLOPS.")
    print(f"Encoding {width}-d, items a second: ours {ours:,.0f}, faiss.knn {peer:,.0f}, limit {limit:,.0f}")
    verdicts.at_least(
        f"{width}-d, share of first codes that equal faiss's", (found["ours"] == found["peer"])[:, 0].mean(), 0.999
    )
    verdicts.at_least(f"{width}-d, share of the matrix-multiply limit", ours / limit, 0.7)
    verdicts.at_least(f"{width}-d, ours / faiss.knn", ours / peer, 1)


shutil.rmtree(FOLDER, ignore_errors=True)
FOLDER.mkdir(parents=True)
outcome = Verdicts()
whole_build(outcome)
encoding(outcome, 64, 40_960)
encoding(outcome, 512, 8_192)
sys.exit(outcome.missed)
