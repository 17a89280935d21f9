import codecs
import gzip
import io

import pandas as pd
import pyarrow as pa
import pytest
from table_files import (
    COLUMNS,
    SHEET,
    format_rows,
    make_workbook,
    read_columns,
    read_corpus,
)

from longfold import InputError


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
    ],
)
@pytest.mark.parametrize(
    ("name", "content"), [("x.csv", "text\né\n"), ("x.jsonl", '{"text": "é"}')]
)
def test_byte_order_mark_overrides_encoding_option(tmp_path, mark, encoding, name, content):
    columns = read_columns(tmp_path / name, mark + content.encode(encoding), encoding="cp1252")
    assert columns == {"text": ["é"]}


@pytest.mark.parametrize(
    ("cells", "encoding", "advice"),
    [
        (b"a\ncaf\xe9", "utf-8", "--encoding cp1252"),
        (b"caf\xe9\n\x81", "cp1252", "--encoding latin-1"),
        (b"a\n\xe2\x80\x9d", "cp1252", "--encoding utf-8"),
        (b"\xc3\xa9\n\xe9\n\xc3\xa9", "utf-8", "Correct that line"),
    ],
)
def test_invalid_byte_raises_with_line_and_working_advice(tmp_path, cells, encoding, advice):
    with pytest.raises(InputError, match=f"line 3.*{advice}"):
        read_columns(tmp_path / "x.csv", b"text\n" + cells, encoding=encoding)
    if advice.startswith("--encoding"):
        assert len(read_columns(tmp_path / "x.csv", encoding=advice.split()[1])["text"]) == 2


def test_utf_16_without_mark_raises_with_advice(tmp_path):
    with pytest.raises(InputError, match="--encoding utf-16-le"):
        read_columns(tmp_path / "x.csv", "text\né\n".encode("utf-16-le"))
    assert read_columns(tmp_path / "x.csv", encoding="utf-16-le") == {"text": ["é"]}


def test_piped_json_is_detected(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b'{"text": "a", "id": 1}')))
    assert read_columns("-") == {"text": ["a"], "id": [1]}


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_pipe_with_format_option_is_read(tmp_path, monkeypatch, suffix):

    writer = {"csv": "to_csv", "xlsx": "to_excel", "parquet": "to_parquet"}[suffix]
    getattr(pd.DataFrame(COLUMNS), writer)(tmp_path / f"x.{suffix}", index=False)
    with (tmp_path / f"x.{suffix}").open() as file:
        monkeypatch.setattr("sys.stdin", file)
        assert read_columns("-", format=suffix) == COLUMNS


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("x.csv", "text,label\n" + "a" * 2000 + ",x", "over the limit"),
        ("x.csv", 'text,label\n"' + "a\n" * 1000 + '",x', "over the limit"),
        ("x.csv.gz", gzip.compress(b"text,label\n" + b"a,x\n" * 500_000, mtime=0), "expands over"),
        ("x.xlsx", make_workbook(data=SHEET), "expanded"),
    ],
    ids=["line", "cell", "gzip", "xlsx"],
)
def test_file_over_limit_raises(tmp_path, monkeypatch, name, content, cause):
    monkeypatch.setattr("longfold.system.limits.MAX_DOCUMENT_BYTES", 1000)
    monkeypatch.setattr("longfold.system.limits.MAX_OFFICE_XML_BYTES", 1000)
    with pytest.raises(InputError, match=cause):
        read_corpus(tmp_path / name, content)


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
def test_invalid_byte_beyond_first_chunk_raises_with_line(tmp_path, line_end):
    content = line_end.join([b"text", *[b"some words"] * 5000, b"caf\xe9", b"more"])
    with pytest.raises(InputError, match="line 5002 "):
        read_columns(tmp_path / "x.csv", content)


@pytest.mark.parametrize("suffix", ["gz", "zst", "bz2"])
def test_compressed_file_is_read_unless_truncated(tmp_path, suffix):
    path = tmp_path / f"x.csv.{suffix}"
    with pa.output_stream(path) as stream:
        stream.write(("id,review,topic\n" + format_rows()).encode())
    assert read_columns(path) == COLUMNS
    with pytest.raises(InputError, match="is not a whole"):
        read_columns(path, path.read_bytes()[:-6])
