"""Every row of SLMRec's table on two Amazon sets, from examples/slmrec-table.toml. It resumes where it stopped."""

import subprocess

from baselines import DATA
from harness import RECSMITH, ROOT, RUNS, Verdicts, make_data_arguments, measure_recsmith

FOLDER = RUNS / "slmrec-table"
RECENT = ("lightsans", "s3rec", "duorec", "maerec")
LEAST_OVER_POPULARITY = 1.3
LEAST_SHARE_OF_SASREC = 0.95


def run(label: str) -> dict[str, float]:
    """Return each model's test MRR."""
    flags = ["--config", ROOT / "examples/slmrec-table.toml", "--out", FOLDER / label]
    rows = measure_recsmith("run", *make_data_arguments(DATA[label]), *flags).output["results"]
    return {row["model"]: row["metrics"]["MRR"] for row in rows}


def main() -> None:
    small, large = map(run, DATA)
    options = ["--metrics", "HR@1,HR@5,NDCG@5,MRR", "--focus", "slmrec", "--format", "markdown"]
    subprocess.run([*RECSMITH, "table", *(FOLDER / label for label in DATA), *options], check=True)
    verdicts = Verdicts()
    for model in RECENT:
        verdicts.check_at_least(f"{model} over popularity", small[model] / small["popularity"], LEAST_OVER_POPULARITY)
    verdicts.check("p5 beats popularity", small["p5"] > small["popularity"])
    verdicts.check_at_least("bert4rec's share of sasrec", large["bert4rec"] / large["sasrec"], LEAST_SHARE_OF_SASREC)
    verdicts.exit()


if __name__ == "__main__":
    main()
