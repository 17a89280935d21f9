"""A paired comparison of two models, which resolves smaller differences than two metrics do."""

from typing import Any, TypedDict

import numpy as np

from longfold.model.evaluation import Evaluation
from longfold.ragged import Array
from longfold.stats.metrics import compute_paired_interval
from longfold.tasks.examples import RawExamples
from longfold.text.columns import Column

_OUTCOMES = {1: "fixed", -1: "broken", 0: "changed"}


class PredictionChange(TypedDict):
    index: int  # in the input texts
    name: Any
    label: Any
    old: Any
    new: Any
    outcome: str


class MetricComparison(TypedDict):
    metric: str
    old: float
    new: float
    difference: float
    difference_interval: list[float]
    fixed: int
    broken: int


class ModelComparison(MetricComparison):
    changed: list[PredictionChange]


def _select_metric(old: Evaluation, new: Evaluation) -> str:
    if old.absolute_errors is not None and new.absolute_errors is not None:
        return "mean_absolute_error"
    return new.rule.task.default_metric


def _score_documents(evaluation: Evaluation, metric: str) -> tuple[Array, Array]:
    """Return each document's contribution to `metric`, and its loss. Abstaining is an error."""
    if metric == "mean_absolute_error":
        assert evaluation.absolute_errors is not None
        return evaluation.absolute_errors, evaluation.absolute_errors
    if metric == "micro_f1":
        error_counts = (evaluation.labels.matrix != evaluation.answered_y_pred).sum(axis=1)
        return evaluation.compute_f1_contributions(metric), error_counts
    is_correct = (evaluation.is_correct & evaluation.output.is_answered).astype(float)
    return is_correct, 1 - is_correct


def _compare_documents(old: Evaluation, new: Evaluation) -> tuple[MetricComparison, Array]:
    """Also return the sign of each document's gain."""
    metric = _select_metric(old, new)
    old_values, old_losses = _score_documents(old, metric)
    new_values, new_losses = _score_documents(new, metric)
    gains = np.sign(old_losses - new_losses).astype(int)
    comparison = MetricComparison(
        metric=metric,
        old=float(old_values.mean()),
        new=float(new_values.mean()),
        difference=float((new_values - old_values).mean()),
        difference_interval=compute_paired_interval(new_values - old_values),
        fixed=int((gains > 0).sum()),
        broken=int((gains < 0).sum()),
    )
    return comparison, gains


def compare_metrics(old: Evaluation, new: Evaluation) -> MetricComparison:
    """Compare ratings by absolute error, label lists by micro F1, and classes by accuracy."""
    return _compare_documents(old, new)[0]


def compare_evaluations(
    old: Evaluation, new: Evaluation, examples: RawExamples, names: Column | None
) -> ModelComparison:
    """Return `compare_metrics`, with each document whose prediction changed."""
    comparison, gains = _compare_documents(old, new)
    old_predictions = old.rule.decode_predictions(old.output)
    new_predictions = new.rule.decode_predictions(new.output)
    indices = examples.source_indices.tolist()
    document_names = examples.get_document_names(names)
    changes = [
        PredictionChange(
            index=indices[row],
            name=document_names[row],
            label=examples.labels[row],
            old=old_predictions[row],
            new=new_predictions[row],
            outcome=_OUTCOMES[gain],
        )
        for row, gain in enumerate(gains.tolist())
        # One model's class may be 3 where the other's is "3".
        if gain or str(old_predictions[row]) != str(new_predictions[row])
    ]
    return {**comparison, "changed": changes}


def index_changes_by_row(
    changes: list[PredictionChange], examples: RawExamples
) -> dict[int, PredictionChange]:
    """Return `changes` keyed by their rows in `examples`."""
    rows = np.searchsorted(examples.source_indices, [change["index"] for change in changes])
    return dict(zip(rows.tolist(), changes, strict=True))
