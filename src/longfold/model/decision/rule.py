"""The base class of decision rules, and the types of their inputs and outputs.

A rule is fitted to held-out logits. It calibrates them by a temperature, and the confidence by
Platt scaling. Its preference for rare classes is one exponent for all of them, because a tuned
threshold for each class overfits.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from longfold.engines.protocols import HeldOutScores, Scores
from longfold.model.decision.policy import Policy
from longfold.ragged import Array
from longfold.stats.stacking import StackingWeights, fit_stacker, logit
from longfold.stats.top_k import ALL_CLASSES, ClassIds, LabelMatrix
from longfold.tasks.task import Task

RARITY_EXPONENTS = (0.0, 0.1, 0.2, 0.35, 0.5, 0.75, 1.0)
MIN_CLASS_SUPPORT = 3  # With fewer held-out documents, a class's held-out scores are noise.
_MIN_SCALE = 0.05  # Calibration may flatten logits, but never reverses them.
_CALIBRATION_RIDGE = 5.0  # towards the identity


@dataclass(frozen=True, slots=True)
class DecisionInput:
    """An engine's scores, with the document properties that a rule also reads."""

    logits: Array
    is_empty: Array
    lengths: Array  # in bytes
    shrinkage_weights: Array | None = None  # from 0, which gives the priors, to 1; None if all 1
    class_ids: ClassIds = ALL_CLASSES

    @classmethod
    def from_scores(cls, scores: Scores, lengths: Array, shrinkage_weights: Array | None) -> Self:
        return cls(scores.logits, scores.is_empty, lengths, shrinkage_weights, scores.class_ids)

    @classmethod
    def from_held_out(cls, held_out: HeldOutScores, shrinkage_weights: Array | None = None) -> Self:
        lengths = held_out.source.texts.lengths[held_out.indices]
        return cls.from_scores(held_out.scores, lengths, shrinkage_weights)

    def take(self, rows: Array) -> "DecisionInput":
        weights = None if self.shrinkage_weights is None else self.shrinkage_weights[rows]
        logits = self.logits[rows]
        class_ids = self.class_ids.take(rows)
        return DecisionInput(logits, self.is_empty[rows], self.lengths[rows], weights, class_ids)


@dataclass(frozen=True, slots=True)
class CalibrationData:
    """The held-out documents that a rule is fitted to. All their classes occur in training."""

    inputs: DecisionInput
    y_true: LabelMatrix
    ratings: Array | None  # the labels as numbers, in an ordinal or regression task
    y_train: LabelMatrix
    training_duplicate_ids: Array
    metric: str | None

    @property
    def priors(self) -> Array:
        """The class frequencies in training. A group of near-duplicates counts once."""
        ids = self.training_duplicate_ids
        _, groups, sizes = np.unique(ids, return_inverse=True, return_counts=True)
        return np.asarray(self.y_train.T @ (1 / sizes[groups]) / len(sizes))

    @property
    def aligned_y_true(self) -> Array:
        """`y_true` in the layout of `inputs.logits`."""
        return self.inputs.class_ids.gather_labels(self.y_true)


@dataclass(frozen=True, slots=True)
class DecisionOutput:
    probabilities: Array  # [documents, classes]
    y_pred: Array  # boolean, [documents, classes]; also set where the model abstains
    confidence: Array
    is_answered: Array
    expected_ratings: Array | None
    class_ids: ClassIds = ALL_CLASSES  # of the entries of `probabilities` and `y_pred`

    def to_dense(self, class_count: int) -> Self:
        probabilities = self.class_ids.to_dense(self.probabilities, class_count)
        y_pred = self.class_ids.to_dense(self.y_pred, class_count)
        return replace(self, probabilities=probabilities, y_pred=y_pred, class_ids=ALL_CLASSES)


def _fit_scale_and_bias(
    logits: Array, y_true: Array, uses_softmax: bool, bias_count: int
) -> tuple[float, float]:
    shape = bias_count, logits.shape[1]
    prior = StackingWeights(np.ones(1), np.zeros(shape))
    ridge = StackingWeights(np.full(1, _CALIBRATION_RIDGE), np.full(shape, _CALIBRATION_RIDGE))
    constants = np.ones((len(y_true), bias_count))
    weights = fit_stacker(logits[None], constants, y_true, uses_softmax, prior, ridge)
    return max(float(weights.shared_weights[0]), _MIN_SCALE), float(weights.class_weights.sum())


def fit_inverse_temperature(logits: Array, y_true: Array, uses_softmax: bool) -> float:
    """Return the factor on `logits` that minimizes the log loss."""
    return _fit_scale_and_bias(logits, y_true, uses_softmax, bias_count=0)[0]


def fit_platt_scaling(confidence: Array, is_correct: Array) -> tuple[float, float]:
    """Return the scale and the bias that calibrate the logit of `confidence`."""
    return _fit_scale_and_bias(logit(confidence)[:, None], is_correct[:, None], False, bias_count=1)


@dataclass(frozen=True, kw_only=True)
class DecisionRule(ABC):
    task: Task
    priors: list[float]
    inverse_temperature: float = 1.0
    platt_scale: float = 1.0
    platt_bias: float = 0.0
    rarity_exponent: float = 0.0  # 0 selects by probability, and 1 by probability over prior

    @classmethod
    @abstractmethod
    def fit(cls, task: Task, data: CalibrationData) -> Self: ...

    @abstractmethod
    def compute_probabilities(self, inputs: DecisionInput) -> Array:
        """Return calibrated probabilities, shrunk towards the priors where evidence is weak."""

    @abstractmethod
    def select_classes(self, probabilities: Array, policy: Policy, class_ids: ClassIds) -> Array:
        """Return `y_pred`, a boolean array in the layout of `probabilities`."""

    @abstractmethod
    def compute_confidence(self, probabilities: Array, y_pred: Array) -> Array:
        """Return the probability that each row of `y_pred` is exactly right."""

    def to_config(self) -> dict[str, Any]:
        """Return every field but `task`, which is saved separately."""
        return {field.name: getattr(self, field.name) for field in fields(self)[1:]}

    @cached_property
    def _priors(self) -> Array:
        return np.array(self.priors)

    @cached_property
    def _class_weights(self) -> Array:
        return np.asarray((self._priors.max() / self._priors) ** self.rarity_exponent)

    def _select_with_threshold(
        self, scores: Array, probabilities: Array, policy: Policy, class_ids: ClassIds
    ) -> Array:
        """Select by `scores`, but `policy.positive` if and only if it reaches its threshold."""
        if policy.threshold is not None and policy.positive is not None:
            forced = np.where(probabilities >= policy.threshold, np.inf, -1)
            one_hot = np.arange(len(self.priors)) == self.task.get_class_index(policy.positive)
            scores = np.where(class_ids.gather_class_values(one_hot), forced, scores)
        return self.task.select_classes(scores)

    def _get_min_confidence(self, y_pred: Array, policy: Policy, class_ids: ClassIds) -> Any:
        """Return the confidence below which the model abstains: one value, or one for each row."""
        return policy.min_confidence

    def to_dense_probabilities(self, probabilities: Array, inputs: DecisionInput) -> Array:
        """Return the result of `compute_probabilities` with a column for every class."""
        dense = inputs.class_ids.to_dense(probabilities, len(self.priors))
        dense[inputs.is_empty] = self._priors
        return dense

    def decide(self, inputs: DecisionInput, policy: Policy) -> DecisionOutput:
        probabilities = self.compute_probabilities(inputs)
        class_ids = inputs.class_ids
        y_pred = self.select_classes(probabilities, policy, class_ids)
        confidence = self.compute_confidence(probabilities, y_pred)
        is_answered = confidence >= self._get_min_confidence(y_pred, policy, class_ids)
        ratings = self.task.compute_expected_ratings(probabilities)
        return DecisionOutput(probabilities, y_pred, confidence, is_answered, ratings, class_ids)

    def decode_predictions(self, output: DecisionOutput) -> list[Any]:
        """Return each prediction in the form of the user's labels, or None for an abstention."""
        pairs = zip(self._decode_output(output), output.is_answered.tolist(), strict=True)
        return [prediction if is_answered else None for prediction, is_answered in pairs]

    def _decode_output(self, output: DecisionOutput) -> list[Any]:
        return self.task.decode_labels(output.y_pred, output.class_ids)

    def get_example_predictions(self) -> list[Any]:
        """Return predictions from which the type of an output column can be inferred."""
        classes = list(self.task.classes)
        return classes if self.task.is_single_label else [classes]

    def linearize_score(self, inputs: DecisionInput, index: int) -> tuple[Any, float, Array]:
        """Return class `index`'s label, its log-odds for one document, and each logit's weight."""
        logits = inputs.logits[0]
        shrinkage = 1 if inputs.shrinkage_weights is None else inputs.shrinkage_weights[0]
        gradient = self.task.get_log_odds_weights(logits, index)
        logit_weights = shrinkage * self.inverse_temperature * gradient
        prior_term = (1 - shrinkage) * gradient @ self.task.to_logits(self._priors)
        return self.task.classes[index], float(logits @ logit_weights + prior_term), logit_weights
