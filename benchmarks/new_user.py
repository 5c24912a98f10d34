"""Time the README's commands on a generated export of 20,000 rows, with unusual column names and German dates."""

import numpy as np
import polars as pl
from harness import RUNS, Verdicts, make_empty_folder, measure_recsmith

from recsmith.data.generated import generated_shop

FOLDER = RUNS / "new-user"
QUICK_MODELS = "popularity,sasrec,sasrec-content,generator"


def write_export() -> None:
    """Write a shop's orders, in no order, and its products."""
    shop = generated_shop(users=2_600, seed=1)
    events = shop.to_frame().head(20_000)
    times = pl.Series(np.datetime64("2024-01-01", "ms") + np.arange(events.height) * np.timedelta64(20, "m"))
    orders = pl.DataFrame(
        {
            "Customer No": events["user_id"],
            "Product Code": events["item_id"],
            "Order Date": times.dt.strftime("%d.%m.%Y %H:%M"),
        }
    )
    orders.sample(fraction=1, shuffle=True, seed=0).write_csv(FOLDER / "orders.csv", separator=";")
    products = pl.DataFrame({"Product Code": shop.catalogue.ids, "Product Name": shop.catalogue.titles})
    products.write_csv(FOLDER / "products.csv")


def main() -> None:
    make_empty_folder(FOLDER)
    write_export()
    files = [FOLDER / "orders.csv", "--items", FOLDER / "products.csv"]
    audit = measure_recsmith("data", *files)
    quick_run = measure_recsmith("run", *files, "--models", QUICK_MODELS, "--out", FOLDER / "run")
    verdicts = Verdicts()
    verdicts.check("the run has a report", (FOLDER / "run/report.html").exists())
    verdicts.check_at_most("minutes to the report", (audit.seconds + quick_run.seconds) / 60, 5)
    default_run = measure_recsmith("run", *files, "--out", FOLDER / "run")
    print(f"The language models add {default_run.seconds / 60:.1f} minutes")
    verdicts.exit()


if __name__ == "__main__":
    main()
