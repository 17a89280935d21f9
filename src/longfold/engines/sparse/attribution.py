"""Exact attribution of a `fast` score to tokens.

Every stage is linear once the norms and the highest and lowest segments are known. A feature's
contribution is shared equally between its occurrences, and an n-gram's between its tokens.
"""

import numpy as np

from longfold.engines.sparse.pooling import (
    POSITIONAL,
    LinearModel,
    compute_inverse_norm,
    compute_segment_weights,
)
from longfold.ragged import Array, get_position_ids
from longfold.system.jit import compile_kernel
from longfold.text.tokenizer import TokenizedDocuments
from longfold.text.tokenizer_kernel import UNSPACED_BIT
from longfold.text.vocabulary import COUNT_BITS, MAX_COUNT, SUBLINEAR_TF, get_keys_per_token

_UNKNOWN_BIGRAM_PMI = -100.0  # lower than that of any known bigram


@compile_kernel
def _add_contributions(
    ids: Array, offsets: Array, table: Array, gradients: Array, floor: float, contributions: Array
) -> None:
    """Add each occurrence's product with its segment's gradient, over the segment's norm."""
    for segment in range(len(offsets) - 1):
        squared_norm = 0.0
        for index in range(offsets[segment], offsets[segment + 1]):
            squared_norm += table[ids[index], 0]
        inverse_norm = compute_inverse_norm(squared_norm, floor)
        for index in range(offsets[segment], offsets[segment + 1]):
            for output in range(gradients.shape[1]):
                weight = table[ids[index], 1 + output] * gradients[segment, output]
                contributions[index] += weight * inverse_norm


def _compute_segment_gradients(
    linear: LinearModel, features: TokenizedDocuments, pool_gradient: Array
) -> Array:
    """Return `[segments, outputs]`: the gradient with respect to each segment's scores."""
    scores, outputs = linear.score_segments(features), np.arange(linear.output_count)
    weights = compute_segment_weights(features, linear.table[:, 0], linear.segment_norm_floor)
    gradients: Array = weights @ pool_gradient[POSITIONAL]
    gradients[scores.argmax(axis=0), outputs] += pool_gradient[-2]
    gradients[scores.argmin(axis=0), outputs] += pool_gradient[-1]
    return gradients


def _attribute_occurrences(
    linear: LinearModel, features: TokenizedDocuments, pool_gradient: Array
) -> Array:
    table, offsets = linear.table, features.segments.offsets
    ids = features.segments.data >> COUNT_BITS
    distinct_ids, inverse, counts = np.unique(ids, return_inverse=True, return_counts=True)
    rows, values = table[distinct_ids], SUBLINEAR_TF[counts.clip(max=MAX_COUNT)].astype(float)
    norm = np.sqrt((values**2 * rows[:, 0]).sum() + 1e-12)
    by_feature = np.einsum("fk,k->f", rows[:, 1:], pool_gradient[0]) * values / counts / norm
    contributions: Array = by_feature[inverse]
    if len(pool_gradient) > 1:
        gradients = _compute_segment_gradients(linear, features, pool_gradient)
        _add_contributions(ids, offsets, table, gradients, linear.segment_norm_floor, contributions)
    return contributions


def attribute_tokens(
    linear: LinearModel,
    tokens: TokenizedDocuments,
    features: TokenizedDocuments,
    pool_gradient: Array,
) -> Array:
    """Return what each token of one document adds to `(pool_gradient * pools).sum()`.

    `features` includes the unknown keys. The biases are not attributed.
    """
    weights = np.zeros(len(tokens.segments.data))
    if not len(weights):
        return weights
    by_key = _attribute_occurrences(linear, features, pool_gradient.astype(float))
    positions = get_position_ids(tokens.segments.lengths)
    for key, contributions in enumerate(by_key.reshape(len(weights), -1).T):
        earlier_count = np.minimum(positions, key)
        if key == 2 and tokens.stems is not None:  # a trigram, or else a whole word
            earlier_count *= tokens.stems >= UNSPACED_BIT
        shares = contributions / (1 + earlier_count)
        for distance in range(key + 1):
            later_shares = (shares * (earlier_count >= distance))[distance:]
            weights[: len(later_shares)] += later_shares
    return weights


def compute_bigram_pmi(
    linear: LinearModel,
    tokens: TokenizedDocuments,
    features: TokenizedDocuments,
    pair_weight: float,
) -> Array:
    """Return each token's pointwise mutual information with the previous one, from the IDFs."""
    ids = features.segments.data.reshape(-1, get_keys_per_token(tokens)) >> COUNT_BITS
    unigram, bigram = np.sqrt(linear.table[ids[:, :2], 0]).T
    pmi = unigram + np.roll(unigram, 1) - bigram / pair_weight
    pmi = np.where(bigram > 0, pmi, _UNKNOWN_BIGRAM_PMI)
    pmi[tokens.segments.offsets[:-1]] = -np.inf
    return pmi
