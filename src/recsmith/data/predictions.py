"""Reading another tool's predictions, and the truth that they are judged against."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

import polars as pl

from recsmith.core.errors import InputError
from recsmith.io.tables.columns import ITEM, Column, MissingColumn
from recsmith.io.tables.reader import first_batch, read_table
from recsmith.io.tables.request import Layout, Request
from recsmith.io.tables.sources import Source
from recsmith.io.tables.table import Table

Entries: TypeAlias = Literal["items", "sids", "forge-sids"]

_QUERY = Column("query", ("queryid", "qid|query|topic", "userid|user"))
_SCORE = Column("score", ("score", "prediction|probability|similarity"), required=False)
_RANK = Column("rank", ("rank", "position"), required=False)
_ITEMS = Column("items", ("items", "itemids|recommendations|predictions"), required=False)
_SIDS = Column("sids", ("sids",), required=False)
_GENERATED = Column("generated", ("generatednewtext", "generatedtext"))
_ANSWER = Column("answer", ("answer",))
_RELEVANCE = Column("relevance", ("relevance|rel|label",), required=False)

_TREC_RUN = Layout(
    "a TREC run",
    ("query_id", "iteration", "item_id", "rank", "score", "run"),
    lambda _, __, rows: all(len(row) == 6 and row[1].upper() in ("Q0", "0") for row in rows),
)
_TREC_JUDGEMENTS = Layout(
    "TREC judgements",
    ("query_id", "iteration", "item_id", "relevance"),
    lambda _, separator, rows: separator.isspace() and all(len(row) == 4 and row[1] in ("Q0", "0") for row in rows),
)


@dataclass(frozen=True, eq=False)
class Predictions:
    rows: pl.DataFrame
    """`query, entry` and, for scored items, `score`. Without scores, a query's rows are in ranked order."""
    entries: Entries
    """A SID is its numbers joined by commas; FORGE's numbers run on from level to level."""
    truth: pl.DataFrame | None = None
    """`query, item`, where the file carries its own answers."""
    listed: pl.Series | None = None
    """The queries, where each has one ranked list."""


def read_predictions(source: Source) -> Predictions:
    return predictions_of(_in_either_layout(lambda request: read_table(source, request))[1])


def first_predictions(source: str | Path) -> tuple[Request, Predictions]:
    """The request that reads the source, and its first rows."""
    request, table = _in_either_layout(lambda request: first_batch(source, request))
    return request, predictions_of(table)


def predictions_of(table: Table, prefix: str = "") -> Predictions:
    """Queries with no ids are numbered, after the `prefix`."""
    if "query" in table:
        queries = table.ids("query", complete=True)
    else:
        queries = prefix + pl.int_range(1, len(table) + 1, eager=True).cast(pl.String)
    table = table.having("query", queries)
    truth = _answers(table) if "answer" in table else None

    listed = next((role for role in ("generated", "sids", "items") if role in table), None)
    if listed is None:
        return Predictions(_scored_rows(table), "items", truth)
    table.refuse(~queries.is_first_distinct(), "query", "has a second ranked list. Keep one list for each query.")
    if listed == "sids":
        lists = table.lists("sids", pl.List(pl.Int64))
        entries = lists.list.eval(pl.element().cast(pl.List(pl.String)).list.join(",", ignore_nulls=False))
    elif listed == "generated":
        numbers = pl.element().str.extract_all(r"C\d+").list.join(",").str.replace_all("C", "")
        entries = table.lists("generated", pl.String()).list.eval(numbers)
    else:
        entries = table.lists("items", pl.String())
    table = table.having(listed, entries).exploded(listed)
    rows = pl.DataFrame({"query": table.frame["query"], "entry": table.ids(listed, complete=listed == "items")})
    kind: Entries = "items" if listed == "items" else "sids" if listed == "sids" else "forge-sids"
    return Predictions(rows, kind, truth, queries)


def _in_either_layout(read: Callable[[Request], Table]) -> tuple[Request, Table]:
    others = [ITEM.optional(), _SCORE, _RANK, _ITEMS, _SIDS, _GENERATED.optional(), _ANSWER.optional()]
    usual = Request([_QUERY, *others], layouts=[_TREC_RUN], mapping=("query_id", "items"))
    forge = Request([_GENERATED, _ANSWER])  # its files have no query ids: each row is a query, with its answer
    try:
        return usual, read(usual)
    except MissingColumn as error:
        try:
            return forge, read(forge)
        except MissingColumn:
            raise error from None


def _scored_rows(table: Table) -> pl.DataFrame:
    role = "score" if "score" in table else "rank"
    if "item" not in table or role not in table:
        raise InputError(
            f"{table.files[0]}: predictions need the columns query_id, item_id and score (or rank), "
            "or query_id and a ranked list called items or sids."
        )
    scores = table.numbers(role)
    if (faulty := scores.fill_nan(None).is_null()).any():
        index = faulty.arg_true()[0]
        query = table.frame["query"][index]
        raise table.fault(index, role, f"leaves query {query!r} with a NaN {role}, which cannot be ranked. Repair it.")
    items = table.ids("item", complete=True)
    return pl.DataFrame(
        {"query": table.frame["query"], "entry": items, "score": scores if role == "score" else -scores}
    )


def _answers(table: Table) -> pl.DataFrame:
    answers = table.having("answer", table.ids("answer", complete=True).str.split(";")).exploded("answer")
    return pl.DataFrame({"query": answers.frame["query"], "item": answers.ids("answer")}).drop_nulls()


def read_truth(source: Source) -> pl.DataFrame:
    """`query, item`: a row for each target. Rows with a relevance of 0 or less are no targets."""
    table = read_table(source, Request([_QUERY, ITEM, _RELEVANCE], layouts=[_TREC_JUDGEMENTS]))
    if "relevance" in table:
        relevance = table.numbers("relevance").fill_nan(None)
        table.refuse(relevance.is_null(), "relevance", "is not a relevance. Write 1 for a target and 0 otherwise.")
        table = table.where(relevance > 0)
        if not len(table):
            raise InputError(f"{source}: no row has a relevance above 0, so there is nothing to find.")
    return pl.DataFrame({"query": table.ids("query", complete=True), "item": table.ids("item", complete=True)})
