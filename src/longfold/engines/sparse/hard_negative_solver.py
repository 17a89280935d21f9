"""One-versus-rest SVMs for rare classes, each at a cost proportional to its own documents.

A class uses only the features of its positives, and only the negatives nearest to them. The bias
is fixed beyond the margin, so all other documents are already classified correctly. The eight
lanes are those of `solver.py`, here with IDF times the first and third powers of the log-ratios.
"""

from collections.abc import Iterator

import numpy as np
from numpy import float32, uint64
from scipy.sparse import csr_array

from longfold.engines.sparse.solver import (
    FOLD_COUNT,
    MODEL_COUNT,
    SHUFFLE_BLOCK_ROWS,
    SvmSolver,
    allocate_state,
    run_dual_coordinate_descent,
)
from longfold.ragged import Array, Ragged
from longfold.system.jit import compile_kernel
from longfold.system.simd import LANE_COUNT, prefetch
from longfold.text.vocabulary import COUNT_BITS, MAX_COUNT, unpack_entry

FIXED_BIAS = -1.6
_MIN_NEGATIVES, _NEGATIVES_PER_POSITIVE = 15, 4
_POSTINGS_PER_NEGATIVE = 50  # the search budget
# These two apply to a class with one positive, and shrink by the cube root of the count.
_POSITIVE_COST = 6.0  # relative to a negative's
_MIN_WEIGHT = 0.14  # on a row of unit norm; smaller weights are pruned


@compile_kernel
def _collect_features(
    corpus: tuple[Array, Array, Array, Array],
    positives: Array,
    local_ids: Array,
    features: Array,
    sums: Array,
) -> int:
    """List the positives' `features` and return their number. `local_ids` counts them from 1.

    `sums[i]` gets, for each model, feature `i`'s document frequency and then its sum of squares.
    """
    (entries, offsets, inverse_norms, folds), count = corpus, 0
    for row in positives:
        for index in range(offsets[row], offsets[row + 1]):
            feature, value = unpack_entry(entries, index)
            if not local_ids[feature]:
                features[count] = feature
                local_ids[feature] = count = count + 1
                for lane in range(LANE_COUNT):
                    sums[count - 1, lane] = 0
            local_id, square = uint64(local_ids[feature] - 1), (value * inverse_norms[row]) ** 2
            for model in range(MODEL_COUNT):
                sums[local_id, model] += model != folds[row]
                sums[local_id, MODEL_COUNT + model] += square * (model != folds[row])
    return count


@compile_kernel
def _search_postings(
    postings: Array, offsets: Array, features: Array, query: Array, similarities: Array, hits: Array
) -> int:
    """Add each row's product with `query` to `similarities`. Return how many `hits` were new."""
    count = 0
    for query_index, feature in enumerate(features):
        for index in range(offsets[feature], offsets[feature + 1]):
            row, value = unpack_entry(postings, index)
            hits[count] = row
            count += similarities[uint64(row)] == 0
            similarities[uint64(row)] += query[query_index] * value
    return count


@compile_kernel
def _copy_submatrix(
    entries: Array, offsets: Array, rows: Array, local_ids: Array, copied: Array, new_offsets: Array
) -> None:
    """Copy `rows` with only the features that have `local_ids`, renumbered by them."""
    size = new_offsets[0] = 0
    for row_index, row in enumerate(rows):
        next_row = rows[min(row_index + 1, len(rows) - 1)]
        for index in range(offsets[next_row], offsets[next_row + 1], 16):  # one cache line
            prefetch(entries, index)
        for index in range(offsets[row], offsets[row + 1]):
            entry = entries[uint64(index)]
            local_id = local_ids[uint64(entry >> COUNT_BITS)]
            copied[uint64(size)] = local_id - 1 << COUNT_BITS | entry & MAX_COUNT
            size += local_id > 0
        new_offsets[row_index + 1] = size


@compile_kernel
def _initialize_local_state(
    features: Array,
    sums: Array,
    idf_squared: Array,
    inverse_rates: Array,
    positive_counts: Array,
    state: Array,
    lane_scales: Array,
) -> None:
    """Zero the weights, and write scales under which the positives have a mean norm of one."""
    for index, feature in enumerate(features):
        rate = ratio = float32(0)
        for model in range(MODEL_COUNT):
            if sums[index, model] / positive_counts[model] != rate:  # Logarithms are slow.
                rate = sums[index, model] / positive_counts[model]
                ratio = np.log(float32(1) + rate * inverse_rates[feature]) if rate else float32(0)
            for lane, scale in ((model, ratio), (MODEL_COUNT + model, ratio * ratio * ratio)):
                state[index, lane] = 0
                state[index, LANE_COUNT + lane] = idf_squared[feature] * scale
                lane_scales[lane] += idf_squared[feature] * scale * sums[index, MODEL_COUNT + model]
    for lane in range(LANE_COUNT):
        lane_scales[lane] = positive_counts[lane % MODEL_COUNT] / max(lane_scales[lane], 1e-9)


def _transpose_rows(rows: Ragged, feature_count: int) -> Ragged:
    """Return each feature's postings: entries that hold a row index and a count."""
    counts, features = rows.data.astype(np.uint8), (rows.data >> COUNT_BITS).view(np.int32)
    offsets = rows.offsets.astype(np.int32 if len(counts) < 2**31 else np.int64)
    columns = csr_array((counts, features, offsets), (len(rows), feature_count)).tocsc()
    postings = columns.indices.astype(np.uint32) << COUNT_BITS | columns.data
    return Ragged(postings, columns.indptr.astype(np.int64))


class HardNegativeSolver:
    """Fits sparse SVMs on the rows of `solver`. Negatives come from its first block of rows."""

    def __init__(self, solver: SvmSolver, sample_weight: Array) -> None:
        rows, settings = solver.rows, solver.settings
        self._solver, self._sample_weight = solver, sample_weight.astype(float32).clip(1e-30)
        first_block = rows.get_slice(slice(0, SHUFFLE_BLOCK_ROWS))
        self._postings = _transpose_rows(first_block, solver.feature_count)
        self._shuffle_keys = np.random.default_rng(solver.seed).random(len(rows))
        self._inverse_rates = len(rows) / (1 + solver.frequencies)
        costs = np.array([[settings.idf_cost], [settings.ratio_cost]], float32)
        self._regularization = np.tile(0.5 / costs, (2, 1, MODEL_COUNT))  # [class, scale, model]

    def _mine_negatives(
        self, positives: Array, features: Array, sums: Array, similarities: Array
    ) -> Array:
        """Return the rows nearest to the positives, searching the most informative features."""
        count, solver = _MIN_NEGATIVES + _NEGATIVES_PER_POSITIVE * len(positives), self._solver
        idf_squared, costs = solver.idf_squared[features], solver.frequencies[features]
        importance = sums[:, FOLD_COUNT] * sums[:, MODEL_COUNT + FOLD_COUNT] * idf_squared
        order = (-importance / np.sqrt(costs)).argsort()
        order = order[: costs[order].cumsum().searchsorted(_POSTINGS_PER_NEGATIVE * count) + 1]
        query = features[order], np.sqrt(importance[order] * idf_squared[order])
        hits, postings = np.empty(len(similarities) + 1, int), self._postings
        similarities[positives] = 1  # Only rows that start from zero become hits.
        hits = hits[: _search_postings(postings.data, postings.offsets, *query, similarities, hits)]
        cosines = similarities[hits] * solver.inverse_norms[hits]
        similarities[hits] = similarities[positives] = 0
        return hits if len(hits) <= count else hits[np.argpartition(-cosines, count)[:count]]

    def _solve_subproblem(
        self, rows: Array, positive_count: int, local_ids: Array, features: Array, sums: Array
    ) -> Array:
        """Return `[models, len(features)]`, fitted on `rows`, which start with the positives."""
        solver, corpus = self._solver, self._solver.rows
        entries = np.empty((corpus.offsets[rows + 1] - corpus.offsets[rows]).sum() + 1, np.uint32)
        offsets, folds = np.empty(len(rows) + 1, np.int64), solver.folds[rows]
        _copy_submatrix(corpus.data, corpus.offsets, rows, local_ids, entries, offsets)

        counts = positive_count - np.bincount(folds[:positive_count], minlength=MODEL_COUNT)
        counts = np.maximum(counts, 1).astype(float32)
        state, lane_scales = allocate_state(len(features)), np.zeros(LANE_COUNT, float32)
        _initialize_local_state(
            features, sums, solver.idf_squared, self._inverse_rates, counts, state, lane_scales
        )
        regularization = self._regularization.copy()
        regularization[1] *= np.cbrt(counts) / _POSITIVE_COST

        # Positives go first: until then, every negative is beyond the margin.
        shuffled = self._shuffle_keys[rows].argsort()
        order = np.concatenate([np.arange(positive_count), *[shuffled] * solver.settings.passes])
        labels = np.arange(len(rows)) < positive_count, self._sample_weight[rows]
        problem = entries[: offsets[-1]], offsets, solver.inverse_norms[rows], folds, *labels
        duals, is_shrunk = np.zeros((len(rows), LANE_COUNT), float32), np.zeros(len(rows), bool)
        variables = state, np.full(LANE_COUNT, FIXED_BIAS, float32), duals, is_shrunk
        run_dual_coordinate_descent(
            problem, order, regularization.reshape(2, -1), lane_scales, 0.0, 1.0, variables
        )
        return solver.get_weights(state)

    def solve_classes(self, classes: Ragged) -> Iterator[list[tuple[Array, Array]]]:
        """For each sequence of positive rows, yield each model's features and their weights."""
        solver, size = self._solver, self._solver.feature_count
        local_ids, similarities = np.zeros(size, np.int32), np.zeros(len(solver.rows), float32)
        feature_buffer, sum_buffer = np.empty(size, np.int32), np.empty((size, LANE_COUNT), float32)
        corpus = solver.rows.data, solver.rows.offsets, solver.inverse_norms, solver.folds
        for positives in map(classes.__getitem__, range(len(classes))):
            count = _collect_features(corpus, positives, local_ids, feature_buffer, sum_buffer)
            features, sums = feature_buffer[:count], sum_buffer[:count]
            negatives = self._mine_negatives(positives, features, sums, similarities)
            rows = np.append(positives, negatives)
            weights = self._solve_subproblem(rows, len(positives), local_ids, features, sums)
            local_ids[features] = 0
            min_weight = _MIN_WEIGHT / max(len(positives), 1) ** (1 / 3)
            yield prune_weights(features, weights, solver.idf_squared, min_weight)


def prune_weights(
    features: Array, weights: Array, idf_squared: Array, min_weight: float
) -> list[tuple[Array, Array]]:
    """Return each model's features and weights that exceed `min_weight` on a row of unit norm."""
    is_large = np.abs(weights) > min_weight * np.sqrt(idf_squared[features])
    indices = (mask.nonzero()[0] for mask in is_large)  # Faster than indexing by mask twice.
    return [(features[kept], row[kept]) for row, kept in zip(weights, indices, strict=True)]
