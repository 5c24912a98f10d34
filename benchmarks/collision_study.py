"""Repeat FORGE's study of collision policy, SID shape and stage, with `generator` on MovieLens-small."""

from harness import ROOT, RUNS, find_data, measure_recsmith, print_table

METRICS = ("HR@20", "HR@100", "HR@500", "HR@1000")


def format_hit_rate(row: dict, metric: str) -> str:
    """Format a hit rate and its interval in percent."""
    low, high = row["intervals"][metric]
    return f"{100 * row['metrics'][metric]:.0f} ({100 * low:.0f} to {100 * high:.0f})"


def main() -> None:
    data = find_data("movielens-small")
    flags = ["--items", data / "movies.csv", "--config", ROOT / "examples/collisions.toml"]
    study = measure_recsmith("run", data / "ratings.csv", *flags, "--out", RUNS / "collisions")
    print(f"{study.seconds / 60:.1f} min")
    table = []
    for row in study.output["results"]:
        hit_rates = [format_hit_rate(row, metric) for metric in METRICS]
        table.append([row["split"], row["queries"], row["model"], *hit_rates])
    print_table(["Stage", "Users", "Model", *METRICS], table)


if __name__ == "__main__":
    main()
