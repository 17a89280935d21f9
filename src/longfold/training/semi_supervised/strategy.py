"""Inferring the task, and selecting how training uses the unlabelled documents."""

from collections import Counter
from enum import Enum, auto

from longfold.engines.recipe_types import Recipe
from longfold.errors import InputError
from longfold.tasks.examples import RawExamples
from longfold.tasks.inference import infer_task, resolve_declared_classes
from longfold.tasks.labels import has_lists
from longfold.tasks.task import MulticlassTask, Task
from longfold.training.options import TrainingOptions
from longfold.training.semi_supervised.unlabelled_sample import MIN_UNLABELLED_DOCUMENTS

_FEW_LABELS = 20
_MIN_CLASS_SIZE = 3  # With few labels, cross-validation says nothing about a smaller class.
# Above this many labels, or this many per class, up to a cap, pseudo-labels add little.
_SUFFICIENT_LABELS = 1500
_SUFFICIENT_LABELS_PER_CLASS = 100
_MAX_LABELS = 4000


class Strategy(Enum):
    SUPERVISED = auto()  # The unlabelled documents are unused.
    SELF_TRAINING = auto()  # Pseudo-labels are kept if cross-validation shows a gain.
    WEAK_SUPERVISION = auto()  # There are too few labels to check the pseudo-labels.


def _find_reason_to_skip(examples: RawExamples, task: Task, recipe: Recipe) -> str | None:
    """Return why the unlabelled documents are unused (empty if they are too few), or None."""
    label_count = len(examples.texts)
    sufficient_count = max(_SUFFICIENT_LABELS, _SUFFICIENT_LABELS_PER_CLASS * len(task.classes))
    if examples.unlabelled_count < max(MIN_UNLABELLED_DOCUMENTS, label_count):
        return ""
    if label_count > min(sufficient_count, _MAX_LABELS):
        return "With so many labels, pseudo-labels would add little."
    if examples.spans is not None:
        return "Training on `spans` uses no pseudo-labels."
    if examples.split_by is not None:
        return "With `split_by`, they could leak into the estimate."
    if label_count >= _FEW_LABELS and recipe.first_stage is None:
        return f"The recipe {recipe.name} cannot learn from them, though the default one can."
    return None


def _can_cross_validate(examples: RawExamples, recipe: Recipe) -> bool:
    label_count = len(examples.labels)
    if label_count >= _FEW_LABELS:
        return True
    class_sizes = Counter(examples.labels).values()
    learnable_count = sum(size for size in class_sizes if size >= _MIN_CLASS_SIZE)
    return recipe.first_stage is not None and 2 * learnable_count >= label_count


def _check_weak_supervision(
    examples: RawExamples, options: TrainingOptions, has_validation_set: bool
) -> None:
    """Refuse the options that need held-out true labels."""
    if examples.split_by is not None:
        raise InputError("`split_by` needs labelled documents of every class. Leave it out.")
    values = {"`metric`": options.metric, "`target`": options.target, "`report`": options.report}
    names = [name for name, value in values.items() if value is not None]
    if names and not has_validation_set:
        raise InputError(
            f"There are too few labels for {' and '.join(names)}. Label more documents, of "
            "every class, or give some as `valid`."
        )


def _check_span_training(examples: RawExamples, task: Task, recipe: Recipe) -> None:
    if not task.is_classification:
        raise InputError("`spans` need classes, but these labels are continuous scores.")
    if recipe.first_stage is None:
        raise InputError(
            f"The recipe {recipe.name} cannot learn from `spans`. Use fast, hybrid or finetune."
        )
    if not any(examples.spans or ()):
        raise InputError("No labelled document has a span. Is `spans` the right column?")


def _check_encoder_is_used(options: TrainingOptions) -> None:
    if options.encoder is not None and options.recipe.encoder_settings is None:
        raise InputError(
            "`encoder` would embed `classes` to pseudo-label unlabelled documents, but this "
            "training uses none. Leave it out, or choose a recipe that has an encoder."
        )


def select_strategy(
    examples: RawExamples, options: TrainingOptions, has_validation_set: bool
) -> tuple[Strategy, Task]:
    labels = examples.labels
    recipe = options.recipe
    declared_classes = None if options.classes is None else options.classes.labels
    is_multiclass = not options.ordinal and not has_lists(labels)
    if not labels and not (declared_classes and is_multiclass):
        advice = "" if options.ordinal else " To train without labels, name the `classes`."
        raise InputError(f"No document has a label. Is this the right label column?{advice}")
    has_unlabelled = not labels or examples.unlabelled_count >= MIN_UNLABELLED_DOCUMENTS
    if declared_classes and is_multiclass and has_unlabelled and examples.spans is None:
        classes = resolve_declared_classes(labels, declared_classes)
        if len(set(labels)) < len(classes):
            _check_weak_supervision(examples, options, has_validation_set)
            return Strategy.WEAK_SUPERVISION, MulticlassTask(classes)

    if options.ordinal and declared_classes is None:
        declared_classes = examples.label_order
    task = infer_task(labels, options.ordinal, declared_classes)
    reason = _find_reason_to_skip(examples, task, recipe)
    if not is_multiclass:
        reason = "Only tasks with one label a document, and no order, can learn from them."
    if reason is not None:
        _check_encoder_is_used(options)
        examples.warn_unlabelled_unused(reason)
        if examples.spans is not None:
            _check_span_training(examples, task, recipe)
        elif not recipe.has_network:  # Networks and passage stages need every class's score.
            task = task.with_top_k(labels)
        return Strategy.SUPERVISED, task
    if _can_cross_validate(examples, recipe):
        return Strategy.SELF_TRAINING, task
    _check_weak_supervision(examples, options, has_validation_set)
    return Strategy.WEAK_SUPERVISION, task
