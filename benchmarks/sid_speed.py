"""Time `sid build` and encoding beside faiss, on generated vectors. faiss searches greedily, as recsmith does."""

import math
import time
from collections.abc import Callable

import faiss
import numpy as np
import polars as pl
from harness import RUNS, Verdicts, make_empty_folder, measure_recsmith

from recsmith.sid.quantizers.rq_kmeans import RQKMeans

FOLDER = RUNS / "sid-speed"
ITEMS = 200_000
CLUSTERS = 1_000
LEVELS = 3
CODES = 8192
MATRIX_SIZE = 4096


def make_vectors(items: int, width: int) -> np.ndarray:
    """Return clustered vectors of unit length."""
    random = np.random.default_rng(0)
    centres = random.standard_normal((CLUSTERS, width), np.float32)
    vectors = centres[random.integers(CLUSTERS, size=items)] + 0.6 * random.standard_normal((items, width), np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def time_in_turn(functions: dict[str, Callable[[], object]]) -> dict[str, float]:
    """Return each function's best of seven times. They take turns, so that a busy machine slows all alike."""
    best = dict.fromkeys(functions, math.inf)
    for _ in range(7):
        for name, function in functions.items():
            time.sleep(0.3)  # The previous library's threads stop spinning.
            started = time.perf_counter()
            function()
            best[name] = min(best[name], time.perf_counter() - started)
    return best


def make_faiss_quantizer(width: int) -> faiss.ResidualQuantizer:
    """Return faiss's residual quantizer, set to a beam of one and ten rounds of k-means."""
    quantizer = faiss.ResidualQuantizer(width, LEVELS, CODES.bit_length() - 1)
    quantizer.train_type = faiss.ResidualQuantizer.Train_default
    quantizer.max_beam_size = 1
    quantizer.cp.niter = 10
    quantizer.cp.min_points_per_centroid = 1  # This only silences a warning.
    return quantizer


def encode_with_faiss_knn(vectors: np.ndarray, codebooks: list[np.ndarray]) -> np.ndarray:
    """Encode level by level with `faiss.knn`."""
    residuals = vectors.copy()
    codes = []
    for codebook in codebooks:
        _, nearest = faiss.knn(residuals, codebook, 1)
        codes.append(nearest[:, 0])
        residuals -= codebook[nearest[:, 0]]
    return np.column_stack(codes)


def check_build(verdicts: Verdicts) -> None:
    """Compare the whole `sid build` command with faiss's fit and encoding."""
    vectors = make_vectors(ITEMS, 64)
    file = FOLDER / "vectors.parquet"
    pl.DataFrame({"item_id": np.arange(ITEMS), "embedding": vectors}).write_parquet(file)
    ours = measure_recsmith("sid", "build", file, "--levels", f"{LEVELS}x{CODES}", "--out", FOLDER / "three")
    wide = measure_recsmith("sid", "build", file, "--levels", "2x32768", "--out", FOLDER / "two")

    peer = make_faiss_quantizer(64)
    started = time.perf_counter()
    peer.train(vectors)
    codes = peer.compute_codes(vectors)
    peer_seconds = time.perf_counter() - started
    peer_error = np.square(vectors - peer.decode(codes)).sum(axis=1).mean()

    print(f"faiss {faiss.__version__}, fit and encode: {peer_seconds:.1f} s, error {peer_error:.4f}")
    for shape, run in ((f"{LEVELS}x{CODES}", ours), ("2x32768", wide)):
        print(f"sid build, {shape}: {run.seconds:.1f} s, error {run.output['mse']:.4f}, {run.peak_gigabytes:.2f} GB")
    verdicts.check_at_least("faiss / sid build, time", peer_seconds / ours.seconds, 3)
    verdicts.check_at_most("sid build / faiss, error", ours.output["mse"] / peer_error, 1.01)
    verdicts.check_at_most("2x32768, peak GB (all distances would take 26)", wide.peak_gigabytes, 1.5)


def check_encoding(verdicts: Verdicts, width: int, items: int) -> None:
    """Compare the rate of encoding with a `faiss.knn` loop's, and with the rate that matrix products allow."""
    vectors = make_vectors(items, width)
    quantizer = RQKMeans([CODES] * LEVELS, rounds=1).fit(make_vectors(2 * CODES, width))
    matrix = make_vectors(MATRIX_SIZE, MATRIX_SIZE)
    seconds = time_in_turn(
        {
            "ours": lambda: quantizer.encode(vectors),
            "faiss": lambda: encode_with_faiss_knn(vectors, quantizer.codebooks),
            "product": lambda: matrix @ matrix,
        }
    )
    ours = items / seconds["ours"]
    peer = items / seconds["faiss"]
    multiplications_a_second = MATRIX_SIZE**3 / seconds["product"]
    limit = multiplications_a_second / (width * CODES * LEVELS)
    is_equal = quantizer.encode(vectors) == encode_with_faiss_knn(vectors, quantizer.codebooks)

    print(f"The limit, a product of two large float32 matrices: {2 * multiplications_a_second / 1e9:.0f} GFLOPS.")
    print(f"Encoding {width}-d, items a second: ours {ours:,.0f}, faiss.knn {peer:,.0f}, limit {limit:,.0f}")
    verdicts.check_at_least(f"{width}-d, share of first codes that equal faiss's", is_equal[:, 0].mean(), 0.999)
    verdicts.check_at_least(f"{width}-d, share of the matrix-multiply limit", ours / limit, 0.7)
    verdicts.check_at_least(f"{width}-d, ours / faiss.knn", ours / peer, 1)


def main() -> None:
    make_empty_folder(FOLDER)
    verdicts = Verdicts()
    check_build(verdicts)
    check_encoding(verdicts, width=64, items=40_960)
    check_encoding(verdicts, width=512, items=8_192)
    verdicts.exit()


if __name__ == "__main__":
    main()
