"""`longfold predict`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from longfold.cli import options, reading
from longfold.data.options import ReadOptions
from longfold.errors import InputError
from longfold.system.progress import log


@reading.with_read_options(reading.TEXT_OPTIONS)
def predict(
    read_options: ReadOptions,
    model_directory: options.ModelDirectory,
    data: options.Data,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="A .csv, .tsv, .jsonl or .parquet file, or a directory for shards.",
        ),
    ] = None,
    scores: Annotated[bool, Option("--scores", help="Add each class's probability.")] = False,
    top: Annotated[
        int | None,
        Option(metavar="K", help="Add the K most probable classes, with their probabilities."),
    ] = None,
    only: Annotated[
        list[str] | None,
        Option(metavar="CLASS", help="Write only the rows that get this class. May be repeated."),
    ] = None,
    keep_text: Annotated[bool, Option("--keep-text", help="Write the text column too.")] = False,
    threshold: options.Threshold = None,
    positive: options.Positive = None,
    min_confidence: options.MinConfidence = None,
    cluster: Annotated[
        str | None,
        Option(metavar="ADDRESS", help="Run on this Dask scheduler, or `local` to start one."),
    ] = None,
    device: options.Device = None,
) -> None:
    """Classify documents. Writes the input's other columns, then the prediction and confidence."""
    from longfold.api.batch.predictor import FilePredictor
    from longfold.api.batch.shards import predict_shards
    from longfold.data.output import check_output_path
    from longfold.model.model import load

    output_directory = output if output and (output.is_dir() or not output.suffix) else None
    if not output_directory:
        if cluster:
            raise InputError("--cluster writes a file for each shard. Name a directory with -o.")
        check_output_path(output)
    model = load(model_directory, device=device)
    if only and not model.task.is_classification:
        raise InputError("--only selects a class, but this model predicts a score.")
    kept_classes = [model.task.classes[model.task.get_class_index(name)] for name in only or []]
    if only and len(only) == 1 and threshold is not None and positive is None:
        positive = only[0]
    policy = model.policy.with_overrides(model.task, threshold, positive, min_confidence)
    if positive is not None and policy.threshold is None:
        raise InputError("--positive names the class of a --threshold. Give one, or drop it.")
    if threshold is not None:
        log.info(f"Giving {policy.threshold_subject} from a probability of {threshold:g}.")
    model = replace(model, policy=policy)
    predictor = FilePredictor(model, read_options, scores, top, kept_classes, keep_text)
    if output_directory:
        predictor.log_summary(predict_shards(predictor, data, output_directory, cluster))
    else:
        predictor.log_summary(predictor.write_predictions(data, output))
