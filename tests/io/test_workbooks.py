"""Workbooks as people keep them: the same result as a clean file, or the cause."""

from contextlib import suppress
from datetime import datetime

import openpyxl
import polars as pl
import pytest

import recsmith
from recsmith.io.atomic import write_batches
from tests.helpers import histories_of

LOG = [["user_id", "item_id", "timestamp"], ["u", 7, datetime(2024, 3, 2, 9)], ["u", "x", datetime(2024, 2, 3, 9)]]


def save_workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook_with_a_title_notes_and_totals(tmp_path):
    path = save_workbook(
        tmp_path / "log.xlsx", Notes=[["Read me"]], Sales=[["Sales, 2024"], [], *LOG, [], ["Total", 2]]
    )
    assert histories_of(recsmith.load(path)) == {"u": ["x", "7"]}


def test_two_sheets_that_fit_need_a_choice(cli, tmp_path):
    path = save_workbook(tmp_path / "log.xlsx", March=LOG, April=LOG[:2])
    cli("data", path).refuses("'March', 'April'", "--sheet")
    assert cli("data", path, "--sheet", "april", "--json").json["interactions"] == 1


def test_a_workbook_keeps_shown_zeros_and_refuses_rounded_ids(tmp_path):
    book = openpyxl.load_workbook(save_workbook(tmp_path / "log.xlsx", Sales=LOG))
    book["Sales"]["B2"].number_format = "000"
    book.save(tmp_path / "log.xlsx")
    assert histories_of(recsmith.load(tmp_path / "log.xlsx")) == {"u": ["x", "007"]}
    with pytest.raises(recsmith.InputError, match="rounded by a spreadsheet"):
        recsmith.load(save_workbook(tmp_path / "long.xlsx", Sales=[LOG[0][:2], ["u", 1234567890123456789]]))


def test_a_damaged_workbook_gives_the_same_rows_or_a_message(tmp_path):
    path = save_workbook(tmp_path / "log.xlsx", Sales=LOG)
    whole = path.read_bytes()
    for position in range(4, len(whole) - 30, 197):
        path.write_bytes(whole[:position])
        with pytest.raises(recsmith.InputError, match=r"log\.xlsx"):
            recsmith.load(path)
        path.write_bytes(whole[:position] + b"\xff" * 8 + whole[position + 8 :])
        with suppress(recsmith.InputError):  # damage to a part that holds no cells goes unnoticed
            assert histories_of(recsmith.load(path)) == {"u": ["x", "7"]}


def test_a_written_workbook_has_one_header_and_holds_ids_as_text(tmp_path):
    table = pl.DataFrame({"item_id": ["007", "=1+1", "a"], "score": [1.5, 2.5, 3.5]})
    write_batches(tmp_path / "out.xlsx", table.iter_slices(2))
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert list(sheet.values) == [("item_id", "score"), *table.rows()]
    assert {cell.data_type for cell in sheet["A"]} == {"s"}
