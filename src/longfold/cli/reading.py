"""The options that control how data is read, declared once for all commands."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from longfold.data.options import ReadOptions

type Command = Callable[..., None]

_INPUT_PARAMETERS = ("data", "valid", "test", "check")


def _make_option(metavar: str, help_text: str) -> Any:
    return Annotated[str | None, Option(metavar=metavar, help=help_text)]


def _make_list_option(metavar: str, help_text: str) -> Any:
    return Annotated[list[str] | None, Option(metavar=metavar, help=help_text)]


def _make_flag(flag: str, help_text: str) -> Any:
    return Annotated[bool, Option(flag, help=help_text)]


TEXT_OPTIONS = {
    "text": _make_list_option("COLUMN", "The column that holds the documents. Several are joined."),
    "document_id": _make_option("COLUMN", "Each row is a turn; this identifies its conversation."),
    "speaker": _make_option("COLUMN", "The turn's speaker."),
    "order": _make_option("COLUMN", "The turn's number or time; by default, the row order."),
    "format": _make_option(
        "NAME", "csv, tsv, xlsx, jsonl, json, parquet, fasttext or documents; by default, by name."
    ),
    "encoding": _make_option("NAME", "The encoding of text files that have no byte-order mark."),
    "no_quotes": _make_flag("--no-quotes", "Quotes in CSV or TSV are ordinary text."),
    "no_heading": _make_flag(
        "--no-heading", "The first row is data; the columns are column_1, ..."
    ),
    "sheet": _make_option("NAME", "The sheet of an Excel file."),
}
LABEL_OPTIONS = TEXT_OPTIONS | {
    "label": _make_list_option(
        "COLUMN", "The column that holds the labels. Several hold 0/1, tags, or one output each."
    ),
    "label_separator": _make_option("CHARACTER", "Split each label on this: a multi-label task."),
    "null_value": _make_list_option(
        "TEXT", "A label that means missing, such as NA; `none` disables the default markers."
    ),
    "labels": _make_option("FILE", "For document files, a table of their paths or ids and labels."),
    "labels_key": _make_option("COLUMN", "The column of that table which names the files."),
}
SPLIT_OPTIONS = LABEL_OPTIONS | {
    "group": _make_option("COLUMN", "Keep documents with the same value on one side of any split."),
    "split_by": _make_option("COLUMN", "Hold out the documents with the latest of these dates."),
}


def _check_outputs(arguments: dict[str, Any], read_options: ReadOptions) -> None:
    """Reject an output file that is also an input. Inputs are strings, and outputs are paths."""
    from longfold.data.sources import check_not_input

    sources: list[str] = []
    for value in filter(None, map(arguments.get, _INPUT_PARAMETERS)):
        sources += [value] if isinstance(value, str) else value
    for value in arguments.values():
        if isinstance(value, Path):
            check_not_input(value, sources, read_options)


def with_read_options(options: dict[str, Any]) -> Callable[[Command], Command]:
    """Replace a command's `read_options` parameter with `options` on the command line."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(**arguments: Any) -> None:
            read_options = ReadOptions(**{name: arguments.pop(name) for name in options})
            _check_outputs(arguments, read_options)
            command(read_options=read_options, **arguments)

        parameters = dict(inspect.signature(command).parameters)
        del parameters["read_options"]
        for name, annotation in options.items():
            default = getattr(ReadOptions(), name)
            parameters[name] = inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
            )
        run.__signature__ = inspect.Signature([*parameters.values()])  # type: ignore[attr-defined]
        run.__annotations__ = {name: value.annotation for name, value in parameters.items()}
        return run

    return decorate
