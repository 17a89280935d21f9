import textwrap

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from longfold.text.columns import as_texts, decode_text
from longfold.text.passages import MAX_BYTES, split_passages

CLAUSES = [
    "1. Term. This lease runs for three years from the day on which both parties have signed it.",
    "2.1 The tenant shall pay rent under Sec. 4 to the account named in writing by Acme Inc. "
    "Holdings, a U.S. Corporation, e.g. by transfer, at 2.5 times the index, less fees etc. and "
    "taxes.",
    '(a) Neither party may assign this lease, or any right under it, without "written consent."',
    "Is the deposit returned when the tenant leaves before the end of the agreed period, or not?",
]


def split_text(text):
    return [text[start:end] for start, end in split_passages(as_texts([text])).spans.tolist()]


@pytest.mark.parametrize("separator", [" ", "\n", "\r\n", "\n\n", "\u00a0 "])
def test_split_passages_numbered_clauses_and_abbreviations_stay_whole(separator):
    assert split_text(separator.join(CLAUSES)) == CLAUSES


@pytest.mark.parametrize("width", [55, 72, 80, 100])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_split_passages_hard_wrapped_text_gives_same_passages(width, newline):
    text = newline.join(textwrap.wrap(" ".join(CLAUSES), width))
    assert [" ".join(passage.split()) for passage in split_text(text)] == CLAUSES


def test_split_passages_heading_joins_next_sentence():
    text = f"{CLAUSES[0]}\n\nASSIGNMENT\n\n{CLAUSES[2]}"
    assert split_text(text) == [CLAUSES[0], f"ASSIGNMENT\n\n{CLAUSES[2]}"]


def test_split_passages_short_paragraph_is_own_passage():
    paragraph = "The laws of Ohio govern this lease and its annexes."
    assert split_text(f"{paragraph}\n{CLAUSES[0]}") == [paragraph, CLAUSES[0]]


@pytest.mark.parametrize("marker", ["agent:", "Speaker 2:", "-", "\u2022", "(b)", "12."])
def test_split_passages_unpunctuated_items_end_at_line_breaks(marker):
    lines = [f"{marker} " + "so we will call you back about the order " * 2 + "today"] * 3
    assert split_text("\n".join(lines)) == lines


def test_split_passages_unpunctuated_transcript_is_chunked_between_words():
    passages = split_text("well the parcel never came " * 400)
    assert all(200 <= len(passage) <= 800 for passage in passages)
    assert " ".join(passages).split() == ["well", "the", "parcel", "never", "came"] * 400


def test_split_passages_long_list_is_chunked_at_semicolons():
    passages = split_text("to keep the roof, the walls and the windows in good repair; " * 40)
    assert len(passages) > 1
    assert all(passage.endswith("repair;") for passage in passages)


def test_split_passages_unspaced_script_ends_at_wide_stops():
    sentence = "「" + "本契約は締結の日から三年間有効とする" * 2 + "。」"
    assert split_text(sentence * 3) == [sentence] * 3


PIECES = st.sampled_from(
    [*'aZ1.\n \u00a0\u2028)"é語。😀;', "word " * 30, "語" * 500, "x" * 1300, " " * 900, ". " * 60]
)


@given(st.lists(st.lists(PIECES, max_size=25).map("".join), min_size=1, max_size=4))
def test_split_passages_any_text_is_covered_within_length_limit(texts):
    documents = as_texts(texts)
    passages = split_passages(documents)
    lengths = np.diff(passages.byte_spans)
    assert ((lengths > 0) & (lengths <= MAX_BYTES)).all()
    parts = [[] for _ in texts]
    for index, document in enumerate(passages.document_indices):
        part = texts[document][slice(*passages.spans[index])]
        assert part == part.strip() == decode_text(passages.texts, index).strip()
        assert part.encode() == documents.data[slice(*passages.byte_spans[index])].tobytes()
        parts[document].append(part)
    for text, document_parts in zip(texts, parts, strict=True):
        assert document_parts == split_text(text)
        assert "".join("".join(document_parts).split()) == "".join(text.split())
