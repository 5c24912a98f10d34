"""The error on held-out vectors against the time to build, for `rq-kmeans` and two routes through faiss.

Each time covers fitting and encoding the training vectors, and is the best of three tries. All routes encode greedily.
"""

import math
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import faiss
import numpy as np
import polars as pl
from harness import RUNS, Verdicts, find_items, print_table
from sid_speed import LEVELS, encode_with_faiss_knn, make_vectors

import recsmith

REAL_DATA = "amazon14-beauty"
GENERATED_ITEMS = 62_500
HELD_OUT_SHARE = 0.2
OUR_ROUNDS = (1, 2, 3, 6)
DEFAULT_ROUNDS = 3
TRIES = 3
FAISS_ROUNDS = (1, 2, 3, 5, 10, 20)

Reconstruct = Callable[[np.ndarray], np.ndarray]
"""Encodes vectors, and decodes them again."""


class Point(NamedTuple):
    """One build."""

    route: str
    rounds: int
    seconds: float
    training_error: float
    held_out_error: float


def build_ours(vectors: np.ndarray, size: int, rounds: int) -> Reconstruct:
    """Build a whole bundle."""
    ids = [str(number) for number in range(len(vectors))]
    quantizer = recsmith.build_sids((ids, vectors), levels=[size] * LEVELS, collisions="none", rounds=rounds).quantizer
    return lambda others: quantizer.decode(quantizer.encode(others))


def build_residual_quantizer(vectors: np.ndarray, size: int, rounds: int) -> Reconstruct:
    """Fit faiss's residual quantizer with a beam of one, and encode."""
    quantizer = faiss.ResidualQuantizer(vectors.shape[1], LEVELS, size.bit_length() - 1)
    quantizer.train_type = faiss.ResidualQuantizer.Train_default
    quantizer.max_beam_size = 1
    quantizer.cp.niter = rounds
    quantizer.cp.min_points_per_centroid = 1  # This only silences a warning.
    quantizer.train(vectors)
    quantizer.compute_codes(vectors)
    return lambda others: quantizer.decode(quantizer.compute_codes(others))


def build_kmeans_loop(vectors: np.ndarray, size: int, rounds: int) -> Reconstruct:
    """Cluster each level's residuals with `faiss.Kmeans`, which encodes them on the way."""
    residuals = vectors.copy()
    codebooks = []
    for _ in range(LEVELS):
        kmeans = faiss.Kmeans(vectors.shape[1], size, niter=rounds, min_points_per_centroid=1)
        kmeans.train(residuals)
        codebooks.append(kmeans.centroids)
        residuals -= kmeans.centroids[kmeans.assign(residuals)[1]]

    def reconstruct(others: np.ndarray) -> np.ndarray:
        codes = encode_with_faiss_knn(others, codebooks)
        return sum(codebook[column] for codebook, column in zip(codebooks, codes.T, strict=True))

    return reconstruct


ROUTES = {
    "rq-kmeans": (build_ours, OUR_ROUNDS),
    "faiss.Kmeans": (build_kmeans_loop, FAISS_ROUNDS),
    "ResidualQuantizer": (build_residual_quantizer, FAISS_ROUNDS),
}


def trace_curves(vectors: np.ndarray, size: int) -> Iterator[Point]:
    """Build by each route with more and more rounds of k-means."""
    shuffled = np.random.default_rng(0).permutation(vectors)
    held_out, training = np.split(shuffled, [int(HELD_OUT_SHARE * len(vectors))])
    for route, (build, every_rounds) in ROUTES.items():
        build(training[: 2 * size], size, 1)  # This warms up.
        for rounds in every_rounds:
            seconds = math.inf
            for _ in range(TRIES):
                started = time.perf_counter()
                reconstruct = build(training, size, rounds)
                seconds = min(seconds, time.perf_counter() - started)
            parts = (training[: len(held_out)], held_out)
            yield Point(route, rounds, seconds, *(np.square(part - reconstruct(part)).sum(1).mean() for part in parts))


def embed_titles() -> np.ndarray:
    """Return the vectors that `embed` makes of real titles."""
    path = RUNS / "quantizer-curves.parquet"
    if not path.exists():
        recsmith.embed(find_items(REAL_DATA), out=path)
    return pl.read_parquet(path)["embedding"].to_numpy()


def main() -> None:
    verdicts = Verdicts()
    inputs = {"Real, 3x256": (embed_titles(), 256), "Generated, 3x2048": (make_vectors(GENERATED_ITEMS, 64), 2048)}
    for name, (vectors, size) in inputs.items():
        points = list(trace_curves(vectors, size))
        print(f"{name}: {vectors.shape}, faiss {faiss.__version__}")
        rows = [
            [route, rounds, f"{seconds:.2f}", *map("{:.4f}".format, errors)]
            for route, rounds, seconds, *errors in points
        ]
        print_table(["Route", "Rounds", "Seconds", "Training error", "Held-out error"], rows)
        (ours,) = (point for point in points if point[:2] == ("rq-kmeans", DEFAULT_ROUNDS))
        peers = [point for point in points if point.route != ours.route]
        # If no peer gets as low, its best stands in, and the true ratio is larger.
        goal = max(ours.held_out_error, min(point.held_out_error for point in peers))
        fastest = min(point.seconds for point in peers if point.held_out_error <= goal)
        verdicts.check_at_least(f"{name}: faiss's time to reach {goal:.4f}, over ours", fastest / ours.seconds, 2)
    verdicts.exit()


if __name__ == "__main__":
    main()
