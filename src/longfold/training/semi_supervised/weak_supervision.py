"""Training on pseudo-labels when there are too few true labels to validate them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from longfold.engines.protocols import Engine
from longfold.engines.recipe_types import Recipe
from longfold.errors import InputError
from longfold.model.decision.multiclass import MulticlassRule
from longfold.model.decision.rule import DecisionRule
from longfold.model.top_terms import find_top_class_terms
from longfold.ragged import Array, Ragged
from longfold.system import spill
from longfold.tasks.examples import RawExamples
from longfold.tasks.task import Task
from longfold.training.options import TrainingOptions
from longfold.training.semi_supervised import self_training
from longfold.training.semi_supervised.self_training import LabelledSubset
from longfold.training.semi_supervised.unlabelled_sample import UnlabelledSample
from longfold.training.semi_supervised.zero_shot import predict_zero_shot
from longfold.training.summary import TrainingSummary, UnlabelledSummary

_MIN_DOCUMENTS_PER_CLASS = 5
_ENCODER_BUDGET_FRACTION = 0.8
_SUMMARY_SAMPLE_SIZE = 4000
_MAX_MEAN_CONFIDENCE = 0.4  # as a fraction of the distance from chance to 1
_MAX_99TH_PERCENTILE_CONFIDENCE = 0.9


def _fill_empty_classes(probabilities: Array, class_indices: Array) -> None:
    """Give each of these classes its most probable document, if it is predicted for none."""
    for class_index in class_indices:
        y_pred = probabilities.argmax(axis=1)
        class_sizes = np.bincount(y_pred, minlength=probabilities.shape[1])
        if not class_sizes[class_index]:
            rows = np.flatnonzero(class_sizes[y_pred] > 1)
            probabilities[rows[probabilities[rows, class_index].argmax()], class_index] = np.inf


def _fit_conservative_temperature(task: Task, logits: Array) -> float:
    """Return the largest inverse temperature that keeps confidence under the limits above."""
    chance = 1 / len(task.classes)
    for inverse_temperature in np.geomspace(1, 0.001, 60).tolist():
        confidence = task.to_probabilities(inverse_temperature * logits).max(axis=1)
        is_mean_low = confidence.mean() <= chance + _MAX_MEAN_CONFIDENCE * (1 - chance)
        if is_mean_low and np.quantile(confidence, 0.99) <= _MAX_99TH_PERCENTILE_CONFIDENCE:
            break
    return float(inverse_temperature)


@dataclass(frozen=True, slots=True)
class PseudoLabels:
    examples: RawExamples  # the labelled documents, followed by the pseudo-labelled ones
    true_class_counts: list[int]
    unlabelled_count: int
    summary_texts: Ragged  # a uniform sample, unlike the pseudo-labelled documents

    @classmethod
    def from_examples(
        cls, examples: RawExamples, task: Task, recipe: Recipe, options: TrainingOptions
    ) -> Self:
        sample = UnlabelledSample.from_examples(examples, options.seed, recipe.budget)
        if len(sample) < _MIN_DOCUMENTS_PER_CLASS * len(task.classes):
            raise InputError(
                f"There are {len(sample):,} distinct unlabelled documents, which is too few to "
                f"find {len(task.classes):,} classes in. Give more, or label some of each class."
            )
        embedded = sample.fit_lsa(examples.texts, options.seed)
        labelled = LabelledSubset(embedded.labelled, task.encode_labels(examples.labels).matrix)
        class_counts = labelled.y_true.sum(axis=0)
        probabilities = predict_zero_shot(
            task.classes, embedded, labelled, recipe, options, _ENCODER_BUDGET_FRACTION
        )
        if probabilities is None or class_counts.all():
            probabilities = self_training.predict_from_labels(
                embedded.unlabelled, labelled, probabilities
            )
        _fill_empty_classes(probabilities, np.flatnonzero(class_counts == 0))
        rows, y_pred = self_training.select_most_confident(probabilities)
        combined = RawExamples(
            spill.concatenate([examples.texts, spill.take(sample.texts, rows)]),
            [*examples.labels, *(task.classes[index] for index in y_pred.tolist())],
            weights=sample.concatenate_weights(examples, np.arange(len(examples.texts)), rows),
        )
        summary_texts = sample.texts.take(np.arange(min(len(sample), _SUMMARY_SAMPLE_SIZE)))
        return cls(combined, class_counts.tolist(), examples.unlabelled_count, summary_texts)

    def revise_estimate(
        self, engine: Engine, rule: DecisionRule, summary: TrainingSummary
    ) -> tuple[DecisionRule, TrainingSummary]:
        """Record the pseudo-labels, and discard any calibration and metrics that rest on them.

        A model agrees with its own pseudo-labels, which says nothing about their accuracy.
        """
        task = rule.task
        logits = engine.score(self.summary_texts).logits
        y_pred = task.select_classes(logits)
        label_count = sum(self.true_class_counts)
        unlabelled = UnlabelledSummary(
            document_count=self.unlabelled_count,
            pseudo_label_count=len(self.examples.texts) - label_count,
            class_shares=y_pred.mean(axis=0).tolist(),
            top_terms=find_top_class_terms(engine, task, self.summary_texts, y_pred),
        )
        summary = replace(
            summary,
            trained_on=label_count,
            class_counts=self.true_class_counts,
            unlabelled=unlabelled,
        )
        if summary.method == "valid":
            return rule, summary
        inverse_temperature = _fit_conservative_temperature(task, logits)
        rule = MulticlassRule(
            task=task, priors=rule.priors, inverse_temperature=inverse_temperature
        )
        return rule, replace(summary, method=None, is_calibrated=False)
