"""Reading another tool's predictions, and the truth that they are judged against."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Literal, TypeAlias

import polars as pl

from recsmith.core.errors import InputError
from recsmith.io.tables.columns import ITEM, Column, Layout, MissingColumn, Request
from recsmith.io.tables.reader import Piece, read_table
from recsmith.io.tables.sources import File, Frame
from recsmith.io.tables.table import DecimalMark, Table

EntryKind: TypeAlias = Literal["items", "sids", "forge-sids"]
"""What predictions rank. A SID is its numbers joined by commas, and FORGE's numbers run on from level to level."""

_KIND_OF_LIST: dict[str, EntryKind] = {"generated": "forge-sids", "sids": "sids", "items": "items"}

_QUERY = Column("query", ("queryid", "qid|query|topic", "userid|user"))
_SCORE = Column("score", ("score", "prediction|probability|similarity"), required=False)
_RANK = Column("rank", ("rank", "position"), required=False)
_ITEMS = Column("items", ("items", "itemids|recommendations|predictions"), required=False)
_SIDS = Column("sids", ("sids",), required=False)
_GENERATED = Column("generated", ("generatednewtext", "generatedtext"))
_ANSWER = Column("answer", ("answer",))
_RELEVANCE = Column("relevance", ("relevance|rel|label",), required=False)


def _is_trec_run(path: Path, separator: str, rows: list[list[str]]) -> bool:
    return all(len(row) == 6 and row[1].upper() in ("Q0", "0") for row in rows)


def _is_trec_judgements(path: Path, separator: str, rows: list[list[str]]) -> bool:
    return separator.isspace() and all(len(row) == 4 and row[1] in ("Q0", "0") for row in rows)


_TREC_RUN = Layout("a TREC run", ("query_id", "iteration", "item_id", "rank", "score", "run"), _is_trec_run)
_TREC_JUDGEMENTS = Layout("TREC judgements", ("query_id", "iteration", "item_id", "relevance"), _is_trec_judgements)

_WITH_QUERY_IDS = Request(
    [_QUERY, ITEM.optional(), _SCORE, _RANK, _ITEMS, _SIDS, _GENERATED.optional(), _ANSWER.optional()],
    layouts=[_TREC_RUN],
    mapping=("query_id", "items"),
)
_FORGE_OUTPUT = Request([_GENERATED, _ANSWER])
"""FORGE's files have no query ids: each row is a query, with its answer."""
_TRUTH = Request([_QUERY, ITEM, _RELEVANCE], layouts=[_TREC_JUDGEMENTS])


@dataclass(frozen=True, eq=False)
class Predictions:
    """One batch of predictions, in the same form whatever their layout."""

    rows: pl.DataFrame
    """`query, entry` and, for scored items, `score`. Without scores, a query's rows are in ranked order."""
    kind: EntryKind
    answers: pl.DataFrame | None
    """`query, item`, where the file carries its own truth."""
    listed_queries: pl.Series | None
    """The query of each ranked list, or None for scored items."""


def read_prediction_tables(piece: Piece) -> Iterator[Table]:
    """Read a piece in the layout that it has."""
    try:
        return _start_reading(piece, _WITH_QUERY_IDS)
    except MissingColumn as error:
        try:
            return _start_reading(piece, _FORGE_OUTPUT)
        except MissingColumn:
            raise error from None


def _start_reading(piece: Piece, request: Request) -> Iterator[Table]:
    """Read the first batch at once, so that a missing column shows here."""
    tables = piece.read(request)
    return chain(list(islice(tables, 1)), tables)


def find_list_column(table: Table) -> str | None:
    """Return the role of the column that holds ranked lists, or None for scored items."""
    return next((role for role in _KIND_OF_LIST if role in table), None)


def find_decimal_mark(table: Table) -> DecimalMark | None:
    """Return the decimal mark of the scores, if the table has any and they show it."""
    role = _find_score_column(table)
    return None if role is None else table.find_decimal_mark(role)


def _find_score_column(table: Table) -> str | None:
    return next((role for role in ("score", "rank") if role in table), None)


def parse_predictions(table: Table, earlier_rows: int, decimal_mark: DecimalMark | None) -> Predictions:
    """Check and convert a batch. Queries without ids are numbered from 1, counting the `earlier_rows` too."""
    if "query" in table:
        queries = table.ids("query", complete=True)
    else:
        queries = (pl.int_range(len(table), eager=True) + earlier_rows + 1).cast(pl.String)
    table = table.having("query", queries)
    answers = _parse_answers(table) if "answer" in table else None
    role = find_list_column(table)
    if role is None:
        return Predictions(_parse_scored_items(table, decimal_mark), "items", answers, None)
    return Predictions(_parse_lists(table, role), _KIND_OF_LIST[role], answers, queries)


def _parse_lists(table: Table, role: str) -> pl.DataFrame:
    if role == "sids":
        joined_codes = pl.element().cast(pl.List(pl.String)).list.join(",", ignore_nulls=False)
        lists = table.lists(role, pl.List(pl.Int64)).list.eval(joined_codes)
    elif role == "generated":
        joined_tokens = pl.element().str.extract_all(r"C\d+").list.join(",").str.replace_all("C", "")
        lists = table.lists(role, pl.String()).list.eval(joined_tokens)
    else:
        lists = table.lists(role, pl.String())
    table = table.having(role, lists).exploded(role)
    # A generator may write something that is no SID. It stays, as an entry that no table has.
    entries = table.ids(role, complete=role == "items").fill_null("")
    return pl.DataFrame({"query": table.frame["query"], "entry": entries})


def _parse_scored_items(table: Table, decimal_mark: DecimalMark | None) -> pl.DataFrame:
    role = _find_score_column(table)
    if "item" not in table or role is None:
        raise InputError(
            f"{table.files[0]}: predictions need the columns query_id, item_id and score (or rank), "
            "or query_id and a ranked list called items or sids."
        )
    scores = table.numbers(role, decimal_mark)
    is_missing = scores.fill_nan(None).is_null()
    if is_missing.any():
        index = is_missing.arg_true()[0]
        query = table.frame["query"][index]
        raise table.fault(index, role, f"leaves query {query!r} with a NaN {role}, which cannot be ranked. Repair it.")
    if role == "rank":
        scores = -scores
    return pl.DataFrame({"query": table.frame["query"], "entry": table.ids("item", complete=True), "score": scores})


def _parse_answers(table: Table) -> pl.DataFrame:
    lists = table.ids("answer", complete=True).str.split(";")
    answers = table.having("answer", lists).exploded("answer")
    return pl.DataFrame({"query": answers.frame["query"], "item": answers.ids("answer")}).drop_nulls()


def read_truth(source: File | Frame) -> pl.DataFrame:
    """Read `query, item`, with a row for each target. Rows with a relevance of 0 or less are not targets."""
    table = read_table(source, _TRUTH)
    if "relevance" in table:
        relevance = table.numbers("relevance").fill_nan(None)
        table.refuse(relevance.is_null(), "relevance", "is not a relevance. Write 1 for a target and 0 otherwise.")
        table = table.where(relevance > 0)
        if not len(table):
            raise InputError(f"{source}: no row has a relevance above 0, so there is nothing to find.")
    return pl.DataFrame({"query": table.ids("query", complete=True), "item": table.ids("item", complete=True)})
