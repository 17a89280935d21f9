"""`longfold compare`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from longfold.cli import options, reading
from longfold.data.options import ReadOptions
from longfold.errors import InputError
from longfold.system.progress import log


@reading.with_read_options(reading.SPLIT_OPTIONS)
def compare(
    read_options: ReadOptions,
    data: options.Data,
    recipes: Annotated[
        str,
        Option(
            metavar="A,B",
            help="Each is NAME[:paper][:KEY=VALUE]...; the first sets the unit of time.",
        ),
    ],
    test: Annotated[
        str | None, Option(metavar="DATA", help="Test on these documents, not on a fifth of DATA.")
    ] = None,
    runs: Annotated[int, Option(min=1, metavar="N", help="Seeds for each recipe.")] = 1,
    output: Annotated[
        Path,
        Option("--output", "-o", metavar="DIRECTORY", help="For the runs, the JSON and the plot."),
    ] = Path("comparison"),
    as_json: options.AsJson = False,
    encoder: options.Encoder = None,
    paper: options.Paper = False,
    settings: options.Settings = None,
    metric: options.Metric = None,
    device: options.Device = None,
) -> None:
    """Compare several recipes' accuracy and time on one split."""
    from longfold.api.compare import TrainTestSplit, parse_entries, run_comparison
    from longfold.data.labelled import read_held_out, read_labelled
    from longfold.data.sources import check_not_input
    from longfold.reporting.recipe_comparison import plot_comparison, print_comparison_tables
    from longfold.system.atomic import atomic_write, check_replaceable
    from longfold.tasks.examples import RawExamples

    entries = parse_entries(recipes, options.parse_settings(settings, encoder), paper)
    check_replaceable(output / "comparison.json")
    check_not_input(output / "comparison.json", [*data, *filter(None, [test])], read_options)

    corpus = read_labelled(data, read_options)
    separator = read_options.label_separator
    examples = RawExamples.from_labelled(
        corpus.texts, corpus.labels, separator, **corpus.split_columns
    )
    if test_columns := read_held_out(test, read_options, corpus):
        split = TrainTestSplit(examples, RawExamples.from_labelled(*test_columns, separator))
    else:
        split = TrainTestSplit.from_examples(examples)
    train_options = {"metric": metric, "device": device}
    rows = run_comparison(entries, split, runs, output / "runs", train_options)
    with atomic_write(output / "comparison.json") as temporary_path:
        temporary_path.write_text(json.dumps(rows, indent=1) + "\n")
    try:
        plot_comparison(rows, output / "comparison.png")
    except InputError as error:
        log.warning(f"No plot was drawn. {error}")
    log.info(f"The results are in {output}.")
    if as_json:
        print(json.dumps(rows, indent=1))
    else:
        print_comparison_tables(rows)
