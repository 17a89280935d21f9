"""Parse a file's label columns. Several columns hold indicators, tags, or one output each."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from longfold.errors import InputError, format_values
from longfold.system.progress import log
from longfold.tasks.label_cells import (
    FALSE_STRINGS,
    NO_DEFAULT_NULLS,
    TRUE_STRINGS,
    cell_to_string,
    decode_label_cells,
    is_number,
)
from longfold.tasks.label_variants import merge_label_variants, normalize_label
from longfold.tasks.labels import flatten_labels, has_lists, parse_indicator_matrix, parse_labels

LabelColumns = Mapping[str, list[Any]]

_TICKS = {"✓", "✔", "☑", "✅", "√"}
_CROSSES = {"x", "×", "✗", "✘", "☒", "❌"}  # They mean true, unless there are ticks too.
_TRUE = TRUE_STRINGS | _TICKS | {"checked", "ja", "oui", "sí", "wahr", "vrai"}
_FALSE = FALSE_STRINGS | {"unchecked", "nein", "non", "falsch", "faux", "-", "–", "☐"}
_INDICATORS = _TRUE | _FALSE | _CROSSES | {""}
_COLUMN_COUNTER = re.compile(r"[\W\d_]|first|second(ary)?|third|primary|tertiary|main")
_TAG_COLUMN_NAME = re.compile(r"(tag|label|topic|category|class|keyword|genre|code)s?")
_MAX_REPEATED_TAG_FRACTION = 0.02  # of rows; two outputs agree far more often


def _to_indicator_strings(cells: list[Any]) -> list[str]:
    # U+FE0F selects the emoji form of a tick.
    return [cell_to_string(cell).lower().removesuffix("\ufe0f") for cell in cells]


def _parse_minus_one(cells: Any, names: list[str]) -> float:
    """Return the value of -1 among indicators: false beside 1 alone, or NaN in unscored rows."""
    if not (cells == "0").any():
        return 0
    is_marked = cells == "-1"
    if len(partial_rows := np.flatnonzero(is_marked.any(axis=1) & ~is_marked.all(axis=1))):
        raise InputError(
            f"Row {partial_rows[0] + 1:,} has '-1' in only some of the 0/1 columns "
            f"{format_values(names)}. Pass --null-value -1 to read it as an empty cell, or "
            "--null-value none if each column is an output with the values -1, 0 and 1."
        )
    log.info(f"Reading the {is_marked[:, 0].sum():,} rows of -1 as unlabelled.")
    return math.nan


def _parse_indicators(columns: LabelColumns, null_values: Collection[str]) -> list[Any] | None:
    """Return the labels if every column holds marks or scores from 0 to 1, and otherwise None."""
    strings = {name: _to_indicator_strings(cells) for name, cells in columns.items()}
    distinct = set[str]().union(*strings.values())
    true_marks = _TRUE if distinct & _TICKS else _TRUE | _CROSSES
    values = {mark: float(mark in true_marks) for mark in _INDICATORS} | {"": math.nan}
    scores = {text: float(text) for text in distinct if is_number(text) and 0 < float(text) < 1}
    values |= scores
    if distinct - values.keys() == {"-1"}:
        if NO_DEFAULT_NULLS in null_values:
            return None
        values["-1"] = _parse_minus_one(np.array([*strings.values()]).T, list(columns))
    if distinct <= values.keys():
        if scores:
            log.info(f"The columns {format_values(columns)} are read as a score for each label.")
        matrix = np.array([list(map(values.get, cells)) for cells in strings.values()]).T
        return parse_indicator_matrix(matrix, list(columns))
    for name, cells in strings.items():
        if {"0", "1"} <= set(cells) <= _INDICATORS:
            raise InputError(
                f"The label column {name!r} holds 0 and 1, but another holds other values. Use "
                "only 0 and 1, or only tags, in all of them."
            )
    return None


def _are_tags(columns: LabelColumns) -> bool:
    """Return whether the columns hold one set of tags, as opposed to one output each."""
    stems = {_COLUMN_COUNTER.sub("", name.lower()) for name in columns}
    is_numbered = len(stems) == 1
    has_tag_names = is_numbered and _TAG_COLUMN_NAME.fullmatch(stems.pop())
    if has_tag_names or any(map(has_lists, columns.values())):
        return True
    keys = [[normalize_label(cell_to_string(cell)) for cell in cells] for cells in columns.values()]
    if any(set(cells) <= _INDICATORS and set(cells) & _TRUE for cells in keys):
        return False  # The tag "yes" would be meaningless.
    if not any(set(first) & set(second) - {""} for first, second in combinations(keys, 2)):
        return True
    rows = [list(filter(None, row)) for row in zip(*keys, strict=True)]
    repeat_count = sum(len(set(row)) < len(row) for row in rows)
    has_partial_rows = any(0 < len(row) < len(keys) for row in rows)
    has_few_repeats = repeat_count <= _MAX_REPEATED_TAG_FRACTION * len(rows)
    return (is_numbered or has_partial_rows) and has_few_repeats


def _combine_outputs(columns: LabelColumns) -> list[Any]:
    """Return `column=value` labels."""
    rows = (map(cell_to_string, row) for row in zip(*columns.values(), strict=True))
    return [
        [f"{name}={value}" for name, value in zip(columns, row, strict=True) if value] or None
        for row in rows
    ]


def _combine_tags(columns: LabelColumns) -> list[Any]:
    rows = zip(*columns.values(), strict=True)
    filled_rows = ([cell for cell in row if cell is not None] for row in rows)
    return [flatten_labels(row) if row else None for row in filled_rows]


def _combine_columns(
    columns: LabelColumns,
    separator: str | None,
    null_values: Collection[str],
    classes: Sequence[Any],
) -> list[Any]:
    """Combine several columns. `classes` show how a model's training file was combined."""
    prefixes = tuple(f"{normalize_label(name)}=" for name in columns)
    if classes and all(normalize_label(str(label)).startswith(prefixes) for label in classes):
        return _combine_outputs(columns)
    if (labels := _parse_indicators(columns, null_values)) is not None:
        return labels
    columns = {name: parse_labels(cells, separator) for name, cells in columns.items()}
    if classes:
        return _combine_tags(columns)
    if _are_tags(columns):
        log.info(f"The columns {format_values(columns)} are read as one set of tags.")
        return _combine_tags(columns)
    labels = _combine_outputs(columns)
    log.info(
        f"The columns {format_values(columns)} are read as one output each, such as "
        f"{format_values(next(filter(None, labels)))}. For one set of tags, name them tag1, tag2."
    )
    return labels


def parse_label_columns(
    columns: LabelColumns,
    has_schema: bool,
    separator: str | None,
    null_values: Collection[str],
    classes: Sequence[Any],
) -> list[Any]:
    """Return each row's label, or each row's list of labels; None where missing.

    `classes` are a model's or the declared ones, or empty.
    """
    decoded = {
        name: decode_label_cells(cells, has_schema, separator, null_values, classes)
        for name, cells in columns.items()
    }
    if len(decoded) > 1:
        labels = _combine_columns(decoded, separator, null_values, classes)
    else:
        labels = parse_labels(decoded.popitem()[1], separator)
    return merge_label_variants(labels, classes)
