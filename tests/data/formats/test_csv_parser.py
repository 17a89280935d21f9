import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from table_files import read_columns, read_corpus

from longfold import InputError
from longfold.data.formats import delimited, input_file
from longfold.data.formats.csv_parser import PADDING, Dialect, parse_rows
from longfold.data.formats.row_block import iter_records

PIECES = [*'a ,§¦"\\\n\r\0語', '""', "\r\n", "x" * 70]


def parse_with_csv_module(content, dialect, strict):
    quoting = csv.QUOTE_MINIMAL if dialect.has_quotes else csv.QUOTE_NONE
    reader = csv.reader(
        io.StringIO(content, newline=""),
        delimiter=dialect.separator,
        quoting=quoting,
        skipinitialspace=dialect.is_spaced,
        strict=strict,
    )
    line = 1
    for cells in reader:
        yield line, cells
        line = reader.line_num + 1


@settings(max_examples=500, deadline=None)
@given(
    content=st.lists(st.sampled_from(PIECES), max_size=30).map("".join),
    dialect=st.builds(
        Dialect, st.sampled_from(",§"), st.booleans(), st.booleans(), st.just(False), st.just(True)
    ),
)
def test_parse_rows_any_text_matches_csv_module(content, dialect):
    rows = parse_rows(memoryview(content.encode() + PADDING), True, dialect, 1)
    expected = list(parse_with_csv_module(content, dialect, strict=False))
    assert list(iter_records([rows.block])) == expected
    valid_rows = []
    try:
        valid_rows += parse_with_csv_module(content, dialect, strict=True)
    except csv.Error:
        assert rows.is_invalid[len(valid_rows)]
    assert not rows.is_invalid[: len(valid_rows)].any()


@pytest.fixture(params=[1, 2, 3, 7])
def small_blocks(request, monkeypatch):
    monkeypatch.setattr(input_file, "_CHUNK_BYTES", request.param)
    monkeypatch.setattr(delimited, "_SAMPLE_BYTES", request.param)
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", request.param)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_open_table_rows_across_blocks_are_intact(tmp_path, encoding):
    content = 'text,label\r\n"語😀 ""a""\r\nb",é\r\n\u3000,\r\n"c \\"d\\"",y\r\ntext,label\r\nz,'
    assert read_columns(tmp_path / "x.csv", content.encode(encoding)) == {
        "text": ['語😀 "a"\r\nb', 'c "d"', "z"],
        "label": ["é", "y", ""],
    }


@pytest.mark.usefixtures("small_blocks")
def test_open_table_blank_lines_across_blocks_keep_their_rows(tmp_path):
    content = "text\n" + "\n" * 9 + "a\n" + "\n" * 9 + "b\n" + "\n" * 9
    assert read_columns(tmp_path / "x.csv", content)["text"] == [*[""] * 9, "a", *[""] * 9, "b"]


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("last_row", ['"d,z', "d,z,extra", "d"])
def test_read_labelled_bad_row_in_later_block_raises_with_line(tmp_path, last_row):
    with pytest.raises(InputError, match="line 6: "):
        read_corpus(tmp_path / "x.csv", f'text,label\r\n"a\r\nb\r\n",x\r\nc,y\r\n{last_row}')
