"""Predictions of one class a document, with every step after the engine in one kernel call.

On a short text, NumPy calls and result objects cost more than scoring does. The kernel calls the
same novelty and calibration kernels as the general path, and gives the same results. With `fast`,
a few short texts are also scored in that call, in buffers that each thread allocates once.
"""

import threading
from typing import Any

import numpy as np

from longfold.engines.protocols import Engine
from longfold.engines.sparse.scoring import FusedScorer, score_texts
from longfold.model.decision.multiclass import MulticlassRule
from longfold.model.decision.policy import Policy
from longfold.model.decision.rule import DecisionRule
from longfold.model.novelty import (
    NONE_KNOWN,
    PROBLEMS_BY_CAUSE,
    NoveltyDetector,
    NoveltyResult,
    fill_novelty,
)
from longfold.model.predictions import Predictions, get_pandas_index
from longfold.ragged import Array
from longfold.stats.calibration import calibrate_softmax
from longfold.stats.top_k import ALL_CLASSES
from longfold.system.jit import compile_kernel
from longfold.text.columns import Column, as_texts
from longfold.text.tokenizer import as_read_only
from longfold.text.vocabulary_overlap import OVERLAP_COLUMN_COUNT

_ABSTAINED = -1
_MAX_BUFFERED_TEXTS, _MAX_BUFFERED_BYTES = 8, 8192

type _Parameters = tuple[Array, Array, float, float, float]
type _Decisions = tuple[Array, Array, Array, Array]  # class, novelty cause, confidence, probability


def _allocate_decisions(count: int, probability_shape: tuple[int, int]) -> _Decisions:
    indices, causes = np.empty(count, np.int64), np.empty(count, np.uint8)
    return indices, causes, np.empty(count), np.empty(probability_shape)


@compile_kernel
def _select_classes(
    logits: Array, is_empty: Array, overlap: Array, parameters: _Parameters, decisions: _Decisions
) -> bool:
    """Fill `decisions`, whose probabilities may have only one row, which is then reused.

    Return whether any cause is `NONE_KNOWN`, as it is for an empty text.
    """
    thresholds, by_class, inverse_temperature, platt_scale, platt_bias = parameters
    priors, class_weights, min_confidence = by_class[:1], by_class[1], by_class[2]
    indices, causes, confidence, all_probabilities = decisions
    may_be_empty = False
    for row in range(len(logits)):
        row_is_empty, shrinkage = is_empty[row : row + 1], confidence[row : row + 1]
        fill_novelty(overlap[row : row + 1], row_is_empty, thresholds, shrinkage, causes[row:])
        probabilities = all_probabilities[min(row, len(all_probabilities) - 1) :][:1]
        for index in range(logits.shape[1]):
            probabilities[0, index] = logits[row, index]
        scales = inverse_temperature, platt_scale, platt_bias
        calibrate_softmax(probabilities, row_is_empty, shrinkage, priors, *scales)
        top, values = 0, probabilities[0]
        for index in range(1, len(values)):
            if values[index] * class_weights[index] > values[top] * class_weights[top]:
                top = index
        confidence[row] = values[top]
        indices[row] = top if values[top] >= min_confidence[top] else _ABSTAINED
        may_be_empty |= causes[row] == NONE_KNOWN
    return may_be_empty


@compile_kernel
def _score_and_select_classes(
    count: int,
    texts: tuple[Array, Array],
    scorer_arguments: tuple[Any, Any, Any, Array],
    scores: tuple[Array, Array, Array],
    parameters: _Parameters,
    decisions: _Decisions,
) -> bool:
    """Call `score_texts` and `_select_classes` on the first `count` rows of the buffers."""
    data, offsets = texts[0][: texts[1][count]], texts[1][: count + 1]
    overlap, logits, is_empty = scores[0][:count], scores[1][:count], scores[2][:count]
    featurizer, weights, workspace, counts = scorer_arguments
    score_texts(data, offsets, featurizer, weights, workspace, counts, overlap, logits, is_empty)
    return _select_classes(logits, is_empty, overlap, parameters, decisions)


class _ShortTextBuffers:
    """One thread's arguments to `_score_and_select_classes`."""

    def __init__(self, scorer: FusedScorer, parameters: _Parameters, class_count: int) -> None:
        shape = count, _ = _MAX_BUFFERED_TEXTS, class_count
        data, offsets = np.empty(_MAX_BUFFERED_BYTES, np.uint8), np.zeros(count + 1, np.int64)
        overlap = np.empty((count, OVERLAP_COLUMN_COUNT))
        self.decisions = _allocate_decisions(count, shape)
        # A memoryview is indexed several times faster than an array.
        self._data, self._offsets, self.indices = data.data, offsets.data, self.decisions[0].data
        self._arguments = (
            (as_read_only(data), offsets),
            scorer.allocate_arguments(_MAX_BUFFERED_BYTES, count),
            (overlap, np.empty(shape, np.float32), np.empty(count, bool)),
            parameters,
            self.decisions,
        )

    def fill_decisions(self, texts: list[Any]) -> bool:
        """Return False if a text does not fit, is not a string, or may be empty."""
        size = 0
        for row, text in enumerate(texts, 1):
            if type(text) is not str or len(text) > _MAX_BUFFERED_BYTES:
                return False
            data = text.encode("utf-8", "replace")
            start, size = size, size + len(data)
            if size > _MAX_BUFFERED_BYTES:
                return False
            self._data[start:size], self._offsets[row] = data, size
        return not _score_and_select_classes(len(texts), *self._arguments)


class FusedDecision:
    def __init__(
        self, engine: Engine, rule: MulticlassRule, policy: Policy, detector: NoveltyDetector
    ) -> None:
        self._engine, self._task, self._detector = engine, rule.task, detector
        self._labels = [*rule.task.classes, None]  # None at `_ABSTAINED`
        min_confidence = rule.task.to_class_values(policy.label_thresholds, policy.min_confidence)
        by_class = np.array([rule.priors, rule.boosted_weights, min_confidence], float)
        scales = rule.inverse_temperature, rule.platt_scale, rule.platt_bias
        self._parameters: Any = detector.thresholds.vector, by_class, *map(float, scales)
        self._scorer: FusedScorer | None = None
        if detector.vocabulary is None:
            self._scorer = getattr(engine, "fused_scorer", None)
        self._thread_state = threading.local()

    @staticmethod
    def from_parts(
        engine: Engine, rule: DecisionRule, policy: Policy, detector: NoveltyDetector
    ) -> "FusedDecision | None":
        """Return None if the decision is not a weighted argmax over all classes."""
        if type(rule) is not MulticlassRule or rule.task.top_k or policy.threshold is not None:
            return None
        return FusedDecision(engine, rule, policy, detector)

    def _decide_short_texts(self, texts: Any) -> _ShortTextBuffers | None:
        """Return buffers that hold the decisions until this thread's next call, or None."""
        if type(texts) is not list or len(texts) > _MAX_BUFFERED_TEXTS or self._scorer is None:
            return None
        buffers: _ShortTextBuffers | None = getattr(self._thread_state, "buffers", None)
        if buffers is None:
            buffers = _ShortTextBuffers(self._scorer, self._parameters, len(self._task.classes))
            self._thread_state.buffers = buffers
        return buffers if buffers.fill_decisions(texts) else None

    def _decide_texts(
        self, texts: Column, keep_probabilities: bool
    ) -> tuple[_Decisions, NoveltyResult]:
        documents = as_texts(texts)
        scores = self._engine.score(documents)
        overlap, (count, width) = self._detector.get_overlap(scores, documents), scores.logits.shape
        decisions = _allocate_decisions(count, (count if keep_probabilities else 1, width))
        novelty = NoveltyResult(documents, None, decisions[1])
        if _select_classes(scores.logits, scores.is_empty, overlap, self._parameters, decisions):
            decisions[0][novelty.find_empty_rows()] = _ABSTAINED
        return decisions, novelty

    def predict_labels(self, texts: Any) -> list[Any]:
        if buffers := self._decide_short_texts(texts):
            return [self._labels[index] for index in buffers.indices[: len(texts)]]
        indices = self._decide_texts(texts, keep_probabilities=False)[0][0]
        return [self._labels[index] for index in indices.tolist()]

    def compute_predictions(self, texts: Any) -> Predictions:
        if buffers := self._decide_short_texts(texts):
            decisions = [array[: len(texts)].copy() for array in buffers.decisions]
            indices, causes, confidence, probabilities = decisions
            problems = [PROBLEMS_BY_CAUSE[cause] for cause in causes.tolist()]
        else:
            (indices, causes, confidence, probabilities), novelty = self._decide_texts(texts, True)
            problems = novelty.get_problems()
        return Predictions(
            labels=[self._labels[index] for index in indices.tolist()],
            confidence=confidence,
            expected_rating=self._task.compute_expected_ratings(probabilities),
            unfamiliar=causes.astype(bool),
            problems=problems,
            classes=self._task.classes,
            _class_ids=ALL_CLASSES,
            _probabilities=probabilities,
            _to_dense=np.asarray,
            _pandas_index=get_pandas_index(texts),
        )
