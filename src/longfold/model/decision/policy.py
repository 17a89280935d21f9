"""The thresholds at which a model predicts a class or abstains."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real

from longfold.errors import InputError
from longfold.tasks.labels import Label
from longfold.tasks.task import Task

UNREACHABLE_THRESHOLD = 2.0  # above every probability


def _parse_probability(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise InputError(f"`{name}` must be a number from 0 to 1, not {value!r:.60}.")
    return float(value)


@dataclass(frozen=True, slots=True)
class Policy:
    """Thresholds from a target or from the caller. Without any, the decision rule selects."""

    threshold: float | None = None  # the probability from which `positive` is predicted
    positive: Label | None = None  # None: the second of two classes, or each of several labels
    min_confidence: float = 0.0  # The model abstains below it.
    label_thresholds: Sequence[tuple[Label, float]] = ()
    """Each label's `threshold`, or in a single-label task its `min_confidence`."""

    @property
    def threshold_subject(self) -> str:
        """What `threshold` applies to, for messages."""
        return "each label" if self.positive is None else repr(self.positive)

    def with_overrides(
        self,
        task: Task,
        threshold: float | None = None,
        positive: Label | None = None,
        min_confidence: float | None = None,
    ) -> "Policy":
        """Return the policy with the arguments of one call. None keeps the saved value."""
        policy = self
        if not task.is_classification and (threshold is not None or positive is not None):
            raise InputError("This model predicts scores, so it has no `threshold` or `positive`.")
        if positive is not None:
            positive = task.classes[task.get_class_index(positive)]
            if positive != self.positive:  # The saved threshold is for another class.
                policy = replace(policy, positive=positive, threshold=None)
        if threshold is not None:
            policy = replace(policy, threshold=_parse_probability("threshold", threshold))
            if task.is_single_label and policy.positive is None:
                if len(task.classes) > 2:
                    raise InputError(
                        "With more than two classes, `threshold` requires `positive`, the class "
                        "that it applies to. To abstain when unsure, set `min_confidence`."
                    )
                policy = replace(policy, positive=task.classes[1])
        if min_confidence is not None:
            min_confidence = _parse_probability("min_confidence", min_confidence)
            policy = replace(policy, min_confidence=min_confidence)
            if task.is_single_label:
                policy = replace(policy, label_thresholds=())
        return policy
