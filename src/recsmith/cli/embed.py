"""`recsmith embed`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from recsmith.cli import flags
from recsmith.cli.output import show

_Names = Annotated[str | None, Option(metavar="A,B", help="By default, the columns with the usual names.")]


@flags.at_scale
@flags.reads_a_log
def embed(
    context: Context,
    items: Annotated[Path, Argument(metavar="ITEMS", help="item_id, and text, image, side or embedding columns.")],
    out: Annotated[Path, Option(metavar="FILE.parquet", help="The fusion is saved beside it, as FILE.fusion.")],
    embeddings: Annotated[list[str] | None, Option(metavar="FILE", help="Ready-made vectors. May repeat.")] = None,
    log: flags.Log = None,
    pairs: flags.Pairs = None,
    modalities: Annotated[
        str | None, Option(metavar="A,B", help="Of text, image, side and vectors. By default, all that are there.")
    ] = None,
    text_columns: _Names = None,
    side_columns: _Names = None,
    image_column: Annotated[str | None, Option(metavar="NAME", help="Paths, from the table's folder.")] = None,
    fusion: Annotated[Path | None, Option(metavar="DIR", help="Apply an earlier fusion, to new items.")] = None,
    cache: Annotated[Path | None, Option(metavar="DIR", help="By default, under ~/.cache/recsmith.")] = None,
    seed: Annotated[int | None, Option(metavar="N", min=0)] = None,
    assignments: flags.Assignments = None,
    overwrite: flags.Overwrite = False,
    device: flags.Device = None,
    as_json: flags.Json = False,
) -> None:
    """Fuse what is known about each item into one vector. The same command resumes a job that was stopped."""
    from recsmith.embedding import embed as embedding
    from recsmith.embedding.settings import EmbedSettings
    from recsmith.experiment.config import plain_settings
    from recsmith.report.sids import embedding_grids

    settings = plain_settings(assignments or ())
    settings |= {
        name: value for name, value in flags.given(context.params).items() if name in EmbedSettings.model_fields
    }
    for name in ("modalities", "text_columns", "side_columns"):
        if isinstance(settings.get(name), str):
            settings[name] = flags.names(settings[name])
    EmbedSettings.checked(settings, "embed")
    dataset = flags.dataset(context.params, "item_column")
    result = embedding.embed(
        items,
        out,
        embeddings=embeddings or (),
        log=dataset,
        pairs=pairs,
        fusion=fusion,
        cache=cache,
        overwrite=overwrite,
        **settings,
    )
    show(result, embedding_grids, as_json)
