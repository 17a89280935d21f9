import csv
import gzip
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from table_files import COLUMNS, ROWS, format_rows, read_columns, read_corpus

from longfold import InputError
from longfold.data.formats import delimited
from longfold.data.options import ReadOptions
from longfold.data.stream import open_documents

CELLS = st.text(st.sampled_from("ab é語 ,;|\t\"'\n\r\\#="), max_size=12)


@settings(max_examples=150)
@given(
    rows=st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=12),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    above=st.sampled_from([[], [[]], [["Tickets"]], [["Tickets", "", "2024-01-01"], ["", "", ""]]]),
    padding=st.integers(0, 2),
    stated=st.booleans(),
    gaps=st.booleans(),
    name=st.sampled_from(["x.csv", "x.csv.gz", "x.txt"]),
)
def test_open_table_any_dialect_round_trips(
    tmp_path_factory,
    rows,
    separator,
    quoting,
    line_end,
    encoding,
    above,
    padding,
    stated,
    gaps,
    name,
):
    def format_line(cells):
        text = io.StringIO()
        csv.writer(text, delimiter=separator, quoting=quoting).writerow(cells)
        return text.getvalue().removesuffix("\r\n") + line_end

    table = [["Sum, EUR", "text", "note"], *([str(n), *row] for n, row in enumerate(rows))]
    body = [
        format_line(row + [""] * padding) + format_line([""] * (3 + padding)) * gaps
        for row in table
    ]
    content = "".join([f"sep={separator}{line_end}" * stated, *map(format_line, above), *body])
    path = tmp_path_factory.getbasetemp() / name
    encoded = content.encode(encoding)
    path.write_bytes(gzip.compress(encoded) if name.endswith(".gz") else encoded)
    expected = {name: cells for name, *cells in zip(*table, strict=True)}
    assert read_columns(path) == expected


@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\ufeff")), min_size=1),
    st.sampled_from(",;\t"),
)
def test_read_labelled_any_cell_round_trips(tmp_path_factory, texts, separator):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows(
            [["text", "label"], *([t, 1] for t in texts)]
        )
    assert read_corpus(path)[0] == texts


@pytest.mark.parametrize(
    ("name", "separator", "names"),
    [
        ("x.csv", ";", ["Sum, EUR", "Review, in full", "topic"]),
        ("x.tsv", "\t", ["a;b", "c,d|e", "f"]),
        ("x.csv", ",", ["#", "What would you like to tell us about your delivery?", "Topic"]),
        ("x.txt", "\t", ["id", "review", "topic"]),
        ("x.tsv", ";", ["id", "review", "topic"]),
        ("x.csv", ", ", ["id", "review", "topic"]),
    ],
)
def test_dialect_with_separators_in_names_is_detected(tmp_path, name, separator, names):
    columns = read_columns(tmp_path / name, format_rows(separator, [names, *ROWS]))
    assert columns == dict(zip(names, COLUMNS.values(), strict=True))


@pytest.mark.parametrize("separator", "\t,;")
def test_stray_quotes_raise_with_line(tmp_path, separator):
    rows = [["label", "text"], ["a", "one"], ["b", '"two'], ["a", "three"], ["b", 'a 15"']]
    (path := tmp_path / "x.csv").write_text(format_rows(separator, rows))
    with pytest.raises(InputError, match="line 3: a quote opens"):
        read_columns(path)
    assert read_columns(path, no_quotes=True)["text"] == ["one", '"two', "three", 'a 15"']


def test_single_column_is_not_split(tmp_path):
    texts = [f"text {number}" for number in range(200)] + ["a, b; c\td"]
    assert read_columns(tmp_path / "x.csv", "\n".join(["text", *texts])) == {"text": texts}


def test_quoted_multiline_cell_is_one_cell(tmp_path):
    content = 'text,label\n"Hello, Ann\nThanks",a\nBye,b\n'
    assert read_columns(tmp_path / "x.csv", content)["text"] == ["Hello, Ann\nThanks", "Bye"]


@pytest.mark.parametrize(
    "content",
    [
        "Dear team,\nmy invoice is late, again.\nThanks, Ann\n",
        "Well, hello\nYes, hello\nNo, goodbye\n",
        "\tAn indented paragraph.\n\tAnd another.\n\tAnd a third.\n",
        "Agent\tHow can I help you\nCaller\tMy parcel is late\nAgent\tI am sorry about that\n",
    ],
)
def test_txt_with_prose_is_one_document(tmp_path, content):
    assert len(read_columns(tmp_path / "x.txt", content)["path"]) == 1


def test_txt_table_with_format_documents_is_one_document(tmp_path):
    content = "id\ttext\n1\ta\n"
    assert read_columns(tmp_path / "x.txt", content)["text"] == ["a"]
    assert read_columns(tmp_path / "x.txt", format="documents")["text"][0].startswith("id")


def test_txt_with_huge_lines_skips_dialect_detection(tmp_path, monkeypatch):
    huge = "It came late, again. " * 60_000
    table = read_columns(tmp_path / "table.txt", f"text\tlabel\n{huge}\tlate\n{huge}\tlost\n")
    assert table["label"] == ["late", "lost"]
    monkeypatch.delattr(delimited, "_detect_dialect")
    assert read_columns(tmp_path / "one.txt", f"A title\n{huge}")["text"] == [f"A title\n{huge}"]


def test_read_labelled_no_quotes_and_encoding_are_applied(tmp_path):
    content = 'text\tlabel\n"Olé" he said\tx\n'.encode("cp1252")
    texts, _ = read_corpus(tmp_path / "x.tsv", content, encoding="cp1252", no_quotes=True)
    assert texts == ['"Olé" he said']


def test_large_file_is_read_in_batches(tmp_path):
    (tmp_path / "x.csv").write_text("text\n" + ("word " * 1_000_000 + "\n") * 9)
    sizes = [
        len(batch.texts)
        for batch in open_documents([str(tmp_path / "x.csv")], ReadOptions()).batches
    ]
    assert sum(sizes) == 9
    assert max(sizes) < 5


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("text\na\n\nb\n\n\n", ["a", "", "b"]),
        ("text\r\n\r\na\r\n \r\nb", ["", "a", " ", "b"]),
        ('text\na\n""\n', ["a", ""]),
        ("text,,\na,,\n,,\nb,,\n,,\n", ["a", "", "b"]),
        ("text\r\r\na\r\r\nb\r\r\n", ["a", "b"]),
    ],
)
def test_single_column_blank_line_keeps_its_row(tmp_path, content, expected):
    assert read_columns(tmp_path / "x.csv", content) == {"text": expected}


def test_short_row_without_unused_cell_is_padded(tmp_path):
    content = "text,label,note\na,x,checked\nb,y\n"
    assert read_corpus(tmp_path / "x.csv", content) == (["a", "b"], ["x", "y"])
    assert read_columns(tmp_path / "x.csv")["note"] == ["checked", ""]


@pytest.mark.parametrize(("header", "name"), [("text,label", "label"), ("label,text", "text")])
def test_short_row_without_used_cell_raises_with_line(tmp_path, header, name):
    with pytest.raises(InputError, match=f"line 3: the row ends before the column '{name}'"):
        read_corpus(tmp_path / "x.csv", f"{header}\na,b\nc\nd,e\n")


@pytest.mark.parametrize("plain_row_count", [0, 300])
def test_backslash_quotes_are_unescaped(tmp_path, plain_row_count):
    rows = "plain,x\n" * plain_row_count + '"say \\"hi\\", then",y\n"C:\\dir 15\\"",x\n'
    texts, labels = read_corpus(tmp_path / "x.csv", "text,label\n" + rows)
    assert (texts[-2:], labels[-2:]) == (['say "hi", then', 'C:\\dir 15"'], ["y", "x"])
    assert len(texts) == plain_row_count + 2


@pytest.mark.parametrize(("name", "separator"), [("x.tsv", "\t"), ("x.csv", ","), ("x.txt", " ")])
def test_r_row_names_become_a_column(tmp_path, name, separator):
    rows = [[f'"{cell}"' for cell in row] for row in [["review", "topic"], *ROWS]]
    columns = read_columns(tmp_path / name, format_rows(separator, rows))
    assert columns == dict(zip(["column_1", "review", "topic"], COLUMNS.values(), strict=True))


@pytest.mark.parametrize("second_header", ["", "label,text\n"])
def test_concatenated_files_with_marks_are_one_table(tmp_path, second_header):
    content = f'\ufefflabel,text\nx,a\n\ufeff{second_header}"x",b\n'
    assert read_columns(tmp_path / "x.csv", content) == {"label": ["x", "x"], "text": ["a", "b"]}


def test_multiline_header_without_rows_gives_no_rows(tmp_path):
    assert read_columns(tmp_path / "x.csv", 'text,"a\nb"\n') == {"text": [], "a\nb": []}
