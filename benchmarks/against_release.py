"""Run an earlier commit and the working tree on the same jobs, and compare their results, time and memory.

Both use this interpreter, seed 0 and the same number of threads, one after the other. Their metrics, ranks, codes
and vectors must be equal, and the working tree may take at most 1.1 times as long. A job that takes under a minute
is run three times by each in turn, and the best time counts. `everyday.py` compares runs, whose sums may be taken in
another order.
"""

import argparse
import compileall
import io
import math
import os
import shlex
import subprocess
import sys
import tarfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import generated_data
import polars as pl
from harness import (
    RECSMITH,
    RELEASE,
    ROOT,
    RUNS,
    Measurement,
    Verdicts,
    call_in_subprocess,
    find_data,
    find_items,
    find_log,
    make_empty_folder,
    measure,
)

DATA = "amazon18-scientific-multimodal"
FOLDER = RUNS / "against-release"
INPUTS = FOLDER / "inputs"
MAX_TIME_RATIO = 1.1
SHORT_JOB_SECONDS = 60
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS")

BUNDLE_TABLES = ("out/sids.parquet", "out/retired.parquet")
USAGE_KEYS = ("items", "distinct_sids", "items_sharing_a_sid", "largest_group", "gini", "gini_all_codes", "by_level")
VECTOR_KEYS = ("mse", "variance_explained", "embedding_hitrate", "quantized_hitrate", "prefix_agreement")
SCORE_KEYS = ("queries", "metrics", "intervals", "counts")
COST_WORDS = ("seconds", "memory")


@dataclass(frozen=True)
class Job:
    """A command, with the parts of its result that must be equal in both versions."""

    name: str
    arguments: Sequence[object]
    tables: Sequence[str] = ()  # Patterns of the Parquet files that it writes.
    keys: Sequence[str] = ()  # Keys of its JSON, at any depth.


@dataclass(frozen=True)
class Version:
    """One copy of recsmith's source, and the folder in which its commands run."""

    source: Path
    workspace: Path
    threads: int

    def make_environment(self) -> dict[str, str]:
        """Return variables that import this copy and give it a cache of its own."""
        threads = dict.fromkeys(THREAD_VARIABLES, str(self.threads))
        paths = {"PYTHONPATH": str(self.source), "RECSMITH_CACHE": str(self.workspace / "cache")}
        return os.environ | threads | paths

    def prepare(self) -> None:
        """Compile the source, which an install would have done, and make sure that it is the copy that is imported."""
        compileall.compile_dir(self.source, quiet=1)
        script = "import json, recsmith; print(json.dumps(recsmith.__file__))"
        imported = measure(sys.executable, "-c", script, environment=self.make_environment()).output
        if not Path(imported).is_relative_to(self.source):
            sys.exit(f"Python imports {imported}, not the copy in {self.source}.")

    def run(self, *arguments: object) -> Measurement:
        """Run a command in the emptied workspace, so that it finds nothing cached and nothing to resume."""
        make_empty_folder(self.workspace)
        return measure(*RECSMITH, *arguments, "--json", environment=self.make_environment(), cwd=self.workspace)


def unpack(commit: str, folder: Path = FOLDER) -> Path:
    """Unpack a commit's source, and return the folder to import it from."""
    archive = subprocess.run(["git", "archive", commit, "src"], cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder / "commit", filter="data")
    return folder / "commit" / "src"


def write_earlier_catalogue(vectors: Path, out: Path) -> None:
    """Write the first four fifths of the vectors, so that appending all of them adds the last fifth."""
    table = pl.read_parquet(vectors)
    table.head(table.height * 4 // 5).write_parquet(out)


class Jobs:
    """Writes the inputs of each part of the benchmark, and yields that part's jobs."""

    def __init__(self, options: argparse.Namespace, release: Version) -> None:
        self.options = options
        self.release = release

    def plan_embed(self) -> Iterator[Job]:
        """Yield the fusion of the real items' text and image vectors, trained on the log."""
        inputs = [find_items(DATA), "--embeddings", find_data(DATA) / "image.parquet", "--log", find_log(DATA)]
        yield Job("embed", ["embed", *inputs, *self.options.embed_flags, "--out", "out.parquet"], ["out.parquet"])

    def plan_sids(self) -> Iterator[Job]:
        """Yield build, append and inspect on the real text vectors."""
        vectors = find_data(DATA) / "text.parquet"
        for policy in ("suffix", "knn:1"):
            yield from self._plan_build_and_append(f"real, {policy}", vectors, "3x32", policy)
        bundle = self._build_input(vectors, "3x32", "suffix")
        yield Job(
            "sid inspect, real", ["sid", "inspect", bundle, "--log", find_log(DATA)], keys=USAGE_KEYS + VECTOR_KEYS
        )

    def plan_generated_sids(self) -> Iterator[Job]:
        """Yield build, append and inspect on generated vectors that fit in memory."""
        vectors = self._write_vectors(self.options.vectors)
        for policy in ("suffix", "knn:1"):
            yield from self._plan_build_and_append(f"generated, {policy}", vectors, self.options.levels, policy)
        bundle = self._build_input(vectors, self.options.levels, "suffix")
        yield Job("sid inspect, generated", ["sid", "inspect", bundle], keys=USAGE_KEYS + VECTOR_KEYS)

    def plan_score(self) -> Iterator[Job]:
        """Yield the scoring of generated predictions that fit in memory."""
        yield Job("score", ["score", *self._write_predictions(self.options.predictions)], keys=SCORE_KEYS)

    def plan_sharded_sids(self) -> Iterator[Job]:
        """Yield build and append in shards."""
        rows = self.options.sharded_vectors
        vectors = self._write_vectors(rows)
        yield from self._plan_build_and_append("sharded", vectors, self.options.levels, "knn:5", self._shard(rows))

    def plan_sharded_inspect(self) -> Iterator[Job]:
        """Yield the inspection of a generated SID table in shards."""
        rows = self.options.sharded_sids
        call_in_subprocess(generated_data.write_sid_table, INPUTS / "table", rows)
        arguments = ["sid", "inspect", INPUTS / "table", "--levels", "3x8192", *self._shard(rows)]
        yield Job("sid inspect, sharded", arguments, keys=USAGE_KEYS)

    def plan_sharded_score(self) -> Iterator[Job]:
        """Yield the scoring of generated predictions in shards."""
        rows = self.options.sharded_predictions
        yield Job("score, sharded", ["score", *self._write_predictions(rows), *self._shard(rows)], keys=SCORE_KEYS)

    def plan_sharded_embed(self) -> Iterator[Job]:
        """Yield the fusion of generated vectors in shards."""
        rows = self.options.sharded_items
        arguments = ["embed", self._write_vectors(rows), *self._shard(rows), "--out", "out.parquet"]
        yield Job("embed, sharded", arguments, tables=["out.parquet"])

    def _plan_build_and_append(
        self, label: str, vectors: Path, levels: str, policy: str, flags: Sequence[object] = ()
    ) -> Iterator[Job]:
        build = ["sid", "build", vectors, "--levels", levels, "--collisions", policy, *flags, "--out", "out"]
        yield Job(f"sid build, {label}", build, BUNDLE_TABLES, USAGE_KEYS)
        call_in_subprocess(write_earlier_catalogue, vectors, INPUTS / "earlier.parquet")
        bundle = self._build_input(INPUTS / "earlier.parquet", levels, policy, flags)
        yield Job(f"sid append, {label}", ["sid", "append", bundle, vectors, *flags, "--out", "out"], BUNDLE_TABLES)

    def _build_input(self, vectors: Path, levels: str, policy: str, flags: Sequence[object] = ()) -> Path:
        """Have the release build the bundle that both versions start from."""
        bundle = INPUTS / "bundle"
        recipe = ["--levels", levels, "--collisions", policy, *flags]
        self.release.run("sid", "build", vectors, *recipe, "--out", bundle, "--overwrite")
        return bundle

    def _write_vectors(self, rows: int) -> Path:
        call_in_subprocess(generated_data.write_vectors, INPUTS / "vectors", rows)
        return INPUTS / "vectors"

    def _write_predictions(self, rows: int) -> list[object]:
        call_in_subprocess(generated_data.write_predictions, INPUTS / "predictions", INPUTS / "truth", rows)
        return [INPUTS / "predictions", "--truth", INPUTS / "truth"]

    def _shard(self, rows: int) -> list[object]:
        return ["--shard-rows", math.ceil(rows / self.options.shards)]


PARTS = {
    "embed": Jobs.plan_embed,
    "sids": Jobs.plan_sids,
    "generated-sids": Jobs.plan_generated_sids,
    "score": Jobs.plan_score,
    "sharded-sids": Jobs.plan_sharded_sids,
    "sharded-inspect": Jobs.plan_sharded_inspect,
    "sharded-score": Jobs.plan_sharded_score,
    "sharded-embed": Jobs.plan_sharded_embed,
}


def flatten(value: object, path: tuple[str, ...] = ()) -> dict[tuple[str, ...], object]:
    """Return the leaves of a JSON document, each under the keys and positions that lead to it."""
    if isinstance(value, list):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return {path: value}
    leaves = {}
    for key, child in value.items():
        leaves |= flatten(child, (*path, str(key)))
    return leaves


def find_changed_values(before: object, after: object) -> dict[tuple[str, ...], str]:
    """Describe each value of the release's JSON that is missing or different, apart from times and memory."""
    new_leaves = flatten(after)
    changes = {}
    for path, old in flatten(before).items():
        new = new_leaves.get(path, "missing")
        is_cost = any(word in key for key in path for word in COST_WORDS)
        # A sum that is taken in another order may differ in its last bits.
        is_close = isinstance(old, float) and isinstance(new, float) and math.isclose(old, new, rel_tol=1e-12)
        if old != new and not is_cost and not is_close:
            changes[path] = f"{'.'.join(path)}: {old} -> {new}"
    return changes


def are_tables_equal(pattern: str, before: Path, after: Path) -> bool:
    """Tell whether two workspaces hold the same files under a pattern, with the same rows in any order."""
    names = sorted(file.relative_to(before) for file in before.glob(pattern))
    if not names or names != sorted(file.relative_to(after) for file in after.glob(pattern)):
        return False
    return all(read_sorted(before / name).equals(read_sorted(after / name)) for name in names)


def read_sorted(file: Path) -> pl.DataFrame:
    """Read a table in the order of its ids."""
    table = pl.read_parquet(file)
    return table.sort([name for name in ("query_id", "item_id") if name in table.columns])


def check_results(job: Job, before: Measurement, after: Measurement, verdicts: Verdicts) -> None:
    """Check the values that the job names, and print any other that differs."""
    changes = find_changed_values(before.output, after.output)
    for change in list(changes.values())[:20]:
        print(f"       differs: {change}")
    if job.keys:
        printed = {key for path in flatten(before.output) for key in path}
        changed = {key for path in changes for key in path}
        are_equal = printed.issuperset(job.keys) and changed.isdisjoint(job.keys)
        verdicts.check(f"{job.name}: equal {', '.join(job.keys)}", are_equal)


def compare(job: Job, release: Version, today: Version, verdicts: Verdicts) -> None:
    """Run one job in both versions, and give the verdicts on it."""
    old_runs = [release.run(*job.arguments)]
    new_runs = [today.run(*job.arguments)]
    check_results(job, old_runs[0], new_runs[0], verdicts)
    for pattern in job.tables:
        are_equal = call_in_subprocess(are_tables_equal, pattern, release.workspace, today.workspace)
        verdicts.check(f"{job.name}: equal {pattern}", are_equal)
    if old_runs[0].seconds < SHORT_JOB_SECONDS:
        for _ in range(2):
            old_runs.append(release.run(*job.arguments))
            new_runs.append(today.run(*job.arguments))
    old = min(old_runs, key=lambda run: run.seconds)
    new = min(new_runs, key=lambda run: run.seconds)
    costs = f"{old.seconds:.1f} -> {new.seconds:.1f} s, {old.peak_gigabytes:.2f} -> {new.peak_gigabytes:.2f} GB"
    verdicts.check_at_most(f"{job.name}: {costs}; ratio of times", new.seconds / old.seconds, MAX_TIME_RATIO)


def parse_options() -> argparse.Namespace:
    """Read the parts to run and their sizes from the command line."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("parts", nargs="*", default=list(PARTS), help="the parts to run")
    add("--commit", default=RELEASE, help="the commit to compare with")
    add("--threads", type=int, default=2, help="threads of torch, NumPy and polars")
    add("--levels", default="3x256", help="the shape of the SIDs of generated vectors")
    add("--vectors", type=int, default=200_000, help="rows of generated-sids")
    add("--predictions", type=int, default=10_000_000, help="rows of score")
    add("--sharded-vectors", type=int, default=1_500_000, help="rows of sharded-sids")
    add("--sharded-sids", type=int, default=50_000_000, help="rows of sharded-inspect")
    add("--sharded-predictions", type=int, default=50_000_000, help="rows of sharded-score")
    add("--sharded-items", type=int, default=2_000_000, help="rows of sharded-embed")
    add("--shards", type=int, default=12, help="shards of each sharded job")
    add("--embed-flags", type=shlex.split, default=[], help="more flags for embed on the real data")
    options = parser.parse_args()
    for part in options.parts:
        if part not in PARTS:
            parser.error(f"{part} is not a part. The parts are {', '.join(PARTS)}.")
    return options


def main() -> None:
    options = parse_options()
    make_empty_folder(FOLDER)
    release = Version(unpack(options.commit), FOLDER / "release", options.threads)
    today = Version(ROOT / "src", FOLDER / "today", options.threads)
    release.prepare()
    today.prepare()
    jobs = Jobs(options, release)
    verdicts = Verdicts()
    for part in options.parts:
        make_empty_folder(INPUTS)
        for job in PARTS[part](jobs):
            compare(job, release, today, verdicts)
    verdicts.exit()


if __name__ == "__main__":
    main()
