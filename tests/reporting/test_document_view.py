import numpy as np
import pytest

from longfold.model.explanation import Explanation, Passage
from longfold.reporting.document_view import build_evidence_view


@pytest.mark.parametrize("passage_count", [2, 50, 1000])
def test_build_evidence_view_minimap_has_strongest_passage_of_each_part(passage_count):
    rng, text = np.random.default_rng(0), "a" * 12_000
    starts = np.append(0, np.sort(rng.choice(np.arange(1, 12_000), passage_count - 1, False)))
    columns = starts.tolist(), [*starts[1:].tolist(), 12_000], rng.integers(-9, 9, passage_count)
    passages = [Passage("", *values) for values in zip(*columns, strict=True)]
    view = build_evidence_view(text, Explanation("a", 1.0, "a", 0.0, 0.0, passages, []), 500)
    expected = []
    for start in range(0, 12_000, 100):
        overlapping = (p for p in passages if p.start < start + 100 and p.end > start)
        strongest = max(overlapping, key=lambda passage: abs(passage.weight))
        expected.append((strongest.start, strongest.weight))
    assert view["evidence"]["minimap"] == expected
