import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from longfold.encoders.segment_encoder import TokensWithSpans
from longfold.engines import occlusion
from longfold.ragged import Ragged, lengths_to_offsets
from longfold.text.tokenizer import TokenizedDocuments


def sum_sequences(sequences):
    return np.add.reduceat(sequences.data, sequences.offsets[:-1])


@pytest.mark.parametrize("work", [1, 1 << 20])
@given(st.lists(st.integers(1, 4), min_size=1, max_size=40), st.integers(1, 9))
def test_occlusion_of_sum_weights_each_part_by_its_tokens(work, passages, segment):
    bounds = lengths_to_offsets(passages)
    values = np.arange(1.0, bounds[-1] + 1)
    segments = Ragged(values[:, None], np.append(np.arange(0, len(values), segment), len(values)))
    tokens = TokenizedDocuments(segments, np.array([0, len(segments)]))
    words = np.arange(len(values))[:, None] + [0, 1]
    passages = np.column_stack([bounds[:-1], bounds[1:]])
    located = TokensWithSpans(tokens, bounds, passages, np.arange(len(words) + 1), words)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(occlusion, "_MAX_WORK", work)
        evidence = occlusion.compute_occlusion_attributions(
            located, sum_sequences, lambda documents: sum_sequences(documents)[:, 0]
        )
    assert evidence.segment_weights.tolist() == [
        values[a:b].sum() for a, b in evidence.segment_spans
    ]
    assert evidence.segment_weights.sum() == values.sum()
    assert evidence.word_weights.tolist() == values[evidence.word_spans[:, 0]].tolist()
