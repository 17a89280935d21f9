"""The passage stage of `fast`: linear passage scores, whose maxima adjust the document's logits.

A passage's row has its own features and, in a model trained on spans, the unigrams of the previous
and the next passage. Those context features follow the vocabulary's, in two blocks of ids.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from numpy import float32, uint64

from longfold.engines.protocols import Attributions
from longfold.engines.sparse.pooling import LinearModel
from longfold.ragged import Array, Ragged, split_into_batches
from longfold.system.jit import compile_kernel
from longfold.system.simd import LANE_COUNT, load_lanes, splat, store_lanes
from longfold.system.threads import parallel_map
from longfold.text.passages import Passages, split_passages
from longfold.text.tokenizer import BATCH_BYTES, tokenize, tokenize_with_spans
from longfold.text.vocabulary import (
    COUNT_BITS,
    MAX_COUNT,
    SUBLINEAR_TF,
    Vocabulary,
    get_prefetch_distance,
    prefetch_row,
    unpack_entry,
)

_EPSILON = 1e-12  # the squared norm of a row without known features
_STACKING_KEY = "passage_stacking"


@compile_kernel
def _append_context(
    entries: Array,
    offsets: Array,
    document_offsets: Array,
    blocks: Array,
    new_entries: Array,
    new_offsets: Array,
) -> None:
    """Build each row from the `blocks` of `PassageFeaturizer.get_blocks`."""
    size = new_offsets[0] = 0
    for document in range(len(document_offsets) - 1):
        first, stop = document_offsets[document], document_offsets[document + 1]
        for row in range(first, stop):
            for block in range(len(blocks)):
                source, first_id, id_count = (
                    row + blocks[block, 0],
                    blocks[block, 1],
                    blocks[block, 2],
                )
                if first <= source < stop:
                    for index in range(offsets[source], offsets[source + 1]):
                        entry = entries[uint64(index)]
                        new_entries[uint64(size)] = entry + (first_id << COUNT_BITS)
                        size += entry >> COUNT_BITS < id_count
            new_offsets[row + 1] = size


@compile_kernel
def _multiply_rows(
    entries: Array, offsets: Array, table: Array, biases: Array, sums: Array, scores: Array
) -> None:
    """Fill `scores` with the product of each row, at unit norm, and a `LinearModel`'s table."""
    width = table.shape[1]
    for row in range(len(scores)):
        start, stop, squared_norm = offsets[row], offsets[row + 1], float32(_EPSILON)
        distance = get_prefetch_distance(entries, stop)
        sums[:] = 0
        for index in range(start, stop):
            feature, value = unpack_entry(entries, index)
            squared_norm += value * value * table[uint64(feature), 0]
            for column in range(0, width, LANE_COUNT):
                prefetch_row(entries, index + distance, table, width, column)
                weights = load_lanes(table, feature * width + column)
                store_lanes(sums, column, load_lanes(sums, column) + splat(value) * weights)
        inverse_norm = 1 / np.sqrt(squared_norm)
        for output in range(width - 1):
            scores[row, output] = sums[1 + output] * inverse_norm + biases[output]


def score_rows(linear: LinearModel, rows: Ragged) -> Array:
    """Return `[rows, outputs]`."""
    scores = np.empty((len(rows), linear.output_count), float32)
    sums = np.empty(linear.output_count + LANE_COUNT, float32)
    _multiply_rows(rows.data, rows.offsets, linear.table, linear.biases, sums, scores)
    return scores


def pool_maxima(scores: Array, offsets: Array) -> Array:
    """Return `[documents, outputs]`: the highest passage score, or 0 without passages."""
    maxima = np.zeros((len(offsets) - 1, scores.shape[1]), float32)
    has_passages = np.diff(offsets) > 0
    maxima[has_passages] = np.maximum.reduceat(scores, offsets[:-1][has_passages])
    return maxima


def stack_logits(stacking: Array, document_logits: Array, maxima: Array) -> Array:
    document_weights, passage_weights, biases = stacking
    return np.asarray(document_weights * document_logits + passage_weights * maxima + biases)


@dataclass(frozen=True, slots=True)
class PassageFeaturizer:
    vocabulary: Vocabulary
    has_context: bool = False

    @property
    def feature_count(self) -> int:
        return int(self.get_blocks()[:, 2].sum())

    def get_blocks(self) -> Array:
        """Return the relative passage index, first id and id count of each block of features."""
        size, unigram_count = len(self.vocabulary), self.vocabulary.unigram_count
        context = [(-1, size, unigram_count), (1, size + unigram_count, unigram_count)]
        return np.array([(0, 0, size), *(context if self.has_context else [])])

    def featurize(self, texts: Ragged, document_offsets: Array | None = None) -> Ragged:
        """Return a row of entries for each text. Context needs the passages' `document_offsets`."""
        vocabulary, version = self.vocabulary, self.vocabulary.tokenizer_version
        tokens = tokenize(texts, stems=version > 1, version=version)
        rows = vocabulary.count_features(vocabulary.look_up(tokens))
        if not self.has_context or document_offsets is None:
            return rows
        blocks = self.get_blocks()
        entries = np.empty(len(blocks) * len(rows.data) + 1, np.uint32)
        offsets = np.empty_like(rows.offsets)
        _append_context(rows.data, rows.offsets, document_offsets, blocks, entries, offsets)
        return Ragged(entries[: offsets[-1]], offsets)

    def map_rows[Result](
        self, function: Callable[[Ragged], Result], passages: Passages
    ) -> Iterator[Result]:
        """Yield `function(rows)` for consecutive batches of whole documents, in parallel."""
        texts = passages.texts

        def process_batch(batch: slice) -> Result:
            offsets = passages.offsets[batch.start : batch.stop + 1]
            batch_texts = texts.get_slice(slice(offsets[0], offsets[-1]))
            return function(self.featurize(batch_texts, offsets - offsets[0]))

        batches = split_into_batches(passages.documents.offsets, BATCH_BYTES)
        return parallel_map(process_batch, batches)

    def score_passages(self, linear: LinearModel, passages: Passages) -> Array:
        """Return `[passages, outputs]`."""
        return np.concatenate(list(self.map_rows(partial(score_rows, linear), passages)))


@dataclass(frozen=True, slots=True)
class PassageStage:
    featurizer: PassageFeaturizer
    linear: LinearModel  # with an output for each class
    stacking: Array  # [3, classes], for `stack_logits`

    @classmethod
    def from_state_dict(cls, arrays: Mapping[str, Array]) -> Self | None:
        if _STACKING_KEY not in arrays:
            return None
        vocabulary = Vocabulary.from_state_dict(arrays, "passage_")
        featurizer = PassageFeaturizer(vocabulary, bool(arrays["passage_has_context"][0]))
        linear = LinearModel(arrays["passage_table"], arrays["passage_biases"])
        return cls(featurizer, linear, arrays[_STACKING_KEY])

    def state_dict(self) -> dict[str, Array]:
        return self.featurizer.vocabulary.state_dict("passage_") | {
            "passage_has_context": np.array([self.featurizer.has_context]),
            "passage_table": self.linear.table,
            "passage_biases": self.linear.biases,
            _STACKING_KEY: self.stacking,
        }

    @property
    def document_weights(self) -> Array:
        return np.asarray(self.stacking[0])

    @property
    def changes_logits(self) -> bool:
        return bool(self.stacking[1].any())

    def compute_maxima(self, texts: Ragged) -> Array:
        """Return `[documents, classes]`."""
        passages = split_passages(texts)
        return pool_maxima(self.featurizer.score_passages(self.linear, passages), passages.offsets)

    def _attribute_tokens(self, passages: Passages, logit_weights: Array) -> tuple[Array, Array]:
        """Return the start and the contribution of each token, through its class's top passage."""
        vocabulary, table, texts = self.featurizer.vocabulary, self.linear.table, passages.texts
        tokens, spans = tokenize_with_spans(texts, stems=True, version=vocabulary.tokenizer_version)
        token_ids = vocabulary.look_up(tokens, keep_unknown=True).segments.data >> COUNT_BITS
        token_ids, token_offsets = token_ids.reshape(-1, 3), tokens.by_document.offsets
        rows = self.featurizer.featurize(texts, passages.offsets)
        top_passages = score_rows(self.linear, rows).argmax(axis=0)
        gradient, weights = logit_weights * self.stacking[1], np.zeros(token_ids.shape)
        for passage in np.unique(top_passages[gradient != 0]):
            values, row_ids = SUBLINEAR_TF[rows[passage] & MAX_COUNT], rows[passage] >> COUNT_BITS
            norm = np.sqrt(values**2 @ table[row_ids, 0] + _EPSILON)
            passage_gradient = gradient * (top_passages == passage) / norm
            for shift, first_id, id_count in self.featurizer.get_blocks():
                if not 0 <= (source := passage + shift) < len(passages):
                    continue
                source_tokens = slice(token_offsets[source], token_offsets[source + 1])
                is_known = token_ids[source_tokens] < id_count
                ids, inverse, counts = np.unique(
                    token_ids[source_tokens][is_known], return_inverse=True, return_counts=True
                )
                totals = table[first_id + ids, 1:] @ passage_gradient
                totals *= SUBLINEAR_TF[counts.clip(max=MAX_COUNT)]
                weights[source_tokens][is_known] += (totals / counts)[inverse]
        # A bigram belongs equally to its two tokens, unless it starts a passage.
        halves = weights[:, 1] / 2 * ~np.isin(np.arange(len(weights)), token_offsets)
        return passages.spans[0, 0] + spans[:, 0], weights.sum(1) - halves + np.roll(halves, -1)

    def add_attributions(
        self, text: Ragged, attributions: Attributions, logit_weights: Array
    ) -> Attributions:
        """Add this stage's contributions to the words, and sum the words by passage."""
        passages, word_starts = split_passages(text), attributions.word_spans[:, 0]
        if not len(word_starts) or not len(passages):
            return attributions
        token_starts, token_weights = self._attribute_tokens(passages, logit_weights)
        words = np.searchsorted(word_starts, token_starts, side="right") - 1
        word_weights = attributions.word_weights + np.bincount(
            words, token_weights, len(word_starts)
        )
        word_passages = np.searchsorted(passages.spans[:, 0], word_starts, side="right") - 1
        return replace(
            attributions,
            segment_spans=passages.spans,
            segment_weights=np.bincount(word_passages, word_weights, len(passages)),
            word_weights=word_weights,
        )
