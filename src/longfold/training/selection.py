"""Model selection: paired comparisons of trials on held-out documents."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from longfold.engines.passage_ranking import evaluate_held_out_evidence
from longfold.engines.protocols import Engine, FitContext, HeldOutScores
from longfold.engines.recipe_types import Recipe
from longfold.model.decision.policy import Policy
from longfold.model.decision.registry import fit_engine_decision_rule
from longfold.model.decision.rule import DecisionInput
from longfold.ragged import Array
from longfold.stats import metrics
from longfold.tasks.labels import Label

Z_THRESHOLD = 1.28  # standard errors: a one-sided level of 90%
_MIN_VALIDATION_DOCUMENTS = 30


@dataclass(frozen=True, slots=True)
class ValidationScores:
    """A trial's predictions and calibrated log losses on held-out documents."""

    row_ids: Array
    y_true: Array
    y_pred: Array
    losses: Array

    @classmethod
    def from_held_out(
        cls, held_out: HeldOutScores, context: FitContext, metric: str | None
    ) -> Self:
        rule = fit_engine_decision_rule(context, held_out, metric)
        inputs = DecisionInput.from_held_out(held_out)
        y_true = held_out.y_true
        losses = context.task.compute_log_losses(rule.inverse_temperature * inputs.logits, y_true)
        return cls(held_out.row_ids, y_true, rule.decide(inputs, Policy()).y_pred, losses)

    def intersect(self, other: Self) -> Self:
        """Return the documents that `other` also has, sorted by row id."""
        _, rows, _ = np.intersect1d(self.row_ids, other.row_ids, return_indices=True)
        return type(self)(
            self.row_ids[rows], self.y_true[rows], self.y_pred[rows], self.losses[rows]
        )

    def has_lower_loss(self, other: Self, z_threshold: float) -> bool:
        """Return whether the paired mean loss is lower by over `z_threshold` standard errors."""
        gains = other.intersect(self).losses - self.intersect(other).losses
        return len(gains) > 0 and gains.mean() > z_threshold * metrics.compute_standard_error(gains)

    def compute_jackknife(self, metric: str) -> Array:
        return metrics.compute_jackknife_metrics(metric, self.y_true, self.y_pred)


@dataclass(frozen=True, eq=False)
class Trial:
    """One model that a search has fitted."""

    title: str
    recipe: Recipe
    engine: Engine
    held_out: HeldOutScores
    seconds_per_document: float  # in prediction
    context: FitContext
    metric: str | None  # as the user gave it
    valid: HeldOutScores | None = None  # for the user's validation documents

    @cached_property
    def training_scores(self) -> ValidationScores:
        """The results on the held-out training documents."""
        return ValidationScores.from_held_out(self.held_out, self.context, self.metric)

    @cached_property
    def _selection_scores(self) -> ValidationScores:
        """The results on the user's validation documents if there are enough."""
        if self.valid is None:
            return self.training_scores
        # No trial can predict a class that the training documents lack.
        is_known = self.valid.y_true.any(axis=1) | (not self.context.task.is_single_label)
        if is_known.sum() < _MIN_VALIDATION_DOCUMENTS:
            return self.training_scores
        valid = self.valid.take(np.flatnonzero(is_known))
        return ValidationScores.from_held_out(valid, self.context, self.metric)

    @property
    def metric_name(self) -> str:
        return self.metric or self.context.task.default_metric

    @property
    def metric_value(self) -> float:
        return float(self._selection_scores.compute_jackknife(self.metric_name)[0])

    @property
    def has_errors(self) -> bool:
        both = self.training_scores, self._selection_scores
        return any((scores.y_pred != scores.y_true).any() for scores in both)

    def compute_gain(self, other: "Trial") -> tuple[float, float]:
        """Return the gain in the metric on the shared documents, and its standard error."""
        scores = self._selection_scores.intersect(other._selection_scores)
        if not len(scores.row_ids):
            return 0.0, 0.0
        baseline = other._selection_scores.intersect(scores).compute_jackknife(self.metric_name)
        gains = scores.compute_jackknife(self.metric_name) - baseline
        return float(gains[0]), metrics.compute_jackknife_standard_error(gains[1:])

    @cached_property
    def _evidence_precisions(self) -> dict[tuple[int, Label], float]:
        """The average precision of the passage ranking, for each held-out document and label."""
        queries = evaluate_held_out_evidence(self.held_out, self.context.task)
        return {(query.document, query.label): query.average_precision for query in queries}

    def _has_better_evidence(self, other: "Trial") -> bool:
        precisions = self._evidence_precisions
        baseline = other._evidence_precisions
        gains = np.array([precisions[key] - baseline[key] for key in precisions if key in baseline])
        return len(gains) > 1 and gains.mean() > Z_THRESHOLD * metrics.compute_standard_error(gains)

    def is_significantly_better(self, other: "Trial") -> bool:
        gain, standard_error = self.compute_gain(other)
        if gain > Z_THRESHOLD * standard_error:
            return True
        if gain >= -Z_THRESHOLD * standard_error and self._has_better_evidence(other):
            return True
        # The loss detects a small gain with far fewer documents than a count of errors does.
        scores = self._selection_scores
        return gain >= 0 and scores.has_lower_loss(other._selection_scores, Z_THRESHOLD)


def select_best_trial(trials: Sequence[Trial]) -> Trial:
    """Return the fastest trial, unless a slower one is significantly better.

    Networks rank last whatever their speed: they are validated on only a tenth of the documents,
    which also selected their weights.
    """
    best, *others = sorted(
        trials, key=lambda trial: (trial.recipe.trains_in_steps, trial.seconds_per_document)
    )
    for trial in others:
        best = trial if trial.is_significantly_better(best) else best
    return best
