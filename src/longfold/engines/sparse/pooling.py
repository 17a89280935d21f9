"""Linear scores of documents and segments, and the pools that summarise the segments' scores.

One pass over the weights gives every pool: a feature's second occurrence adds log 2 to its value
in the document, its third log 3 - log 2, and so on.

A segment's score is divided by its norm. If the norm is below a floor, both the score and its
weight in the pools shrink, so that a greeting or a signature does not displace a full sentence.
"""

from dataclasses import dataclass

import numpy as np
from numba.extending import register_jitable
from numpy import float32, uint64

from longfold.ragged import Array
from longfold.system.jit import compile_inline, compile_kernel
from longfold.system.simd import LANE_COUNT, Lanes, load_lanes, maximum, minimum, splat, store_lanes
from longfold.text.tokenizer import TokenizedDocuments
from longfold.text.vocabulary import (
    COUNT_BITS,
    MAX_COUNT,
    SUBLINEAR_TF,
    get_prefetch_distance,
    prefetch_row,
)

POOLS = ("document", "mean", "front", "end", "first", "last", "max", "min")
POSITIONAL = slice(1, 6)
POSITIONAL_POOL_COUNT = POSITIONAL.stop - POSITIONAL.start
_DECAY = 4.0  # The front and end pools weight segments by exp(±_DECAY * relative position).

# Rows of a kernel's `sums`: each pool, the current segment, and the pools' total weights.
_DOCUMENT, (_MAX, _MIN, _SEGMENT, _TOTALS) = 0, range(len(POOLS) - 2, len(POOLS) + 2)
_TRANSPOSE_TILE = 128
_REGISTER_COLUMNS = 3 * LANE_COUNT  # summed in one pass over a segment

# `_TF_STEPS[n]` has, in every lane, what one more occurrence adds to the value of a feature with
# `n`. Its first cell has what that adds to the square, for the table's column of squared IDFs.
_TF_STEPS = np.repeat(np.diff(SUBLINEAR_TF, append=SUBLINEAR_TF[-1])[:, None], 2 * LANE_COUNT, 1)
_TF_STEPS[:, 0] = np.diff(SUBLINEAR_TF**2, append=SUBLINEAR_TF[-1] ** 2)


@compile_inline
def _store_sums(sums: Array, column: int, segment: Lanes, document: Lanes) -> None:
    store_lanes(sums, _SEGMENT * sums.shape[1] + column, segment)
    store_lanes(sums, column, load_lanes(sums, column) + document)


@compile_inline
def _sum_segment(entries: Array, start: int, stop: int, table: Array, sums: Array) -> None:
    """Sum a segment's rows of `table`, and add them to the document's sum with sublinear TF."""
    stride, distance = table.shape[1], get_prefetch_distance(entries, stop)
    for column in range(0, stride, _REGISTER_COLUMNS):
        width, first_step = min(stride - column, _REGISTER_COLUMNS), LANE_COUNT if column else 0
        low = middle = high = tf_low = tf_middle = tf_high = splat(0)
        for index in range(start, stop):
            prefetch_row(entries, index + distance, table, stride, column)
            entry = np.int64(entries[uint64(index)])
            cell = (entry >> COUNT_BITS) * stride + column
            row, steps = load_lanes(table, cell), (entry & MAX_COUNT) * 2 * LANE_COUNT
            low, tf_low = low + row, tf_low + row * load_lanes(_TF_STEPS, steps + first_step)
            if width > LANE_COUNT:
                prefetch_row(entries, index + distance, table, stride, column + width - 1)
                row = load_lanes(table, cell + LANE_COUNT)
                step = load_lanes(_TF_STEPS, steps + LANE_COUNT)
                middle, tf_middle = middle + row, tf_middle + row * step
                if width > 2 * LANE_COUNT:
                    row = load_lanes(table, cell + 2 * LANE_COUNT)
                    high, tf_high = high + row, tf_high + row * step
        _store_sums(sums, column, low, tf_low)
        _store_sums(sums, column + LANE_COUNT, middle, tf_middle)
        _store_sums(sums, column + 2 * LANE_COUNT, high, tf_high)


@compile_inline
def compute_inverse_norm(squared_norm: float | float32, floor: float) -> float32:
    """Return `1 / norm`, times `(norm / floor) ** 2` if the norm is below `floor`."""
    squared_norm = float32(squared_norm + 1e-12)
    return float32(np.sqrt(squared_norm) / max(squared_norm, float32(floor * floor)))


@register_jitable  # type: ignore[untyped-decorator]
def _compute_reliability(squared_norm: Array, floor: float) -> Array:
    """Return the factor on a segment's position weights."""
    ratio = np.minimum((squared_norm + 1e-12) / (floor * floor + 1e-12), 1.0)
    reliability: Array = ratio * ratio + 1e-6
    return reliability


@compile_inline
def _pool_segment(sums: Array, width: int, weights: Array, floor: float, is_first: bool) -> None:
    """Add the current segment's score to every pool but the document's."""
    stride, inverse_norm = sums.shape[1], splat(compute_inverse_norm(sums[_SEGMENT, 0], floor))
    reliability = _compute_reliability(sums[_SEGMENT, 0], floor)
    for pool in range(POSITIONAL_POOL_COUNT):
        sums[_TOTALS, 1 + pool] += weights[pool] * reliability
    for column in range(0, width, LANE_COUNT):
        score = load_lanes(sums, _SEGMENT * stride + column) * inverse_norm
        for pool in range(POSITIONAL_POOL_COUNT):
            cell, weight = (1 + pool) * stride + column, splat(weights[pool] * reliability)
            store_lanes(sums, cell, load_lanes(sums, cell) + weight * score)
        top, bottom = _MAX * stride + column, _MIN * stride + column
        store_lanes(sums, top, score if is_first else maximum(load_lanes(sums, top), score))
        store_lanes(sums, bottom, score if is_first else minimum(load_lanes(sums, bottom), score))


@compile_kernel
def fill_position_weights(documents: Array, weights: Array) -> None:
    for document in range(len(documents) - 1):
        start, stop = documents[document], documents[document + 1]
        count = max(stop - start, 1)
        decay = np.exp(-_DECAY / count)
        decayed = (1 - decay) / (1 - np.exp(-_DECAY))
        halved = 0.5 / (1 - np.exp2(-float(count)))
        for index in range(stop - start):
            weights[start + index, 0] = 1 / count
            weights[start + index, 1] = weights[stop - 1 - index, 2] = decayed
            weights[start + index, 3] = weights[stop - 1 - index, 4] = halved
            decayed *= decay
            halved = halved / 2 if halved > 1e-9 else 0  # Denormal numbers are slow.


def _compute_position_weights(documents: Array) -> Array:
    weights = np.empty((documents[-1], POSITIONAL_POOL_COUNT), float32)
    fill_position_weights(documents, weights)
    return weights


def compute_segment_weights(
    features: TokenizedDocuments, idf_squared: Array, floor: float
) -> Array:
    """Return `[segments, 5]`: each segment's weight in the `POSITIONAL` pools of its document."""
    totals = np.append(0, idf_squared[features.segments.data >> COUNT_BITS].cumsum(dtype=float))
    reliability = _compute_reliability(np.diff(totals[features.segments.offsets]), floor)
    weights = _compute_position_weights(features.documents) * reliability[:, None]
    starts, counts = features.documents[:-1], np.diff(features.documents)
    sums = np.add.reduceat(weights, starts[counts > 0]).repeat(counts[counts > 0], axis=0)
    return np.asarray(weights / sums, float32)


@compile_kernel
def pool_documents(
    entries: Array,
    segment_offsets: Array,
    documents: Array,
    position_weights: Array,
    model: tuple[Array, Array, float],
    sums: Array,
    pools: Array,
) -> None:
    """Fill `pools`. Each entry's count is that of its feature's earlier occurrences."""
    table, biases, floor = model
    for document in range(len(documents) - 1):
        start, stop = documents[document], documents[document + 1]
        for cell in range(0, sums.size, LANE_COUNT):
            store_lanes(sums, cell, splat(0))
        for segment in range(start, stop):
            first, last = segment_offsets[segment], segment_offsets[segment + 1]
            _sum_segment(entries, first, last, table, sums)
            _pool_segment(sums, table.shape[1], position_weights[segment], floor, segment == start)
        for pool in range(len(pools)):
            scale = compute_inverse_norm(sums[pool, 0], 0.0) if pool == _DOCUMENT else float32(1)
            scale /= sums[_TOTALS, pool] or float32(1)
            has_bias = float32(pool == _DOCUMENT or stop > start)
            for output in range(pools.shape[2]):
                score = sums[pool, 1 + output] * scale + biases[output] * has_bias
                pools[pool, document, output] = score


@compile_kernel
def _transpose_into_table(weights: Array, table: Array) -> None:
    for start in range(0, weights.shape[1], _TRANSPOSE_TILE):
        for output in range(len(weights)):
            for feature in range(start, min(start + _TRANSPOSE_TILE, weights.shape[1])):
                table[uint64(feature), uint64(1 + output)] = weights[output, uint64(feature)]


@dataclass(frozen=True, slots=True)
class LinearModel:
    """A linear model in feature-major layout.

    `table[feature]` is its squared IDF, then a weight for each output. Rows of zeros follow: one
    for unknown features, and padding so that a SIMD load is valid at any earlier cell.
    """

    table: Array
    biases: Array
    segment_norm_floor: float = 0.0

    @classmethod
    def from_weights(
        cls, idf_squared: Array, weights: Array, biases: Array, segment_norm_floor: float = 0.0
    ) -> "LinearModel":
        """`weights` is `[features, outputs]`."""
        table = np.zeros((len(idf_squared) + 1 + LANE_COUNT, 1 + len(biases)), float32)
        table[: len(idf_squared), 0] = idf_squared
        _transpose_into_table(np.ascontiguousarray(weights.T, float32), table)
        return cls(table, biases.astype(float32), segment_norm_floor)

    @property
    def output_count(self) -> int:
        return int(self.table.shape[1]) - 1

    def allocate_buffers(self, document_count: int, pooling: bool) -> tuple[Array, Array]:
        """Return `sums` and `pools` for `pool_documents`."""
        width = (self.table.shape[1] // _REGISTER_COLUMNS + 1) * _REGISTER_COLUMNS
        shape = len(POOLS) if pooling else 1, document_count, self.output_count
        return np.empty((_TOTALS + 1, width), float32), np.empty(shape, float32)

    def compute_pools(self, features: TokenizedDocuments, pooling: bool) -> Array:
        """Return `[pools, documents, outputs]`: all of `POOLS`, or without `pooling` the first.

        `features` are as `measure_overlap` returns them.
        """
        sums, pools = self.allocate_buffers(len(features), pooling)
        segments, documents = features.segments, features.documents
        weights = _compute_position_weights(documents)
        model = self.table, self.biases, self.segment_norm_floor
        pool_documents(segments.data, segments.offsets, documents, weights, model, sums, pools)
        return pools

    def score_segments(self, features: TokenizedDocuments) -> Array:
        """Return `[segments, outputs]`."""
        separate = TokenizedDocuments(features.segments, np.arange(len(features.segments) + 1))
        return np.asarray(self.compute_pools(separate, pooling=True)[POOLS.index("mean")])
