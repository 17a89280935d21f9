"""Fitting the decision rule and the policy to held-out scores, and evaluating them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from longfold.engines.protocols import HeldOutScores
from longfold.engines.recipe_types import Recipe
from longfold.model.decision.policy import Policy
from longfold.model.decision.registry import fit_decision_rule
from longfold.model.decision.rule import CalibrationData, DecisionInput, DecisionRule
from longfold.model.evaluation import Evaluation
from longfold.model.novelty import NoveltyDetector
from longfold.model.target import Target, TargetSummary
from longfold.stats.deduplication.sketch import sort_unique
from longfold.stats.metrics import compute_standard_error
from longfold.system.threads import limit_blas_threads
from longfold.tasks.splits import get_first_indices
from longfold.training.data import TrainingData
from longfold.training.fitting import FittedEngine
from longfold.training.scoring import (
    Repeats,
    ScoredExamples,
    drop_empty_texts,
    score_earlier_windows,
)
from longfold.training.summary import MIN_VALIDATION_DOCUMENTS, ValidationMethod

_MIN_CLASS_SIZE = 5  # A smaller class loses too many of its documents to the validation fold.
_MIN_LEARNABLE_FRACTION = 0.6  # of the labels, in classes of at least that size
_MIN_DOCUMENTS_WITH_SMALL_CLASSES = 2000  # Among thousands of classes, most are always small.
_SUFFICIENT_TARGET_DOCUMENTS = 2000
_MAX_DRIFT_STANDARD_ERRORS = 2.0
# The final model's logits vary 1.15 to 1.3 times as much as those of the fold models.
_FINAL_LOGIT_SCALE = 1.15
_MIN_REPEAT_F1_RATIO = 2 / 3  # with a policy, relative to without


@dataclass(frozen=True, slots=True)
class Calibration:
    policy: Policy
    target: TargetSummary | None
    held_out: HeldOutScores  # the documents of the estimate
    inputs: DecisionInput  # of the same documents
    evaluation: Evaluation  # of the same documents, with the fitted rule and `policy`
    evaluation_with_repeats: Evaluation | None


def _is_each_class_one_group(data: TrainingData) -> bool:
    group_ids = data.context.corpus.group_ids
    class_count = len(data.task.classes)
    if not data.task.is_single_label or len(sort_unique(group_ids)) > class_count:
        return False
    pairs = np.column_stack([group_ids, data.y_true.argmax(axis=1)])
    return len(np.unique(pairs, axis=0)) <= class_count


def get_validation_method(
    data: TrainingData, recipe: Recipe, held_out: HeldOutScores
) -> ValidationMethod | None:
    """Return the source of the estimate, or None if the estimate would be noise."""
    if data.valid is not None:
        return "valid" if data.examples.split_by is None else "latest"
    class_sizes = data.y_true[get_first_indices(data.context.corpus.duplicate_ids)].sum(axis=0)
    learnable_count = class_sizes[class_sizes >= _MIN_CLASS_SIZE].sum()
    min_documents = MIN_VALIDATION_DOCUMENTS
    if learnable_count < _MIN_LEARNABLE_FRACTION * class_sizes.sum():
        min_documents = _MIN_DOCUMENTS_WITH_SMALL_CLASSES
    distinct_count = len(sort_unique(held_out.source.duplicate_ids[held_out.indices]))
    if distinct_count < min_documents or _is_each_class_one_group(data):
        return None
    # A network that is stacked with the fold models of `fast` is itself fitted only once.
    has_folds = len(held_out.scorers) > 1 and not recipe.trains_in_steps
    return "cross-validation" if has_folds else "held-out"


@limit_blas_threads()
def _fit_rule(data: TrainingData, scored: ScoredExamples, metric: str | None) -> DecisionRule:
    """Fit on `scored`, except the documents whose only class is unknown to the task."""
    labels = data.task.encode_labels(scored.labels)
    y_true = labels.matrix[:, : len(data.task.classes)]
    rows = np.flatnonzero((y_true.sum(axis=1) > 0) | (not data.task.is_single_label))
    ratings = None if labels.ratings is None else labels.ratings[rows]
    duplicate_ids = data.context.corpus.duplicate_ids
    calibration_data = CalibrationData(
        scored.inputs.take(rows), y_true[rows], ratings, data.y_true, duplicate_ids, metric
    )
    return fit_decision_rule(data.task, calibration_data)


def _evaluate_rule(rule: DecisionRule, scored: ScoredExamples, policy: Policy) -> Evaluation:
    labels = rule.task.encode_labels(scored.labels)
    return Evaluation(rule, rule.decide(scored.inputs, policy), labels)


def _add_time_windows(
    rule: DecisionRule, latest: ScoredExamples, windows: Iterator[ScoredExamples]
) -> ScoredExamples:
    """Append earlier windows until there are enough documents, or one was clearly easier."""
    parts = [latest]
    latest_correct = _evaluate_rule(rule, latest, Policy()).is_correct
    while sum(map(len, parts)) < _SUFFICIENT_TARGET_DOCUMENTS and (window := next(windows, None)):
        is_correct = _evaluate_rule(rule, window, Policy()).is_correct
        error = np.hypot(compute_standard_error(is_correct), compute_standard_error(latest_correct))
        if is_correct.mean() - latest_correct.mean() > _MAX_DRIFT_STANDARD_ERRORS * error:
            break
        parts.append(window)
    return ScoredExamples.concatenate(parts)


def _scale_to_final_model(scored: ScoredExamples) -> ScoredExamples:
    """Widen out-of-fold logits, or a threshold would pass more documents than it was tested on."""
    mean = scored.inputs.logits.mean(axis=0)
    logits = mean + np.float32(_FINAL_LOGIT_SCALE) * (scored.inputs.logits - mean)
    return replace(scored, inputs=replace(scored.inputs, logits=logits))


def _select_policy(
    target: Target, rule: DecisionRule, unseen: ScoredExamples, repeats: ScoredExamples | None
) -> tuple[Policy, TargetSummary]:
    """Meet `target` on unseen texts if that also serves the repeats, and otherwise on both.

    The first is safer, because duplicates may come from oversampling and never recur.
    """
    evaluation = _evaluate_rule(rule, unseen, Policy())
    policy, summary = target.select_policy(evaluation, warn=repeats is None)
    if repeats is None:
        return policy, summary
    with_policy, without_policy = (
        _evaluate_rule(rule, repeats, each).confusion_counts for each in (policy, Policy())
    )
    is_served = with_policy.micro_f1 >= _MIN_REPEAT_F1_RATIO * without_policy.micro_f1
    if summary["supported"] and is_served:
        return policy, summary
    traffic = ScoredExamples.concatenate([unseen, repeats])
    return target.select_policy(_evaluate_rule(rule, traffic, Policy()))


def calibrate(
    fitted: FittedEngine,
    data: TrainingData,
    detector: NoveltyDetector,
    repeats: Repeats | None,
    metric: str | None,
    target: Target | None,
) -> Calibration:
    """Fit on one held-out document of each group of near-duplicates, and on any repeats."""
    held_out = drop_empty_texts(fitted.validation_scores)
    scored = ScoredExamples.from_held_out(held_out, data.valid or data.examples, detector)
    distinct_rows = get_first_indices(held_out.source.duplicate_ids[held_out.indices])
    unique_rows = np.arange(len(scored))
    scored_repeats = None
    if repeats is not None:
        # The row ids of a validation set are of another table.
        if get_validation_method(data, fitted.recipe, held_out) != "valid":
            unique_rows = np.flatnonzero(~np.isin(held_out.row_ids, repeats.row_ids))
        scored_repeats = repeats.score_sample(fitted, data, detector, len(unique_rows))
    seen = [] if scored_repeats is None else [scored_repeats]
    rule = _fit_rule(data, ScoredExamples.concatenate([scored.take(distinct_rows), *seen]), metric)

    policy = Policy()
    target_summary = None
    if target is not None:
        if target.measure == "precision" and len(held_out.scorers) > 1 and not data.task.top_k:
            scored = _scale_to_final_model(scored)
        unseen = scored.take(distinct_rows)
        if data.examples.split_by is not None:
            unseen = _add_time_windows(rule, unseen, score_earlier_windows(fitted, data, detector))
            rule = _fit_rule(data, ScoredExamples.concatenate([unseen, *seen]), metric)
        policy, target_summary = _select_policy(target, rule, unseen, scored_repeats)

    evaluation = _evaluate_rule(rule, scored, policy)
    with_repeats = None
    if seen:
        traffic = ScoredExamples.concatenate([scored.take(unique_rows), *seen])
        with_repeats = _evaluate_rule(rule, traffic, policy)
    return Calibration(policy, target_summary, held_out, scored.inputs, evaluation, with_repeats)
