"""`longfold audit`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from longfold.cli import options, reading
from longfold.data.options import ReadOptions
from longfold.system.progress import log


@reading.with_read_options(reading.LABEL_OPTIONS | {"group": reading.SPLIT_OPTIONS["group"]})
def audit(
    read_options: ReadOptions,
    data: options.Data,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="A .csv, .tsv, .jsonl or .parquet file."),
    ] = None,
    limit: Annotated[int | None, Option(min=1, metavar="N", help="List only the worst N.")] = None,
    seed: options.Seed = 0,
) -> None:
    """List the labels that are likely wrong, worst first."""
    from longfold.api.audit import audit as find_label_issues
    from longfold.data.labelled import read_labelled
    from longfold.data.output import check_output_path, write_annotated
    from longfold.text.columns import get_preview

    check_output_path(output)
    corpus = read_labelled(data, read_options, keep_all_columns=True)
    issues = find_label_issues(
        corpus.texts,
        corpus.labels,
        seed=seed,
        label_separator=read_options.label_separator,
        **corpus.split_columns,
    )
    conflict_count = sum(issue.conflicts_with is not None for issue in issues)
    log.info(
        f"Documents: {len(corpus.texts):,}. Likely label errors: {len(issues) - conflict_count:,}. "
        f"Duplicates with conflicting labels: {conflict_count:,}."
    )
    issues = issues[:limit]
    rows = [issue.index for issue in issues]
    columns = {
        "row": [row + 1 for row in rows],
        "label": [issue.label for issue in issues],
        "suggested": [issue.suggested for issue in issues],
        "label_probability": [issue.probability for issue in issues],
        "conflicts_with_row": [
            None if each.conflicts_with is None else each.conflicts_with + 1 for each in issues
        ],
        "opening": [get_preview(corpus.texts, row) for row in rows],
    }
    type_examples = {name: columns[name] for name in ("label", "suggested")}
    type_examples["conflicts_with_row"] = [0]
    stream = corpus.stream_rows(rows, list(corpus.other_columns))
    write_annotated(stream, output, lambda _: columns, "Writing", type_examples)
