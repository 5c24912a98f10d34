"""The commands that ship a model: `fit`, `export` and `serve`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from recsmith.cli import flags
from recsmith.cli.output import guarding_command, print_json
from recsmith.core.errors import InputError


@flags.reads_a_log
def fit(
    context: Context,
    model_dir: flags.ModelDir,
    log: Annotated[str, Argument(metavar="LOG", help=flags.LOG_HELP)],
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the new model.")],
    items: flags.Items = None,
    embeddings: flags.Embeddings = None,
    sids: flags.Sids = None,
    all_items: flags.AllItems = False,
    drop_uncoded: flags.DropUncoded = False,
    overwrite: flags.Overwrite = False,
    device: flags.Device = None,
    model_class: flags.ModelClass = None,
    as_json: flags.Json = False,
) -> None:
    """Train a saved model again, with the same settings and length of training, on every event of a log.

    The log may be newer than the run's. Run the same command again to resume after a stop.
    """
    from recsmith.data.loading import load
    from recsmith.data.options import ONLY_FOR_HOLDING_OUT
    from recsmith.io.outputs import OutputFolder
    from recsmith.io.stored import MODEL
    from recsmith.serving.fit import fit as fit_on_every_event

    options = flags.select_given(
        context.params, "model_dir", "log", "out", "overwrite", "device", "model_class", "as_json"
    )
    idle = options.keys() & {*ONLY_FOR_HOLDING_OUT, *(() if options.get("split") == "sessions" else ("split",))}
    if idle:
        raise InputError(f"fit holds nothing out, so drop --{min(idle).replace('_', '-')}.")
    with guarding_command(context.params, OutputFolder("out", out, MODEL, overwrite)):
        data = load(log, **options)
        model = fit_on_every_event(
            model_dir, data, out, device=device or "auto", model_class=model_class, overwrite=overwrite
        )
    record = model.record
    summary = {
        "out": str(out),
        "kind": model.kind,
        "users": len(data.users),
        "items": len(data.catalogue),
        "interactions": len(data.histories.values),
        "dropped": dict(data.provenance.dropped),
        "epochs": None if record.training is None else record.training["best_epoch"],
        "train_seconds": record.train_seconds,
        "base_train_seconds": record.base_train_seconds,
    }
    if as_json:
        print_json(summary)
        return
    print(f"{out}: {model.kind}, on all {len(data.histories.values):,} events of {len(data.catalogue):,} items.")
    for reason, count in data.provenance.dropped.items():
        print(f"Dropped from the log, as {reason.replace('_', ' ')}: {count:,}")


def export(
    model_dir: flags.ModelDir,
    out: Annotated[Path, Option(metavar="DIR", help="The folder for model.onnx and items.parquet.")],
    overwrite: flags.Overwrite = False,
    model_class: flags.ModelClass = None,
    as_json: flags.Json = False,
) -> None:
    """Write a dot-product model as ONNX and a table of item vectors, and check them against the model."""
    from recsmith.serving.export import export_model

    result = export_model(model_dir, out, model_class=model_class, overwrite=overwrite)
    if as_json:
        print_json(result)
        return
    print(f"{out}: {result['kind']}, with {result['items']:,} items of {result['dim']:,} values.")
    print(f"ONNX Runtime gives the model's own scores for {result['checked_histories']} trial histories.")


@flags.reads_tables
def serve(
    model_dir: flags.ModelDir,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="The address to listen on. There is no login, so take care with others.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="The port. With 0, a free one is chosen.")] = 8000,
    items: flags.ItemsNow = None,
    embeddings: flags.EmbeddingsNow = None,
    sids: flags.SidsNow = None,
    known_only: flags.KnownOnly = False,
    device: flags.Device = None,
    model_class: flags.ModelClass = None,
    as_json: flags.Json = False,
) -> None:
    """Answer POST /recommend over HTTP. A model that `fit` writes to the same folder is picked up."""
    from recsmith.serving.server import serve as serve_until_stopped

    def announce(url: str) -> None:
        if as_json:
            print_json({"url": url})
            sys.stdout.flush()

    serve_until_stopped(
        model_dir,
        host,
        port,
        items=items,
        embeddings=embeddings or (),
        sids=sids,
        known_only=known_only,
        device=device or "auto",
        model_class=model_class,
        on_ready=announce,
    )
