"""The scored documents that calibration uses: held-out ones, repeats, and earlier time windows.

Splits keep duplicates together, so held-out scores describe texts that the model has never seen.
Where texts recur, as alerts and canned replies do, much of the traffic is texts that it has seen.
Following Good and Turing, that fraction is estimated as the training documents with a duplicate.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from longfold.engines.protocols import HeldOutScores
from longfold.engines.top_k_scoring import score_top_k
from longfold.errors import InputError
from longfold.model.decision.rule import DecisionInput
from longfold.model.novelty import NoveltyDetector
from longfold.ragged import Array
from longfold.stats.deduplication.groups import DuplicateGroups
from longfold.tasks.examples import RawExamples
from longfold.tasks.splits import compute_group_ids
from longfold.text.columns import decode_text
from longfold.training.data import TrainingData
from longfold.training.fitting import FittedEngine, fit_engine
from longfold.training.passages import fit_passage_stage

_MIN_REPEAT_FRACTION = 0.02
_MAX_REPEATS = 20_000
_MAX_REPEATS_FOR_NETWORK = 500  # A network is slow to score.
_TIME_WINDOW_COUNT = 5  # tenths of the corpus, including the latest


@dataclass(frozen=True, slots=True)
class ScoredExamples:
    inputs: DecisionInput
    labels: list[Any]

    @classmethod
    def from_held_out(
        cls, held_out: HeldOutScores, examples: RawExamples, detector: NoveltyDetector
    ) -> Self:
        """`examples` must include the scored documents."""
        indices = np.searchsorted(examples.source_indices, held_out.row_ids)
        shrinkage_weights = detector.get_held_out_shrinkage_weights(held_out)
        inputs = DecisionInput.from_held_out(held_out, shrinkage_weights)
        return cls(inputs, [examples.labels[index] for index in indices.tolist()])

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        inputs = [part.inputs for part in parts]
        weights = [
            np.ones(len(each.lengths)) if each.shrinkage_weights is None else each.shrinkage_weights
            for each in inputs
        ]
        concatenated = DecisionInput(
            logits=np.concatenate([each.logits for each in inputs]),
            is_empty=np.concatenate([each.is_empty for each in inputs]),
            lengths=np.concatenate([each.lengths for each in inputs]),
            shrinkage_weights=np.concatenate(weights),
            class_ids=inputs[0].class_ids.concatenate([each.class_ids for each in inputs]),
        )
        return cls(concatenated, [label for part in parts for label in part.labels])

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Array) -> Self:
        return type(self)(self.inputs.take(rows), [self.labels[row] for row in rows.tolist()])


def drop_empty_texts(held_out: HeldOutScores) -> HeldOutScores:
    """Drop the texts that get no prediction, as `evaluate` does, unless no other is left."""
    has_text = ~held_out.scores.is_empty
    for row in np.flatnonzero(~has_text).tolist():
        has_text[row] = bool(decode_text(held_out.get_text(row), 0).strip())
    if has_text.all() or not has_text.any():
        return held_out
    return held_out.take(np.flatnonzero(has_text))


@dataclass(frozen=True, slots=True)
class Repeats:
    """The labelled documents whose text recurs."""

    row_ids: Array
    fraction: float  # of the expected traffic

    @classmethod
    def from_duplicates(
        cls, examples: RawExamples, duplicates: DuplicateGroups, max_fraction: float
    ) -> Self | None:
        """Return None if too few documents recur to matter."""
        _, text_ids = np.unique(duplicates.strict_duplicate_ids, return_inverse=True)
        counts = np.bincount(text_ids)
        if examples.group is not None and counts.max() > 1:
            # New documents are of new groups, so only a text that several groups have will recur.
            group_ids = compute_group_ids(np.arange(len(text_ids)), examples.group)
            counts = np.bincount(np.unique([text_ids, group_ids], axis=1)[0])
        is_repeat = (counts[text_ids] > 1) & (duplicates.sketch.fingerprints != 0)
        if (fraction := min(float(is_repeat.mean()), max_fraction)) < _MIN_REPEAT_FRACTION:
            return None
        return cls(examples.source_indices[is_repeat], fraction)

    def score_sample(
        self, fitted: FittedEngine, data: TrainingData, detector: NoveltyDetector, unique_count: int
    ) -> ScoredExamples | None:
        """Score repeats with the final engine: as many as come with `unique_count` other texts."""
        corpus = data.context.corpus
        rows = np.flatnonzero(np.isin(corpus.row_ids, self.row_ids))
        count = len(rows)
        if unique_count and self.fraction < 1:
            count = min(count, round(unique_count * self.fraction / (1 - self.fraction)))
        count = min(count, _MAX_REPEATS)
        if not count:
            return None
        max_scored = min(count, _MAX_REPEATS_FOR_NETWORK) if fitted.recipe.has_network else count
        shuffled = np.random.default_rng(data.context.seed).permutation(rows)
        sample = corpus.take(shuffled[:max_scored])
        scores = score_top_k(data.context.task, fitted.engine, sample.texts)
        held_out = HeldOutScores.from_engine(fitted.engine, sample, scores)
        scored = ScoredExamples.from_held_out(held_out, data.examples, detector)
        return scored.take(np.arange(count) % max_scored)


def score_earlier_windows(
    fitted: FittedEngine, data: TrainingData, detector: NoveltyDetector
) -> Iterator[ScoredExamples]:
    """Yield the tenths before the validation set, latest first, each scored by a model of its past.

    Each window costs one fit, so a recipe with a network has none.
    """
    examples = data.examples
    corpus = data.context.corpus
    if fitted.recipe.has_network:
        return
    for tenths_left in range(9, 10 - _TIME_WINDOW_COUNT, -1):
        try:
            is_latest = examples.get_latest_mask(corpus.duplicate_ids, one_in=tenths_left)
        except InputError:  # The remaining documents share one timestamp or group.
            return
        window = corpus.take(np.flatnonzero(is_latest))
        examples = examples.select_rows(~is_latest)
        corpus = corpus.take(np.flatnonzero(~is_latest))
        if len(np.unique(corpus.group_ids)) < len(window):
            return
        # A first stage in `data.context` was fitted to the window too.
        context = replace(data.context, corpus=corpus, valid=window, first_stage=None)
        if data.context.first_stage is not None:
            context = fit_passage_stage(fitted.recipe, replace(data, context=context), None)
        held_out = drop_empty_texts(fit_engine(fitted.recipe, context).validation_scores)
        yield ScoredExamples.from_held_out(held_out.drop_duplicates(), data.examples, detector)
