"""`recsmith recommend`"""

import csv
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Context, Option

from recsmith.cli import flags
from recsmith.cli.output import guarding_command, print_json
from recsmith.core.errors import InputError, format_values

if TYPE_CHECKING:
    import polars as pl

    from recsmith.core.recommender import Recommender, Suggestions


_LOG_FLAGS = (
    "user_column",
    "item_column",
    "time_column",
    "date_order",
    "format",
    "event_column",
    "events",
    "collapse_repeats",
    "session_column",
)


@flags.reads_tables
def recommend(
    context: Context,
    model_dir: flags.ModelDir,
    history: Annotated[
        str | None,
        Option(
            metavar="A,B,C", help="One user's item ids, oldest first. Put an id that holds a comma in double quotes."
        ),
    ] = None,
    histories: Annotated[
        Path | None, Option(metavar="FILE", help="An interaction log. Recommend for each of its users.")
    ] = None,
    query: Annotated[
        str | None,
        Option(metavar="TEXT", help="What the user searched for, for a model that was trained on searches."),
    ] = None,
    similar_to: Annotated[
        str | None, Option(metavar="ITEM", help="List the items that are most like this one, for no user.")
    ] = None,
    only: Annotated[
        Path | None, Option(metavar="FILE", help="Recommend only these items: a table, or one id on each line.")
    ] = None,
    exclude: Annotated[Path | None, Option(metavar="FILE", help="Never recommend these items.")] = None,
    where: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=VALUE", help="Recommend only the items of --items with this value. May be repeated."),
    ] = None,
    items: flags.ItemsNow = None,
    embeddings: flags.EmbeddingsNow = None,
    known_only: flags.KnownOnly = False,
    titles: Annotated[bool, Option("--titles", help="With --histories, add a column of titles.")] = False,
    k: Annotated[int, Option("--k", min=1, help="How many items to recommend.")] = 10,
    keep_seen: flags.KeepSeen = False,
    times: Annotated[
        str | None,
        Option(metavar="A,B,C", help="When each event of --history happened, as in the log or as ISO dates."),
    ] = None,
    now: Annotated[
        str | None,
        Option(metavar="TIME", help="The moment to recommend for. By default, that of the latest event known."),
    ] = None,
    sids: flags.SidsNow = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="With --histories, write the lists to a CSV, Parquet or xlsx file.")
    ] = None,
    overwrite: flags.Overwrite = False,
    device: flags.Device = None,
    model_class: flags.ModelClass = None,
    user_column: Annotated[str | None, flags.column_option("user ids in --histories")] = None,
    item_column: Annotated[str | None, flags.column_option("item ids in --histories")] = None,
    time_column: Annotated[
        str | None,
        Option(metavar="NAME", help="The column of times in --histories, or none for the order of its rows."),
    ] = None,
    date_order: Annotated[
        str | None, Option(metavar="ORDER", help="How to read 02/03/2024 in --histories: day-first or month-first.")
    ] = None,
    format: Annotated[
        str | None, Option(metavar="NAME", help="The layout of --histories, if it has no header. See `recsmith data`.")
    ] = None,
    event_column: Annotated[
        str | None, Option(metavar="NAME", help="The column of event types in --histories, or none to ignore it.")
    ] = None,
    events: Annotated[
        str | None, Option(metavar="A,B", help="Read only the events of these types from --histories.")
    ] = None,
    collapse_repeats: Annotated[
        bool, Option("--collapse-repeats", help="Make one event of consecutive events on one item in --histories.")
    ] = False,
    session_column: Annotated[
        str | None, Option(metavar="NAME", help="The column of session ids in --histories, for a list per session.")
    ] = None,
    as_json: flags.Json = False,
) -> None:
    """Recommend items with a saved model.

    It needs neither the training data nor a network connection.
    """
    given = flags.select_given(context.params)
    _check_flags(given)

    from recsmith.io.outputs import OutputFile
    from recsmith.serving.lists import ListRequest, recommend_for_log, write_lists
    from recsmith.serving.opening import open_model

    with guarding_command(context.params, None if out is None else OutputFile("out", out, overwrite)):
        model = open_model(model_dir, device or "auto", model_class, sids, items, embeddings or (), known_only)
        allowed, excluded = _read_filters(model, only, exclude, items, where or [])
        if similar_to is not None:
            _show_one_list(model.similar_items(similar_to, k, only=allowed, exclude=excluded), True, as_json)
        elif histories is None:
            rows = csv.reader((history or "").splitlines(), skipinitialspace=True)
            ids = [raw for row in rows for raw in row if raw.strip()]
            moments = None if times is None else flags.split_names(times)
            found = model.suggest(
                ids, k, keep_seen=keep_seen, query=query, times=moments, now=now, only=allowed, exclude=excluded
            )
            _show_one_list(found, len(found.unknown) < len(ids) or bool((query or "").strip()), as_json)
        else:
            options = {name: given[name] for name in _LOG_FLAGS if name in given}
            request = ListRequest(k, keep_seen, query, now, model.catalogue.mark_allowed(allowed, excluded), titles)
            batches = recommend_for_log(model, histories, request, **options)
            if out is None:
                _print_lists(batches, as_json)
                return
            users = write_lists(out, batches)
            if as_json:
                print_json({"queries": users, "out": str(out)})


def _check_flags(given: Mapping[str, object]) -> None:
    sources = [name for name in ("history", "histories", "similar_to") if name in given]
    if len(sources) > 1 or not (sources or given.get("query")):
        raise InputError("Give either --history a,b,c or --histories FILE, or a --query or --similar-to alone.")
    if "times" in given and "history" not in given:
        raise InputError("--times goes with --history. A log has times of its own.")
    partners = dict.fromkeys(("out", "titles", *_LOG_FLAGS), "histories") | {"where": "items"}
    for name, partner in partners.items():
        if name in given and partner not in given:
            raise InputError(f"--{name.replace('_', '-')} goes with --{partner}.")
    if "similar_to" in given and (idle := given.keys() & {"query", "now", "keep_seen"}):
        raise InputError(f"--similar-to is about no user, so drop --{min(idle).replace('_', '-')}.")


def _read_filters(
    model: "Recommender", only: Path | None, exclude: Path | None, items: str | None, where: list[str]
) -> tuple[set[str] | None, list[str]]:
    """Return the ids that are allowed, or None for all, and those that are excluded."""
    from recsmith.serving.selection import read_id_list, select_items

    known = model.catalogue.ids
    allowed = None if only is None else set(read_id_list(only, known, "only"))
    if where and items is not None:
        selected = select_items(items, flags.parse_conditions(where))
        allowed = set(selected) if allowed is None else allowed.intersection(selected)
    return allowed, [] if exclude is None else read_id_list(exclude, known, "exclude")


def _print_lists(batches: "Iterable[pl.DataFrame]", as_json: bool) -> None:
    if not as_json:
        for number, batch in enumerate(batches):
            print(batch.write_csv(include_header=number == 0), end="")
        return
    lists = []
    for batch in batches:
        titles = {"titles": "title"} if "title" in batch.columns else {}
        lists += (
            batch.group_by("query_id", maintain_order=True).agg(items="item_id", scores="score", **titles).to_dicts()
        )
    print_json({"queries": len(lists), "recommendations": lists})


def _show_one_list(found: "Suggestions", is_personal: bool, as_json: bool) -> None:
    from dataclasses import asdict

    from recsmith.core.progress import logger
    from recsmith.report.grid import Grid, print_grid

    if found.unknown:
        logger.warning("Passing over ids that the model does not know: %s.", format_values(found.unknown))
    if not is_personal:
        logger.warning("With no known item in the history, these are the most popular items.")
    if not found.items:
        logger.warning("No item is left to recommend.")
    if as_json:
        print_json(asdict(found))
        return
    triples = zip(found.items, found.titles, found.scores, strict=True)
    rows = [[item, (title or "")[:70], f"{score:.4f}"] for item, title, score in triples]
    print_grid(Grid("Recommended", ["item", "title", "score"], rows, text_columns=2))
