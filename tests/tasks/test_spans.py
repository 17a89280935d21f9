import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score

from longfold import InputError
from longfold.tasks.spans import (
    EvidenceQuery,
    Span,
    encode_spans,
    find_relevant_passages,
    get_span_labels,
    make_passage_targets,
    parse_spans,
    summarize_evidence,
)
from longfold.text.columns import as_texts
from longfold.text.passages import split_passages

PASSAGE_SPANS = np.array([[0, 10], [11, 14], [15, 40], [42, 60]])
SPANS = st.lists(st.integers(0, 60), min_size=2, max_size=2, unique=True).map(sorted)


def test_parse_spans_mixed_cells_distinguish_none_from_empty():
    span = {"label": np.str_("a"), "start": np.int32(0), "end": 2, "text": "é😀"}
    span_lists = parse_spans([np.array([span, span]), [], None, np.nan], as_texts(["é😀"] * 4))
    assert span_lists == [[Span("a", 0, 2)] * 2, [], None, None]
    assert get_span_labels(span_lists) == [["a"], [], None, None]
    assert parse_spans(span_lists, as_texts(["é😀"] * 4)) == span_lists


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ([{"label": "a", "start": 0, "end": 3}], "within the 2 characters"),
        ([{"label": "a", "start": -1, "end": 1}], "start=-1"),
        ([{"label": "a", "start": 1, "end": 1}], "not a range"),
        ([{"start": 0, "end": 1}], "with a label"),
        ([{"label": "a", "start": 0.5, "end": 1}], "integer start"),
        ("a", "list of spans"),
    ],
)
def test_parse_spans_invalid_cell_raises_with_row(cell, message):
    with pytest.raises(InputError, match=f"Row 2 .*{message}"):
        parse_spans([None, cell], as_texts(["", "é😀"]))


def test_encode_spans_unknown_label_raises_with_row():
    with pytest.raises(InputError, match=r"Row 3 .*'c'"):
        encode_spans([None, [Span("a", 0, 1)], [Span("c", 0, 1)]], ["a", "b"])


@given(st.lists(SPANS, min_size=1, max_size=5))
def test_find_relevant_passages_matches_definition_on_character_sets(spans):
    marked = [set(range(*span)) for span in spans]
    expected = [
        2 * len(passage & set().union(*marked)) >= len(passage)
        or any(2 * len(passage & span) >= len(span) for span in marked)
        for passage in (set(range(*span)) for span in PASSAGE_SPANS)
    ]
    assert find_relevant_passages(PASSAGE_SPANS, np.array(spans)).tolist() == expected


def test_make_passage_targets_label_without_span_is_unsupervised():
    sentence = "Élan " * 20 + "ends. "
    passages = split_passages(as_texts([sentence * 2, "", sentence * 2]))
    span = Span("b", len(sentence) + 5, len(sentence) + 9)
    spans = encode_spans([None, None, [span]], ["a", "b"])
    y_true = np.array([[False, True], [False, False], [True, True]])
    targets, is_supervised = make_passage_targets(passages, spans, y_true)
    assert np.argwhere(targets).tolist() == [[3, 1]]
    assert is_supervised.tolist() == [[True, False], [True, True], [False, True]]


def test_summarize_evidence_matches_scikit_learn_average_precision():
    spans, scores = np.array([[0, 10], [45, 50]]), np.array([0.5, 0.9, 0.1, 0.3])
    miss = EvidenceQuery.from_scores(0, "b", spans, PASSAGE_SPANS, scores)
    hit = EvidenceQuery.from_scores(1, "a", spans[:1], PASSAGE_SPANS, -np.arange(4))
    assert (miss.top_span, miss.is_hit, hit.is_hit) == ([11, 14], False, True)
    expected = average_precision_score([1, 0, 0, 1], scores)
    metrics = summarize_evidence([miss, hit], ["a", "b", "c"])
    assert (metrics["queries"], metrics["hit_rate"]) == (2, 0.5)
    assert metrics["mean_average_precision"] == pytest.approx((expected + 1) / 2)
    assert [(row["label"], row["hit_rate"]) for row in metrics["per_label"]] == [("a", 1), ("b", 0)]
