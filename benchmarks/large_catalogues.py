"""Time inference over large generated catalogues, beside the latest release: a wide beam, and sampled evaluation.

Each version runs in a process of its own, on the same weights, which the release trains.
"""

import argparse
import json
import sys
import time

import generated_data
import numpy as np
import polars as pl
from against_release import Version, unpack
from harness import RELEASE, ROOT, RUNS, Measurement, Verdicts, call_in_subprocess, make_empty_folder, measure

import recsmith

FOLDER = RUNS / "large-catalogues"
BEAM_ITEMS = 1_000_000
BEAM_USERS = 512
K = 1000
ROUNDING = 1e-5
"""Two float32 scores that are closer than this may change places when their sums are taken in another order."""


def make_log(users: int, length: int, items: int) -> pl.DataFrame:
    """Return a log of uniform events."""
    random = np.random.default_rng(0)
    return pl.DataFrame(
        {"user_id": np.arange(users).repeat(length), "item_id": random.integers(items, size=users * length)}
    )


def load_or_train(untrained: "recsmith.Model", split: "recsmith.Split") -> "recsmith.Model":
    """Return the model that the first version to ask has trained."""
    folder = FOLDER / untrained.kind
    if not folder.exists():
        untrained.fit(split, "slmrec").save(folder)
    return recsmith.load_model(folder)


def time_beam() -> dict[str, float]:
    """Ask for 1,000 items at FORGE's beam widths, from a random 3x8192 table."""
    codes = np.random.default_rng(1).integers(8192, size=(3, BEAM_ITEMS))
    sids = pl.DataFrame({"item_id": np.arange(BEAM_ITEMS)} | {f"code_{level}": codes[level] for level in range(3)})
    split = recsmith.load(make_log(BEAM_USERS, 22, BEAM_ITEMS), sids=sids, all_items=True).leave_one_out()
    untrained = recsmith.Generator(item_features=False, beam_widths=(300, 600, 1200), max_epochs=1, validation_users=5)
    model = load_or_train(untrained, split)
    model.recommend(split.test.queries.take(slice(8)), K, keep_seen=True)  # This warms up.
    started = time.perf_counter()
    ranking = model.recommend(split.test.queries, K, keep_seen=True)
    seconds = time.perf_counter() - started
    counts = [len(set(items) - {-1}) for items in ranking.items.tolist()]
    return {
        "users a second": BEAM_USERS / seconds,
        "items a second": sum(counts) / seconds,
        "fewest items": min(counts),
    }


def load_large_log() -> "recsmith.Split":
    """Load the log of 11M rows."""
    return recsmith.load(FOLDER / "log.csv", min_rating=4, min_interactions=5).leave_one_out()


def time_sampled() -> dict[str, object]:
    """Rank every user's target among 999 negatives."""
    split = load_large_log()
    model = load_or_train(recsmith.SASRec(time_budget=30, validation_users=100), split)
    recsmith.evaluate(model, split, "slmrec", users=100)  # This warms up.
    started = time.perf_counter()
    ranks = recsmith.evaluate(model, split, "slmrec").ranks
    seconds = time.perf_counter() - started
    places = np.column_stack([ranks.better, ranks.tied]).tolist()
    return {"seconds": seconds, "users a second": len(split.test) / seconds, "ranks": places}


def measure_margin(users: np.ndarray) -> float:
    """Return the most by which any of these users' targets lies from the nearest score of a negative."""
    from recsmith.evaluation.negatives import draw_negatives

    split = load_large_log()
    test = split.test.take(users)
    negatives = draw_negatives(test.users, test.touched, len(split.catalogue), 999, seed=0)
    candidates = np.column_stack([test.targets.values, negatives])
    scores = recsmith.load_model(FOLDER / "sasrec").score(test.queries, candidates)
    return float(np.abs(scores[:, 1:] - scores[:, :1]).min(axis=1).max())


PARTS = {"beam": time_beam, "sampled": time_sampled}


def run_part(version: Version, part: str) -> Measurement:
    """Run one part with one version, in the environment that the command line would set."""
    environment = version.make_environment() | {"THP_MEM_ALLOC_ENABLE": "1"}
    run = measure(sys.executable, __file__, "--part", part, environment=environment)
    figures = ", ".join(f"{value:,.0f} {name}" for name, value in run.output.items() if name != "ranks")
    print(f"{part}, {version.workspace.name}: {figures}, {run.peak_gigabytes:.2f} GB", flush=True)
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--part", choices=PARTS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.part:
        print(json.dumps(PARTS[options.part]()))
        return

    make_empty_folder(FOLDER)
    release = Version(unpack(RELEASE, FOLDER), FOLDER / "release", options.threads)
    today = Version(ROOT / "src", FOLDER / "today", options.threads)
    verdicts = Verdicts()
    before, after = (run_part(version, "beam").output for version in (release, today))
    verdicts.check_at_least("items in the shortest list", after["fewest items"], K)
    verdicts.check_at_least("items a second, over the release's", after["items a second"] / before["items a second"], 3)
    call_in_subprocess(generated_data.write_log, FOLDER / "log.csv")
    before, after = (run_part(version, "sampled").output for version in (release, today))
    differences = np.abs(np.subtract(before["ranks"], after["ranks"])).max(axis=1)
    users = np.flatnonzero(differences)
    print(f"{len(users)} of {len(differences):,} ranks differ, by at most {differences.max()}.")
    margin = call_in_subprocess(measure_margin, users) if len(users) else 0.0
    verdicts.check_at_most("the largest margin by which one of those was decided", margin, ROUNDING)
    verdicts.check_at_least("users a second, over the release's", after["users a second"] / before["users a second"], 3)
    verdicts.exit()


if __name__ == "__main__":
    main()
