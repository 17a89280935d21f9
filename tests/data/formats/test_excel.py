import io
import re
import zipfile
from datetime import date, time, timedelta

import openpyxl
import pytest
from table_files import (
    SHEET,
    make_workbook,
    read_columns,
    read_corpus,
)

from longfold import InputError


def save_sheet(path, rows, merged=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(path)
    return path


def test_sheet_with_title_and_merged_cells_fills_rows(tmp_path):
    rows = [["Tickets"], [], ["text", "label"], ["a", "x"], ["b"], ["c"], ["d", "y"], ["e"]]
    columns = read_columns(save_sheet(tmp_path / "x.xlsx", rows, ["A1:B1", "B4:B6"]))
    assert columns == {"text": list("abcde"), "label": ["x", "x", "x", "y", ""]}


def test_workbook_with_notes_sheet_selects_table(tmp_path):
    book = openpyxl.load_workbook(save_sheet(tmp_path / "x.xlsx", [["text"], ["a"], ["b"]]))
    book.create_sheet("Read me", 0).append(["These are our tickets."])
    book.save(tmp_path / "x.xlsx")
    assert read_columns(tmp_path / "x.xlsx") == {"text": ["a", "b"]}


def test_sheet_cells_keep_full_values(tmp_path):
    values = [
        1.234e-11,
        1234567.891234567,
        3,
        True,
        date(2024, 3, 1),
        time(9, 30),
        timedelta(hours=30),
        "007",
    ]
    path = save_sheet(tmp_path / "x.xlsx", [["text", "value"], *(["a", v] for v in values)])
    assert read_columns(path)["value"] == [
        "1.234e-11",
        "1234567.891234567",
        "3",
        "true",
        "2024-03-01",
        "09:30:00",
        "30:00:00",
        "007",
    ]


def test_workbook_with_two_tables_requires_sheet_option(tmp_path):
    content = make_workbook(old=[["text", "label"], ["x", "y"]], new=SHEET)
    with pytest.raises(InputError, match="--sheet"):
        read_corpus(tmp_path / "x.xlsx", content)
    assert read_corpus(tmp_path / "x.xlsx", sheet="new")[0] == ["a, b", "c"]


def test_distant_cell_raises_unless_only_styled(tmp_path):
    book = openpyxl.load_workbook(io.BytesIO(make_workbook(data=SHEET)))
    book["data"]["XFD1048576"].number_format = "0.00"
    book.save(tmp_path / "x.xlsx")
    assert read_corpus(tmp_path / "x.xlsx")[0] == ["a, b", "c"]
    book["data"]["XFD1048576"] = "stray"
    book.save(tmp_path / "x.xlsx")
    with pytest.raises(InputError, match="stray cell"):
        read_corpus(tmp_path / "x.xlsx")


@pytest.mark.parametrize("dimension", [b"", b'<dimension ref="A1:B2"/>'])
def test_distant_cell_without_true_dimension_raises(tmp_path, dimension):
    book, content = openpyxl.Workbook(), io.BytesIO()
    book.active["A1"], book.active["XFD1048576"] = "text", "stray"
    book.save(content)
    with zipfile.ZipFile(content) as source, zipfile.ZipFile(tmp_path / "x.xlsx", "w") as target:
        for name in source.namelist():
            target.writestr(name, re.sub(rb"<dimension[^>]*>", dimension, source.read(name)))
    with pytest.raises(InputError, match="stray cell"):
        read_columns(tmp_path / "x.xlsx")


def test_single_column_sheet_keeps_empty_rows(tmp_path):
    path = save_sheet(tmp_path / "x.xlsx", [["text"], ["a"], [], ["b"]])
    assert read_columns(path) == {"text": ["a", "", "b"]}
