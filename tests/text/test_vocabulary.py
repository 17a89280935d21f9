from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from longfold.text.columns import as_texts
from longfold.text.tokenizer import tokenize
from longfold.text.vocabulary import MAX_COUNT, UNIGRAM_KEY_COUNT, KeyCounter, Vocabulary


def count_features(words, min_count, stems):
    tokens = tokenize(as_texts([" ".join(words)]), 8, 60, stems=stems)
    vocabulary = Vocabulary.from_batches([tokens], min_count)
    counts = sorted(vocabulary.count_features(vocabulary.look_up(tokens)).data & MAX_COUNT)
    assert len(Vocabulary.from_state_dict(vocabulary.state_dict())) == len(counts)
    return counts


@given(st.lists(st.sampled_from("abcde"), max_size=50), st.integers(1, 3))
def test_count_features_without_stems_counts_words_and_bigrams(words, min_count):
    counts = Counter([*words, *zip([None, *words], words, strict=False)]).values()
    expected = sorted(count for count in counts if count >= min_count)
    assert count_features(words, min_count, stems=False) == expected


@given(st.lists(st.sampled_from(["ab", "walker", "walked", "日", "本"]), max_size=50))
def test_count_features_with_stems_adds_stems_and_unspaced_trigrams(words):
    stems = [word[:5] for word in words]
    expected = Counter([*stems, *zip([None, *words], words, strict=False)])
    expected.update(word for word in words if word not in stems)
    trigrams = zip([None, None, *stems], [None, *stems], stems, strict=False)
    expected.update(trigram for trigram in trigrams if not trigram[2].isascii())
    assert count_features(words, 1, stems=True) == sorted(expected.values())


@pytest.mark.parametrize(("min_count", "min_bigrams"), [(1, 1), (2, 7), (3, 6)])
def test_key_counter_selects_keys_that_reach_their_minimum(min_count, min_bigrams):
    rng = np.random.default_rng(0)
    keys = UNIGRAM_KEY_COUNT + np.arange(-200, 200)
    counts = rng.integers(0, 20, len(keys))
    occurrences = rng.permutation(keys.repeat(counts)).astype(np.uint32)
    counter = KeyCounter()
    for batch in np.array_split(occurrences, 3):
        counter.add_keys(batch)
    vocabulary = Vocabulary(counter.select_keys(min_count, min_bigrams))
    expected = keys[counts >= np.where(keys < UNIGRAM_KEY_COUNT, min_count, min_bigrams)]
    np.testing.assert_array_equal(vocabulary.keys(), expected)
