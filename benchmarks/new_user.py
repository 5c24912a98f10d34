"""Time the README's run on a generated export of 20,000 rows, with unusual column names and German dates."""

import argparse
import subprocess
import time

import numpy as np
import polars as pl
from harness import RECSMITH, RUNS, Verdicts, make_empty_folder

from recsmith.data.generated import generate_shop

FOLDER = RUNS / "new-user"


def write_export() -> None:
    """Write a shop's orders, in no order, and its products."""
    shop = generate_shop(users=2_600, seed=1)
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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-report-only", action="store_true", help="Stop the run once it has a report.")
    options = parser.parse_args()
    make_empty_folder(FOLDER)
    write_export()
    command = [*RECSMITH, "run", FOLDER / "orders.csv", "--items", FOLDER / "products.csv", "--out", FOLDER / "run"]
    report = FOLDER / "run/report.html"
    verdicts = Verdicts()
    started = time.perf_counter()
    with subprocess.Popen(command) as run:
        while run.poll() is None and not report.exists():
            time.sleep(0.1)
        verdicts.check("the run has a report", report.exists())
        verdicts.check_at_most("seconds to the first report", time.perf_counter() - started, 30)
        if options.first_report_only:
            run.terminate()
        else:
            verdicts.check("the run finishes", run.wait() == 0)
            print(f"The whole run takes {(time.perf_counter() - started) / 60:.1f} minutes")
    verdicts.exit()


if __name__ == "__main__":
    main()
