"""Read a file's span column, in the format of longfold, doccano, Label Studio or Prodigy.

Offsets index the text exactly as it was read. doccano and old releases of Label Studio count UTF-16
units, which differ from code points after a character above U+FFFF, such as an emoji.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from longfold.data.labelled import (
    LABEL_STUDIO_ID_COLUMN,
    PRODIGY_ANSWER_COLUMN,
    LabelledTable,
    read_labelled,
)
from longfold.data.options import OffsetUnit, ReadOptions
from longfold.data.span_formats import ExportedSpan, read_span_items
from longfold.errors import InputError
from longfold.ragged import Ragged
from longfold.tasks.label_cells import parse_literal
from longfold.tasks.spans import SpanLists, get_span_labels, parse_spans
from longfold.text.columns import decode_text, is_missing

# Label Studio trims its quotes, and writes each CR and LF in them as a backslash and "n".
_IGNORED_IN_QUOTES = re.compile(r"\\n|\s")


def _convert_utf16_offset(text: str, offset: int) -> int:
    """Return the code point offset. One that is out of range stays out of range."""
    units = text.encode("utf-16-le")
    if not 0 <= 2 * offset <= len(units):
        return offset
    return len(units[: 2 * offset].decode("utf-16-le", "replace"))


def _resolve_offsets(span: ExportedSpan, text: str, unit: OffsetUnit | None) -> tuple[int, int]:
    """Return the span's offsets in code points."""
    if not isinstance(span.start, int) or not isinstance(span.end, int):
        raise InputError(f"start={span.start!r:.40} and end={span.end!r:.40} must be integers.")
    code_points = utf16 = span.start, span.end
    if not text.isascii():
        utf16 = _convert_utf16_offset(text, span.start), _convert_utf16_offset(text, span.end)
    candidates = {"code-points": [code_points], "utf-16": [utf16], None: [code_points, utf16]}[unit]
    if span.quote and isinstance(span.quote, str):
        quote = _IGNORED_IN_QUOTES.sub("", span.quote)
        for start, end in candidates:
            if _IGNORED_IN_QUOTES.sub("", text[start:end]) == quote:
                return start, end
        raise InputError(
            f"the span from {span.start} to {span.end} quotes {span.quote!r:.60}, but the text "
            f"there is {text[slice(*candidates[0])]!r:.60}. Was the text changed after annotation?"
        )
    if span.may_be_utf16 and candidates[0] != candidates[-1]:
        raise InputError(
            "the text has a character above U+FFFF, such as an emoji, and the span has no quote to "
            "show how its offsets count it. Give --span-offsets utf-16 (doccano 1.5 and later) or "
            "--span-offsets code-points."
        )
    return candidates[0]


def _read_cell(cell: Any, text: str, unit: OffsetUnit | None) -> list[dict[str, Any]] | None:
    items = parse_literal(cell.strip() or "null") if isinstance(cell, str) else cell
    if is_missing(items):
        return None
    if not isinstance(items, list | tuple):
        raise InputError(f"{cell!r:.80} is not a list of spans.")
    kept = [item for item in items if not (isinstance(item, dict) and item.get("was_cancelled"))]
    if items and not kept:  # The annotators skipped this document.
        return None
    spans = []
    for span in read_span_items(kept):
        start, end = _resolve_offsets(span, text, unit)
        spans.append({"label": span.label, "start": start, "end": end})
    return spans


def read_spans(cells: Sequence[Any], texts: Ragged, unit: OffsetUnit | None = None) -> SpanLists:
    """Return each document's spans in code points. Without `unit`, ambiguous offsets raise."""
    span_lists = []
    for index, cell in enumerate(cells):
        try:
            span_lists.append(_read_cell(cell, decode_text(texts, index), unit))
        except InputError as error:
            raise InputError(f"Row {index + 1:,} of `spans`: {error}") from None
    return parse_spans(span_lists, texts)


def read_span_column(
    corpus: LabelledTable, name: str | None, unit: OffsetUnit | None
) -> SpanLists | None:
    """Return the spans in `corpus.extra_columns[name]`, or None if `name` is None."""
    if name is None:
        if unit is not None:
            raise InputError("--span-offsets requires --spans.")
        return None
    cells = corpus.extra_columns[name]
    if ids := corpus.other_columns.get(LABEL_STUDIO_ID_COLUMN):  # No spans is an empty cell there.
        cells = [cell or ([] if id_ else None) for cell, id_ in zip(cells, ids, strict=True)]
    if answers := corpus.other_columns.get(PRODIGY_ANSWER_COLUMN):
        pairs = zip(cells, answers, strict=True)
        cells = [None if answer in ("reject", "ignore") else cell for cell, answer in pairs]
    return read_spans(cells, corpus.texts, unit)


def read_held_out_spans(
    source: str, options: ReadOptions, corpus: LabelledTable, name: str, unit: OffsetUnit | None
) -> tuple[Ragged, list[Any]]:
    """Read validation documents whose labels, like those of `corpus`, come from their spans."""
    options = replace(options, group=None, split_by=None, saved=corpus.saved_options)
    held_out = read_labelled(
        [source], options, require_labels=False, extra_columns=[name], has_spans=True
    )
    return held_out.texts, get_span_labels(read_span_column(held_out, name, unit) or [])
