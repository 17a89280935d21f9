"""Read one sheet of an Excel workbook."""

import io
import re
import zipfile
import zlib
from datetime import timedelta
from itertools import batched
from typing import Any

from longfold.data.formats.grid import find_layout
from longfold.data.formats.header import Record, count_filled, find_header, take_sample
from longfold.data.formats.input_file import InputFile
from longfold.data.formats.row_block import RowBlock
from longfold.data.options import ReadOptions
from longfold.data.tables import BATCH_ROWS, Table
from longfold.errors import InputError, format_values
from longfold.system import limits
from longfold.system.progress import log

_SHEET_PATH = re.compile(r"xl/worksheets/[^/]+\.xml")
_DISTANT_CELL = re.compile(rb' r="[A-Z](?:[A-Z]|\d{7})')  # Nearer cells cannot exceed the limit.
_FILLED_CELL = re.compile(rb' r="([A-Z]{1,3})(\d{1,9})"[^<>]*(?<!/)><[^/]')


def _count_spanned_cells(sheet_xml: bytes) -> int:
    """Return the area from A1 to the last filled row and column."""
    cells = _FILLED_CELL.findall(sheet_xml)
    last = max({column for column, _ in cells}, key=lambda name: (len(name), name), default=b"")
    width = sum((letter - ord("@")) * 26**power for power, letter in enumerate(last[::-1]))
    return int(width * max((int(row) for _, row in cells), default=0))


def _check_size(content: io.BytesIO, name: str) -> None:
    """calamine allocates every empty cell too, and aborts the process if it cannot.

    A sheet's `<dimension>` element is optional and may be wrong, so the cells are scanned.
    """
    limits.check_office_file(content)
    with zipfile.ZipFile(content) as archive:
        for xml in map(archive.read, filter(_SHEET_PATH.match, archive.namelist())):
            if _DISTANT_CELL.search(xml) and _count_spanned_cells(xml) > limits.MAX_SHEET_CELLS:
                raise InputError(
                    f"A sheet of {name} spans over {limits.MAX_SHEET_CELLS:,} cells, which is the "
                    "limit. Delete any stray cell far from the table, or save the table as CSV."
                )


def _format_cell(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, timedelta):  # Python would write 30 hours as "1 day, 6:00:00".
        hours, remainder = divmod(abs(value), timedelta(hours=1))
        sign = "-" if value < timedelta(0) else ""
        return sign + str(hours) + str(remainder).removeprefix("0")
    return str(getattr(value, "value", value))  # An error cell has a value such as #N/A.


def _read_records(sheet: Any) -> list[Record]:
    """Return the rows, with a vertically merged cell repeated in each non-empty row it spans."""
    top, left = sheet.start
    all_rows = (list(map(_format_cell, row)) for row in sheet.to_python(preserve_errors=True))
    rows = [cells if count_filled(cells) else [] for cells in all_rows]
    for (first, column), (last, _) in sheet.merged_cell_ranges:
        spanned = rows[first - top : last - top + 1] if first >= top else []
        if spanned and 0 <= column - left < len(spanned[0]):
            for cells in filter(None, spanned):
                cells[column - left] = spanned[0][column - left]
    return list(enumerate(rows, top + 1))


def _read_sheets(content: io.BytesIO, name: str, sheet_name: str | None) -> dict[str, list[Record]]:
    """Read the named sheet, or else each visible, non-empty one."""
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    content.seek(0)
    book = CalamineWorkbook.from_filelike(content)
    if sheet_name is not None and sheet_name not in book.sheet_names:
        raise InputError(
            f"{name} has no sheet {sheet_name!r}. It has {format_values(book.sheet_names)}."
        )
    visible = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    titles = visible if sheet_name is None else [sheet_name]
    sheets = [book.get_sheet_by_name(title, load_merged_cells=True) for title in titles]
    return {sheet.name: _read_records(sheet) for sheet in sheets if sheet.height}


def _select_sheet(sheets: dict[str, list[Record]], name: str, options: ReadOptions) -> list[Record]:
    """Of several sheets, return the longest if no other has an expected column name."""
    if len(sheets) < 2:
        return next(iter(sheets.values()), [])
    headers = {title: find_header(take_sample(rows), options) for title, rows in sheets.items()}
    expected = [title for title, header in headers.items() if header and header.has_expected_name]
    longest = max(sheets, key=lambda title: sum(bool(cells) for _, cells in sheets[title]))
    if expected != [longest]:
        raise InputError(f"{name} has the sheets {format_values(sheets)}. Choose one with --sheet.")
    log.info(f"Taking the sheet {longest!r} of {name}, from among {format_values(sheets)}.")
    return sheets[longest]


def open_excel(file: InputFile, format_name: str, options: ReadOptions) -> Table:
    from python_calamine import CalamineError

    with file.open_bytes() as stream:
        content = io.BytesIO(stream.read(10 * file.size))  # A zip file hardly compresses further.
    try:
        _check_size(content, file.name)
        sheets = _read_sheets(content, file.name, options.sheet)
    except (CalamineError, zipfile.BadZipFile, zlib.error) as error:
        detail = str(error).partition("\n")[0]
        raise InputError(
            f"{file.name} cannot be read as Excel: {detail}. Save it as .xlsx, with no password."
        ) from None
    records = _select_sheet(sheets, file.name, options)
    blocks = list(map(RowBlock.from_records, batched(records, BATCH_ROWS)))
    layout = find_layout(file.name, lambda: iter(blocks), options)
    return layout.make_table(format_name, lambda: iter(blocks))
