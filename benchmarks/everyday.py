"""Time everyday runs beside the latest release, and compare their accuracy over several seeds.

Each time is of a whole command, with an empty cache, so it includes starting Python and encoding the items' text.
"""

import argparse
import statistics

from against_release import Version, unpack
from harness import RELEASE, ROOT, RUNS, Measurement, Verdicts, make_data_arguments, make_empty_folder, print_table

JOBS = {
    "six": ("amazon18-scientific", "popularity,sasrec,sasrec-content,generator,teacher,slmrec"),
    "sasrec": ("amazon14-beauty", "sasrec"),
    "generator": ("amazon14-beauty", "generator"),
}
METRICS = {"slmrec": "MRR", "full": "NDCG@10", "forge": "HR@100"}
LEAST_SPEED_UP = 1.5


def run_job(version: Version, job: str, seed: int) -> Measurement:
    """Run one job under all three protocols."""
    data, models = JOBS[job]
    run = version.run("run", *make_data_arguments(data), "--models", models, "--seed", seed, "--out", "out")
    print(f"{job}, {version.workspace.name}, seed {seed}: {run.seconds:.0f} s, {run.peak_gigabytes:.2f} GB", flush=True)
    return run


def collect_figures(runs: list[Measurement]) -> dict[tuple[str, str], list[float]]:
    """Return each model's headline metric under each protocol, by seed."""
    figures = {}
    for run in runs:
        for row in run.output["results"]:
            figures.setdefault((row["model"], row["protocol"]), []).append(row["metrics"][METRICS[row["protocol"]]])
    return figures


def judge(job: str, before: list[Measurement], after: list[Measurement], verdicts: Verdicts) -> None:
    """Check the speed, and that no mean over the seeds has fallen by more than the range of the release's seeds."""
    speed_up = sum(run.seconds for run in before) / sum(run.seconds for run in after)
    verdicts.check_at_least(f"{job}: the release's time over today's", speed_up, LEAST_SPEED_UP)
    new_figures = collect_figures(after)
    rows = []
    fallen = []
    for (model, protocol), old in collect_figures(before).items():
        new = new_figures[model, protocol]
        rows.append([model, METRICS[protocol], *(", ".join(f"{value:.4f}" for value in each) for each in (old, new))])
        if statistics.mean(old) - statistics.mean(new) > max(old) - min(old):
            fallen.append(f"{model} under {protocol}")
    print_table(["Model", "Metric", "Release, by seed", "Today, by seed"], rows)
    verdicts.check(f"{job}: figures that fell by more than the seeds' spread: {fallen}", not fallen)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS), help=f"any of {', '.join(JOBS)}; by default all")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    if not JOBS.keys() >= set(options.jobs):
        parser.error(f"The jobs are {', '.join(JOBS)}.")
    verdicts = Verdicts()
    for job in options.jobs:
        folder = make_empty_folder(RUNS / "everyday" / job)
        release = Version(unpack(RELEASE, folder), folder / "release", options.threads)
        today = Version(ROOT / "src", folder / "today", options.threads)
        release.prepare()
        today.prepare()
        pairs = [(run_job(release, job, seed), run_job(today, job, seed)) for seed in range(options.seeds)]
        judge(job, [before for before, _ in pairs], [after for _, after in pairs], verdicts)
    verdicts.exit()


if __name__ == "__main__":
    main()
