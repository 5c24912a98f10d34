"""`score` on ten million generated rows beside pytrec_eval, both from the same Parquet files; and `--help`."""

import json
import subprocess
import sys
import time

import numpy as np
import polars as pl
from harness import RUNS, Verdicts, recsmith, timed

RUN = RUNS / "score/run.parquet"
TRUTH = RUNS / "score/truth.parquet"
QUERIES = 10_000
EACH = 1_000

if sys.argv[1:] == ["peer"]:
    import pytrec_eval

    def nested(rows: pl.DataFrame, value: str) -> dict[str, dict[str, float]]:
        lists = rows.group_by("query_id").agg("item_id", value)
        return {query: dict(zip(items, values, strict=True)) for query, items, values in lists.iter_rows()}

    truth = nested(pl.read_parquet(TRUTH).with_columns(relevance=1), "relevance")
    measures = {"recip_rank", "success.1,5,10", "recall.1,5,10", "ndcg_cut.1,5,10"}
    found = pytrec_eval.RelevanceEvaluator(truth, measures).evaluate(nested(pl.read_parquet(RUN), "score"))
    print(json.dumps(sum(each["ndcg_cut_10"] for each in found.values()) / len(found)))
    sys.exit()

random = np.random.default_rng(0)
verdicts = Verdicts()
items = random.integers(10**5, size=(QUERIES, 1)) + random.integers(1, 100, size=(QUERIES, EACH)).cumsum(axis=1)
scores = random.random((QUERIES, EACH))
scores[:, 0] **= 0.02  # the target
rows = pl.DataFrame({"query_id": np.arange(QUERIES).repeat(EACH), "item_id": items.ravel(), "score": scores.ravel()})
rows = rows.with_columns(query_id="q" + pl.col("query_id").cast(str), item_id="i" + pl.col("item_id").cast(str))
RUN.parent.mkdir(parents=True, exist_ok=True)
rows.write_parquet(RUN)
rows.gather_every(EACH).drop("score").write_parquet(TRUTH)

pairs = [(recsmith("score", RUN, "--truth", TRUTH), timed(sys.executable, __file__, "peer")) for _ in range(3)]
ours, peer = (min(runs, key=lambda run: run.seconds) for runs in zip(*pairs, strict=True))
print(f"Best of three: {ours.seconds:.2f} s against {peer.seconds:.2f} s")
verdicts.at_most("difference in NDCG@10", abs(ours.output["metrics"]["NDCG@10"] - peer.output), 1e-5)
verdicts.at_least("times as fast as pytrec_eval", peer.seconds / ours.seconds, 3)
times = []
for _ in range(5):
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "recsmith", "--help"], capture_output=True, check=True)
    times.append(time.perf_counter() - started)
verdicts.at_most("--help, median seconds", sorted(times)[2], 0.5)
sys.exit(verdicts.missed)
