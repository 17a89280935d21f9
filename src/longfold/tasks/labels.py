"""Parse label values, and match labels to classes.

`parse_labels` alone interprets the structure of labels: lists, separators, scores and indicator
matrices. Cells of files are first decoded to Python values by `label_cells`.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from longfold.errors import InputError, format_values
from longfold.ragged import Array
from longfold.system.progress import log
from longfold.text.columns import Column, as_list, is_missing

Label = str | int | float | bool

INTEGER_PATTERN = re.compile(r"(-?\d+)(?:\.0+)?")
_INDICATORS = {"0": False, "false": False, "1": True, "true": True}
_SCORE_THRESHOLD = 0.5
_SCORE_SUM_TOLERANCE = 0.02
_MATRIX_ERROR = (
    "A table of labels must hold 0 or 1, or scores between them, with a column per label."
)


def parse_number(label: Label) -> float | None:
    """Return the label's finite numeric value, or None."""
    try:
        number = float(label)
    except (ValueError, OverflowError):
        return None
    # `float` reads the code `1_2` as 12.
    return number if math.isfinite(number) and "_" not in str(label) else None


def strip_zero_decimals(text: str) -> str:
    """Return `3` for `3.0`, and any text that is not an integer unchanged."""
    return match[1] if (match := INTEGER_PATTERN.fullmatch(text)) else text


def _to_untyped(label: Label) -> str:
    """Return the string that a label shares with its equivalents of other types."""
    text = str(label)
    return text.lower() if text.lower() in _INDICATORS else strip_zero_decimals(text)


def _to_python(value: Any) -> Any:
    """Unwrap NumPy and PyTorch values, and Label Studio's `{"choices": [...]}`."""
    if isinstance(value, Mapping) and isinstance(value.get("choices"), list):
        return value["choices"]
    return value.tolist() if hasattr(value, "tolist") else value


def _parse_scalar(value: Any) -> Label | None:
    if type(value) is str:  # The checks below cost more than training on a label does.
        return value or None
    value = _to_python(value)
    if is_missing(value) or value == "":
        return None
    if type(value).__name__ == "Interval":  # pandas
        return str(value)
    if not isinstance(value, str | int | float) or value in (math.inf, -math.inf):
        raise InputError(f"A label must be a string, number or boolean, but one is {value!r:.60}.")
    return value


def _parse_value(value: Any, separator: str | None) -> Label | list[Label] | None:
    if isinstance(value, list | tuple | set | frozenset):
        return [label for item in value if (label := _parse_scalar(item)) is not None]
    label = _parse_scalar(value)
    if separator is None or label is None:
        return label
    return [part.strip() for part in str(label).split(separator) if part.strip()]


def _validate_scores(value: Mapping[Any, Any]) -> dict[Any, float]:
    scores = {label: _to_python(score) for label, score in value.items() if not is_missing(score)}
    if not all(isinstance(score, int | float) and 0 <= score <= 1 for score in scores.values()):
        raise InputError(
            f"An object of labels must give each a score from 0 to 1, but one is {value!r:.60}."
        )
    return scores


def _resolve_scores(values: list[Any]) -> list[Any]:
    """Replace each `{label: score}` with its labels, or its argmax if all rows sum to one."""
    rows = {
        row: _validate_scores(value)
        for row, value in enumerate(values)
        if isinstance(value, Mapping)
    }
    sums = (sum(scores.values()) for scores in rows.values() if scores)
    is_distribution = all(abs(total - 1) < _SCORE_SUM_TOLERANCE for total in sums)
    labels = list(values)
    for row, scores in rows.items():
        if is_distribution:
            labels[row] = max(scores, key=scores.__getitem__, default=None)
        else:
            labels[row] = [label for label, score in scores.items() if score >= _SCORE_THRESHOLD]
    return labels


def _resolve_lists(values: list[Any]) -> list[Any]:
    """Wrap scalars in lists, and read equally long 0/1 lists as rows of an indicator matrix."""
    values = [value if value is None or isinstance(value, list) else [value] for value in values]
    lists = [value for value in values if value is not None]
    if (
        any(len(row) != max(len(lists[0]), 2) for row in lists)
        or any(_to_untyped(item) not in _INDICATORS for row in lists for item in row)
        or all(list(map(_to_untyped, row)) == ["0", "1"] for row in lists)  # the labels 0 and 1
    ):
        return values
    return [
        row and [index for index, item in enumerate(row) if _INDICATORS[_to_untyped(item)]]
        for row in values
    ]


def parse_indicator_matrix(matrix: Array, names: Sequence[Any]) -> list[Any]:
    """Return the labels of each row of a `[documents, labels]` matrix of 0/1 values or scores.

    A row of NaN is unlabelled, unless the matrix has no zeros and so marks absence with NaN.
    """
    if ((matrix < 0) | (matrix > 1)).any():
        raise InputError(_MATRIX_ERROR)
    is_unlabelled = np.isnan(matrix).all(axis=1) & (matrix < 1).any()
    labels: list[Any]
    if ((matrix > 0) & (matrix < 1)).any():
        labels = _resolve_scores([dict(zip(names, row, strict=True)) for row in matrix.tolist()])
    else:
        labels = [list(compress(names, (row == 1).tolist())) for row in matrix]
    return [None if skip else row for row, skip in zip(labels, is_unlabelled, strict=True)]


def _parse_table(table: Any) -> list[Any]:
    """Parse a SciPy, NumPy, pandas, Polars or Arrow table that has a column per label."""
    if hasattr(table, "tocsr"):
        if not np.isin(table.tocsr().data, (0, 1)).all():
            raise InputError(_MATRIX_ERROR)
        return list((table.tocsr() > 0).tolil().rows)
    matrix = np.asarray(table)
    if matrix.dtype.kind not in "biuf":
        try:
            cells = [math.nan if is_missing(cell) else cell for cell in matrix.flat]
            matrix = np.array(cells, float).reshape(matrix.shape)
        except (TypeError, ValueError):
            raise InputError(_MATRIX_ERROR) from None
    names = getattr(table, "column_names", getattr(table, "columns", range(matrix.shape[1])))
    return parse_indicator_matrix(matrix, list(map(_parse_scalar, names)))


def _format_intervals(column: Any) -> Any:
    """Return the result of `pandas.cut` with string categories, and other columns unchanged."""
    categories = getattr(getattr(column, "dtype", None), "categories", None)
    is_cut = type(categories).__name__ == "IntervalIndex"
    return getattr(column, "cat", column).rename_categories(str) if is_cut else column


def parse_labels(column: Column, separator: str | None = None) -> list[Any]:
    """Return each document's label, or each document's list of labels; None where missing."""
    if separator == "":
        raise InputError("`label_separator` is empty. Pass a character such as ';'.")
    shape: Any = getattr(column, "shape", ())
    if len(shape) == 2 and (shape[1] > 1 or hasattr(column, "tocsr")):
        return _parse_table(column)
    values = as_list(_format_intervals(column), "labels")
    if type(getattr(column, "features", None)).__name__ == "ClassLabel":  # Hugging Face
        values = [None if value == -1 else value for value in values]
    if separator is None and set(map(type, values)) <= {str, int, bool} and "" not in values:
        return values
    values = [value if type(value) is list else _to_python(value) for value in values]
    if any(issubclass(kind, Mapping) for kind in set(map(type, values))):
        values = _resolve_scores(values)
    values = [_parse_value(value, separator) for value in values]
    return _resolve_lists(values) if has_lists(values) else values


def get_label_order(column: Column | None) -> list[Label] | None:
    """Return the non-numeric categories of an ordered pandas `Categorical` or a Polars `Enum`."""
    dtype: Any = getattr(column, "dtype", None)
    if not getattr(dtype, "ordered", False) and type(dtype).__name__ != "Enum":
        return None
    order = parse_labels(getattr(dtype, "categories", []))
    return order if None in map(parse_number, order) else None


def has_lists(labels: Sequence[Any]) -> bool:
    return list in set(map(type, labels))


def flatten_labels(values: Sequence[Any]) -> list[Label]:
    if not has_lists(values):
        return list(values)
    return [label for value in values for label in (value if isinstance(value, list) else [value])]


def _is_likely_separator(separator: str, names: list[str]) -> bool:
    split_names = [[part.strip() for part in name.split(separator)] for name in names]
    lists = [parts for parts in split_names if len(list(filter(None, parts))) > 1]
    items = [item for parts in lists for item in parts]
    classes = set(names)
    if separator in ";|,":
        return len(set(items)) < len(items) or not classes.isdisjoint(items)
    # Ordinary names share parts too, as "very good" and "good" do, so this test is stricter.
    return any(map(classes.issuperset, lists)) or 0 < 1.5 * len(set(items)) <= len(lists)


def warn_about_suspicious_classes(classes: Sequence[Label]) -> None:
    """Warn about classes that look like unsplit lists, or that differ only in case or spaces."""
    names = [label for label in classes if isinstance(label, str)]
    for separator in ";|,#+/ ":
        joined = [name for name in names if separator in name]
        if joined and _is_likely_separator(separator, names):
            log.warning(
                f"Labels such as {format_values(joined[:2])} look like lists, but each is taken as "
                f"one class. If they are lists, pass `label_separator='{separator}'`."
            )
            break
    variants = defaultdict(list)
    for name in names:
        variants[name.strip().casefold()].append(name)
    if similar := [name for group in variants.values() if len(group) > 1 for name in group]:
        log.warning(
            f"These classes differ only in letter case or spaces: {format_values(similar)}."
        )


def find_class_indices(
    labels: Iterable[Label], classes: Sequence[Label]
) -> dict[Label, int | None]:
    """Map each label to its index in `classes`, or None. The string `'3'` matches the class `3`."""
    exact = {label: index for index, label in enumerate(classes)}
    indices = {label: exact.get(label) for label in labels}
    has_string_classes = isinstance(classes[0], str)
    unmatched = (label for label, index in indices.items() if index is None)
    other_types = [label for label in unmatched if isinstance(label, str) != has_string_classes]
    if other_types:
        untyped = {_to_untyped(label): index for label, index in reversed(exact.items())}
        indices.update({label: untyped.get(_to_untyped(label)) for label in other_types})
    return indices


def find_class_index(label: Label, classes: Sequence[Label]) -> int | None:
    return classes.index(label) if label in classes else find_class_indices([label], classes)[label]
