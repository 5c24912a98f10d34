"""`score` gives the same result, warnings and refusals in one partition and in many."""

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import recsmith
from tests.parallel.outcomes import FORMS, observe, write_in_form

QUERIES = st.sampled_from(["1", "2", "3", "4", "é", "a\0b"])
ITEMS = st.sampled_from("abcdef")
SIDS = st.lists(st.integers(0, 2), min_size=2, max_size=2)
ANSWERS = st.lists(ITEMS, min_size=1, max_size=2).map(";".join)
FORGE_TEXTS = SIDS.map(lambda sid: f"C{sid[0]}C{sid[1] + 3}") | st.just("junk")


def frames(unique_by=None, **columns):
    """A strategy for frames, from the dtype and the strategy of each column."""
    schema = {name: dtype for name, (dtype, _) in columns.items()}
    row = st.tuples(*(cells for _, cells in columns.values()))
    rows = st.lists(row, min_size=1, max_size=12, unique_by=unique_by)
    return rows.map(lambda drawn: pl.DataFrame(drawn, schema, orient="row"))


def first_cell(row):
    return row[0]


QUERY_ID = (pl.String, QUERIES)
ITEM_ID = (pl.String, ITEMS)
GENERATED = (pl.List(pl.String), st.lists(FORGE_TEXTS, max_size=4))
LAYOUTS = {
    "scores": frames(query_id=QUERY_ID, item_id=ITEM_ID, score=(pl.Float64, st.sampled_from([-1.0, 0.0, 0.5, 2.0]))),
    "ranks": frames(query_id=QUERY_ID, item_id=ITEM_ID, rank=(pl.Int64, st.integers(1, 3))),
    "items": frames(first_cell, query_id=QUERY_ID, items=(pl.List(pl.String), st.lists(ITEMS, max_size=5))),
    "sids": frames(first_cell, query_id=QUERY_ID, sids=(pl.List(pl.List(pl.Int64)), st.lists(SIDS, max_size=5))),
    "forge": frames(answer=(pl.String, ANSWERS), generated_text=GENERATED),
    "forge with ids": frames(first_cell, query_id=QUERY_ID, answer=(pl.String, ANSWERS), generated_text=GENERATED),
}
SID_TABLES = frames(
    first_cell,
    item_id=ITEM_ID,
    code_0=(pl.Int64, st.integers(0, 2)),
    code_1=(pl.Int64, st.sampled_from([0, 0, 1, 1, 2, None])),
)


def score_both_ways(folder, shard_rows, predictions, truth, **options):
    def work():
        evaluation = recsmith.score(predictions, truth, **options)
        return evaluation.to_frame().rows(), evaluation.metrics, evaluation.intervals, list(evaluation.counts.items())

    whole = observe(work)
    assert observe(work, shard_rows=shard_rows, scratch=folder) == whole
    assert not list(folder.glob("*.work"))
    return whole


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=15)
@given(data=st.data(), form=st.sampled_from(FORMS), shard_rows=st.integers(1, 5))
def test_the_outcome_does_not_depend_on_the_partitions(tmp_path_factory, layout, data, form, shard_rows):
    folder = tmp_path_factory.mktemp("score")
    predictions = write_in_form(data.draw(LAYOUTS[layout]), form, folder / "predictions")
    truths = frames(query_id=QUERY_ID, item_id=ITEM_ID)
    truth = data.draw(truths | st.none() if "forge" in layout else truths)
    options = {}
    if layout == "sids" or "forge" in layout:
        table = data.draw(SID_TABLES)
        with_a_row_twice = pl.concat([table, table.head(1)])
        options["sids"] = write_in_form(with_a_row_twice, form, folder / "sids")
        options["levels"] = "2x3"
        options["within_sid"] = data.draw(st.sampled_from(["expected", "table-order"]))
    outcome = score_both_ways(folder, shard_rows, predictions, truth, **options)
    assert outcome.refusal is None or "no row has a whole SID" in outcome.refusal


def test_queries_without_ids_are_numbered_by_row_across_shards(tmp_path):
    rows = pl.DataFrame({"answer": ["x"] * 7, "generated_text": [["C0"]] * 6 + [["C0", "C1"]]})
    table = pl.DataFrame({"item_id": ["a", "b"], "code_0": [0, 1]})
    truth = pl.DataFrame({"query_id": [1, 7], "item_id": ["a", "b"]})
    predictions = write_in_form(rows, "folder", tmp_path / "predictions")
    outcome = score_both_ways(tmp_path, 2, predictions, truth, sids=table, levels="2")
    assert outcome.result[0] == [("1", "a", 0, 0), ("7", "b", 1, 0)]


SCORED = "query_id,item_id,score\n1,a,1\n"
LISTED = '{"query_id": 1, "items": ["a"]}\n'
LISTED_SIDS = '{"query_id": 1, "sids": [[0]]}\n'


@pytest.mark.parametrize(
    ("shards", "table", "words"),
    [
        ([SCORED, "query_id,item_id,rank\n2,a,1\n"], None, "differ in the columns 'rank', 'score'"),
        ([SCORED, LISTED], None, "differ in the columns"),
        (
            [LISTED, '{"query_id": 2, "items": []}\n' + LISTED],
            None,
            "1.csv, row 2, column 'query_id': '1' has a",
        ),
        ([SCORED + "2,a,NaN\n"], None, "row 3"),
        (["query_id,item_id,score\n"], None, "no rows"),
        ([LISTED_SIDS], "item_id,code_0\na,0\nunrelated,1\nunrelated,2\n", "more than one SID: 'unrelated'"),
        ([LISTED_SIDS], "item_id,code_0\na,\n", "no row has a whole SID"),
        ([LISTED_SIDS], "item_id,code_0\n", "no rows"),
    ],
)
def test_refusals_are_the_same(write, tmp_path, shards, table, words):
    for number, text in enumerate(shards):
        write(text, f"predictions/{number}.csv")
    truth = write("query_id,item_id\n1,a\n", "truth.csv")
    sids = None if table is None else write(table, "sids.csv")
    assert words in score_both_ways(tmp_path, 1, tmp_path / "predictions", truth, sids=sids).refusal


def test_a_decimal_comma_holds_for_the_whole_file(write, tmp_path):
    predictions = write("query_id;item_id;score\n1;a;1.200\n1;b;7,5\n1;c;1,200\n")
    truth = write("query_id,item_id\n1,a\n", "truth.csv")
    assert score_both_ways(tmp_path, 1, predictions, truth).result[1]["MRR"] == 1
