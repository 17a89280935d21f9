"""A model's metrics on labelled documents, as JSON-serializable dictionaries."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from numbers import Real
from typing import NotRequired, Self, TypedDict, cast

import numpy as np

from longfold.errors import InputError
from longfold.model.decision.rule import DecisionOutput, DecisionRule
from longfold.ragged import Array
from longfold.stats import metrics
from longfold.stats.metrics import ConfusionCounts
from longfold.stats.top_k import LabelMatrix, find_equal_rows, find_top_k_indices, to_dense
from longfold.tasks.labels import Label
from longfold.tasks.task import EncodedLabels

LENGTH_BINS = (0, 100, 200, 500, 1000, 2000, 5000, 10_000)
PRECISION_RANKS = (1, 3, 5)


class ClassMetrics(TypedDict):
    label: Label
    precision: float
    recall: float
    f1: float
    support: int
    predicted: int


class LengthBinMetrics(TypedDict):
    from_words: int
    below_words: int | None
    documents: int
    accuracy: float
    micro_f1: float


class RatingMetrics(TypedDict, total=False):
    mean_absolute_error: float
    baseline_error: float  # of always predicting the median
    expected_rating_error: float
    r_squared: float | None
    rank_correlation: float | None


class EvaluationMetrics(RatingMetrics):
    documents: int
    coverage: float  # the fraction of documents that are answered
    accuracy: float | None  # on the answered documents
    accuracy_interval: list[float] | None
    accuracy_without_abstaining: NotRequired[float]
    majority_rate: float  # the frequency of the commonest label, or set of labels, among them all
    macro_f1: float
    micro_f1: float
    calibration_error: float
    precision_at_1: float
    precision_at_3: float
    precision_at_5: float
    per_class: list[ClassMetrics]
    unknown_labels: list[Label]


def make_length_bin_edges(length_bins: Sequence[int]) -> list[int]:
    """Return `length_bins` in ascending order, starting at 0."""
    edges = list(length_bins) if isinstance(length_bins, Iterable) else [None]
    if not all(isinstance(edge, Real) and 0 <= float(edge) < np.inf for edge in edges):
        raise InputError(f"`length_bins` must be word counts from 0 up, not {length_bins!r:.60}.")
    return sorted({0, *map(int, edges)})


@dataclass(frozen=True)
class Evaluation:
    """The output of a decision rule, with the true labels of the same documents."""

    rule: DecisionRule
    output: DecisionOutput
    labels: EncodedLabels

    @property
    def classes(self) -> tuple[Label, ...]:
        """The model's classes, followed by the labels that it was not trained on."""
        return (*self.rule.task.classes, *self.labels.unknown_labels)

    @cached_property
    def y_pred(self) -> LabelMatrix:
        """The predictions in the layout of `labels.matrix`, also where the model abstains."""
        return self.output.class_ids.to_label_matrix(self.output.y_pred, len(self.classes))

    @cached_property
    def is_correct(self) -> Array:
        return find_equal_rows(self.y_pred, self.labels.matrix)

    @cached_property
    def answered_y_pred(self) -> LabelMatrix:
        """An abstention predicts no class, so it is a false negative for each true one."""
        return self.y_pred * self.output.is_answered[:, None]

    @cached_property
    def confusion_counts(self) -> ConfusionCounts:
        return ConfusionCounts.from_label_matrices(self.labels.matrix, self.answered_y_pred)

    @cached_property
    def absolute_errors(self) -> Array | None:
        """Each prediction's distance from the true rating, in an ordinal or regression task."""
        expected_ratings = self.output.expected_ratings
        if self.labels.ratings is None or expected_ratings is None:
            return None
        predicted = self.rule.task.get_predicted_ratings(self.output.y_pred, expected_ratings)
        return np.asarray(np.abs(predicted - self.labels.ratings))

    def to_dense(self) -> Self:
        labels = replace(self.labels, matrix=to_dense(self.labels.matrix))
        return replace(self, output=self.output.to_dense(len(self.rule.priors)), labels=labels)

    def select_rows(self, rows: Array) -> Self:
        ratings = None if self.labels.ratings is None else self.labels.ratings[rows]
        labels = replace(self.labels, matrix=self.labels.matrix[rows], ratings=ratings)
        values = {field.name: getattr(self.output, field.name) for field in fields(self.output)}
        arrays = {
            key: value[rows] for key, value in values.items() if isinstance(value, np.ndarray)
        }
        output = replace(self.output, class_ids=self.output.class_ids.take(rows), **arrays)
        return replace(self, output=output, labels=labels)

    def get_class_labels_and_scores(self, index: int) -> tuple[Array, Array]:
        """Return whether each document has class `index`, and its probability of that class."""
        y_true = to_dense(self.labels.matrix[:, [index]])[:, 0]
        return y_true, self.output.class_ids.get_class_column(self.output.probabilities, index)

    def _compute_class_metrics(self) -> list[ClassMetrics]:
        counts = self.confusion_counts
        precision, recall, f1 = counts.precision, counts.recall, counts.f1
        return [
            ClassMetrics(
                label=label,
                precision=float(precision[index]),
                recall=float(recall[index]),
                f1=float(f1[index]),
                support=int(counts.support[index]),
                predicted=int(counts.predicted[index]),
            )
            for index, label in enumerate(self.classes)
        ]

    def _compute_rating_metrics(self) -> RatingMetrics:
        ratings = self.labels.ratings
        expected_ratings = self.output.expected_ratings
        if ratings is None or expected_ratings is None or self.absolute_errors is None:
            return RatingMetrics()
        return RatingMetrics(
            mean_absolute_error=float(self.absolute_errors.mean()),
            baseline_error=float(np.abs(ratings - np.median(ratings)).mean()),
            expected_rating_error=float(np.abs(expected_ratings - ratings).mean()),
            r_squared=metrics.compute_r_squared(ratings, expected_ratings),
            rank_correlation=metrics.compute_rank_correlation(ratings, expected_ratings),
        )

    def _compute_precision_at_ranks(self) -> list[float]:
        columns = find_top_k_indices(self.output.probabilities, max(PRECISION_RANKS))
        y_true = self.output.class_ids.gather_labels(self.labels.matrix)
        hits = np.take_along_axis(y_true, columns, axis=1)
        return [int(hits[:, :rank].sum()) / (rank * len(hits)) for rank in PRECISION_RANKS]

    def compute_metrics(self) -> EvaluationMetrics:
        is_answered = self.output.is_answered
        confidence = self.output.confidence
        answered = int(is_answered.sum())
        correct = int(self.is_correct[is_answered].sum())
        precision_at_1, precision_at_3, precision_at_5 = self._compute_precision_at_ranks()
        result: EvaluationMetrics = {
            "documents": len(is_answered),
            "coverage": answered / len(is_answered),
            "accuracy": correct / answered if answered else None,
            "accuracy_interval": (
                metrics.compute_wilson_interval(correct, answered) if answered else None
            ),
            "majority_rate": metrics.compute_majority_rate(self.labels.matrix),
            "macro_f1": self.confusion_counts.macro_f1,
            "micro_f1": self.confusion_counts.micro_f1,
            "calibration_error": metrics.compute_calibration_error(confidence, self.is_correct),
            "precision_at_1": precision_at_1,
            "precision_at_3": precision_at_3,
            "precision_at_5": precision_at_5,
            "per_class": self._compute_class_metrics(),
            "unknown_labels": list(self.labels.unknown_labels),
        }
        cast(RatingMetrics, result).update(self._compute_rating_metrics())
        if answered < len(is_answered):
            result["accuracy_without_abstaining"] = float(self.is_correct.mean())
        return result

    def compute_f1_contributions(self, metric: str) -> Array:
        return metrics.compute_f1_contributions(self.labels.matrix, self.answered_y_pred, metric)

    def compute_intervals(self) -> dict[str, list[float]]:
        """Return the 95% intervals of both F1 scores and of any mean absolute error."""
        intervals = {
            f"{metric}_interval": metrics.compute_rate_interval(
                self.compute_f1_contributions(metric)
            )
            for metric in ("macro_f1", "micro_f1")
        }
        if self.absolute_errors is not None:
            low, high = metrics.compute_paired_interval(self.absolute_errors)
            intervals["mean_absolute_error_interval"] = [max(low, 0), high]
        return intervals

    def compute_ranking_metrics(self, positive: Label | None) -> dict[str, float]:
        """Return ROC AUC and average precision: of `positive`, the second of two, or the mean."""
        task = self.rule.task
        support = self.confusion_counts.support[: len(task.classes)]
        indices = np.flatnonzero((support > 0) & (support < len(self.is_correct)))
        if positive is not None:
            indices = indices[indices == task.get_class_index(positive)]
        elif task.is_single_label and len(task.classes) == 2:
            indices = indices[indices == 1]
        elif task.top_k:  # Most documents have no score for most classes.
            return {}
        if not len(indices) or self.labels.ratings is not None:
            return {}
        areas = [
            metrics.compute_auc_and_average_precision(*self.get_class_labels_and_scores(index))
            for index in indices.tolist()
        ]
        roc_auc, average_precision = np.mean(areas, axis=0).tolist()
        return {"roc_auc": roc_auc, "average_precision": average_precision}

    def compute_accuracy_by_length(
        self, word_counts: Array, edges: Sequence[int]
    ) -> list[LengthBinMetrics]:
        """Return the metrics of the answers in each bin that has any. The last bin is unbounded."""
        bins = np.searchsorted(edges, word_counts, "right") - 1
        rows = []
        for index in np.unique(bins[self.output.is_answered]).tolist():
            subset = self.select_rows(np.flatnonzero((bins == index) & self.output.is_answered))
            row = LengthBinMetrics(
                from_words=edges[index],
                below_words=edges[index + 1] if index + 1 < len(edges) else None,
                documents=len(subset.is_correct),
                accuracy=float(subset.is_correct.mean()),
                micro_f1=subset.confusion_counts.micro_f1,
            )
            rows.append(row)
        return rows
