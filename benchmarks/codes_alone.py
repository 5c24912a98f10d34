"""Measure the generators of codes alone on Amazon Beauty: `generator-codes` over three seeds, and `tiger` beside it."""

import argparse

from generator_accuracy import DATA, average, train_and_test
from harness import Verdicts, find_log

import recsmith

BEST_PUBLISHED = 0.0513
MOST_MINUTES = 15


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--models", choices=("generator-codes", "tiger"), nargs="+", default=("generator-codes", "tiger")
    )
    options = parser.parse_args()

    split = recsmith.load(find_log(DATA)).leave_one_out()
    verdicts = Verdicts()
    if "generator-codes" in options.models:
        runs = [
            train_and_test(split, "generator-codes", f"codes-{seed}", "--seed", seed, protocols="full")
            for seed in range(3)
        ]
        verdicts.check_at_least("NDCG@10, history masked", average(runs, "masked"), BEST_PUBLISHED)
        verdicts.check_at_least("NDCG@10, history kept", average(runs, "kept"), BEST_PUBLISHED)
        verdicts.check_at_most("minutes of the slowest run", max(run["seconds"] for run in runs) / 60, MOST_MINUTES)
    if "tiger" in options.models:
        train_and_test(split, "tiger", "tiger", protocols="full")
    verdicts.exit()


if __name__ == "__main__":
    main()
