"""`longfold.train`: option checks, the training pipeline, and the optional report."""

from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from os import PathLike
from typing import Any

from longfold.data.options import SavedOptions
from longfold.engines import recipes
from longfold.engines.recipe_types import Recipe
from longfold.errors import InputError
from longfold.model.model import Model
from longfold.model.target import Target
from longfold.reporting.document_groups import ReportDocuments
from longfold.reporting.evaluation_report import write_report
from longfold.reporting.metadata import ReportContext, get_training_notes
from longfold.reporting.page import check_page_path
from longfold.system import spill
from longfold.system.threads import is_main_process
from longfold.tasks.class_descriptions import ClassDescriptions, Classes
from longfold.tasks.examples import RawExamples
from longfold.tasks.labels import Label
from longfold.text.columns import Column, as_list
from longfold.training.options import TrainingOptions
from longfold.training.pipeline import TrainingResult, run_pipeline


def select_training_recipe(
    recipe: str | Recipe | None,
    settings: Mapping[str, Any],
    encoder: str | PathLike[str] | None,
    *,
    paper: bool,
    budget: object,
    has_classes: bool,
) -> Recipe:
    """Return the recipe to train. If it has no encoder, `encoder` can still embed `classes`."""
    named = recipes.get_recipe(recipe or recipes.DEFAULT_RECIPE)
    has_encoder = budget is not None or named.encoder_settings is not None
    if encoder is not None and (has_encoder or not has_classes):
        settings = {**settings, "encoder": encoder}
    return recipes.select_recipe(recipe, settings, paper, budget)


def _build_report_documents(result: TrainingResult, names: Sequence[Any] | None) -> ReportDocuments:
    calibration = result.calibration
    held_out = calibration.held_out
    if names is None or result.summary.method == "valid":
        held_out_names = (held_out.row_ids + 1).tolist()
    else:
        held_out_names = [names[row_id] for row_id in held_out.row_ids.tolist()]
    return ReportDocuments(
        calibration.evaluation,
        result.model.policy,
        spill.take(held_out.source.texts, held_out.indices),
        calibration.inputs,
        held_out_names,
        held_out.get_scorer,
    )


def train_examples(
    examples: RawExamples,
    valid: tuple[Column, Column] | None,
    options: TrainingOptions,
    names: Sequence[Any] | None,
    context: ReportContext | None = None,
) -> TrainingResult:
    """Run the pipeline, and write any report. `names` has one entry for each input row."""
    if valid is not None and (not isinstance(valid, tuple | list) or len(valid) != 2):
        raise InputError("`valid` must be a pair: (texts, labels).")
    separator = options.saved_options.label_separator
    valid_examples = None if valid is None else RawExamples.from_labelled(*valid, separator)
    result = run_pipeline(examples, valid_examples, options)
    if options.report is not None and is_main_process():
        documents = _build_report_documents(result, names) if result.summary.method else None
        notes = get_training_notes(result.model.validation)
        write_report(options.report, result.model, documents, notes, context)
    return result


def train(
    texts: Column,
    labels: Column | None = None,
    recipe: str | Recipe | None = None,
    *,
    seed: int = 0,
    valid: tuple[Column, Column] | None = None,
    group: Column | None = None,
    split_by: Column | None = None,
    sample_weight: Column | None = None,
    spans: Column | None = None,
    metric: str | None = None,
    ordinal: bool = False,
    classes: Classes | None = None,
    target: str | None = None,
    positive: Label | None = None,
    per_label: bool = False,
    label_separator: str | None = None,
    set: Mapping[str, Any] | None = None,  # noqa: A002
    encoder: str | PathLike[str] | None = None,
    paper: bool = False,
    device: str | None = None,
    checkpoint: str | PathLike[str] | None = None,
    resume: bool = False,
    budget: str | float | timedelta | None = None,
    on_improvement: Callable[[Model], None] | None = None,
    report: str | PathLike[str] | None = None,
    names: Column | None = None,
) -> Model:
    """Train a classifier, and return it as a calibrated `Model`.

    Args:
        texts: A list, or a NumPy, pandas, Polars or Arrow column, of strings of any length.
        labels: A label for each text. For multi-label, a list for each, or a 0/1 matrix. `None`
            marks an unlabelled text, and with `classes` it may stand for the whole column.
        recipe: The name of a recipe, or another model's `recipe`. The default is `fast`, or
            `auto` if there is a `budget`. `longfold recipes` lists them.
        seed: The same seed gives the same model on the same hardware.
        valid: `(texts, labels)` to calibrate and estimate on, instead of held-out training data.
        group: A value for each text, such as its author. Texts that share a value stay on one
            side of every split.
        split_by: A date or number for each text. The estimate then comes from the latest tenth.
        sample_weight: A non-negative weight for each text, which affects fitting but not the
            estimate. Only the ratios matter. Texts of weight 0 are dropped.
        spans: Annotated evidence: for each text, `None` or a list of `{"label", "start", "end"}`,
            with half-open offsets in characters. Without `labels`, a text has those of its spans.
        metric: What to tune the decision rule for: `accuracy`, `macro_f1` or `micro_f1`. The
            default is a balance of them.
        ordinal: Whether the labels are ratings or continuous scores.
        classes: A list of the classes, or a dictionary from each to its description. With
            `ordinal`, they are in ascending order.
        target: A precision or recall to meet on new documents, such as `"precision=0.98"`.
        positive: The class that `target` is for. Without it, the model abstains as needed.
        per_label: Whether `target` holds for each label, with a threshold for each.
        label_separator: A string to split each label on, which makes the task multi-label.
        set: Overrides of the recipe's settings, which `longfold recipes NAME` lists.
        encoder: A Hugging Face name or a directory, for a recipe that has an encoder or to embed
            `classes`.
        paper: Whether to start from the recipe's published settings instead of its defaults.
        device: Where a network runs, such as `cpu` or `cuda:1`. The default is CUDA, if present.
        checkpoint: A directory in which a network's training state is saved periodically.
        resume: Whether to continue from that checkpoint.
        budget: The time in which to find the best model: seconds, a `timedelta`, or a string
            such as `"10m"`.
        on_improvement: A function that is called with each best model so far, and with the last.
        report: An HTML file to write, about the held-out documents.
        names: What the report calls each text. The default is its row number, from 1.
    """
    check_page_path(report)
    options = TrainingOptions(
        recipe=select_training_recipe(
            recipe, set or {}, encoder, paper=paper, budget=budget, has_classes=classes is not None
        ),
        seed=seed,
        metric=metric,
        ordinal=ordinal,
        classes=ClassDescriptions.from_classes(classes),
        encoder=encoder,
        target=Target.parse(target, positive, per_label),
        device=device,
        checkpoint=checkpoint,
        resume=resume,
        report=report,
        saved_options=SavedOptions(label_separator=label_separator),
        on_improvement=on_improvement,
    )
    examples = RawExamples.from_partly_labelled(
        texts, labels, label_separator, group, split_by, sample_weight=sample_weight, spans=spans
    )
    document_names = None if names is None else as_list(names, "names")
    if document_names is not None and len(document_names) <= examples.source_indices.max(initial=0):
        raise InputError(f"`names` has {len(document_names):,} values; give one for each text.")
    return train_examples(examples, valid, options, document_names).model
