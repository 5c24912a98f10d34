"""The README's commands as a new user would run them, on a generated export of 20,000 rows with other column names."""

import shutil
import sys

import numpy as np
import polars as pl
from harness import RUNS, Verdicts, recsmith

from recsmith.data.generated import generated_shop

FOLDER = RUNS / "new-user"
verdicts = Verdicts()
shutil.rmtree(FOLDER, ignore_errors=True)
FOLDER.mkdir(parents=True)
shop = generated_shop(users=2_600, seed=1)
events = shop.to_frame().head(20_000)
moments = pl.Series(np.datetime64("2024-01-01", "ms") + np.arange(events.height) * np.timedelta64(20, "m"))
columns = {
    "Customer No": events["user_id"],
    "Product Code": events["item_id"],
    "Order Date": moments.dt.strftime("%d.%m.%Y %H:%M"),
}
pl.DataFrame(columns).sample(fraction=1, shuffle=True, seed=0).write_csv(FOLDER / "orders.csv", separator=";")
pl.DataFrame({"Product Code": shop.catalogue.ids, "Product Name": shop.catalogue.titles}).write_csv(
    FOLDER / "products.csv"
)

files = FOLDER / "orders.csv", "--items", FOLDER / "products.csv"
run = ("run", *files, "--out", FOLDER / "run")
quick = "popularity,sasrec,sasrec-content,generator"
seconds = recsmith("data", *files).seconds + recsmith(*run, "--models", quick).seconds
verdicts.at_least("reports", (FOLDER / "run/report.html").exists(), 1)
verdicts.at_most("minutes to the report", seconds / 60, 5)
print(f"The language models add {recsmith(*run).seconds / 60:.1f} minutes")
sys.exit(verdicts.missed)
