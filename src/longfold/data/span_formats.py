"""The ways in which longfold, doccano, Label Studio and Prodigy write a span."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from longfold.errors import InputError
from longfold.tasks.label_cells import parse_literal

_MAX_INSPECTED_CELLS = 1000


class ExportedSpan(NamedTuple):
    label: Any
    start: Any
    end: Any
    quote: str | None = None
    may_be_utf16: bool = True


def read_span_items(items: Any) -> Iterator[ExportedSpan]:
    for item in items:
        match item:
            case [start, end, label] | {"start_offset": start, "end_offset": end, "label": label}:
                yield ExportedSpan(label, start, end)  # doccano
            case {"start": start, "end": end, "labels": [*labels]}:  # Label Studio
                yield from (ExportedSpan(label, start, end, item.get("text")) for label in labels)
            case {"start": start, "end": end, "label": label}:  # longfold's and Prodigy's
                yield ExportedSpan(label, start, end, item.get("text"), may_be_utf16=False)
            case {"result": [*results]}:  # an annotation in Label Studio's full JSON
                values = [result["value"] for result in results if result.get("type") == "labels"]
                yield from read_span_items(values)
            case _:
                raise InputError(f"{item!r:.80} is not a span with a label, a start and an end.")


def is_span_column(cells: Iterable[Any]) -> bool:
    """Return whether the first cell that is neither empty nor an empty list holds spans."""
    for cell in islice(cells, _MAX_INSPECTED_CELLS):
        items = parse_literal(cell) if isinstance(cell, str) and cell.startswith("[") else cell
        if not isinstance(items, list):
            if items is None or items == "":
                continue
            return False
        try:
            for span in read_span_items(items):
                return isinstance(span.start, int) and isinstance(span.label, str)
        except (InputError, AttributeError, KeyError):
            return False
    return False
