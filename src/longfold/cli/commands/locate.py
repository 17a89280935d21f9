"""`longfold locate`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from longfold.cli import options, reading
from longfold.data.options import ReadOptions


@reading.with_read_options(reading.TEXT_OPTIONS)
def locate(
    read_options: ReadOptions,
    model_directory: options.ModelDirectory,
    data: options.Data,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="A .csv, .tsv, .jsonl or .parquet file; for label-studio, .json or .jsonl.",
        ),
    ] = None,
    label: Annotated[
        str | None,
        Option("--class", metavar="LABEL", help="Locate this label, not each predicted one."),
    ] = None,
    top: Annotated[int, Option(min=1, metavar="K", help="Passages for each label.")] = 1,
    layout: Annotated[
        Literal["passages", "label-studio"],
        Option(help="A row for each passage, or a task with pre-annotations for each document."),
    ] = "passages",
    device: options.Device = None,
) -> None:
    """Find the passages that are the best evidence for each label."""
    from longfold.api.batch.locator import FileLocator
    from longfold.data.output import OUTPUT_SUFFIXES, check_output_path
    from longfold.data.stream import open_documents
    from longfold.model.model import load

    check_output_path(output, OUTPUT_SUFFIXES if layout == "passages" else (".json", ".jsonl"))
    model = load(model_directory, device=device)
    stream = open_documents(data, replace(read_options, saved=model.saved_options))
    locator = FileLocator(model, stream, label, top)
    if layout == "passages":
        locator.write_passages(output)
    else:
        locator.write_label_studio_tasks(output)
