"""The decision rules for several labels a document."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Self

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
from longfold.stats.metrics import ConfusionCounts
from longfold.stats.stacking import logit, sigmoid
from longfold.stats.top_k import ClassIds, find_equal_rows
from longfold.system.threads import parallel_map
from longfold.tasks.task import Task

_CANDIDATE_THRESHOLDS = (0.5, 0.45, 0.55, 0.4, 0.6, 0.35, 0.3, 0.25, 0.2)
_MIN_THRESHOLD = 0.02
_MIN_POSITIVES_TO_TUNE = 20


@dataclass(frozen=True, kw_only=True)
class MultilabelRule(DecisionRule):
    threshold: float = 0.5  # for the commonest label; `rarity_exponent` lowers it for the others
    never_empty: bool = False  # true if every training document had a label

    @classmethod
    def fit(cls, task: Task, data: CalibrationData) -> Self:
        # A very rare label is absent from the folds that score its documents. Fitting to those
        # scores would flatten all probabilities, and then select every label.
        support = data.y_true.sum(axis=0)
        is_learnable = support >= MIN_CLASS_SUPPORT
        inputs = data.inputs
        mask = inputs.class_ids.gather_class_values(is_learnable) & ~inputs.is_empty[:, None]
        logits, y_true = inputs.logits[mask][:, None], data.aligned_y_true[mask][:, None]
        rule = cls(
            task=task,
            priors=data.priors.tolist(),
            inverse_temperature=fit_inverse_temperature(logits, y_true, uses_softmax=False),
            never_empty=bool(data.y_train.sum(axis=1).all()),
        )
        if support[is_learnable].sum() >= _MIN_POSITIVES_TO_TUNE:
            rule = rule._tune_threshold(data)
        # Labels are not independent, so the product of their probabilities needs calibration.
        output = rule.decide(inputs, Policy())
        y_pred = output.class_ids.to_label_matrix(output.y_pred, len(support))
        scale, bias = fit_platt_scaling(output.confidence, find_equal_rows(y_pred, data.y_true))
        return replace(rule, platt_scale=scale, platt_bias=bias)

    def _tune_threshold(self, data: CalibrationData) -> Self:
        """Return the rule with the best `threshold` and `rarity_exponent` on a grid."""
        probabilities = self.compute_probabilities(data.inputs)
        class_ids = data.inputs.class_ids
        support = data.y_true.sum(axis=0)
        label_counts = data.y_true.sum(axis=1)
        # Only the entries that some rule on the grid can select are counted.
        row_minima = np.minimum(_MIN_THRESHOLD, probabilities.max(axis=1, keepdims=True))
        rows, columns = np.nonzero(probabilities >= row_minima)
        classes = class_ids.get_class_indices(rows, columns)
        y_true = data.aligned_y_true[rows, columns]

        def score_rule(rule: MultilabelRule) -> float:
            y_pred = rule._select_by_default(probabilities, class_ids)[rows, columns]
            if data.metric == "accuracy":
                net_correct = np.bincount(rows, y_pred * (2 * y_true - 1), len(label_counts))
                return float(np.mean(net_correct == label_counts))
            predicted = np.bincount(classes, y_pred, len(support))
            true_positives = np.bincount(classes, y_pred & y_true, len(support))
            counts = ConfusionCounts(support, predicted, true_positives)
            return float(getattr(counts, data.metric or "combined_f1"))

        rules = [
            replace(self, rarity_exponent=exponent, threshold=threshold)
            for exponent, threshold in product(RARITY_EXPONENTS, _CANDIDATE_THRESHOLDS)
        ]
        return rules[np.argmax(list(parallel_map(score_rule, rules)))]

    def compute_probabilities(self, inputs: DecisionInput) -> Array:
        def get_priors(mask: Array) -> Array:
            return inputs.class_ids.take(mask).gather_class_values(self._priors)

        logits = self.inverse_temperature * inputs.logits.astype(float)
        probabilities = self.task.to_probabilities(logits)
        weights = inputs.shrinkage_weights
        if weights is not None and (is_shrunk := weights < 1).any():
            prior_logits = logit(get_priors(is_shrunk))
            log_ratios = logit(probabilities[is_shrunk]) - prior_logits
            shrunk_logits = prior_logits + weights[is_shrunk, None] * log_ratios
            probabilities[is_shrunk] = self.task.to_probabilities(shrunk_logits)
        if inputs.is_empty.any():
            probabilities[inputs.is_empty] = get_priors(inputs.is_empty)
        return probabilities

    def _select_by_default(self, probabilities: Array, class_ids: ClassIds) -> Array:
        odds = self.threshold / (1 - self.threshold) / self._class_weights
        thresholds = np.maximum(odds / (1 + odds), _MIN_THRESHOLD)
        y_pred = probabilities >= class_ids.gather_class_values(thresholds)
        if self.never_empty:
            rows = np.flatnonzero(~y_pred.any(axis=1))
            y_pred[rows, probabilities[rows].argmax(axis=1)] = True
        return np.asarray(y_pred)

    def select_classes(self, probabilities: Array, policy: Policy, class_ids: ClassIds) -> Array:
        pairs = policy.label_thresholds
        if policy.threshold is not None:
            if policy.positive is None:
                return probabilities >= policy.threshold
            pairs = [*pairs, (policy.positive, policy.threshold)]
        y_pred = self._select_by_default(probabilities, class_ids)
        if not pairs:
            return y_pred
        thresholds = class_ids.gather_class_values(self.task.to_class_values(pairs, np.nan))
        return np.where(np.isnan(thresholds), y_pred, probabilities >= thresholds)

    def _compute_joint_probability(self, probabilities: Array, y_pred: Array) -> Array:
        """Return the probability of each row of `y_pred`, assuming independent labels."""
        joint = np.where(y_pred, probabilities, 1 - probabilities).prod(axis=1)
        if self.never_empty:
            joint /= np.maximum(1 - (1 - probabilities).prod(axis=1), 1e-12)
        return np.asarray(joint)

    def compute_confidence(self, probabilities: Array, y_pred: Array) -> Array:
        joint = self._compute_joint_probability(probabilities, y_pred)
        return sigmoid(self.platt_scale * logit(joint) + self.platt_bias)


@dataclass(frozen=True, kw_only=True)
class MultiOutputRule(MultilabelRule):
    """Selects the most probable value of each output, unless the policy has thresholds for all."""

    def _tune_threshold(self, data: CalibrationData) -> Self:
        return self

    def select_classes(self, probabilities: Array, policy: Policy, class_ids: ClassIds) -> Array:
        if policy.label_thresholds or (policy.threshold is not None and policy.positive is None):
            return super().select_classes(probabilities, policy, class_ids)
        return self._select_with_threshold(probabilities, probabilities, policy, class_ids)

    def _compute_joint_probability(self, probabilities: Array, y_pred: Array) -> Array:
        return np.asarray(np.where(y_pred, probabilities, 1).prod(axis=1))
