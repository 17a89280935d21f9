"""Stacking a cascade's two stages, and the margin below which a document escalates."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from longfold.engines.protocols import HeldOutScores, Scores
from longfold.ragged import Array
from longfold.stats.stacking import CROSS_CLASS_RANGE, StackingWeights, fit_monotonic_stacker
from longfold.tasks.splits import assign_folds, get_first_indices, has_few_labels
from longfold.tasks.task import Task

_FOLD_COUNT = 5
_RETAINED_GAIN = 0.93  # of the gain in log loss. The remainder would cost most of the time.


def compute_margins(scores: Scores, task: Task) -> Array:
    """Return each document's distance in logits from another prediction, or 0 if it is empty."""
    return np.where(scores.is_empty, 0, task.compute_margins(scores.logits))


def _make_class_features(logits: Array, task: Task) -> Array:
    """Return the features with a weight per class: a bias and, for few classes, every logit."""
    is_cross_class = task.is_single_label and logits.shape[2] in CROSS_CLASS_RANGE
    return np.hstack([np.ones((logits.shape[1], 1)), *(logits if is_cross_class else [])])


def _fit_weights(
    logits: Array, y_true: Array, task: Task, sample_weight: Array | None
) -> StackingWeights:
    features = _make_class_features(logits, task)
    prior = StackingWeights(np.zeros(len(logits)), np.zeros((features.shape[1], y_true.shape[1])))
    prior.shared_weights[:2] = 0.5
    ridge = StackingWeights(np.full(len(logits), 3.0), np.full(prior.class_weights.shape, 30.0))
    ridge.class_weights[0] = 3.0
    # Held-out scores of very few documents are noise, so the weights stay at the equal prior.
    ridge = ridge.with_vector(ridge.to_vector() + (80 / max(len(y_true), 1)) ** 3)
    return fit_monotonic_stacker(
        logits, features, y_true, task.is_single_label, prior, ridge, sample_weight
    )


def _select_threshold(margins: Array, loss_gains: Array) -> float:
    order = np.argsort(margins, kind="stable")
    total_gains = np.cumsum(loss_gains[order])
    return float(margins[order[np.argmax(total_gains >= _RETAINED_GAIN * total_gains.max())]])


@dataclass(frozen=True, slots=True)
class StageCombiner:
    stack: StackingWeights
    threshold: float  # the largest first-stage margin at which a document escalates
    task: Task

    @classmethod
    def fit(
        cls,
        held_out: HeldOutScores,
        indices: Array,
        second_logits: Array,
        task: Task,
        always_escalates: bool = False,
    ) -> tuple["StageCombiner", Scores]:
        """Return the combiner, and the cascade's cross-validated scores for all of `held_out`.

        Args:
            held_out: The first stage's held-out scores.
            indices: The documents of `held_out` that the second stage scored.
            second_logits: Their held-out logits, `[heads, len(indices), classes]`.
            task: The engine's task.
            always_escalates: Use no threshold, as is also done when there are few labels.
        """
        subset = held_out.take(indices)
        source = held_out.source
        y_true = subset.y_true
        first_logits = subset.scores.logits
        logits = np.concatenate([first_logits[None], second_logits])

        def fit_rows(rows: Array, threshold: float = 0) -> "StageCombiner":
            weights = None if source.weights is None else source.weights[subset.indices[rows]]
            return cls(_fit_weights(logits[:, rows], y_true[rows], task, weights), threshold, task)

        folds = assign_folds(y_true, source.group_ids[subset.indices], _FOLD_COUNT, seed=0)
        unique_rows = get_first_indices(source.duplicate_ids[subset.indices])
        combined = np.zeros_like(first_logits)
        for fold in np.unique(folds):
            combiner = fit_rows(unique_rows[folds[unique_rows] != fold])
            combined[folds == fold] = combiner.combine_logits(logits[:, folds == fold])

        margins = compute_margins(subset.scores, task)
        before, after = (task.compute_log_losses(each, y_true) for each in (first_logits, combined))
        escalates_all = always_escalates or has_few_labels(source.y_true)
        threshold = np.inf if escalates_all else _select_threshold(margins, before - after)
        scores = held_out.scores.take(np.arange(len(held_out.indices)))  # a copy
        is_escalated = margins <= threshold
        scores.logits[indices[is_escalated]] = combined[is_escalated]
        scores.is_empty[indices[is_escalated]] = False
        return fit_rows(unique_rows, threshold), scores

    @classmethod
    def from_state_dict(cls, arrays: dict[str, Array], task: Task) -> Self:
        stack = StackingWeights(arrays["shared_weights"], arrays["class_weights"])
        return cls(stack, arrays["threshold"].item(), task)

    def state_dict(self) -> dict[str, Array]:
        return {
            "shared_weights": self.stack.shared_weights,
            "class_weights": self.stack.class_weights,
            "threshold": np.array([self.threshold]),
        }

    def combine_logits(self, logits: Array) -> Array:
        """Reduce `[heads, documents, classes]`, whose first head is the first stage, over heads."""
        return self.stack.compute_logits(logits, _make_class_features(logits, self.task))
