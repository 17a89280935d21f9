"""The decision rule for a continuous score: ridge regression on the engine's outputs.

The engine gives a logit for exceeding each bin edge. The features are the sigmoids of those, the
outermost logits, and the log of the length. The sigmoids saturate at the means of the outer bins,
so only the outermost logits let an estimate reach the ends of the range.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from longfold.model.decision.multiclass import MulticlassRule
from longfold.model.decision.policy import Policy
from longfold.model.decision.rule import CalibrationData, DecisionInput, DecisionOutput
from longfold.ragged import Array
from longfold.stats.stacking import sigmoid
from longfold.tasks.task import RegressionTask, Task

_RIDGE = 2.0
_TAIL_SCALE = 0.3  # brings a logit near the range of a sigmoid, for the ridge penalty
_LOGISTIC_SCALE = 3**0.5 / np.pi  # of a logistic distribution whose standard deviation is 1


@dataclass(frozen=True, kw_only=True)
class RegressionRule(MulticlassRule):
    """The bins' probabilities are those of a logistic distribution around the estimate."""

    task: RegressionTask
    prior_mean: float
    weights: list[float]  # of each sigmoid, the two tails, the log of the length, and a constant
    log_length_range: list[float]
    rmse: float = 1.0

    @classmethod
    def fit(cls, task: Task, data: CalibrationData) -> Self:
        assert isinstance(task, RegressionTask)
        assert data.ratings is not None
        priors = data.priors
        log_lengths = np.log1p(data.inputs.lengths)
        # The ridge penalty pulls towards these weights, which give the expected bin mean.
        rule = cls(
            task=task,
            priors=priors.tolist(),
            prior_mean=float(priors @ task.bin_means),
            weights=[*np.diff(task.bin_means).tolist(), 0.0, 0.0, 0.0, task.bin_means[0]],
            log_length_range=[float(log_lengths.min()), float(log_lengths.max())],
        )
        features = rule._compute_features(data.inputs)
        feature_means = features.mean(axis=0)
        residuals = data.ratings - features @ rule.weights
        centered = features - feature_means
        gram = centered.T @ centered + _RIDGE * np.eye(len(feature_means))
        update = np.linalg.solve(gram, centered.T @ residuals)
        update[-1] = residuals.mean() - feature_means @ update
        rule = replace(rule, weights=(rule.weights + update).tolist())
        rmse = np.sqrt(np.mean((rule._estimate_scores(data.inputs) - data.ratings) ** 2))
        return replace(rule, rmse=float(max(rmse, 1e-3 * np.ptp(task.bin_edges))))

    def _compute_features(self, inputs: DecisionInput) -> Array:
        logits = inputs.logits.astype(float)
        tails = _TAIL_SCALE * logits[:, [0, -1]].clip([-np.inf, 0], [0, np.inf])
        min_log_length, max_log_length = self.log_length_range
        log_lengths = np.log1p(inputs.lengths).clip(min_log_length, max_log_length)
        return np.column_stack([sigmoid(logits), tails, log_lengths, np.ones(len(logits))])

    def _estimate_scores(self, inputs: DecisionInput) -> Array:
        shrinkage = 1 if inputs.shrinkage_weights is None else inputs.shrinkage_weights
        deviations = self._compute_features(inputs) @ self.weights - self.prior_mean
        scores = self.prior_mean + ~inputs.is_empty * shrinkage * deviations
        return np.asarray(scores.clip(self.task.bin_edges[0], self.task.bin_edges[-1]))

    def compute_probabilities(self, inputs: DecisionInput) -> Array:
        distances = np.array(self.task.bin_edges[1:-1]) - self._estimate_scores(inputs)[:, None]
        cumulative = sigmoid(distances / (_LOGISTIC_SCALE * self.rmse))
        probabilities = np.diff(cumulative, axis=1, prepend=0, append=1)
        if inputs.shrinkage_weights is not None:
            probabilities += (1 - inputs.shrinkage_weights[:, None]) * (self.priors - probabilities)
        probabilities[inputs.is_empty] = self.priors
        return probabilities

    def decide(self, inputs: DecisionInput, policy: Policy) -> DecisionOutput:
        probabilities = self.compute_probabilities(inputs)
        scores = self._estimate_scores(inputs)
        y_pred = self.task.encode_bins(scores)
        confidence = self.compute_confidence(probabilities, y_pred)
        is_answered = confidence >= policy.min_confidence
        return DecisionOutput(probabilities, y_pred, confidence, is_answered, scores)

    def get_example_predictions(self) -> list[Any]:
        return [self.prior_mean]

    def _decode_output(self, output: DecisionOutput) -> list[Any]:
        assert output.expected_ratings is not None
        return list(output.expected_ratings.tolist())

    def linearize_score(self, inputs: DecisionInput, index: int) -> tuple[Any, float, Array]:
        """Use the score's own units, and secants through 0, so that attributions sum to it."""
        logits = np.where(inputs.logits[0] == 0, 1e-6, inputs.logits[0].astype(float))
        *sigmoid_weights, low_tail_weight, high_tail_weight, _, _ = self.weights
        logit_weights = np.array(sigmoid_weights) * (sigmoid(logits) - 0.5) / logits
        logit_weights[0] += _TAIL_SCALE * low_tail_weight * (logits[0] < 0)
        logit_weights[-1] += _TAIL_SCALE * high_tail_weight * (logits[-1] > 0)
        shrinkage = 1 if inputs.shrinkage_weights is None else inputs.shrinkage_weights[0]
        return "a higher score", float(self._estimate_scores(inputs)[0]), shrinkage * logit_weights
