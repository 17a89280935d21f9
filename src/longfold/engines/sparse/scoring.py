"""From bytes to logits in one kernel call, through the same stages that training uses.

On a short text, a call from Python or a new array costs more than a stage's work.
"""

from typing import Any

import numpy as np

from longfold.engines.protocols import Scores
from longfold.engines.sparse.combiner import PoolCombiner, combine_pools
from longfold.engines.sparse.pooling import (
    POSITIONAL_POOL_COUNT,
    LinearModel,
    fill_position_weights,
    pool_documents,
)
from longfold.ragged import Array, Ragged
from longfold.system.jit import compile_kernel
from longfold.text.characters import CharacterTables, get_character_tables
from longfold.text.tokenizer import NO_SPANS, as_read_only, get_max_segment_count
from longfold.text.tokenizer_kernel import tokenize_into
from longfold.text.vocabulary import Vocabulary, derive_keys, look_up_keys
from longfold.text.vocabulary_overlap import (
    DISTINCT_KNOWN_COUNT,
    OVERLAP_COLUMN_COUNT,
    fill_overlap,
)

_POOLED_WORKSPACE_SIZE = 4096  # Workspaces for this many bytes and texts are reused.

type _Workspace = tuple[tuple[Array, Array, Array, Array, Array], Array, Array, Array, Array, Array]


@compile_kernel
def score_texts(
    data: Array,
    offsets: Array,
    featurizer: tuple[CharacterTables, tuple[int, int, bool], int, Array, int],
    weights: tuple[tuple[Array, Array, float], Array, Array],
    workspace: _Workspace,
    counts: Array,
    overlap: Array,
    logits: Array,
    is_empty: Array,
) -> None:
    """Fill `overlap`, `logits` and `is_empty`."""
    tables, segmentation, version, rank_index, unknown_id = featurizer
    linear, shared_weights, class_weights = weights
    token_buffers, keys, entry_offsets, position_weights, sums, pools = workspace
    tokenize_into(data, (offsets[:-1], offsets[1:]), tables, segmentation, token_buffers)
    tokens, stems, segments, documents, _ = token_buffers
    documents = documents[: len(offsets)]
    segments = segments[: documents[-1] + 1]
    entries = keys[: (2 if version == 1 else 3) * segments[-1]]
    derive_keys(tokens[: segments[-1]], stems, version, segments, entries)
    look_up_keys(entries, segments, rank_index, unknown_id, False, entry_offsets)
    fill_overlap(tokens, stems, segments, entries, entry_offsets, documents, counts, overlap)
    fill_position_weights(documents, position_weights)
    for row in range(len(logits)):  # One at a time, so that its pools stay in the cache.
        document = documents[row : row + 2]
        pool_documents(entries, entry_offsets, document, position_weights, linear, sums, pools)
        combine_pools(pools, shared_weights, class_weights, logits[row : row + 1])
        is_empty[row] = overlap[row, DISTINCT_KNOWN_COUNT] == 0


class FusedScorer:
    """One model's arguments to the kernel. It is safe to call from several threads."""

    def __init__(
        self,
        segmentation: tuple[int, int, bool],
        vocabulary: Vocabulary,
        linear: LinearModel,
        combiner: PoolCombiner,
    ) -> None:
        self._segmentation, self._vocabulary, self._linear = segmentation, vocabulary, linear
        stacker, version = combiner.weights, vocabulary.tokenizer_version
        self._class_count = len(combiner.task.classes)
        self._pooling = len(stacker.shared_weights) > 1
        tables = get_character_tables(version)
        self._featurizer = tables, segmentation, version, vocabulary.rank_index, len(vocabulary)
        model = linear.table, linear.biases, linear.segment_norm_floor
        self._weights = model, stacker.shared_weights, stacker.class_weights
        self._idle_workspaces: list[_Workspace] = []

    def _allocate_workspace(self, byte_count: int, text_count: int) -> _Workspace:
        segment_count = get_max_segment_count(byte_count, text_count, *self._segmentation)
        tokens, stems = np.empty((2, byte_count), np.uint32)
        segment_offsets, entry_offsets = np.empty((2, segment_count + 1), np.int64)
        return (
            (tokens, stems, segment_offsets, np.empty(text_count + 1, np.int64), NO_SPANS),
            np.empty(3 * byte_count, np.uint32),
            entry_offsets,
            np.empty((segment_count, POSITIONAL_POOL_COUNT), np.float32),
            *self._linear.allocate_buffers(1, self._pooling),
        )

    def allocate_arguments(self, byte_count: int, text_count: int) -> tuple[Any, ...]:
        """Return the arguments of `score_texts` from `featurizer` to `counts`, for this thread."""
        workspace = self._allocate_workspace(byte_count, text_count)
        return self._featurizer, self._weights, workspace, self._vocabulary.get_count_buffer()

    def _take_pooled_workspace(self) -> _Workspace:
        try:
            return self._idle_workspaces.pop()
        except IndexError:  # Testing first would race with other threads.
            return self._allocate_workspace(_POOLED_WORKSPACE_SIZE, _POOLED_WORKSPACE_SIZE)

    def __call__(self, texts: Ragged) -> Scores:
        byte_count, text_count = len(texts.data), len(texts.offsets) - 1
        if is_small := byte_count + text_count <= _POOLED_WORKSPACE_SIZE:
            workspace = self._take_pooled_workspace()
        else:
            workspace = self._allocate_workspace(byte_count, text_count)
        overlap, is_empty = np.empty((text_count, OVERLAP_COLUMN_COUNT)), np.empty(text_count, bool)
        logits = np.empty((text_count, self._class_count), np.float32)
        inputs = as_read_only(texts.data), texts.offsets, self._featurizer, self._weights
        counts = self._vocabulary.get_count_buffer()
        score_texts(*inputs, workspace, counts, overlap, logits, is_empty)
        if is_small:
            self._idle_workspaces.append(workspace)
        return Scores(logits, is_empty, overlap)
