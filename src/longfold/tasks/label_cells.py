"""Decode the cells of a file's label column to the Python values that they represent."""

import ast
import json
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from longfold.errors import InputError, format_values
from longfold.system import limits
from longfold.system.progress import log
from longfold.tasks.labels import strip_zero_decimals
from longfold.text.columns import is_missing

NO_DEFAULT_NULLS = "none"
"""The value of `--null-value` that disables the default markers."""

TRUE_STRINGS = {"1", "true", "t", "yes", "y"}
FALSE_STRINGS = {"0", "false", "f", "no", "n"}
_NULL_MARKERS = {"NULL", "null", "\\N", "NaN", "<NA>"}
_AMBIGUOUS_NULL_MARKERS = {"NA", "nan"}  # also a region code and a language code

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_SPREADSHEET_ERROR = re.compile(r"#(N/A|NAME\?|(DIV/0|VALUE|REF|NUM|NULL|SPILL|CALC|ERROR)!)")
_QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_NUMPY_ITEM = rf"(?>{_QUOTED}|-?\d+\.?\d*|True|False)"
_NUMPY_LIST = re.compile(rf"\[\s*{_NUMPY_ITEM}(?:\s+{_NUMPY_ITEM})+\s*]")  # It has no commas.


def _strip_cell(cell: object) -> str:
    text = "" if is_missing(cell) else str(cell).strip()
    return "" if text.startswith("#") and _SPREADSHEET_ERROR.fullmatch(text) else text


def cell_to_string(cell: object) -> str:
    """Return a cell as a key: stripped, `3.0` as `3`, and empty if it is missing or `#N/A`."""
    return strip_zero_decimals(_strip_cell(cell))


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


def _find_default_nulls(values: set[str], known_values: set[str]) -> set[str]:
    """Return those of an untyped column's `values` that mean missing."""
    nulls = values & (_NULL_MARKERS | _AMBIGUOUS_NULL_MARKERS) - known_values
    if ambiguous := sorted(nulls & _AMBIGUOUS_NULL_MARKERS):
        booleans = TRUE_STRINGS | FALSE_STRINGS
        if not all(is_number(value) or value.lower() in booleans for value in values - nulls):
            raise InputError(
                f"The label {ambiguous[0]!r} could be a class or a missing value. Pass "
                f"--null-value {ambiguous[0]} if it is missing, or --null-value none if it is a "
                "class."
            )
    if nulls:
        log.info(f"Reading {format_values(sorted(nulls))} as a missing label.")
    return nulls


def parse_literal(text: str) -> Any:
    """Return the value of `text` in JSON, Python or NumPy syntax, or else `text` itself."""
    if _NUMPY_LIST.fullmatch(text):
        text = "[" + ",".join(re.findall(_NUMPY_ITEM, text)) + "]"
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(text)
    return text


def _is_bracketed(text: str) -> bool:
    return text[0] + text[-1] in ("[]", "{}")


def _parse_collection(text: str) -> list[Any] | dict[Any, Any] | None:
    """Return the list or dictionary that `text` holds in JSON, Python or NumPy syntax, if any."""
    value = parse_literal(text) if text[0] + text[-1] in ("[]", "{}", "()") else None
    if isinstance(value, set):
        return sorted(map(_strip_cell, value))
    if isinstance(value, list | tuple) or value == {}:
        return [item if isinstance(item, list | dict) else _strip_cell(item) for item in value]
    return value if isinstance(value, dict) else None


def _decode_strings(texts: Collection[str], separator: str | None) -> dict[str, Any]:
    """Map each text to a collection or to itself. `[a, b]` is a list only among other lists."""
    collections = {text: _parse_collection(text) for text in texts}
    has_lists = (
        separator
        or any(value is not None for value in collections.values())
        or (all(map(_is_bracketed, texts)) and any("," in text for text in texts))
    )
    decoded = dict[str, Any]()
    for text, value in collections.items():
        if value is None and has_lists and _is_bracketed(text):
            value = [item.strip().strip("\"'") for item in text[1:-1].split(separator or ",")]
        decoded[text] = text if value is None else value
    return decoded


def _reject_ids(strings: set[str], row_count: int) -> None:
    """Fail early on a column with too many distinct values, unless they are lists or scores."""
    example = max(strings, key=bool).strip() or " "
    are_integer_ids = len(strings) == row_count and all(map(str.isdecimal, strings))
    if are_integer_ids or not (is_number(example) or _is_bracketed(example)):
        raise InputError(f"The label column has {len(strings):,} different values. Is it an id?")


def decode_label_cells(
    cells: list[Any],
    has_schema: bool,
    separator: str | None,
    null_values: Collection[str],
    classes: Sequence[Any],
) -> list[Any]:
    """Return `cells` with strings stripped, collections parsed and null markers as None.

    The default null markers apply only to a file without a schema, and never to one of `classes`.
    """
    strings = {cell for cell in cells if isinstance(cell, str)}
    if len(strings) > limits.MAX_CLASSES and not separator:
        _reject_ids(strings, len(cells))
    if markers := {cell_to_string(value) for value in null_values if value != NO_DEFAULT_NULLS}:
        cells = [None if cell_to_string(cell) in markers else cell for cell in cells]
        strings = {cell for cell in strings if cell_to_string(cell) not in markers}
    stripped = {cell: _strip_cell(cell) for cell in strings}
    texts = set(stripped.values()) - {""}
    if not has_schema and NO_DEFAULT_NULLS not in null_values:
        texts -= _find_default_nulls(texts, set(map(str, classes)))
    decoded = _decode_strings(texts, separator)
    values = {cell: decoded.get(text) for cell, text in stripped.items()}
    return [values[cell] if isinstance(cell, str) else cell for cell in cells]
