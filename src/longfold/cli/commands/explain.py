"""`longfold explain`."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import count, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from longfold.cli import options, reading
from longfold.data.options import ReadOptions
from longfold.errors import InputError, format_values
from longfold.reporting.terminal import print_line
from longfold.system.progress import log, track_progress

if TYPE_CHECKING:
    from longfold.data.stream import DocumentStream
    from longfold.model.explanation import Explanation

_DEFAULT_LIMIT = 10


@dataclass(frozen=True, slots=True)
class _Document:
    row_number: int  # from 1
    name: object
    id_cell: dict[str, Any]  # the name column and its value, if there is such a column
    text: str | None  # None for an unreadable file
    problem: str | None  # from reading its file
    page_starts: list[int] | None


type _Explained = Iterable[tuple[_Document, "Explanation | None"]]


def _iter_documents(stream: "DocumentStream") -> Iterator[_Document]:
    from longfold.data.columns import find_name_column, format_document_name
    from longfold.text.columns import as_list, decode_text

    column = find_name_column(stream.table.columns, stream.saved_options)
    row_numbers = count(1)
    for batch in stream.batches:
        ids = as_list(batch.other_columns.get(column or "", []), "ids")
        for index in range(len(batch.texts)):
            row_number = name = next(row_numbers)
            if column and ids:
                name = format_document_name(column, ids[index], stream.saved_options)
            yield _Document(
                row_number,
                name,
                id_cell={column: ids[index]} if column and ids else {},
                text=None if index in batch.unreadable_rows else decode_text(batch.texts, index),
                problem=batch.other_columns["problem"][index] if batch.page_starts else None,
                page_starts=batch.page_starts[index] if batch.page_starts else None,
            )


def _select_documents(
    documents: Iterator[_Document], row_numbers: list[int], ids: list[str]
) -> list[_Document]:
    """Return the documents with one of `row_numbers` or `ids`, all of which must occur."""
    selected = []
    missing = {*row_numbers, *ids}
    for document in documents if ids else islice(documents, max(row_numbers)):
        if ids and not document.id_cell:
            raise InputError("The data has no id column. Select documents with --row.")
        keys = {document.row_number, *map(str, document.id_cell.values())}
        if not keys.isdisjoint(row_numbers) or not keys.isdisjoint(ids):
            selected.append(document)
            missing -= keys
    if missing:
        raise InputError(f"No document has the row number or id {format_values(missing)}.")
    return selected


def _print_json(explained: _Explained) -> None:
    from longfold.reporting.explanation_summary import build_explanation_record

    separator = "["
    with track_progress("Explaining", hide_nested=True) as advance:
        for document, explanation in explained:
            record = build_explanation_record(explanation, document.problem, document.page_starts)
            line = json.dumps(document.id_cell | record, ensure_ascii=False, default=str)
            print(separator + line)
            separator = ","
            advance()
    print("]")


def _print_text(explained: _Explained, passage_count: int) -> None:
    from longfold.reporting.explanation_summary import build_explanation_record, print_explanation

    for document, explanation in explained:
        record = build_explanation_record(explanation, document.problem, document.page_starts)
        print_explanation(document.name, explanation, record, passage_count)
        print_line()
    log.info("A weight is an additive part of the score, not the effect of deleting the passage.")


@reading.with_read_options(reading.TEXT_OPTIONS)
def explain(
    read_options: ReadOptions,
    model_directory: options.ModelDirectory,
    data: options.Data,
    as_json: options.AsJson = False,
    html: Annotated[
        Path | None, Option(metavar="FILE.html", help="Write a page with the evidence highlighted.")
    ] = None,
    row_numbers: Annotated[
        list[int] | None,
        Option("--row", min=1, metavar="N", help="Only this document, from 1. May be repeated."),
    ] = None,
    ids: Annotated[
        list[str] | None,
        Option("--id", metavar="VALUE", help="Only this id or file path. May be repeated."),
    ] = None,
    limit: Annotated[
        int | None,
        Option(min=1, metavar="N", help=f"How many: {_DEFAULT_LIMIT}, or with --json all."),
    ] = None,
    top: Annotated[int, Option(min=1, metavar="N", help="Passages to show on each side.")] = 3,
    label: Annotated[
        str | None, Option("--for", metavar="CLASS", help="Explain this class, predicted or not.")
    ] = None,
    device: options.Device = None,
) -> None:
    """Show the passages and words behind each prediction."""
    from longfold.data.stream import open_documents
    from longfold.model.model import load
    from longfold.reporting.document_view import build_document_view
    from longfold.reporting.metadata import describe_model
    from longfold.reporting.page import check_page_path, write_page

    check_page_path(html)
    if html and as_json:
        raise InputError("--html and --json are two forms of the same result. Drop one.")
    model = load(model_directory, device=device)
    stream = open_documents(data, replace(read_options, saved=model.saved_options))
    documents = _iter_documents(stream)
    if row_numbers or ids:
        documents = iter(_select_documents(documents, row_numbers or [], ids or []))
    has_default_limit = not (limit or as_json or row_numbers or ids)
    selected = islice(documents, _DEFAULT_LIMIT if has_default_limit else limit)
    explained = (
        (document, None if document.text is None else model.explain(document.text, label))
        for document in selected
    )
    if as_json:
        _print_json(explained)
        return
    if html:
        views = [build_document_view(model, d.name, d.text, label, d.problem) for d in selected]
        has_more = next(documents, None) is not None
        page = {
            "model": describe_model(model, str(model_directory)),
            "source": ", ".join(data),
            "documents": views,
            "has_more": has_more,
        }
        write_page(html, "explanations", page)
    else:
        _print_text(explained, top)
        has_more = next(documents, None) is not None
    if has_default_limit and has_more:
        log.info(f"These are the first {_DEFAULT_LIMIT} documents; --limit or --row shows others.")
