"""Workbooks, code pages, frames, blocks and limits: the same result as a clean file, or the cause."""

import csv
import io
from datetime import UTC, datetime

import openpyxl
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recsmith
from recsmith.io.tables import text_files
from recsmith.io.tables.columns import ITEM, Column
from recsmith.io.tables.reader import read_table
from recsmith.io.tables.request import Request
from tests.helpers import clustered, histories_of, sids_of

LOG = [["user_id", "item_id", "timestamp"], ["u", 7, datetime(2024, 3, 2, 9)], ["u", "x", datetime(2024, 2, 3, 9)]]
TITLED = Request([ITEM, Column("title", ("title",))])


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook_with_a_title_notes_and_totals(tmp_path):
    path = workbook(tmp_path / "log.xlsx", Notes=[["Read me"]], Sales=[["Sales, 2024"], [], *LOG, [], ["Total", 2]])
    assert histories_of(recsmith.load(path)) == {"u": ["x", "7"]}


def test_two_sheets_that_fit_need_a_choice(cli, tmp_path):
    path = workbook(tmp_path / "log.xlsx", March=LOG, April=LOG[:2])
    cli("data", path).refuses("'March', 'April'", "--sheet")
    assert cli("data", path, "--sheet", "april", "--json").json["interactions"] == 1


def test_a_workbook_keeps_shown_zeros_and_refuses_rounded_ids(tmp_path):
    book = openpyxl.load_workbook(workbook(tmp_path / "log.xlsx", Sales=LOG))
    book["Sales"]["B2"].number_format = "000"
    book.save(tmp_path / "log.xlsx")
    assert histories_of(recsmith.load(tmp_path / "log.xlsx")) == {"u": ["x", "007"]}
    with pytest.raises(recsmith.InputError, match="rounded by a spreadsheet"):
        recsmith.load(workbook(tmp_path / "long.xlsx", Sales=[LOG[0][:2], ["u", 1234567890123456789]]))


@given(st.integers(4, 4000), st.booleans())
def test_a_damaged_workbook_gives_the_same_rows_or_a_message(tmp_path_factory, place, cut):
    path = workbook(tmp_path_factory.mktemp("book") / "log.xlsx", Sales=LOG)
    whole = path.read_bytes()
    path.write_bytes(whole[:place] + (b"" if cut else b"\xff" * 8 + whole[place + 8 :]))
    try:
        found = histories_of(recsmith.load(path))
    except recsmith.InputError as error:
        found = "log.xlsx" in str(error)
    assert found in ({"u": ["x", "7"]}, True)


@pytest.mark.parametrize(
    ("encoding", "title"),
    [
        ("cp1252", "Caf\u00e9 cr\u00e8me, Gr\u00f6\u00dfe \u20ac5"),
        ("cp1251", "\u0427\u0430\u0439\u043d\u0438\u043a \u0434\u043b\u044f \u0434\u043e\u043c\u0430"),
        ("gbk", "\u7ea2\u8272\u7684\u5e10\u7bf7\u548c\u6237\u5916\u7528\u54c1"),
        ("cp932", "\u8d64\u3044\u30c6\u30f3\u30c8\u3068\u304b\u3070\u3093"),
    ],
)
def test_windows_code_pages_are_recognised(write, encoding, title):
    path = write(("item_id;title\n" + f"a;{title}\n" * 9).encode(encoding))
    assert set(read_table(path, TITLED).texts("title")) == {title}


def test_a_code_page_can_be_named(write, cli):
    path = write("item_id;title\na;\u0142\u00f3d\u017a\n".encode("cp1250"))
    with recsmith.reading(encoding="cp1250"):
        assert read_table(path, TITLED).texts("title")[0] == "\u0142\u00f3d\u017a"
    cli("data", path, "--encoding", "latin-99").refuses("no encoding 'latin-99'")


@given(st.lists(st.text('ab,"\n ', max_size=9), min_size=1, max_size=25), st.integers(14, 60), st.booleans())
def test_any_size_of_block_gives_the_same_rows(tmp_path_factory, titles, size, stray_quote):
    text = io.StringIO()
    path = tmp_path_factory.mktemp("blocks") / "items.csv"
    csv.writer(text, lineterminator="\n").writerows([f"i{row}", title] for row, title in enumerate(titles))
    path.write_text("item_id,title\n" + 'disk,5" wide\n' * stray_quote + text.getvalue())
    whole = read_table(path, TITLED)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_files, "BLOCK_CHARACTERS", size)
        parts = read_table(path, TITLED)
    assert parts.frame["#row"].equals(whole.frame["#row"])
    for table in (whole, parts):
        found = [(title or "").replace(" ", "") for title in table.texts("title")[stray_quote:]]
        assert found == [title.strip().replace(" ", "") for title in titles]


@pytest.mark.parametrize("frame", [pl.DataFrame, pd.DataFrame, lambda columns: pl.DataFrame(columns).lazy()])
def test_frames_are_read_as_files_are(frame):
    times = [datetime(2024, 1, day, tzinfo=UTC) for day in (3, 1, 2, 4)]
    log = frame({"Customer": ["u", "u", "u", "u"], "SKU": [3, 1, 2, None], "Order date": times})
    vectors = frame({"item_id": [1, 2, 3], "embedding": [[1.0, 0.0], [0.0, 1.0], [1.0, 1.0]]})
    data = recsmith.load(log, frame({"sku": [1], "title": ["One"]}), embeddings=vectors)
    assert (histories_of(data), data.provenance.dropped) == ({"u": ["1", "2", "3"]}, {"no_item": 1})
    assert (data.catalogue.titles.drop_nulls().to_list(), data.catalogue.vectors.shape) == (["One"], (3, 2))
    run = frame({"query_id": [1, 1], "item_id": ["a", "b"], "score": [1, 2]})
    truth = frame({"query_id": [1], "item_id": ["a"]})
    assert recsmith.score(run, truth).metrics["MRR"] == 0.5
    ids, values = clustered(40)
    bundle = recsmith.build_sids(frame({"item_id": ids, "embedding": values.tolist()}), levels="2x4")
    assert sids_of(bundle.table) == sids_of(recsmith.build_sids((ids, values), levels="2x4").table)
    assert recsmith.inspect_sids(frame(bundle.table.to_frame().to_dict(as_series=False)))["items"] == 40
    with pytest.raises(recsmith.InputError, match="the log frame: found no user column"):
        recsmith.load(vectors)


def test_limits_are_refused_by_name(cli, write, tmp_path, monkeypatch):
    truth = write("query_id,item_id\nq,a\n", "truth.csv")
    deep = "[" * 100_000 + "]" * 100_000
    cli("score", write(f'query_id,items\nq,"{deep}"\n'), "--truth", truth).refuses("row 2", "nested more than 32")
    cli("score", write(f'{{"query_id": 1}}\n{{"items": {deep}}}\n'), "--truth", truth).refuses("row 2", "nested")
    cli("score", truth, "--truth", truth, "--k", 2_000_000).refuses("at most 1,000,000")
    cli("sid", "inspect", write("item_id,sid\na," + "1-" * 70 + "1\n")).refuses("64 levels")
    wide = write(f'item_id,embedding\na,"{[0] * 70_000}"\n')
    cli("sid", "build", wide, "--out", tmp_path / "sids").refuses("65,536 values")
    monkeypatch.setattr(text_files, "BLOCK_CHARACTERS", 50)
    monkeypatch.setattr(text_files, "LONGEST_LINE", 1000)
    cli("data", write("user,item\nu," + "x" * 2000)).refuses("over 1,000 characters")


def test_the_audit_finds_ids_that_leak_and_nothing_in_shuffled_ones(cli, write, shop, tmp_path):
    log = write("user,item\n" + "".join(f"{row // 4},{row}\n" for row in range(400)) + "0,0\n")
    outcome = cli("data", log, "--json")
    audit = outcome.json["audit"]
    assert audit["next_id"] == {"hit_rate": 0.99, "leaks": True}
    assert (audit["history_length"]["most"], audit["item_events"]["median"], audit["repeat_share"]) == (5, 1, 1 / 401)
    assert "leaks the answer" in outcome.err
    shop.to_frame().drop("split").write_csv(tmp_path / "shop.csv")
    assert cli("data", tmp_path / "shop.csv", "--json").json["audit"]["warnings"] == []


@pytest.mark.parametrize("other", ["CAF\u00c9", "cafe\u0301", "caf\u00e9."])
def test_ids_that_look_alike_are_kept_apart_with_a_warning(cli, write, other):
    outcome = cli("data", write(f"user,item\nu,caf\u00e9\nu,{other}\n"), "--json")
    assert outcome.json["items"] == 2
    assert "item ids look alike" in outcome.err


def test_markup_is_removed_and_repeated_text_is_counted(write):
    items = write("item,title\na,<style>p {x: y}</style><p>Tea</p>\nb,Tea<script>var a</script>\nc,<br>\n", "items.csv")
    data = recsmith.load(write("user,item\nu,a\nu,b\nu,c\n"), items)
    assert sorted(data.catalogue.texts) == ["", "Tea", "Tea"]
    assert [data.provenance.content[key] for key in ("items_without_text", "items_with_repeated_text")] == [1, 2]
