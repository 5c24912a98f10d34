"""`recsmith compare`"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from recsmith.cli import flags
from recsmith.cli.output import print_json, report_writer


def compare(
    runs: Annotated[
        list[Path], Argument(metavar="RUN_DIR...", help="Run folders, or the folder of a run of several seeds.")
    ],
    protocol: Annotated[str | None, Option(help="By default, the first that all runs have.")] = None,
    metric: Annotated[str | None, Option(help="MRR, HR@K, Recall@K or NDCG@K. By default, the protocol's own.")] = None,
    baseline: Annotated[str | None, Option(metavar="MODEL", help="By default, the best on validation.")] = None,
    all_pairs: Annotated[bool, Option("--all-pairs", help="Compare each model with every other.")] = False,
    format: Annotated[Literal["terminal", "markdown", "latex"], Option()] = "terminal",
    plot: Annotated[Path | None, Option(metavar="FILE.svg", help="Draw the metric against latency.")] = None,
    report: flags.Report = None,
    overwrite: flags.Overwrite = False,
    as_json: flags.Json = False,
) -> None:
    """Say which differences between models are real, with spread over seeds, costs and slices."""
    from recsmith.evaluation import comparison
    from recsmith.io.atomic import refuse_to_overwrite, write_text
    from recsmith.report.comparison import comparison_grids
    from recsmith.report.grid import as_latex, as_markdown, print_grid
    from recsmith.report.model_pages import comparison_page
    from recsmith.report.plots import accuracy_against_latency

    write_report = report_writer(report, overwrite)
    result = comparison.compare(runs, protocol, metric, baseline=baseline, all_pairs=all_pairs)
    write_report(lambda command: comparison_page(result, comparison.against_the_best(runs, protocol, metric), command))
    if plot:
        refuse_to_overwrite(plot, overwrite)
        points = {model["model"]: (model["latency_seconds"], model["mean"]) for model in result["models"]}
        write_text(plot, accuracy_against_latency(points, f"{result['metric']} under {result['protocol']}"))
    if as_json:
        print_json(result)
        return
    for grid in comparison_grids(result):
        if format == "terminal":
            print_grid(grid)
        else:
            print(as_markdown(grid) if format == "markdown" else as_latex(grid))
