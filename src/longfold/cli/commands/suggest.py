"""`longfold suggest`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from longfold.cli import options, reading
from longfold.data.options import ReadOptions
from longfold.errors import InputError
from longfold.system.progress import log

_MAX_PREVIEW_CHARS = 2000


@reading.with_read_options(reading.LABEL_OPTIONS)
def suggest(
    read_options: ReadOptions,
    data: options.Data,
    count: Annotated[
        int, Option("--count", "-n", min=1, metavar="N", help="How many documents.")
    ] = 100,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="A .csv, .tsv, .jsonl or .parquet file."),
    ] = None,
    classes: Annotated[
        str | None,
        Option(metavar="A,B or FILE", help="Look for those of these classes that have no label."),
    ] = None,
    seed: options.Seed = 0,
) -> None:
    """Choose documents to label. Fill in the table's label column, and give it to train."""
    import numpy as np

    from longfold.api.suggest import suggest as suggest_rows
    from longfold.data.class_file import read_classes
    from longfold.data.labelled import read_labelled
    from longfold.data.output import check_output_path, write_annotated
    from longfold.data.suggestion_file import (
        FINGERPRINT_COLUMN,
        LABEL_COLUMN,
        has_labels,
        make_text_keys,
    )
    from longfold.text.columns import get_preview

    check_output_path(output)
    if output is not None and output.is_file() and has_labels(output):
        raise InputError(f"{output} holds labels, which would be lost. Choose another name.")
    declared_classes = None if classes is None else read_classes(classes, read_options.encoding)
    read_options = replace(read_options, classes=list(declared_classes or ()))
    corpus = read_labelled(data, read_options, keep_all_columns=True, require_labels=False)
    rows = suggest_rows(corpus.texts, corpus.labels, count, classes=declared_classes, seed=seed)
    texts = corpus.texts.take(np.array(rows, int))
    columns: dict[str, list[Any]] = {
        "opening": [get_preview(texts, index, _MAX_PREVIEW_CHARS) for index in range(len(rows))],
        LABEL_COLUMN: [None] * len(rows),
    }
    kept_columns = ["path"]
    if not corpus.table.is_files:
        columns = {
            FINGERPRINT_COLUMN: make_text_keys(texts),
            "row": [row + 1 for row in rows],
            **columns,
        }
        kept_columns = [
            name for name in corpus.other_columns if name.strip().casefold() not in columns
        ]
    # Without a byte-order mark, Excel garbles whatever is not ASCII.
    is_delimited = output is not None and output.suffix.lower() in (".csv", ".tsv")
    cells = [
        columns,
        kept_columns,
        *(corpus.other_columns[name][row] for name in kept_columns for row in rows),
    ]
    encoding = "utf-8-sig" if is_delimited and not str(cells).isascii() else "utf-8"
    source = corpus.stream_rows(rows, kept_columns)
    write_annotated(source, output, lambda _: columns, "Writing", {LABEL_COLUMN: [""]}, encoding)
    if output is not None and rows:
        log.info(
            f"Wrote {len(rows):,} of {len(corpus.texts):,} documents to {output}. Fill in its "
            f"{LABEL_COLUMN} column, then train on the same data with --labels {output}."
        )
