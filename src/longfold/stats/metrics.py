"""Classification and regression metrics, and their confidence intervals.

Importing `sklearn.metrics` takes longer than a typical `predict`, so they are written in NumPy.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from longfold.errors import InputError, format_values
from longfold.ragged import Array
from longfold.stats.top_k import LabelMatrix

METRICS = ("accuracy", "macro_f1", "micro_f1")
_Z_95 = 1.959964  # the normal quantile of a two-sided 95% interval
_CALIBRATION_BIN_COUNT = 10
_JACKKNIFE_GROUP_COUNT = 200


def check_metric(metric: str | None) -> None:
    if metric not in (None, *METRICS):
        raise InputError(f"`metric={metric!r}` is unknown. Choose from {format_values(METRICS)}.")


@dataclass(frozen=True, slots=True)
class ConfusionCounts:
    """Document counts for each class."""

    support: Array
    predicted: Array
    true_positives: Array

    @classmethod
    def from_label_matrices(cls, y_true: LabelMatrix, y_pred: LabelMatrix) -> Self:
        return cls(y_true.sum(axis=0), y_pred.sum(axis=0), (y_true * y_pred).sum(axis=0))

    @classmethod
    def from_class_indices(cls, y_true: Array, y_pred: Array, class_count: int) -> Self:
        counted = y_true, y_pred, y_true[y_true == y_pred]
        return cls(*(np.bincount(indices, minlength=class_count) for indices in counted))

    @property
    def precision(self) -> Array:
        return np.asarray(self.true_positives / np.maximum(self.predicted, 1))

    @property
    def recall(self) -> Array:
        return np.asarray(self.true_positives / np.maximum(self.support, 1))

    @property
    def f1(self) -> Array:
        return np.asarray(2 * self.true_positives / np.maximum(self.support + self.predicted, 1))

    @property
    def macro_f1(self) -> float:
        """The mean F1 of the classes whose support is not 0."""
        return float(self.f1.sum() / max(np.count_nonzero(self.support), 1))

    @property
    def micro_f1(self) -> float:
        total = self.support.sum() + self.predicted.sum()
        return float(2 * self.true_positives.sum() / max(total, 1))

    @property
    def combined_f1(self) -> float:
        """The default objective of decision rules. For single labels, micro F1 is accuracy."""
        return self.macro_f1 + 2 * self.micro_f1


def compute_majority_rate(y_true: LabelMatrix) -> float:
    """Return the accuracy of the best constant prediction: the commonest row's frequency."""
    rows, classes = y_true.nonzero()
    # A row's hash is a sum of random integers, small enough to be added exactly in float64.
    class_hashes = np.random.default_rng(0).integers(1, 1 << 40, y_true.shape[1])
    row_hashes = np.bincount(rows, class_hashes[classes], y_true.shape[0])
    return float(np.unique(row_hashes, return_counts=True)[1].max() / len(row_hashes))


def compute_wilson_interval(successes: float, total: float) -> list[float]:
    """Return the 95% interval of a proportion."""
    center = successes + _Z_95**2 / 2
    denominator = total + _Z_95**2
    radius = _Z_95 * (successes * (total - successes) / total + _Z_95**2 / 4) ** 0.5
    return [max(center - radius, 0) / denominator, min((center + radius) / denominator, 1)]


def compute_f1_contributions(y_true: LabelMatrix, y_pred: LabelMatrix, metric: str) -> Array:
    """Linearize `macro_f1` or `micro_f1` by the delta method, into a value for each document.

    The values' mean is the metric, and the standard error of that mean is the metric's.
    """
    counts = ConfusionCounts.from_label_matrices(y_true, y_pred)
    totals = counts.support + counts.predicted
    if metric == "macro_f1":
        f1 = counts.f1
        denominators = totals * np.count_nonzero(counts.support)
    else:
        f1 = np.full(len(totals), counts.micro_f1)
        denominators = np.full(len(totals), totals.sum())
    weights = y_true.shape[0] / np.maximum(denominators, 1)
    penalties = y_true @ (weights * f1) + y_pred @ (weights * f1)
    return np.asarray(getattr(counts, metric) + (y_true * y_pred) @ (2 * weights) - penalties)


def compute_rate_interval(contributions: Array) -> list[float]:
    """Return Wilson's interval for a mean in [0, 1], at the sample size its variance implies."""
    rate, variance = float(contributions.mean().clip(0, 1)), float(contributions.var())
    sample_size = len(contributions) * (rate * (1 - rate) / variance if variance > 1e-12 else 1)
    return compute_wilson_interval(rate * sample_size, sample_size)


def compute_clopper_pearson_bound(successes: Array, totals: Array, alpha: float) -> Array:
    """Return the one-sided lower bounds of proportions, at a confidence of `1 - alpha`."""
    from scipy.special import betaincinv

    bounds = betaincinv(np.maximum(successes, 1), totals - successes + 1, alpha)
    return np.where(successes > 0, bounds, 0)


def compute_paired_interval(differences: Array) -> list[float]:
    """Return the 95% interval of the mean of `differences`.

    Half a gain and half a loss are added, so that a few changes do not give a narrow interval.
    """
    mean = float(differences.mean())
    changes = np.abs(differences[differences != 0])
    pseudo_count_term = changes.mean() ** 2 if len(changes) else 0
    sum_of_squares = np.square(differences - mean).sum() + pseudo_count_term
    radius = _Z_95 * float(np.sqrt(sum_of_squares)) / len(differences)
    return [mean - radius, mean + radius]


def count_by_threshold(scores: Array, y_true: Array) -> tuple[Array, Array, Array]:
    """Return the distinct scores, descending, and the predicted and true positives at each."""
    order = np.argsort(-scores)
    ends = np.flatnonzero(np.diff(scores[order], append=-np.inf))
    return scores[order][ends], ends + 1, np.cumsum(y_true[order])[ends]


def compute_auc_and_average_precision(y_true: Array, scores: Array) -> tuple[float, float]:
    """Return ROC AUC and average precision. The boolean `y_true` must contain both values."""
    _, predicted, true_positives = count_by_threshold(scores, y_true)
    recall = true_positives / true_positives[-1]
    false_positives = predicted - true_positives
    auc = np.trapezoid(np.append(0, recall), np.append(0, false_positives / false_positives[-1]))
    return float(auc), float(np.diff(recall, prepend=0) @ (true_positives / predicted))


def compute_r_squared(y_true: Array, y_pred: Array) -> float | None:
    return float(1 - np.mean((y_true - y_pred) ** 2) / y_true.var()) if np.ptp(y_true) else None


def _compute_ranks(values: Array) -> Array:
    """Return ranks, averaged over ties."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((np.cumsum(counts) - counts / 2)[inverse])


def compute_rank_correlation(y_true: Array, y_pred: Array) -> float | None:
    """Return Spearman's correlation, or None if either input is constant."""
    if not (np.ptp(y_true) and np.ptp(y_pred)):
        return None
    return float(np.corrcoef(_compute_ranks(y_true), _compute_ranks(y_pred))[0, 1])


def compute_jackknife_metrics(metric: str, y_true: Array, y_pred: Array) -> Array:
    """Return `metric` on all documents, followed by its value without each random group."""
    order = np.random.default_rng(0).permutation(len(y_true))
    starts = np.unique(np.arange(_JACKKNIFE_GROUP_COUNT) * len(order) // _JACKKNIFE_GROUP_COUNT)

    def sum_without_groups(values: Array) -> Array:
        group_sums = np.add.reduceat(values[order], starts, dtype=np.int64)
        return np.asarray(group_sums.sum(axis=0) - np.insert(group_sums, 0, 0, axis=0))

    if metric == "accuracy":
        is_correct = (y_pred == y_true).all(axis=1)
        totals = sum_without_groups(np.ones_like(is_correct)).clip(1)
        return np.asarray(sum_without_groups(is_correct) / totals)
    sums = map(sum_without_groups, (y_true, y_pred, y_true & y_pred))
    return np.array([getattr(counts, metric) for counts in map(ConfusionCounts, *sums)])


def compute_standard_error(values: Array) -> float:
    """Return the standard error of the mean."""
    return float(values.std() / np.sqrt(len(values)))


def compute_jackknife_standard_error(leave_one_out_values: Array) -> float:
    return float(leave_one_out_values.std() * (len(leave_one_out_values) - 1) ** 0.5)


def compute_calibration_bins(confidence: Array, is_correct: Array) -> Array:
    """Return `[bins, 3]`: the mean confidence, accuracy and size of each non-empty bin."""
    bins = np.minimum(confidence * _CALIBRATION_BIN_COUNT, _CALIBRATION_BIN_COUNT - 1).astype(int)
    sums = np.column_stack([np.bincount(bins, values) for values in (confidence, is_correct, None)])
    sums = sums[sums[:, 2] > 0]
    return np.hstack([sums[:, :2] / sums[:, 2:], sums[:, 2:]])


def compute_calibration_error(confidence: Array, is_correct: Array) -> float:
    """Return the expected calibration error."""
    confidences, accuracies, sizes = compute_calibration_bins(confidence, is_correct).T
    return float(np.abs(confidences - accuracies) @ sizes / len(is_correct))
