"""What a training run records. `TrainingSummary.to_dict()` is `Model.validation`."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal, TypedDict

from longfold.model.evaluation import EvaluationMetrics
from longfold.model.target import TargetSummary
from longfold.tasks.labels import Label
from longfold.tasks.spans import EvidenceMetrics

type ValidationMethod = Literal["cross-validation", "held-out", "valid", "latest"]

MIN_VALIDATION_DOCUMENTS = 10
# These describe the validation set, not the model, so they are valid without an estimate.
_DESCRIPTIVE_KEYS = "documents", "coverage", "majority_rate", "baseline_error", "unknown_labels"
_KEYS_WITH_REPEATS = "accuracy", "coverage", "per_class", "mean_absolute_error"
_MIN_REPORTED_DIFFERENCE = 0.01


class LeakingTerm(TypedDict):
    label: Label
    word: str


@dataclass(frozen=True, slots=True)
class PseudoLabelComparison:
    """Cross-validated accuracy without and with pseudo-labels."""

    accuracy_without: float
    accuracy_with: float
    gain_error: float  # the standard error of the difference


@dataclass(frozen=True, slots=True)
class UnlabelledSummary:
    document_count: int
    pseudo_label_count: int
    comparison: PseudoLabelComparison | None = None
    # Without a comparison, these are the only check on the pseudo-labels. Both are in class order.
    class_shares: list[float] = field(default_factory=list)
    top_terms: list[list[str]] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        counts = {"documents": self.document_count, "guessed": self.pseudo_label_count}
        if self.comparison is not None:
            return counts | asdict(self.comparison)
        return counts | {"shares": self.class_shares, "telling_words": self.top_terms}


@dataclass(frozen=True, slots=True)
class SearchSummary:
    chosen: str
    tried: list[dict[str, Any]]
    not_tried: list[str]


@dataclass(frozen=True, slots=True, kw_only=True)
class TrainingSummary:
    trained_on: int  # labelled documents that the weights were fitted to
    class_counts: list[int]
    duplicate_count: int  # documents that repeat or quote an earlier one
    leaking_terms: list[LeakingTerm]
    method: ValidationMethod | None  # None if `metrics` is too noisy to report
    metrics: EvaluationMetrics
    metrics_with_repeats: EvaluationMetrics | None  # if texts recur as in the training data
    target: TargetSummary | None
    is_calibrated: bool = True  # False if the only validation labels were pseudo-labels
    unlabelled: UnlabelledSummary | None = None
    search: SearchSummary | None = None
    evidence: EvidenceMetrics | None = None  # cross-validated, if there are spans

    @property
    def rare_classes(self) -> list[Label]:
        """The classes with too few validation documents for per-class metrics."""
        rows = self.metrics["per_class"] if self.is_calibrated else []
        return [row["label"] for row in rows if row["support"] < MIN_VALIDATION_DOCUMENTS]

    @property
    def has_repeat_estimate(self) -> bool:
        """Whether repeats change the estimate, or are its only source."""
        if self.metrics_with_repeats is None or not self.is_calibrated:
            return False
        unseen = self.metrics
        traffic = self.metrics_with_repeats
        accuracy_change = abs((traffic["accuracy"] or 0) - (unseen["accuracy"] or 0))
        coverage_change = abs(traffic["coverage"] - unseen["coverage"])
        largest_change = max(accuracy_change, coverage_change)
        return self.method is None or largest_change >= _MIN_REPORTED_DIFFERENCE

    @property
    def traffic_metrics(self) -> EvaluationMetrics:
        """The metrics with repeats if those are reported, and otherwise on unseen texts."""
        return (self.has_repeat_estimate and self.metrics_with_repeats) or self.metrics

    def _get_reportable_metrics(self) -> dict[str, Any]:
        metrics: dict[str, Any] = dict(self.metrics)
        if self.method is not None:
            return metrics
        masked: dict[str, Any] = dict.fromkeys(metrics) | {"per_class": []}
        if not self.is_calibrated:
            return masked | {"documents": 0, "unknown_labels": [], "calibrated": False}
        return masked | {key: metrics[key] for key in _DESCRIPTIVE_KEYS if key in metrics}

    def to_dict(self) -> dict[str, Any]:
        """Return the documented keys of `Model.validation`, as JSON values."""
        validation = self._get_reportable_metrics() | {
            "method": self.method,
            "trained_on": self.trained_on,
            "class_counts": self.class_counts,
            "near_copies": self.duplicate_count,
            "giveaways": self.leaking_terms,
            "too_rare_to_judge": self.rare_classes,
            "target": self.target,
        }
        if self.has_repeat_estimate:
            traffic: Any = self.traffic_metrics
            keys = [key for key in _KEYS_WITH_REPEATS if key in traffic]
            validation |= {f"{key}_with_repeats": traffic[key] for key in keys}
        if self.evidence is not None:
            validation["evidence"] = self.evidence
        if self.unlabelled is not None:
            validation["unlabelled"] = self.unlabelled.to_dict()
        if self.search is not None:
            validation |= asdict(self.search)
        return validation


def format_leakage_warning(terms: list[LeakingTerm]) -> str:
    shown = ", ".join(f"{term['word']!r:.40} for {term['label']!r:.40}" for term in terms[:8])
    if len(terms) > 8:
        shown += ", and more"
    return (
        f"Possible label leakage: {shown}. These terms almost determine the label. If new "
        "documents will lack them, as when routing or filing added them, remove them and train "
        "again: the model and its estimate both depend on them."
    )
