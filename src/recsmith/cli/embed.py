"""The command `recsmith embed`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from recsmith.cli import flags
from recsmith.cli.output import guarding_command, show

_TextColumns = Annotated[
    str | None, Option(metavar="A,B", help="The columns of text. By default, those with usual names, such as title.")
]
_SideColumns = Annotated[
    str | None, Option(metavar="A,B", help="The side fields. By default, those with usual names, such as brand.")
]
_ImageColumn = Annotated[
    str | None, Option(metavar="NAME", help="The column of pictures, or of their paths from the table's folder.")
]
_Modalities = Annotated[
    str | None,
    Option(metavar="A,B", help="Any of text, image, side, vectors and i2i. By default, all there are but i2i."),
]
_Cache = Annotated[
    Path | None, Option(metavar="DIR", help="For encoded texts and pictures. By default, under ~/.cache/recsmith.")
]


@flags.at_scale
@flags.reads_a_log
def embed(
    context: Context,
    items: Annotated[Path, Argument(metavar="ITEMS", help="A table of item_id and what is known of each item.")],
    out: Annotated[Path, Option(metavar="FILE.parquet", help="The vectors. Their fusion goes to FILE.fusion.")],
    embeddings: Annotated[list[str] | None, Option(metavar="FILE", help="Ready-made vectors. Repeatable.")] = None,
    log: flags.Log = None,
    pairs: flags.Pairs = None,
    modalities: _Modalities = None,
    text_columns: _TextColumns = None,
    side_columns: _SideColumns = None,
    image_column: _ImageColumn = None,
    fusion: Annotated[Path | None, Option(metavar="DIR", help="Apply an earlier fusion, to new items.")] = None,
    cache: _Cache = None,
    seed: Annotated[int | None, Option(metavar="N", min=0, help="The random seed of the fusion.")] = None,
    assignments: flags.Assignments = None,
    overwrite: flags.Overwrite = False,
    device: flags.Device = None,
    as_json: flags.Json = False,
) -> None:
    """Fuse what is known about each item into one vector. The same command resumes a job that was stopped."""
    from recsmith.embedding import embed as embedding
    from recsmith.embedding.settings import EmbedSettings
    from recsmith.experiment.config import parse_settings
    from recsmith.report.embedding import embedding_grids

    settings = parse_settings(assignments or ())
    for name, value in flags.select_given(context.params).items():
        if name in EmbedSettings.model_fields:
            settings[name] = value
    for name in ("modalities", "text_columns", "side_columns"):
        if isinstance(settings.get(name), str):
            settings[name] = flags.split_names(settings[name])
    EmbedSettings.checked(settings, "embed")  # before a long log is read
    # Whether an output may be replaced is left to `embed`, which knows if it is that of its own stopped job.
    with guarding_command(context.params, *embedding.list_outputs(out, fusion, cache, overwrite=True)):
        dataset = flags.load_log(context.params, "item_column")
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
