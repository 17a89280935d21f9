"""`longfold train`."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from longfold.cli import options, reading
from longfold.data.options import ReadOptions
from longfold.engines import recipes
from longfold.reporting.terminal import logged_warnings
from longfold.settings.parts import SentenceSettings


@reading.with_read_options(reading.SPLIT_OPTIONS)
def train(
    read_options: ReadOptions,
    data: options.Data,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The model directory.")],
    recipe: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help=f"The kind of model, by default {recipes.DEFAULT_RECIPE}; see `longfold recipes`.",
        ),
    ] = None,
    budget: Annotated[
        str | None, Option(metavar="TIME", help="Find the best model in this long, such as 10m.")
    ] = None,
    valid: Annotated[
        str | None, Option(metavar="DATA", help="Calibrate and estimate on these documents.")
    ] = None,
    sample_weight: Annotated[
        str | None,
        Option("--weight", metavar="COLUMN", help="Each row's weight in fitting; 0 drops the row."),
    ] = None,
    spans: options.SpanColumn = None,
    span_offsets: options.SpanOffsets = None,
    seed: options.Seed = 0,
    metric: options.Metric = None,
    ordinal: Annotated[bool, Option("--ordinal", help="The labels are ratings or scores.")] = False,
    classes: Annotated[
        str | None,
        Option(
            metavar="A,B or FILE",
            help="The classes, which need no labels; with --ordinal, in ascending order.",
        ),
    ] = None,
    target: Annotated[
        str | None,
        Option(
            metavar="METRIC=VALUE",
            help="precision=0.98, or recall=0.9 with --positive or --per-label.",
        ),
    ] = None,
    positive: options.Positive = None,
    per_label: Annotated[
        bool, Option("--per-label", help="Meet --target for each label, with a threshold for each.")
    ] = False,
    settings: options.Settings = None,
    encoder: options.Encoder = None,
    paper: options.Paper = False,
    device: options.Device = None,
    report: options.Report = None,
    resume: Annotated[bool, Option("--resume", help="Continue an interrupted run.")] = False,
) -> None:
    """Train a model on labelled documents, or from class names."""
    start_time = time.monotonic()
    from longfold.api.train import select_training_recipe, train_examples
    from longfold.data.class_file import read_classes
    from longfold.data.labelled import read_held_out, read_labelled
    from longfold.data.span_files import read_held_out_spans, read_span_column
    from longfold.model.serialization import CHECKPOINT_DIRECTORY_NAME, check_model_directory
    from longfold.model.target import Target
    from longfold.reporting.metadata import ReportContext
    from longfold.reporting.page import check_page_path
    from longfold.reporting.training_summary import print_training_summary
    from longfold.system.threads import is_main_process
    from longfold.tasks.class_descriptions import ClassDescriptions
    from longfold.tasks.examples import RawExamples
    from longfold.text.columns import Column
    from longfold.training.options import TrainingOptions

    overrides = options.parse_settings(settings)
    selected_recipe = select_training_recipe(
        recipe, overrides, encoder, paper=paper, budget=budget, has_classes=classes is not None
    )
    sentence_settings = selected_recipe.find_part(SentenceSettings)
    if read_options.document_id and sentence_settings and sentence_settings.turns == "auto":
        selected_recipe = selected_recipe.with_settings({"turns": "yes"})
    check_model_directory(output)
    check_page_path(report)
    declared_classes = None if classes is None else read_classes(classes, read_options.encoding)
    training_options = TrainingOptions(
        recipe=selected_recipe,
        seed=seed,
        metric=metric,
        ordinal=ordinal,
        classes=ClassDescriptions.from_classes(declared_classes),
        encoder=encoder,
        target=Target.parse(target, positive, per_label),
        device=device,
        checkpoint=output / CHECKPOINT_DIRECTORY_NAME,
        resume=resume,
        report=report,
        on_improvement=(lambda model: model.save(output)) if is_main_process() else None,
        start_time=start_time,
    )

    read_options = replace(read_options, classes=list(declared_classes or ()))
    corpus = read_labelled(
        data,
        read_options,
        require_labels=declared_classes is None and spans is None,
        extra_columns=[sample_weight, spans],
        has_spans=spans is not None,
    )
    examples = RawExamples.from_partly_labelled(
        corpus.texts,
        corpus.labels,
        read_options.label_separator,
        sample_weight=corpus.extra_columns.get(sample_weight),
        spans=read_span_column(corpus, spans, span_offsets),
        **corpus.split_columns,
    )
    validation_set: tuple[Column, Column] | None
    if valid and spans and not corpus.saved_options.label:
        validation_set = read_held_out_spans(valid, read_options, corpus, spans, span_offsets)
    else:
        validation_set = read_held_out(valid, read_options, corpus)
    result = train_examples(
        examples,
        validation_set,
        replace(training_options, saved_options=corpus.saved_options),
        None if report is None else corpus.document_names,
        ReportContext(str(output), valid or ", ".join(data), logged_warnings),
    )
    if is_main_process():
        print_training_summary(result.model, result.summary, output, time.monotonic() - start_time)
