"""`longfold evaluate`."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from longfold.cli import options, reading
from longfold.data.options import ReadOptions
from longfold.reporting.terminal import logged_warnings, print_line


@reading.with_read_options(reading.LABEL_OPTIONS)
def evaluate(
    read_options: ReadOptions,
    model_directory: options.ModelDirectory,
    data: options.Data,
    against: Annotated[
        Path | None, Option(metavar="OLD", help="Compare with this model, document by document.")
    ] = None,
    by: Annotated[
        str | None, Option(metavar="COLUMN", help="Add the metrics for each value of this column.")
    ] = None,
    spans: options.SpanColumn = None,
    span_offsets: options.SpanOffsets = None,
    threshold: options.Threshold = None,
    positive: options.Positive = None,
    min_confidence: options.MinConfidence = None,
    as_json: options.AsJson = False,
    report: options.Report = None,
    device: options.Device = None,
) -> None:
    """Measure a model on labelled documents."""
    from longfold.api.evaluate import evaluate_model
    from longfold.data.labelled import read_labelled
    from longfold.data.span_files import read_span_column
    from longfold.model.model import load
    from longfold.reporting.metadata import ReportContext
    from longfold.reporting.metrics_summary import print_evaluation
    from longfold.tasks.label_cells import cell_to_string

    model = load(model_directory, device=device)
    old_model = None if against is None else load(against, device=device)
    read_options = replace(read_options, saved=model.saved_options, classes=model.task.known_labels)
    has_labels = not spans or by in (model.saved_options.label or ["label"])
    corpus = read_labelled(data, read_options, require_labels=has_labels, extra_columns=[spans, by])
    context = ReportContext(
        str(model_directory), ", ".join(data), logged_warnings, str(against), by
    )
    metrics = evaluate_model(
        model,
        corpus.texts,
        corpus.labels if corpus.saved_options.label or not spans else None,
        spans=read_span_column(corpus, spans, span_offsets),
        by=[cell_to_string(cell) or None for cell in corpus.extra_columns[by]] if by else None,
        label_separator=read_options.label_separator,
        threshold=threshold,
        positive=positive,
        min_confidence=min_confidence,
        against=old_model,
        report=report,
        names=corpus.document_names,
        report_context=context,
    )
    if as_json:
        print(json.dumps(metrics, indent=1, default=str))
        return
    print_line(f"On {metrics['documents']:,} documents:")
    if threshold is not None:
        subject = model.policy.with_overrides(model.task, threshold, positive).threshold_subject
        print_line(f"  Giving {subject} from a probability of {threshold:g}.")
    print_evaluation(metrics, model.task, str(against), by)
