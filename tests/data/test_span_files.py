import json

import pandas as pd
import pytest

from longfold import InputError
from longfold.data.labelled import read_labelled
from longfold.data.options import ReadOptions
from longfold.data.span_files import read_span_column, read_spans
from longfold.tasks.spans import Span
from longfold.text.columns import as_texts

TEXT = "  Café\r\nrent is\r\ndue now"
EMOJI_TEXT = "😀😀😀 no refund 😀 ever"
LABEL_STUDIO_VALUE = {"start": 8, "end": 20, "text": "rent is\\n\\ndue", "labels": ["rent"]}
RESULTS = [{"type": "choices", "value": {}}, {"type": "labels", "value": LABEL_STUDIO_VALUE}]


@pytest.mark.parametrize("serialize", [list, json.dumps, repr])
@pytest.mark.parametrize(
    "cell",
    [
        [{"label": "rent", "start": 8, "end": 20}],
        [[8, 20, "rent"]],
        [{"id": 4, "label": "rent", "start_offset": 8, "end_offset": 20}],
        [LABEL_STUDIO_VALUE],
        [{"result": RESULTS}, {"result": RESULTS, "was_cancelled": True}],
        [{"start": 8, "end": 20, "token_start": 1, "token_end": 3, "label": "rent"}],
    ],
)
def test_read_spans_every_export_gives_same_spans(cell, serialize):
    assert read_spans([serialize(cell)], as_texts([TEXT])) == [[Span("rent", 8, 20)]]


@pytest.mark.parametrize("name", ["label", "spans"])
@pytest.mark.parametrize("suffix", [".jsonl", ".csv"])
@pytest.mark.parametrize(
    "cell",
    [[{"label": "rent", "start": 8, "end": 20}], [[8, 20, "rent"]], [{"result": RESULTS}]],
)
def test_read_labelled_spans_without_labels_suggests_spans_option(tmp_path, name, suffix, cell):
    path = tmp_path / f"export{suffix}"
    records = [{"text": TEXT, name: spans, "answer": "accept"} for spans in ([], cell)]
    if suffix == ".csv":
        pd.DataFrame(records).to_csv(path, index=False)
    else:
        path.write_text("\n".join(map(json.dumps, records)))
    with pytest.raises(InputError, match=f"--spans {name}"):
        read_labelled([str(path)], ReadOptions())
    assert read_labelled([str(path)], ReadOptions(label=["answer"])).labels == ["accept"] * 2


def test_read_spans_empty_cells_are_unannotated_and_empty_lists_are_not():
    cells = [None, "", [{"result": [], "was_cancelled": True}], "[]", [{"result": []}]]
    assert read_spans(cells, as_texts([TEXT] * 5)) == [None, None, None, [], []]


@pytest.mark.parametrize("start", [4, 7])
def test_read_spans_quote_settles_offset_unit(start):
    cell = [{"start": start, "end": start + 9, "text": "no refund", "labels": ["a", "b"]}]
    assert read_spans([cell], as_texts([EMOJI_TEXT])) == [[Span("a", 4, 13), Span("b", 4, 13)]]


def test_read_spans_ambiguous_offsets_require_unit():
    cells, texts = [[[7, 16, "a"]]], as_texts([EMOJI_TEXT])
    with pytest.raises(InputError, match=r"Row 1 .*--span-offsets utf-16"):
        read_spans(cells, texts)
    assert read_spans(cells, texts, "utf-16") == [[Span("a", 4, 13)]]
    assert read_spans(cells, texts, "code-points") == [[Span("a", 7, 16)]]
    assert read_spans([[[0, 2, "a"]]], as_texts(["no 😀"])) == [[Span("a", 0, 2)]]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ([LABEL_STUDIO_VALUE | {"start": 6, "end": 18}], "quotes 'rent is"),
        ([LABEL_STUDIO_VALUE | {"start": "/p[1]/text()[1]"}], "must be integers"),
        ([[8, 99, "rent"]], "not a range within the 24 characters"),
        (["rent"], "not a span"),
        ("[[8, 20", "not a list of spans"),
    ],
)
def test_read_spans_invalid_cell_raises_with_row(cell, message):
    with pytest.raises(InputError, match=f"Row 2 .*{message}"):
        read_spans([None, cell], as_texts([TEXT] * 2))


def test_read_span_column_prodigy_declined_rows_are_unannotated(tmp_path):
    spans, path = [{"start": 8, "end": 12, "label": "rent"}], tmp_path / "prodigy.jsonl"
    records = ({"text": TEXT, "spans": spans, "answer": a} for a in ("accept", "reject", "ignore"))
    path.write_text("\n".join(map(json.dumps, records)))
    corpus = read_labelled(
        [str(path)], ReadOptions(), require_labels=False, extra_columns=["spans"]
    )
    assert corpus.labels == [None] * 3
    assert read_span_column(corpus, "spans", None) == [[Span("rent", 8, 12)], None, None]


def test_read_span_column_prodigy_with_label_column_skips_declined_rows(tmp_path):
    record = {"text": TEXT, "label": "rent", "spans": [{"start": 8, "end": 12, "label": "rent"}]}
    path = tmp_path / "prodigy.jsonl"
    path.write_text("\n".join(json.dumps(record | {"answer": a}) for a in ("accept", "reject")))
    corpus = read_labelled([str(path)], ReadOptions(), extra_columns=["spans"])
    assert read_span_column(corpus, "spans", None) == [[Span("rent", 8, 12)], None]
