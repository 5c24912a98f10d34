"""Time `score` beside pytrec_eval on ten million generated rows from the same Parquet files, and time `--help`."""

import statistics
import subprocess
import sys
import time

import generated_data
from harness import RECSMITH, ROOT, RUNS, Verdicts, make_empty_folder, measure, measure_recsmith

FOLDER = RUNS / "score"
QUERIES = 10_000


def check_score(verdicts: Verdicts) -> None:
    """Compare the best of three runs of each scorer, taken in turn."""
    predictions = FOLDER / "predictions.parquet"
    truth = FOLDER / "truth.parquet"
    rows = generated_data.make_predictions(range(QUERIES), seed=0)
    rows.write_parquet(predictions)
    generated_data.select_truth(rows).write_parquet(truth)

    our_runs = []
    peer_runs = []
    for _ in range(3):
        our_runs.append(measure_recsmith("score", predictions, "--truth", truth))
        peer_runs.append(measure(sys.executable, ROOT / "benchmarks/pytrec_score.py", predictions, truth))
    ours = min(our_runs, key=lambda run: run.seconds)
    peer = min(peer_runs, key=lambda run: run.seconds)
    print(f"Best of three: {ours.seconds:.2f} s against {peer.seconds:.2f} s")
    verdicts.check_at_most("difference in NDCG@10", abs(ours.output["metrics"]["NDCG@10"] - peer.output), 1e-5)
    verdicts.check_at_least("times as fast as pytrec_eval", peer.seconds / ours.seconds, 3)


def time_help() -> float:
    """Return the seconds that `recsmith --help` takes."""
    started = time.perf_counter()
    subprocess.run([*RECSMITH, "--help"], capture_output=True, check=True)
    return time.perf_counter() - started


def main() -> None:
    make_empty_folder(FOLDER)
    verdicts = Verdicts()
    check_score(verdicts)
    verdicts.check_at_most("--help, median seconds", statistics.median(time_help() for _ in range(5)), 0.5)
    verdicts.exit()


if __name__ == "__main__":
    main()
