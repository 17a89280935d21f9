"""One-versus-rest linear SVMs by dual coordinate descent, eight at a time.

One thread solves one class. Its eight SIMD lanes are four models (three that each hold out a fold,
and the final one) under two feature weightings (IDF, and IDF with the class's naive Bayes
log-ratios). All eight read the same rows, so cross-validation costs almost nothing.

Rows are never rescaled. A lane with feature scales `s` stores `w * s` in place of `w`, so its
margin is a dot product with the raw row, and an update adds the row times `s ** 2`. A feature's
eight weights and eight squared scales fill one cache line of the solver's `state`.
"""

from functools import partial, reduce
from operator import iadd

import numpy as np
from numpy import float32, uint64

from longfold.ragged import Array, Ragged, split_into_batches
from longfold.settings.parts import LinearSettings
from longfold.system.jit import compile_inline, compile_kernel
from longfold.system.simd import (
    LANE_COUNT,
    Lanes,
    any_greater,
    load_lanes,
    maximum,
    splat,
    store_lanes,
)
from longfold.system.threads import parallel_map
from longfold.text.vocabulary import get_prefetch_distance, prefetch_row, unpack_entry

FOLD_COUNT = 3
MODEL_COUNT = FOLD_COUNT + 1
SHUFFLE_BLOCK_ROWS = 1 << 17  # Rows are shuffled within blocks that fit in memory.
_STATE_WIDTH = 2 * LANE_COUNT
_SMOOTHING = 0.25  # of the naive Bayes counts
_COUNTS_PER_UNIT_WEIGHT = 16  # Those counts are integers, so that a table gives their logarithms.
_INTERCEPT_SCALE = 0.1  # the squared value of the constant feature
_MIN_DUAL_CHANGE = 0.01  # A smaller update is not worth a pass over its row.
# Damped steps leave less noise from the order of the rows, so two passes do the work of three.
_STEP_SIZE, _LAST_STEP_SIZE = 0.85, 0.6
_FEW_ROWS = 1000  # A smaller problem gains accuracy from one more pass, which costs little.
_MAX_SHARDS, _MIN_SHARD_ENTRIES = 4, 1 << 18

_TRAINS_ON_FOLD = 1 - np.eye(FOLD_COUNT, MODEL_COUNT, dtype=np.int64)  # [fold, model]
_LANE_MASKS = np.tile(_TRAINS_ON_FOLD, 2).astype(float32)  # [fold, lane]


@compile_kernel
def _count_document_frequencies(
    entries: Array, offsets: Array, row_counts: Array, folds: Array, frequencies: Array
) -> None:
    """Add `row_counts[row]` to `frequencies[feature, fold]` for each of the row's features."""
    for row in range(len(row_counts)):
        fold, count = uint64(folds[row]), row_counts[row]
        for index in range(offsets[row], offsets[row + 1] if count else 0):
            frequencies[uint64(unpack_entry(entries, index)[0]), fold] += count


@compile_kernel
def _compute_norms(
    entries: Array, offsets: Array, idf_squared: Array, inverse_norms: Array, column_squares: Array
) -> None:
    """Fill each row's inverse TF-IDF norm, and each feature's sum of squares after dividing."""
    for row in range(len(offsets) - 1):
        total = float32(0)
        for index in range(offsets[row], offsets[row + 1]):
            feature, value = unpack_entry(entries, index)
            total += value * value * idf_squared[uint64(feature)]
        inverse_norms[row] = 1 / np.sqrt(total) if total else 0
        scale = inverse_norms[row] * inverse_norms[row]
        for index in range(offsets[row], offsets[row + 1]):
            feature, value = unpack_entry(entries, index)
            column_squares[uint64(feature)] += value * value * scale


@compile_kernel
def _initialize_state(
    frequencies: tuple[Array, Array],
    feature_statistics: tuple[Array, Array, Array],
    log_table: Array,
    log_odds: Array,
    state: Array,
    squared_norms: Array,
) -> None:
    """Zero the weights, write the squared scales, and sum the log-ratio lanes' squared norms."""
    (positive, overall), (idf, idf_squared, column_squares) = frequencies, feature_statistics
    for feature in range(len(idf)):
        store_lanes(state, feature * _STATE_WIDTH, splat(0))
        positive_total = positive[feature, 0] + positive[feature, 1] + positive[feature, 2]
        total = overall[feature, 0] + overall[feature, 1] + overall[feature, 2]
        for model in range(MODEL_COUNT):
            positives = positive_total - positive[feature, model]
            negatives = total - overall[feature, model] - positives
            ratio = log_table[uint64(positives)] - log_table[uint64(negatives)] - log_odds[model]
            squared_scale = idf[feature] * ratio * ratio
            state[feature, LANE_COUNT + model] = idf_squared[feature]
            state[feature, LANE_COUNT + MODEL_COUNT + model] = squared_scale
            squared_norms[model] += squared_scale * column_squares[feature]


@compile_inline
def _accumulate_entry(
    entries: Array, index: int, distance: int, state: Array, sums: tuple[Lanes, Lanes]
) -> tuple[Lanes, Lanes]:
    prefetch_row(entries, index + distance, state, _STATE_WIDTH)
    feature, value = unpack_entry(entries, index)
    start = feature * _STATE_WIDTH
    product = sums[0] + splat(value) * load_lanes(state, start)
    return product, sums[1] + splat(value * value) * load_lanes(state, start + LANE_COUNT)


@compile_inline
def _dot_row(entries: Array, start: int, stop: int, state: Array) -> tuple[Lanes, Lanes]:
    """Return a raw row's dot product with the weights, and its squared norm, in every lane."""
    distance = get_prefetch_distance(entries, stop)
    even = odd = splat(0), splat(0)  # Two accumulators hide the latency of an addition.
    for pair in range((stop - start) // 2):
        even = _accumulate_entry(entries, start + 2 * pair, distance, state, even)
        odd = _accumulate_entry(entries, start + 2 * pair + 1, distance, state, odd)
    if (stop - start) % 2:
        even = _accumulate_entry(entries, stop - 1, distance, state, even)
    return even[0] + odd[0], even[1] + odd[1]


@compile_inline
def _add_row(entries: Array, start: int, stop: int, step: Lanes, state: Array) -> None:
    for index in range(start, stop):
        feature, value = unpack_entry(entries, index)
        first = feature * _STATE_WIDTH
        update = splat(value) * step * load_lanes(state, first + LANE_COUNT)
        store_lanes(state, first, load_lanes(state, first) + update)


@compile_kernel
def run_dual_coordinate_descent(
    problem: tuple[Array, Array, Array, Array, Array, Array],
    order: Array,
    regularization: Array,
    lane_scales: Array,
    intercept_scale: float,
    step_size: float,
    variables: tuple[Array, Array, Array, Array],
) -> None:
    """Minimise the squared hinge loss, updating the dual variables of the rows in `order`.

    `regularization[is_positive]` is 1 / 2C, and `lane_scales` multiplies the squared scales.
    With an `intercept_scale` of 0, the biases are fixed. A `step_size` of 1 minimizes exactly in
    each variable.
    """
    entries, offsets, inverse_norms, folds, is_positive, sample_weight = problem
    state, biases, duals, is_shrunk = variables
    zero, scale, bias = splat(0), load_lanes(lane_scales, 0), load_lanes(biases, 0)
    for row in order:
        if is_shrunk[row]:
            continue
        start, stop, inverse_norm = offsets[row], offsets[row + 1], splat(inverse_norms[row])
        sign, dual = splat(1 if is_positive[row] else -1), load_lanes(duals, row * LANE_COUNT)
        mask = load_lanes(_LANE_MASKS, folds[row] * LANE_COUNT)
        diagonal = load_lanes(regularization, is_positive[row] * LANE_COUNT)
        diagonal = diagonal / splat(sample_weight[row])

        product, squared_norm = _dot_row(entries, start, stop, state)
        gradient = sign * (product * inverse_norm + bias) - splat(1) + diagonal * dual
        curvature = squared_norm * scale * inverse_norm * inverse_norm + diagonal
        step = splat(step_size) * gradient / (curvature + splat(intercept_scale))
        change = mask * maximum(dual - step, zero) - dual
        if any_greater(change * change, splat(_MIN_DUAL_CHANGE**2)):
            store_lanes(duals, row * LANE_COUNT, dual + change)
            bias = bias + change * sign * splat(intercept_scale)
            _add_row(entries, start, stop, change * sign * scale * inverse_norm, state)
        else:  # A row beyond the margin in every lane is not visited again.
            is_shrunk[row] = not any_greater(zero, mask * gradient)
    store_lanes(biases, 0, bias)


@compile_kernel
def _interpolate_weightings(state: Array, ratio_share: float32, weights: Array) -> None:
    for feature in range(len(state)):
        for model in range(MODEL_COUNT):
            plain, ratio = state[feature, model], state[feature, MODEL_COUNT + model]
            weights[model, feature] = plain + ratio_share * (ratio - plain)


def allocate_state(feature_count: int) -> Array:
    """Return an uninitialised `[feature_count, 16]` array with rows aligned to cache lines."""
    memory = np.empty((feature_count + 1) * _STATE_WIDTH, float32)
    start = -memory.ctypes.data % 64 // memory.itemsize
    return memory[start : start + feature_count * _STATE_WIDTH].reshape(-1, _STATE_WIDTH)


def _make_row_order(row_count: int, rng: np.random.Generator) -> Array:
    """Shuffle runs of consecutive rows, for prefetching, within blocks, for a file on disk."""
    run_length = 8 if row_count > 2000 else 1
    starts, block_size = np.arange(0, row_count, run_length), SHUFFLE_BLOCK_ROWS // run_length
    blocks = np.split(starts, range(block_size, len(starts), block_size))
    starts = np.concatenate([rng.permutation(blocks[i]) for i in rng.permutation(len(blocks))])
    order = (starts[:, None] + np.arange(run_length)).ravel()
    return np.asarray(order[order < row_count])


class SvmSolver:
    """Fits any number of binary SVMs on the same `rows`, which must not be sorted by label."""

    def __init__(
        self,
        rows: Ragged,
        feature_count: int,
        unigram_count: int,
        folds: Array,
        settings: LinearSettings,
        seed: int,
    ) -> None:
        self.rows, self.feature_count, self.folds = rows, feature_count, folds
        self.settings, self.seed = settings, seed
        # The shards do not depend on the thread count, and so neither does the rounding of sums.
        shard_entries = max(len(rows.data) // _MAX_SHARDS + 1, _MIN_SHARD_ENTRIES)
        shards = split_into_batches(rows.offsets, shard_entries)
        count_shard = partial(self._count_frequencies, np.ones(len(rows), np.int32))
        self._fold_frequencies = reduce(iadd, parallel_map(count_shard, shards))
        self.frequencies = np.einsum("ij->i", self._fold_frequencies).astype(float32)
        self._idf = (1 + np.log((1 + len(rows)) / (1 + self.frequencies))).astype(float32)
        self.idf_squared = self._idf**2
        self.idf_squared[unigram_count:] *= settings.pair_weight**2
        self.inverse_norms = np.empty(len(rows), float32)
        self._column_squares = reduce(iadd, parallel_map(self._normalize_rows, shards))
        rng = np.random.default_rng(seed)
        pass_count = settings.passes + (len(rows) < _FEW_ROWS)
        self._orders = [_make_row_order(len(rows), rng) for _ in range(pass_count)]

    def get_idf_squared(self, model: int) -> Array:
        """Return `idf_squared`, with zeros for the features that only the held-out fold has.

        They would inflate the norms of held-out rows and of no new document, and calibration on
        those rows would then be overconfident.
        """
        is_known = self.frequencies > self._fold_frequencies[:, model]
        return np.where(is_known, self.idf_squared, float32(0))

    def get_weights(self, state: Array) -> Array:
        """Return `[models, features]`: the two weightings, interpolated by `ratio_share`."""
        weights = np.empty((MODEL_COUNT, len(state)), float32)
        _interpolate_weightings(state, float32(self.settings.ratio_share), weights)
        return weights

    def _count_frequencies(self, row_counts: Array, shard: slice = slice(0, None)) -> Array:
        frequencies = np.zeros((self.feature_count, MODEL_COUNT), np.int32)  # The last stays zero.
        entries, offsets = self.rows.data, self.rows.offsets[shard.start :]
        folds = self.folds[shard]
        _count_document_frequencies(entries, offsets, row_counts[shard], folds, frequencies)
        return frequencies

    def _normalize_rows(self, shard: slice) -> Array:
        """Fill `inverse_norms[shard]`, and return the column sums of squares of those rows."""
        rows, squares = self.rows.get_slice(shard), np.zeros(self.feature_count, float32)
        inverse_norms = self.inverse_norms[shard]
        _compute_norms(rows.data, rows.offsets, self.idf_squared, inverse_norms, squares)
        return squares

    def _sum_by_class(self, is_positive: Array, values: Array) -> Array:
        """Return `[negative or positive, model]`: the sums of `values` over the training rows."""
        sums = np.bincount(is_positive * FOLD_COUNT + self.folds, values, 2 * FOLD_COUNT)
        return np.asarray(sums.reshape(2, FOLD_COUNT) @ _TRAINS_ON_FOLD)

    def _make_state(self, is_positive: Array, weights: Array) -> tuple[Array, Array]:
        """Return the initial state, and the lane scales that give rows a mean norm of one."""
        is_weighted = bool((weights != 1).any())
        unit = _COUNTS_PER_UNIT_WEIGHT if is_weighted else 1
        row_counts = np.rint(unit * weights).astype(np.int32)
        overall = self._count_frequencies(row_counts) if is_weighted else self._fold_frequencies
        frequencies = self._count_frequencies(row_counts * is_positive), overall
        log_table = np.log(np.arange(row_counts.sum() + 1, dtype=float32) / unit + _SMOOTHING)
        totals = self._sum_by_class(is_positive, weights * self.rows.lengths)
        totals += _SMOOTHING * (self.feature_count + 1)
        log_odds = np.log(totals[1] / totals[0]).astype(float32)
        state, squared_norms = allocate_state(self.feature_count), np.zeros(MODEL_COUNT)
        statistics = self._idf, self.idf_squared, self._column_squares
        _initialize_state(frequencies, statistics, log_table, log_odds, state, squared_norms)
        ratio_scales = len(is_positive) / np.maximum(squared_norms, 1e-6)
        return state, np.append(np.ones(MODEL_COUNT), ratio_scales).astype(float32)

    def solve(
        self,
        is_positive: Array,
        sample_weight: Array | None = None,
        balance_exponent: float = 1.0,
        prior_bias: float = 0.0,
    ) -> tuple[Array, Array]:
        """Return the weights, `[models, features]`, and the biases of one class.

        Positives and negatives get equal total weight, or a power of that correction. The bias is
        regularized towards `prior_bias`. A `sample_weight` of 0 excludes its row.
        """
        weights = np.ones(len(is_positive), float32)
        if sample_weight is not None:
            weights[:] = sample_weight
        state, lane_scales = self._make_state(is_positive, weights)
        totals = np.maximum(self._sum_by_class(is_positive, weights), 1)
        balance = (totals.mean(axis=0) / totals) ** balance_exponent
        costs = np.hstack([self.settings.idf_cost * balance, self.settings.ratio_cost * balance])
        regularization = (0.5 / costs).astype(float32)
        biases = np.full(LANE_COUNT, prior_bias, float32)
        duals = np.zeros((len(weights), LANE_COUNT), float32)
        rows, variables = self.rows, (state, biases, duals, weights < 1e-30)
        problem = rows.data, rows.offsets, self.inverse_norms, self.folds, is_positive, weights
        for order in self._orders:
            step_size = _LAST_STEP_SIZE if order is self._orders[-1] else _STEP_SIZE
            run_dual_coordinate_descent(
                problem, order, regularization, lane_scales, _INTERCEPT_SCALE, step_size, variables
            )
        return self.get_weights(state), self.get_weights(biases[None])[:, 0]
