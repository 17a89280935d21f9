"""Metrics for each value of a column, such as a language, a customer or a month."""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import numpy as np

from longfold.errors import InputError
from longfold.model.comparison import compare_metrics
from longfold.model.evaluation import Evaluation
from longfold.ragged import Array
from longfold.tasks.labels import Label, parse_number
from longfold.text.columns import Column, as_list, is_missing

MAX_SLICES = 10_000


def _get_sort_key(value: Any) -> tuple[bool, bool, float, str]:
    """Order numbers by value, then other values as strings, then the missing value."""
    number = parse_number(value) if isinstance(value, str | int | float) else None
    return value is None, number is None, number or 0, str(value)


def group_rows_by_value(by: Column, row_count: int, source_indices: Array) -> dict[Any, Array]:
    """Return the sorted values of `by`, each with its positions in `source_indices`."""
    cells = as_list(by, "values of `by`")
    if len(cells) != row_count:
        raise InputError(f"`by` has {len(cells):,} values, but there are {row_count:,} texts.")
    rows_by_value = defaultdict[Any, list[int]](list)
    for position, index in enumerate(source_indices.tolist()):
        value = cells[index].item() if isinstance(cells[index], np.generic) else cells[index]
        if not isinstance(value, Hashable):
            raise InputError(f"Row {index + 1:,} of `by` is {value!r:.60}; expected one value.")
        rows_by_value[None if is_missing(value) else value].append(position)
    if len(rows_by_value) > MAX_SLICES:
        raise InputError(
            f"`by` has {len(rows_by_value):,} distinct values, and the limit is {MAX_SLICES:,}."
        )
    return {key: np.array(rows_by_value[key]) for key in sorted(rows_by_value, key=_get_sort_key)}


def evaluate_slices(
    evaluation: Evaluation,
    rows_by_value: dict[Any, Array],
    positive: Label | None,
    old_evaluation: Evaluation | None,
) -> list[dict[str, Any]]:
    """Return each slice's metrics and intervals, and its comparison with `old_evaluation`."""
    slices = []
    for value, rows in rows_by_value.items():
        subset = evaluation.select_rows(rows)
        metrics: dict[str, Any] = {
            "value": value,
            **subset.compute_metrics(),
            **subset.compute_intervals(),
            **subset.compute_ranking_metrics(positive),
        }
        metrics["per_class"] = [r for r in metrics["per_class"] if r["support"] or r["predicted"]]
        del metrics["unknown_labels"]
        if old_evaluation is not None:
            metrics["against"] = compare_metrics(old_evaluation.select_rows(rows), subset)
        slices.append(metrics)
    return slices
