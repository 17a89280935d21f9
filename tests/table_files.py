"""Small tables, and functions that write and read them, for the tests of the readers."""

import io

import openpyxl

from longfold.data.labelled import read_labelled
from longfold.data.options import ReadOptions
from longfold.data.sources import open_table
from longfold.text.columns import decode_text

REVIEWS = [f"The parcel number {number} came very late again" for number in range(6)]
TOPICS = ["late", "lost"] * 3
ROWS = [[str(number), *row] for number, row in enumerate(zip(REVIEWS, TOPICS, strict=True))]
COLUMNS = dict(zip(["id", "review", "topic"], map(list, zip(*ROWS, strict=True)), strict=True))
SHEET = [[], [" Text", "LABEL"], ["a, b", 3.0], [], ["c", "4"]]


def format_rows(separator=",", rows=ROWS):
    return "".join(separator.join(row) + "\n" for row in rows)


def make_workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def write_content(path, content):
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return str(path)


def read_columns(path, content=None, **options):
    return open_table([write_content(path, content)], ReadOptions(**options)).read_all()


def read_corpus(path, content=None, **options):
    corpus = read_labelled([write_content(path, content)], ReadOptions(**options))
    return [decode_text(corpus.texts, row) for row in range(len(corpus.texts))], corpus.labels
