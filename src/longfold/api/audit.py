"""Detection of label errors, from cross-validated probabilities and conflicting duplicates."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from longfold.engines import recipes
from longfold.engines.registry import get_engine_type
from longfold.engines.resolve_defaults import resolve_defaults
from longfold.model.decision.policy import Policy
from longfold.model.decision.registry import fit_engine_decision_rule
from longfold.model.decision.rule import DecisionInput, DecisionOutput
from longfold.ragged import Array
from longfold.stats.deduplication.groups import DuplicateGroups
from longfold.tasks.examples import RawExamples
from longfold.tasks.inference import infer_task
from longfold.tasks.task import Task
from longfold.text.columns import Column
from longfold.training.data import TrainingData, make_training_data

_MAX_ISSUE_ODDS = 0.15  # of the given label against the suggested one


@dataclass(frozen=True, slots=True)
class LabelIssue:
    """A document whose label is likely wrong.

    Attributes:
        index: Its position among the texts, from 0.
        label: Its given label.
        suggested: The prediction of a model that was not trained on it.
        probability: That model's probability for the label, or for a list's least likely part.
        conflicts_with: The index of a near-duplicate that has another label, or `None`.
    """

    index: int
    label: Any
    suggested: Any
    probability: float
    conflicts_with: int | None


def _find_conflicting_duplicates(data: TrainingData, duplicate_ids: Array) -> Array:
    """Return for each document the index of a near-duplicate with other labels, or -1."""
    order = np.argsort(duplicate_ids, kind="stable")
    _, starts, counts = np.unique(duplicate_ids[order], return_index=True, return_counts=True)
    conflicts = np.full(len(order), -1)
    for start, count in zip(starts[counts > 1], counts[counts > 1], strict=True):
        indices = order[start : start + count]
        differs = (data.y_true[indices] != data.y_true[indices[0]]).any(axis=1)
        if differs.any() and len(data.examples.texts[indices[0]]):
            conflicts[indices] = np.where(differs, indices[0], indices[differs][0])
    return conflicts


def _normalize_by_class_mean(probabilities: Array, y_true: Array) -> Array:
    """Divide each class's probabilities by their mean over the documents of that class."""
    means = (probabilities * y_true).sum(axis=0) / y_true.sum(axis=0).clip(1)
    return np.asarray(probabilities / means.clip(1e-9))


def _score_labels(task: Task, output: DecisionOutput, y_true: Array) -> tuple[Array, Array]:
    """Return each given label's probability, and its odds against the suggested label.

    In multi-label, both are of the class with the lowest odds. The odds use normalized
    probabilities, since a rare class has low ones even where it is correct.
    """
    probabilities = output.probabilities
    positive = _normalize_by_class_mean(probabilities, y_true)
    if task.is_single_label:
        return probabilities[y_true], positive[y_true] / positive[output.y_pred].clip(1e-9)
    negative = _normalize_by_class_mean(1 - probabilities, ~y_true)
    odds = np.where(y_true, positive, negative) / np.where(y_true, negative, positive).clip(1e-9)
    lowest = np.arange(len(y_true)), odds.argmin(axis=1)
    return np.where(y_true, probabilities, 1 - probabilities)[lowest], odds[lowest]


def audit(
    texts: Column,
    labels: Column,
    *,
    seed: int = 0,
    group: Column | None = None,
    label_separator: str | None = None,
) -> list[LabelIssue]:
    """Find the labels that cross-validation disputes or that a near-duplicate contradicts.

    The parameters are those of `train`.

    Returns:
        A list of `LabelIssue`, starting with the least likely label.
    """
    examples = RawExamples.from_labelled(texts, labels, label_separator, group)
    duplicates = DuplicateGroups.from_texts(examples.texts)
    task = infer_task(examples.labels)
    data = make_training_data(examples, duplicates.duplicate_ids, task, seed)
    recipe = recipes.get_recipe(recipes.DEFAULT_RECIPE)
    context = data.context
    recipe = resolve_defaults(recipe, examples.texts, len(task.classes), None)
    _, held_out = get_engine_type(recipe, context.task).fit(recipe, context)
    rule = fit_engine_decision_rule(context, held_out, None)
    if len(held_out.indices) < len(context.corpus):
        held_out = held_out.score_rows(np.arange(len(context.corpus)))

    output = rule.decide(DecisionInput.from_held_out(held_out), Policy())
    probabilities, odds = _score_labels(context.task, output, held_out.y_true)
    differs = (output.y_pred != held_out.y_true).any(axis=1) & ~held_out.scores.is_empty
    rows = held_out.indices
    conflicts = _find_conflicting_duplicates(data, duplicates.strict_duplicate_ids)[rows]
    is_issue = (differs & (odds < _MAX_ISSUE_ODDS)) | (conflicts >= 0)
    order = np.lexsort((rows, odds))
    order = order[is_issue[order]]
    source_indices = examples.source_indices.tolist()
    suggestions = context.task.decode_labels(output.y_pred[order])
    return [
        LabelIssue(
            index=source_indices[rows[index]],
            label=examples.labels[rows[index]],
            suggested=suggestion,
            probability=float(probabilities[index]),
            conflicts_with=source_indices[conflicts[index]] if conflicts[index] >= 0 else None,
        )
        for index, suggestion in zip(order.tolist(), suggestions, strict=True)
    ]
