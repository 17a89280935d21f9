"""The decision rule for one class a document."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from longfold.model.decision.policy import Policy
from longfold.model.decision.rule import (
    MIN_CLASS_SUPPORT,
    RARITY_EXPONENTS,
    CalibrationData,
    DecisionInput,
    DecisionRule,
    fit_inverse_temperature,
    fit_platt_scaling,
)
from longfold.ragged import Array
from longfold.stats.calibration import calibrate_softmax
from longfold.stats.metrics import ConfusionCounts
from longfold.stats.top_k import ClassIds
from longfold.tasks.labels import Label
from longfold.tasks.task import Task

# A rarity exponent must gain this fraction of the error rate, and this many standard errors of the
# change in accuracy. A smaller gain is as likely to be noise.
_MIN_RELATIVE_GAIN = 0.15
_MIN_STANDARD_ERRORS = 5
_MIN_PREDICTED_FRACTION = 0.4  # A class is boosted until it is predicted this often per example,
_MIN_LIFT = 2.0  # if the expected precision of those predictions is this multiple of its frequency.
_MAX_BOOSTED_CLASSES = 150  # Each one costs a pass over the held-out probabilities.
_NO_SHRINKAGE = np.empty(0)


@dataclass(frozen=True, kw_only=True)
class MulticlassRule(DecisionRule):
    class_boosts: Sequence[tuple[Label, float]] = ()  # factors on the weights of some classes

    @classmethod
    def fit(cls, task: Task, data: CalibrationData) -> Self:
        has_tokens = ~data.inputs.is_empty
        logits, y_true = data.inputs.logits[has_tokens], data.aligned_y_true[has_tokens]
        is_in_top_k = y_true.any(axis=1)
        scale = fit_inverse_temperature(logits[is_in_top_k], y_true[is_in_top_k], uses_softmax=True)
        rule = cls(task=task, priors=data.priors.tolist(), inverse_temperature=scale)
        if len(task.classes) > 2:
            confidence = task.to_probabilities(scale * logits.astype(float)).max(axis=1)
            is_correct = y_true[np.arange(len(logits)), logits.argmax(axis=1)]
            platt_scale, platt_bias = fit_platt_scaling(confidence, is_correct)
            rule = replace(rule, platt_scale=platt_scale, platt_bias=platt_bias)
        if data.metric not in (None, "macro_f1"):
            return rule
        probabilities = rule.compute_probabilities(data.inputs)
        rule = rule._tune_rarity_exponent(probabilities, data)
        return replace(rule, class_boosts=rule._find_class_boosts(probabilities, data))

    def _weight_probabilities(self, probabilities: Array, class_ids: ClassIds) -> Array:
        if not self.rarity_exponent and not self.class_boosts:
            return probabilities
        return np.asarray(probabilities * class_ids.gather_class_values(self.boosted_weights))

    @cached_property
    def boosted_weights(self) -> Array:
        return np.asarray(self._class_weights * self.task.to_class_values(self.class_boosts, 1))

    def _predict_class_indices(self, probabilities: Array, class_ids: ClassIds) -> Array:
        columns = self._weight_probabilities(probabilities, class_ids).argmax(axis=1)
        return class_ids.get_class_indices(np.arange(len(columns)), columns)

    def _tune_rarity_exponent(self, probabilities: Array, data: CalibrationData) -> Self:
        y_true = data.y_true.argmax(axis=1)
        class_ids = data.inputs.class_ids
        is_counted = np.bincount(y_true)[y_true] >= (1 if data.metric else MIN_CLASS_SUPPORT)
        y_true = y_true[is_counted]
        rules = [replace(self, rarity_exponent=exponent) for exponent in RARITY_EXPONENTS]
        y_preds = [
            rule._predict_class_indices(probabilities, class_ids)[is_counted] for rule in rules
        ]
        counts = [ConfusionCounts.from_class_indices(y_true, y, len(self.priors)) for y in y_preds]
        scores = np.array([getattr(count, data.metric or "combined_f1") for count in counts])
        best = int(scores.argmax())
        standard_error = np.sqrt(np.sum(y_preds[best] != y_preds[0])) / max(len(y_true), 1)
        error_rate = 1 - counts[0].micro_f1
        min_gain = max(_MIN_RELATIVE_GAIN * error_rate, _MIN_STANDARD_ERRORS * standard_error)
        return rules[best if data.metric or scores[best] - scores[0] > min_gain else 0]

    def _find_class_boosts(
        self, probabilities: Array, data: CalibrationData
    ) -> list[tuple[Label, float]]:
        """Return weights that give seldom predicted classes their most probable documents.

        A few held-out examples cannot show a significant gain, so the exponent leaves such a class
        unpredicted. A boost depends on the probabilities only, which are far less noisy.
        """
        class_ids = data.inputs.class_ids
        support = data.y_true.sum(axis=0)
        predicted = np.bincount(
            self._predict_class_indices(probabilities, class_ids), minlength=len(support)
        )
        needs_boost = predicted < _MIN_PREDICTED_FRACTION * support
        indices = np.flatnonzero(needs_boost & (support >= MIN_CLASS_SUPPORT))
        best_scores = self._weight_probabilities(probabilities, class_ids).max(axis=1)
        boosts = []
        for index in indices[np.argsort(-support[indices])][:_MAX_BOOSTED_CLASSES].tolist():
            column = class_ids.get_class_column(probabilities, index)
            ratios = column * self._class_weights[index] / best_scores
            rows = np.argsort(-ratios)[: math.ceil(_MIN_PREDICTED_FRACTION * support[index])]
            if ratios[rows[-1]] and column[rows].mean() >= _MIN_LIFT * self.priors[index]:
                boosts.append((self.task.classes[index], float(1 / ratios[rows[-1]])))
        return boosts

    def compute_probabilities(self, inputs: DecisionInput) -> Array:
        probabilities = inputs.logits.astype(float, order="C")
        calibrate_softmax(
            probabilities,
            inputs.is_empty,
            _NO_SHRINKAGE if inputs.shrinkage_weights is None else inputs.shrinkage_weights,
            inputs.class_ids.gather_class_values(self._priors).reshape(-1, probabilities.shape[1]),
            self.inverse_temperature,
            self.platt_scale,
            self.platt_bias,
        )
        return probabilities

    def select_classes(self, probabilities: Array, policy: Policy, class_ids: ClassIds) -> Array:
        scores = self._weight_probabilities(probabilities, class_ids)
        return self._select_with_threshold(scores, probabilities, policy, class_ids)

    def compute_confidence(self, probabilities: Array, y_pred: Array) -> Array:
        return np.asarray(probabilities[y_pred])

    def _get_min_confidence(self, y_pred: Array, policy: Policy, class_ids: ClassIds) -> Any:
        if not policy.label_thresholds:
            return policy.min_confidence
        thresholds = self.task.to_class_values(policy.label_thresholds, policy.min_confidence)
        return thresholds[class_ids.get_class_indices(*y_pred.nonzero())]
