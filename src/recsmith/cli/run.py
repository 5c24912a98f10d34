"""`recsmith run` and `recsmith demo`"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from recsmith.cli import flags
from recsmith.cli.output import print_json

_Out = Annotated[Path | None, Option(metavar="DIR", help="The run folder. By default, one under runs/.")]


@flags.reads_a_log
def run(
    context: Context,
    log: Annotated[str | None, Argument(metavar="LOG", help=flags.LOG_HELP)] = None,
    items: flags.Items = None,
    embeddings: flags.Embeddings = None,
    sids: flags.Sids = None,
    all_items: flags.AllItems = False,
    drop_uncoded: flags.DropUncoded = False,
    models: Annotated[
        str | None,
        Option(metavar="A,B", help="By default: popularity, sasrec, sasrec-content, generator, teacher, slmrec."),
    ] = None,
    protocols: Annotated[
        str | None, Option(metavar="A,B", help="By default slmrec,full,forge. The first selects.")
    ] = None,
    keep_seen: flags.KeepSeen = False,
    seed: Annotated[str | None, Option(metavar="N", help="The training seed, or several: 0,1,2.")] = None,
    negatives_seed: Annotated[int | None, Option(metavar="N", help="The seed of negatives and user samples.")] = None,
    test_users: Annotated[int | None, Option(metavar="N", help="Test on a seeded sample of users.")] = None,
    config: Annotated[Path | None, Option(metavar="FILE.toml", help="Settings; --set and flags override them.")] = None,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Such as teacher.layers=4. May repeat.")
    ] = None,
    warm_start: Annotated[str | None, Option(metavar="RUN_DIR", help="Start from an earlier run's models.")] = None,
    out: _Out = None,
    overwrite: flags.Overwrite = False,
    device: flags.Device = None,
    text_columns: flags.TextColumns = None,
    as_json: flags.Json = False,
) -> None:
    """Train models on a log and compare them in one table. The same command resumes a run that was stopped."""
    from recsmith.experiment.config import build_config

    given = flags.given(context.params, "config", "assignments", "out", "overwrite", "as_json")
    settings = build_config(config, assignments or (), given)

    from recsmith.experiment.study import run_study

    _show(list(run_study(settings, out, overwrite)), as_json)


def demo(out: _Out = None, overwrite: flags.Overwrite = False, as_json: flags.Json = False) -> None:
    """Try the main job on a generated shop. It needs no data and no network."""
    from recsmith.experiment.study import run_demo

    _show(run_demo(out, overwrite), as_json)
    if not as_json:
        print("This shop is generated and its language model is not pretrained. For real data:")
        print("  recsmith run interactions.csv --items items.csv")


def _show(studies: list[list[dict[str, Any]]], as_json: bool) -> None:
    from recsmith.evaluation.comparison import compare
    from recsmith.evaluation.run_folder import REPORT
    from recsmith.report.comparison import comparison_grids
    from recsmith.report.grid import print_grid
    from recsmith.report.results import headline_grid, new_item_grids, warm_start_grids

    documents = [document for study in studies for document in study]
    if as_json:
        rows = [row for document in documents for row in document["results"]]
        print_json(documents[0] if len(documents) == 1 else {"results": rows, "runs": documents})
        return
    for study in studies:
        for document in study:
            for grid in (headline_grid(document), *new_item_grids(document), *warm_start_grids(document)):
                print_grid(grid)
        if len(study) > 1:
            print_grid(
                comparison_grids(compare([each["folder"] for each in study], study[0]["results"][0]["protocol"]))[0]
            )
    for document in documents:
        print(f"Report: {Path(document['folder']) / REPORT}")
