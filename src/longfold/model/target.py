"""Selection of a policy that meets a stated precision or recall on new documents.

Thresholds come from the Clopper-Pearson lower bound on held-out documents, with each group of
near-duplicates counted once. A target that the data cannot support gets the conservative threshold:
0 for recall, and an unreachable one for precision.
"""

import math
import re
from dataclasses import dataclass, replace
from typing import NotRequired, Self, TypedDict

import numpy as np

from longfold.errors import InputError, format_values
from longfold.model.decision.policy import UNREACHABLE_THRESHOLD, Policy
from longfold.model.evaluation import Evaluation
from longfold.ragged import Array, Ragged, lengths_to_offsets
from longfold.stats.metrics import compute_clopper_pearson_bound, count_by_threshold
from longfold.system.progress import log
from longfold.tasks.labels import Label
from longfold.tasks.task import Task

_ALPHA = 0.1  # the probability that the target fails in the long run
_SEARCH_ALPHA = 0.01  # for the best of many thresholds, of which one would pass `_ALPHA` by chance
# Users measure on a batch, which adds noise. For a batch of a quarter of the held-out documents the
# variance is five times as large, so 90% confidence on that batch corresponds to this alpha.
_BATCH_ALPHA = 0.002


class TargetSummary(TypedDict):
    measure: str
    level: float
    supported: bool  # with `per_label`: for every label on its own
    too_few_examples: NotRequired[list[Label]]  # with `per_label`: those that share a threshold
    unsupported_labels: NotRequired[list[Label]]  # and those with the conservative threshold


def _group_entries_by_class(evaluation: Evaluation) -> tuple[Ragged, Ragged]:
    """Return, for each class, the probabilities that its threshold applies to and their labels."""
    output = evaluation.output
    task = evaluation.rule.task
    entries = (output.y_pred if task.is_single_label else np.ones_like(output.y_pred)).nonzero()
    classes = output.class_ids.get_class_indices(*entries)
    order = np.argsort(classes, kind="stable")
    offsets = lengths_to_offsets(np.bincount(classes, minlength=len(task.classes)))
    y_true = output.class_ids.gather_labels(evaluation.labels.matrix)[entries]
    return Ragged(output.probabilities[entries][order], offsets), Ragged(y_true[order], offsets)


@dataclass(frozen=True, slots=True)
class Target:
    measure: str  # "precision" or "recall"
    level: float
    positive: Label | None
    per_label: bool = False  # With neither, precision is the accuracy of the answered documents.

    @classmethod
    def parse(
        cls, target: str | None, positive: Label | None, per_label: bool = False
    ) -> Self | None:
        """Return the target of `train`'s arguments, or None if there is none."""
        if target is None:
            if positive is not None or per_label:
                name = "per_label" if per_label else "positive"
                raise InputError(f"`{name}` requires `target`, as in `target='recall=0.9'`.")
            return None
        pattern = r"(precision|recall)\s*=\s*(\d*\.?\d+)\s*(%?)"
        match = re.fullmatch(pattern, str(target).strip().lower())
        level = float(match[2]) / (100 if match[3] else 1) if match else 0
        if not match or not 0 < level < 1:
            raise InputError(
                f"`target` is {target!r}; write it as precision=0.98 or recall=0.9, "
                "with a number above 0 and below 1."
            )
        if per_label and positive is not None:
            raise InputError("`positive` is for one label and `per_label` for all. Give only one.")
        if match[1] == "recall" and positive is None and not per_label:
            raise InputError(
                "A recall target requires `positive`, the class to find, or with several labels a "
                "document, `per_label`."
            )
        return cls(match[1], level, positive, bool(per_label))

    def resolve_for_task(self, task: Task) -> Self:
        """Validate the target, and return it with `positive` spelled as in `task.classes`."""
        if not task.is_classification:
            raise InputError("These labels are scores, so they have no precision or recall.")
        if self.per_label and self.measure == "recall" and task.is_single_label:
            raise InputError(
                "A recall target with `per_label` requires multi-label data: with one class a "
                "document, finding more of one class finds less of the others. Name one class "
                "with `positive`, or give each label as a list (`label_separator`)."
            )
        if self.positive is None:
            return self
        return replace(self, positive=task.classes[task.get_class_index(self.positive)])

    @property
    def min_example_count(self) -> int:
        """The number of examples with which a perfect result would support the target."""
        return math.ceil(math.log(_ALPHA) / math.log(self.level))

    @property
    def _conservative_threshold(self) -> float:
        return 0.0 if self.measure == "recall" else UNREACHABLE_THRESHOLD

    def _find_threshold(
        self, scores: Array, y_true: Array, support: int, is_abstention: bool
    ) -> tuple[float | None, float]:
        """Return a threshold that meets the target, or None, and the highest supported level."""
        if not len(scores):
            return None, 0.0
        thresholds, predicted, true_positives = count_by_threshold(scores, y_true)
        totals = np.full(len(thresholds), support) if self.measure == "recall" else predicted
        # Halfway to the next score, so that a variant of a text at the boundary is not cut off.
        thresholds = (thresholds + np.append(thresholds[1:], 0)) / 2
        if is_abstention:
            thresholds[-1] = 0  # If all the documents meet the target, none needs abstention.
        batch_bounds = compute_clopper_pearson_bound(true_positives, totals, _BATCH_ALPHA)
        bounds = compute_clopper_pearson_bound(true_positives, totals, _SEARCH_ALPHA)
        index = true_positives.argmax()  # It keeps every true positive, so no search selects it.
        bounds[index] = compute_clopper_pearson_bound(true_positives[index], totals[index], _ALPHA)
        max_level = float(bounds.max())
        feasible = thresholds[batch_bounds >= self.level]
        if len(feasible):  # The highest costs the least precision, and the lowest the least recall.
            return float(feasible[0 if self.measure == "recall" else -1]), max_level
        return float(thresholds[bounds.argmax()]) if max_level >= self.level else None, max_level

    def _describe_conservative_effect(self, labels: str) -> str:
        if self.measure == "recall":
            return f"gives {labels} to every document"
        return f"never gives {labels}"

    def _warn_unsupported(self, document_count: int, max_level: float) -> None:
        if self.positive is None:
            effect = "abstains on every document"
        else:
            effect = self._describe_conservative_effect(repr(self.positive))
        parameter = "min_confidence" if self.positive is None else "threshold"
        log.warning(
            f"The data cannot support a {self.measure} of {100 * self.level:g}%: the "
            f"{document_count:,} held-out documents show at most "
            f"{math.floor(1000 * max_level) / 10:g}%. So the model {effect}. Lower `target`, "
            f"label more, or predict with `{parameter}`."
        )

    def select_policy(
        self, evaluation: Evaluation, warn: bool = True
    ) -> tuple[Policy, TargetSummary]:
        """Return the policy for a held-out `evaluation`, which had no thresholds."""
        if self.per_label:
            return self._select_label_thresholds(evaluation, warn)
        y_true, scores = evaluation.is_correct, evaluation.output.confidence
        if self.positive is not None:
            index = evaluation.rule.task.get_class_index(self.positive)
            y_true, scores = evaluation.get_class_labels_and_scores(index)
        threshold, max_level = self._find_threshold(
            scores, y_true, y_true.sum(), is_abstention=self.positive is None
        )
        is_supported = threshold is not None
        if threshold is None:
            if warn:
                self._warn_unsupported(len(scores), max_level)
            threshold = self._conservative_threshold
        summary = TargetSummary(measure=self.measure, level=self.level, supported=is_supported)
        if self.positive is None:
            return Policy(min_confidence=threshold), summary
        return Policy(threshold=threshold, positive=self.positive), summary

    def _select_label_thresholds(
        self, evaluation: Evaluation, warn: bool
    ) -> tuple[Policy, TargetSummary]:
        """Select a threshold for each label. Those with too few examples share one."""
        task = evaluation.rule.task
        scores, y_true = _group_entries_by_class(evaluation)
        support = evaluation.labels.matrix.sum(axis=0)[: len(task.classes)]
        is_pooled = support < self.min_example_count
        thresholds = np.full(len(support), np.nan)
        for indices in [np.flatnonzero(is_pooled), *np.flatnonzero(~is_pooled)[:, None]]:
            threshold, _ = self._find_threshold(
                scores.take(indices).data,
                y_true.take(indices).data,
                support[indices].sum(),
                is_abstention=task.is_single_label,
            )
            thresholds[indices] = np.nan if threshold is None else threshold
        classes = np.array(task.classes, object)
        is_unsupported = np.isnan(thresholds)
        thresholds[is_unsupported] = self._conservative_threshold
        summary = TargetSummary(
            measure=self.measure,
            level=self.level,
            supported=not (is_pooled | is_unsupported).any(),
            too_few_examples=classes[is_pooled].tolist(),
            unsupported_labels=classes[is_unsupported].tolist(),
        )
        if warn:
            self._warn_about_labels(classes[is_pooled & ~is_unsupported], classes[is_unsupported])
        label_thresholds = list(zip(classes, thresholds.tolist(), strict=True))
        return Policy(label_thresholds=label_thresholds), summary

    def _warn_about_labels(self, pooled: Array, unsupported: Array) -> None:
        target = f"a {self.measure} of {100 * self.level:g}%"
        if len(pooled):
            log.warning(
                f"Showing {target} takes {self.min_example_count:,} held-out examples of a label. "
                f"These have fewer, so it holds only for them together: {format_values(pooled)}."
            )
        if len(unsupported):
            effect = self._describe_conservative_effect("them")
            log.warning(
                f"The data cannot support {target} for these labels, so the model {effect}: "
                f"{format_values(unsupported)}. Lower `target`, or label more."
            )
