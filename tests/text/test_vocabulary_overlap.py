import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from longfold.text.columns import as_texts
from longfold.text.tokenizer import tokenize
from longfold.text.vocabulary import Vocabulary
from longfold.text.vocabulary_overlap import build_reference_vocabulary, compute_text_overlap

TEXTS = st.lists(st.sampled_from("abcdefgh"), max_size=6).map(" ".join)


def build_vocabulary(texts):
    return Vocabulary.from_batches([tokenize(as_texts(texts), 8, 60, stems=True)], 1)


def test_compute_text_overlap_returns_length_fraction_and_counts():
    overlap = compute_text_overlap(
        build_vocabulary(["red wine"]), as_texts(["red wine red bonnet", "", "blue"])
    )
    assert overlap.tolist() == [[4, 5 / 9, 4, 9], [0, 0, 0, 0], [1, 0, 0, 2]]


@given(st.lists(st.tuples(TEXTS, st.integers(0, 3)), min_size=1, max_size=8))
def test_build_reference_vocabulary_overlap_leaves_out_each_group(documents):
    texts, group_ids = zip(*documents, strict=True)
    _, overlap = build_reference_vocabulary(as_texts(texts), np.array(group_ids), seed=0)
    expected = []
    for text, group_id in documents:
        others = [other for other, other_group_id in documents if other_group_id != group_id]
        expected.append(compute_text_overlap(build_vocabulary(["", *others]), as_texts([text]))[0])
    assert sorted(overlap.round(6).tolist()) == sorted(np.round(expected, 6).tolist())
