"""The description of a model and its data at the top of a page."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from longfold.errors import format_values
from longfold.model.decision.policy import UNREACHABLE_THRESHOLD, Policy
from longfold.model.model import Model
from longfold.reporting.document_view import format_label
from longfold.tasks.task import MultilabelTask, MultiOutputTask, OrdinalTask, RegressionTask, Task

NO_ESTIMATE_NOTICE = "There is no estimate: with so few labelled documents, it would only be noise."
NEAR_DUPLICATES_NOTICE = "Duplicates and near-duplicates, kept together in every split: {:,}."


@dataclass(frozen=True)
class ReportContext:
    """What only the command line knows of a run, for the top of its report."""

    model_name: str | None = None
    data_source: str | None = None
    warnings: Sequence[str] = ()
    old_model_name: str | None = None
    slice_column: str | None = None


def _describe_output(task: Task) -> str:
    class_count = len(task.classes)
    match task:
        case RegressionTask():
            return "a score"
        case OrdinalTask():
            return f"one of {class_count:,} ratings"
        case MultiOutputTask():
            return "one value for each of several columns"
        case MultilabelTask():
            return f"any of {class_count:,} label{'s' if class_count > 1 else ''}"
    return f"one of {class_count:,} classes"


def _describe_policy(policy: Policy, target: dict[str, Any] | None) -> list[str]:
    sentences = []
    subject = policy.threshold_subject
    if target:
        caveat = "" if target["supported"] else ", which the data cannot support"
        if policy.label_thresholds:
            caveat = " for each label" + (caveat and f"{caveat} for some")
        level = f"{100 * target['level']:g}%"
        sentences.append(f"It was trained for a {target['measure']} of {level}{caveat}.")
    if policy.min_confidence == UNREACHABLE_THRESHOLD:
        sentences.append("It abstains on every document.")
    elif policy.min_confidence:
        sentences.append(f"It abstains below a confidence of {policy.min_confidence:.1%}.")
    if policy.threshold == UNREACHABLE_THRESHOLD:
        sentences.append(f"It never gives {subject}.")
    elif policy.threshold is not None:
        sentences.append(f"It gives {subject} from a probability of {policy.threshold:.1%}.")
    return sentences


def describe_model(model: Model, name: str | None) -> dict[str, Any]:
    """Return the JSON that `renderModel` in assets/document.js reads."""
    task = model.task
    policy = model.policy
    has_class_threshold = policy.threshold is not None and policy.positive is not None
    return {
        "name": name,
        "recipe": model.recipe.name,
        "output": _describe_output(task),
        "is_multilabel": not task.is_single_label,
        "is_regression": not task.is_classification,
        "classes": [format_label(label) for label in task.classes],
        "trained_on": model.validation.get("trained_on"),
        "score_range": [task.bin_edges[0], task.bin_edges[-1]]
        if isinstance(task, RegressionTask)
        else None,
        "threshold": policy.threshold,
        "positive": format_label(policy.positive) if has_class_threshold else None,
        "rules": _describe_policy(policy, model.validation.get("target")),
    }


def get_training_notes(validation: dict[str, Any]) -> list[str]:
    """Return the caveats of a training report."""
    if validation["method"] is None:
        return [NO_ESTIMATE_NOTICE]
    notes = ["These documents were held out in training. They also calibrated the model."]
    if duplicate_count := validation["near_copies"]:
        notes.append(NEAR_DUPLICATES_NOTICE.format(duplicate_count))
    if unknown_labels := validation["unknown_labels"]:
        notes.append(f"Never trained on, so never predicted: {format_values(unknown_labels)}.")
    return notes
