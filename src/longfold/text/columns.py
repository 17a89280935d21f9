"""Convert users' columns to Python lists, or to the ragged UTF-8 bytes that engines read."""

import io
import sys
from collections.abc import Iterable, Mapping, Sequence, Set
from datetime import date, time, timedelta
from itertools import pairwise
from numbers import Number
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from longfold.errors import InputError
from longfold.ragged import Array, Ragged, lengths_to_offsets, split_into_batches
from longfold.system import limits
from longfold.text.turns import format_conversation

_PREVIEW_CHARS = 240
_CHUNK_CHARS, _OVERHEAD_CHARS_PER_TEXT = 250_000, 64

Column = Iterable[Any] | Ragged
"""A list, or a NumPy, pandas, Polars, Arrow or Hugging Face column."""


def is_missing(value: object) -> bool:
    if value is None or isinstance(value, float | np.floating):
        return bool(value is None or value != value)
    pandas = sys.modules.get("pandas")
    return pandas is not None and (value is pandas.NA or value is pandas.NaT)


def _truncate_nanoseconds(arrow_type: Any) -> Any:
    """Return `arrow_type` with microseconds in place of nanoseconds, also in nested types."""
    import pyarrow as pa

    if pa.types.is_struct(arrow_type):
        return pa.struct({field.name: _truncate_nanoseconds(field.type) for field in arrow_type})
    if hasattr(arrow_type, "value_field"):
        return pa.large_list(_truncate_nanoseconds(arrow_type.value_type))
    if pa.types.is_timestamp(arrow_type):
        return pa.timestamp("us", arrow_type.tz)
    if getattr(arrow_type, "unit", None) == "ns":
        return pa.duration("us") if pa.types.is_duration(arrow_type) else pa.time64("us")
    return arrow_type


def _convert_arrow_column(column: Any) -> list[Any]:
    try:
        return list(column.to_pylist())
    except ValueError:  # Only pandas has types for nanoseconds, and it is optional.
        return list(column.cast(_truncate_nanoseconds(column.type), safe=False).to_pylist())


def as_list(column: Column, description: str) -> list[Any]:
    """Return the values of a one-dimensional column. `description` names it in errors."""
    if isinstance(column, list):
        return column
    shape = getattr(column, "shape", ())
    if len(shape) > 1:
        if shape[1:] != (1,):
            raise InputError(f"The {description} have shape {shape}; pass a single column.")
        table: Any = column
        names = getattr(table, "column_names", None)  # Arrow and Hugging Face
        return as_list(table[names[0]] if names else np.asarray(table, object)[:, 0], description)
    if hasattr(column, "to_pylist"):
        return _convert_arrow_column(column)
    for method in ("to_list", "tolist"):
        if hasattr(column, method):
            return as_list(getattr(column, method)(), description)
    if isinstance(column, str | bytes | Mapping | Set) or not isinstance(column, Iterable):
        raise InputError(
            f"The {description} are one {type(column).__name__}; pass a list with an item per "
            "document."
        )
    return list(column)


def mask_rows(column: Any, rows: Sequence[int]) -> Any:
    """Return a list of `column` with None at `rows`, or `column` itself if there are no rows."""
    if not rows:
        return column
    cells = list(as_list(column, "cells"))
    for row in rows:
        cells[row] = None
    return cells


def _view_arrow_strings(column: Any) -> Ragged | None:
    """Return the buffers of a column of Arrow strings, or None for any other column."""
    is_arrow = hasattr(column, "__arrow_c_array__") or hasattr(column, "__arrow_c_stream__")
    if not is_arrow or str(getattr(column, "dtype", "")).lower() == "object":
        return None
    import pyarrow as pa

    chunked = pa.chunked_array([column] if isinstance(column, pa.Array) else column)
    if chunked.type not in (pa.string(), pa.large_string(), pa.string_view()) or not len(chunked):
        return None
    if chunked.type == pa.string_view() or chunked.null_count:
        chunked = chunked.cast(pa.large_string()).fill_null("")
    offset_dtype = np.int32 if chunked.type == pa.string() else np.int64
    parts = []
    for chunk in filter(len, chunked.chunks):
        _, offsets, data = chunk.buffers()
        buffers = Ragged(np.frombuffer(data or b"", np.uint8), np.frombuffer(offsets, offset_dtype))
        part = buffers.get_slice(slice(chunk.offset, chunk.offset + len(chunk)))
        parts.append(Ragged(part.data, part.offsets.astype(np.int64)))
    return Ragged.concatenate(parts)


def _convert_to_text(value: object, row: int) -> str:
    """Workbooks store some texts as numbers or dates."""
    if isinstance(value, str):
        return value
    if is_missing(value):
        return ""
    if isinstance(value, Number | date | time | timedelta):
        return str(value)
    if (conversation := format_conversation(value)) is not None:
        return conversation
    raise InputError(
        f"A text must be a string or a list of turns, but row {row + 1:,} holds {value!r:.60}."
    )


def _join_bytes(parts: Iterable[bytes]) -> Ragged:
    buffer = io.BytesIO()
    lengths = np.fromiter(map(buffer.write, parts), np.int64)
    return Ragged(np.frombuffer(buffer.getvalue(), np.uint8), lengths_to_offsets(lengths))


def _encode_texts(values: list[Any], first_row: int) -> Ragged:
    if len(values) > 1 and all(isinstance(v, Number) and not is_missing(v) for v in values):
        raise InputError(f"The texts must be strings, but all are numbers, such as {values[0]!r}.")
    try:  # Most columns hold only valid strings, which need no Python code for each.
        return _join_bytes(map(str.encode, values))
    except (TypeError, UnicodeEncodeError):
        texts = (_convert_to_text(value, row) for row, value in enumerate(values, first_row))
        return _join_bytes(text.encode("utf-8", "replace") for text in texts)


def as_texts(column: Column, first_row: int = 0) -> Ragged:
    """Encode a column of strings, or of lists of turns. A missing value is an empty text.

    `first_row` is the column's offset in a larger table, for error messages.
    """
    if isinstance(column, Ragged):
        return column
    if type(column) is list and len(column) == 1 and type(column[0]) is str:  # for latency
        data = column[0].encode("utf-8", "replace")
        texts = Ragged(np.frombuffer(data, np.uint8), np.array([0, len(data)]))
    else:
        texts = _view_arrow_strings(column) or _encode_texts(as_list(column, "texts"), first_row)
    max_bytes = limits.MAX_DOCUMENT_BYTES
    if len(texts.data) > max_bytes and texts.lengths.max() > max_bytes:
        raise limits.make_size_error("A document", max_bytes)
    return texts


def split_strings(values: list[Any]) -> list[list[Any]]:
    """Return consecutive chunks of a list of strings, of similar total length.

    Any other list is one chunk, so that errors about its values name the right rows.
    """
    if set(map(type, values)) != {str}:
        return [values]
    offsets = lengths_to_offsets(np.fromiter(map(len, values), np.int64, len(values)))
    chunks = split_into_batches(offsets, _CHUNK_CHARS, _OVERHEAD_CHARS_PER_TEXT)
    return [values[rows] for rows in chunks]


def decode_text(texts: Ragged, index: int) -> str:
    return texts[index].tobytes().decode(errors="replace")


def decode_prefix(texts: Ragged, index: int, max_bytes: int) -> str:
    """Return the start of a text, without any character that `max_bytes` splits."""
    return texts[index][:max_bytes].tobytes().decode(errors="ignore")


def compute_fingerprints(texts: Ragged) -> Array:
    """Return a uint64 digest of each text. XXH3's output is fixed by its specification."""
    data = texts.data.data
    offsets = texts.offsets.tolist()
    digests = [xxh3_64_intdigest(data[start:stop]) for start, stop in pairwise(offsets)]
    return np.array(digests, np.uint64)


def get_preview(texts: Ragged, index: int, length: int = _PREVIEW_CHARS) -> str:
    """Return the first `length` characters of a text, on one line."""
    prefix = " ".join(decode_prefix(texts, index, 8 * length).split())
    return prefix if len(prefix) <= length else prefix[:length] + "…"
