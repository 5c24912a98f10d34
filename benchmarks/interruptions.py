"""Each sharded command on generated data, killed at random moments until it finishes, beside an unbroken run."""

import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
from harness import RUNS, Verdicts, recsmith

from recsmith import SidBundle

FOLDER = RUNS / "interruptions"
ITEMS = 30_000
verdicts = Verdicts()
moments = random.Random(0)
shutil.rmtree(FOLDER, ignore_errors=True)
FOLDER.mkdir(parents=True)
draws = np.random.default_rng(0)
vectors = pl.DataFrame({"item_id": np.arange(ITEMS), "embedding": draws.standard_normal((ITEMS, 16), np.float32)})
vectors.write_parquet(FOLDER / "all.parquet")
vectors.head(ITEMS // 2).write_parquet(FOLDER / "half.parquet")
run = pl.DataFrame(draws.integers([500, 200, 50], size=(ITEMS, 3)), ["query_id", "item_id", "score"])
run.write_parquet(FOLDER / "run.parquet")
run.head(900).write_csv(FOLDER / "truth.csv")

SHARDS = ["--shard-rows", 1000, "--scratch", FOLDER / "scratch"]
COMMANDS = {
    "build": ["sid", "build", FOLDER / "half.parquet", "--levels", "2x64", "--collisions", "knn:5"],
    "append": ["sid", "append", FOLDER / "build-whole", FOLDER / "all.parquet", "--no-refit"],
    "embed.parquet": ["embed", FOLDER / "all.parquet"],
    "inspect": ["sid", "inspect", FOLDER / "append-whole"],
    "score": ["score", FOLDER / "run.parquet", "--truth", FOLDER / "truth.csv"],
}


def content(path: Path) -> object:
    return SidBundle.load(path).table.fingerprint if path.is_dir() else pl.read_parquet(path).hash_rows().sum()


for name, command in COMMANDS.items():
    writes = name not in ("inspect", "score")
    whole, broken = (FOLDER / (f"{name}-{end}" if "." not in name else f"{end}-{name}") for end in ("whole", "broken"))
    unbroken = recsmith(*command, *SHARDS, *["--out", whole] * writes)
    kills = 0
    wrong = 0
    again = list(map(str, [*command, *SHARDS, *["--out", broken] * writes]))
    while kills < 8 and (not broken.exists() or any(FOLDER.glob("scratch/*.work"))):
        limit = moments.uniform(0.2, 0.7) * unbroken.seconds
        try:
            subprocess.run([sys.executable, "-m", "recsmith", *again], capture_output=True, timeout=limit, check=True)
        except subprocess.TimeoutExpired:  # which sends SIGKILL
            kills += 1
        wrong += broken.exists() and content(broken) != content(whole)
        if not writes and kills >= 3:
            break
    if not writes:
        wrong += recsmith(*again).output != unbroken.output
    elif not broken.exists() or any(FOLDER.glob("scratch/*.work")):
        recsmith(*again)
    wrong += writes and content(broken) != content(whole)
    verdicts.at_least(f"{name}: kills", kills, 1)
    verdicts.at_most(f"{name}: results that differ from the unbroken one", wrong, 0)
sys.exit(verdicts.missed)
