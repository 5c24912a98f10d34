"""FORGE's study of collision policy x shape x stage, with `generator` on MovieLens-small."""

from harness import ROOT, RUNS, data_folder, recsmith

data = data_folder("movielens-small")
flags = ["--items", data / "movies.csv", "--config", ROOT / "examples/collisions.toml", "--out", RUNS / "collisions"]
study = recsmith("run", data / "ratings.csv", *flags)
print(f"{study.seconds / 60:.1f} min\n\n| Stage | Users | Model | HR@20 | HR@100 | HR@500 | HR@1000 |")
for row in study.output["results"]:
    metrics = [f"HR@{k}" for k in (20, 100, 500, 1000)]
    cells = [
        "{:.0f} ({:.0f} to {:.0f})".format(*(100 * x for x in (row["metrics"][m], *row["intervals"][m])))
        for m in metrics
    ]
    print("|", " | ".join([row["split"], str(row["queries"]), row["model"], *cells]), "|")
