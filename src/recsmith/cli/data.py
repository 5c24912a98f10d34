"""`recsmith data`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from recsmith.cli import flags
from recsmith.cli.output import print_json


@flags.reads_a_log
def data(
    context: Context,
    log: Annotated[str, Argument(metavar="LOG", help=flags.LOG_HELP)],
    items: flags.Items = None,
    embeddings: flags.Embeddings = None,
    export: Annotated[
        Path | None, Option(metavar="FILE", help="Write user_id,item_id,split as CSV or Parquet.")
    ] = None,
    overwrite: flags.Overwrite = False,
    text_columns: flags.TextColumns = None,
    as_json: flags.Json = False,
) -> None:
    """Read and filter a log, and say what it holds and what was dropped."""
    from recsmith.data.loading import load_with
    from recsmith.experiment.config import build_config
    from recsmith.report.grid import print_grid
    from recsmith.report.wording import data_grid
    from recsmith.storage.atomic import refuse_to_overwrite, write_table

    options = build_config(flags=flags.given(context.params, "log", "export", "overwrite", "as_json")).data
    if export:
        refuse_to_overwrite(export, overwrite)
    dataset = load_with(log, options)
    if export:
        write_table(export, dataset.to_frame())
    if as_json:
        print_json(dataset.summary())
    else:
        print_grid(data_grid(dataset.summary()))
