"""A training corpus as folds, a vocabulary and rows of term counts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from longfold.engines.protocols import Engine, FitContext, HeldOutScores, Scores
from longfold.engines.recipe_types import SparseRecipe
from longfold.engines.sparse.solver import FOLD_COUNT, SHUFFLE_BLOCK_ROWS, SvmSolver
from longfold.ragged import Array, Ragged, lengths_to_offsets, split_into_batches
from longfold.system import spill
from longfold.system.progress import track_progress
from longfold.system.threads import parallel_map
from longfold.tasks.splits import assign_folds
from longfold.text.tokenizer import BATCH_BYTES, TokenizedDocuments, tokenize
from longfold.text.vocabulary import COUNT_BITS, KeyCounter, Vocabulary, compute_keys, get_min_count
from longfold.text.vocabulary_overlap import (
    OVERLAP_SAMPLE_SIZE,
    compute_leave_one_out_overlap,
    count_lost_features,
    measure_overlap,
)

_MAX_HELD_OUT_DOCUMENTS, _MAX_HELD_OUT_SCORES = 20_000, 4_000_000
_TOP_K_SCORE_COST = 5  # relative to a dense score
_MAX_DENSE_WEIGHTS, _MIN_FEATURES = 64_000_000, 20_000  # Rare features are pruned to fit.
_BIGRAM_PRIORITY = 0.25  # in pruning, relative to a unigram of the same frequency
_SHORT_TEXT_BYTES, _SMALL_CORPUS_BYTES = 400, 2_000_000
# With this much text for each class, rarer bigrams are half of the features. Dropping them costs
# about 0.2 points of held-out accuracy on imdb and yelp5.
_LARGE_CLASS_BYTES, _LARGE_CLASS_MIN_BIGRAM_COUNT = 1_000_000, 6
_SEGMENT_NORM_FLOOR = 0.7  # relative to the root mean square of the segments' norms


@dataclass(frozen=True, slots=True)
class FoldBatch:
    """Documents of one fold, so that one model can score them all."""

    fold: int
    indices: Array
    is_held_out: bool  # whether they get out-of-fold scores


def _make_fold_batches(context: FitContext) -> list[FoldBatch]:
    """Return batches in random order of label, so that the solver can read them sequentially."""
    corpus, task, rng = context.corpus, context.task, np.random.default_rng(context.seed)
    folds = assign_folds(corpus.y_true, corpus.group_ids, FOLD_COUNT, context.seed)
    shuffled, lengths, batches = rng.permutation(len(folds)), corpus.texts.lengths, []
    cost = _TOP_K_SCORE_COST * task.top_k or len(task.classes)
    max_held_out = min(_MAX_HELD_OUT_DOCUMENTS, _MAX_HELD_OUT_SCORES / cost) / FOLD_COUNT
    for fold in np.unique(folds).tolist():
        indices = shuffled[folds[shuffled] == fold]
        for rows in split_into_batches(lengths_to_offsets(lengths[indices]), BATCH_BYTES):
            batches.append(FoldBatch(fold, indices[rows], rows.start < max_held_out))
    if len(folds) > SHUFFLE_BLOCK_ROWS:
        return [batches[index] for index in rng.permutation(len(batches))]
    return batches


class FeaturizedCorpus:
    """`rows` has the documents of `batches` end to end; `indices` maps them to the corpus."""

    def __init__(self, recipe: SparseRecipe, context: FitContext) -> None:
        self._recipe, self._context, self._texts = recipe, context, context.corpus.texts
        self._token_cache: dict[int, TokenizedDocuments] = {}
        self._feature_cache: dict[int, tuple[TokenizedDocuments, Array]] = {}
        self.batches = _make_fold_batches(context)
        sizes = [len(batch.indices) for batch in self.batches]
        self.indices = np.concatenate([batch.indices for batch in self.batches])
        self.folds = np.repeat([batch.fold for batch in self.batches], sizes)
        self.is_held_out = np.repeat([batch.is_held_out for batch in self.batches], sizes)
        self.vocabulary, self._min_counts = self._build_vocabulary()
        self.rows = spill.concatenate(self._map_batches("Counting", self._count_batch))

    def _get_tokens(self, batch_index: int) -> TokenizedDocuments:
        """Return a batch's tokens, which are cached unless the corpus is too large for memory."""
        if (tokens := self._token_cache.get(batch_index)) is None:
            segmentation = self._recipe.sentences.segmentation_arguments
            rows = self.batches[batch_index].indices
            tokens = tokenize(self._texts, *segmentation, stems=True, rows=rows)
            if len(self._texts.data) <= spill.MAX_IN_MEMORY_BYTES:
                self._token_cache[batch_index] = tokens
        return tokens

    def _map_batches[T](self, title: str, function: Callable[[int], T]) -> Iterator[T]:
        with track_progress(title, len(self.batches)) as advance:
            for result in parallel_map(function, range(len(self.batches))):
                advance()
                yield result
        spill.release_pages(self._texts.data)

    def get_features(self, batch_index: int) -> tuple[TokenizedDocuments, Array]:
        """Return what `measure_overlap` does for a batch."""
        cached = self._feature_cache.get(batch_index)
        return cached or measure_overlap(self.vocabulary, self._get_tokens(batch_index))

    def _count_batch(self, batch_index: int) -> Ragged:
        if self.batches[batch_index].is_held_out and batch_index in self._token_cache:
            features, _ = self._feature_cache[batch_index] = self.get_features(batch_index)
        else:
            features = self.vocabulary.look_up(self._get_tokens(batch_index))
        self._token_cache.pop(batch_index, None)
        return self.vocabulary.count_features(features)

    def _select_frequent_features(self) -> tuple[Vocabulary, Array]:
        """Also return the number of occurrences that each feature needed to be included."""
        texts, task, counter = self._texts, self._context.task, KeyCounter()
        # In a short text, the only informative word may occur in just one other text.
        is_short = len(texts.data) <= min(_SHORT_TEXT_BYTES * len(texts), _SMALL_CORPUS_BYTES)
        min_count = 1 if is_short else get_min_count(len(texts))
        is_large = len(texts.data) >= _LARGE_CLASS_BYTES * len(task.classes) and min_count > 2
        min_bigram_count = _LARGE_CLASS_MIN_BIGRAM_COUNT if is_large else min_count

        def count_keys(batch_index: int) -> None:
            counter.add_keys(compute_keys(self._get_tokens(batch_index)))

        list(self._map_batches("Reading", count_keys))
        vocabulary = Vocabulary(counter.select_keys(min_count, min_bigram_count))
        min_counts = np.full(len(vocabulary), min_bigram_count, np.int32)
        min_counts[: vocabulary.unigram_count] = min_count
        return vocabulary, min_counts

    def _build_vocabulary(self) -> tuple[Vocabulary, Array]:
        """Return `_select_frequent_features`, pruned so that dense weights fit in memory."""
        (vocabulary, min_counts), task = self._select_frequent_features(), self._context.task
        max_features = max(_MAX_DENSE_WEIGHTS // len(task.classes), _MIN_FEATURES)
        if len(vocabulary) <= max_features or task.top_k:  # Sparse weights need no limit.
            return vocabulary, min_counts

        def count_batch(batch_index: int) -> Ragged:
            return vocabulary.count_features(vocabulary.look_up(self._get_tokens(batch_index)))

        frequencies, scales = np.zeros(len(vocabulary)), np.ones(len(vocabulary))
        for rows in self._map_batches("Pruning", count_batch):
            np.add.at(frequencies, rows.data >> COUNT_BITS, 1.0)
        scales[vocabulary.unigram_count :] = _BIGRAM_PRIORITY
        priorities = frequencies * scales
        kept = np.sort(np.argsort(-priorities, kind="stable")[:max_features])
        min_counts = np.maximum(min_counts, np.ceil(priorities[kept].min() / scales).astype(int))
        return Vocabulary.from_keys(vocabulary.keys()[kept]), min_counts[kept]

    def make_solver(self) -> SvmSolver:
        sizes = len(self.vocabulary), self.vocabulary.unigram_count
        return SvmSolver(self.rows, *sizes, self.folds, self._recipe.linear, self._context.seed)

    def get_sample_weight(self) -> Array:
        """Return each row's weight."""
        weights = self._context.corpus.weights
        return np.ones(len(self.indices)) if weights is None else weights[self.indices]

    def compute_segment_norm_floor(self, idf_squared: Array) -> float:
        """Return `LinearModel.segment_norm_floor`, estimated from one batch."""
        if self._recipe.sentences.turns == "yes":  # A short turn is content, not a signature.
            return 0.0
        segments = self.get_features(0)[0].segments
        total = idf_squared[segments.data >> COUNT_BITS].sum(dtype=float)
        return _SEGMENT_NORM_FLOOR * float(np.sqrt(total / max(len(segments), 1)))

    def count_lost_features(self) -> Array:
        """Return what `count_lost_features` does for the first rows where `is_held_out`."""
        group_ids = self._context.corpus.group_ids[self.indices]
        sample = np.flatnonzero(self.is_held_out)[:OVERLAP_SAMPLE_SIZE]
        return count_lost_features(self.vocabulary, self._min_counts, self.rows, group_ids, sample)

    def make_held_out_scores(
        self, scores: Scores, scorers: Sequence[Engine], lost_counts: Array
    ) -> HeldOutScores:
        """`scores` are those of the rows where `is_held_out`, and `scorers` the folds' engines."""
        assert scores.overlap is not None
        overlap = compute_leave_one_out_overlap(scores.overlap, lost_counts)
        indices, folds = self.indices[self.is_held_out], self.folds[np.argsort(self.indices)]
        return HeldOutScores(scores, self._context.corpus, indices, scorers, folds, overlap)
