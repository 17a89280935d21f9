import numpy as np
import pytest

from longfold.text.columns import as_texts, decode_text
from longfold.text.repeated_passages import measure_repeated_fraction, remove_repeated_passages

FIRST, SECOND, SHARED = (f"{word} is repeated {'again and ' * 8}again.\n" for word in "ABC")


def test_remove_repeated_passages_keeps_them_in_first_group():
    texts = as_texts([FIRST + SHARED, "", SHARED + SECOND, SHARED, SHARED])
    distinct = remove_repeated_passages(texts, np.array([7, 1, 2, 3, 7]))
    expected = [FIRST + SHARED, "", SECOND, "", SHARED]
    assert [decode_text(distinct, row) for row in range(5)] == expected


@pytest.mark.parametrize(
    ("texts", "expected"), [([FIRST + SHARED, SHARED + SECOND], 0.25), ([""], 0)]
)
def test_measure_repeated_fraction_counts_later_copies(texts, expected):
    assert measure_repeated_fraction(as_texts(texts)) == expected
