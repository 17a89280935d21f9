"""Numeric sort keys for cells that hold numbers, dates or times."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

import numpy as np

from longfold.errors import InputError
from longfold.ragged import Array


def _parse_sort_key(cell: Any) -> float:
    if isinstance(cell, timedelta):
        return cell.total_seconds()
    if not isinstance(cell, date | time | np.datetime64):
        with suppress(ValueError):
            return float(cell)
    text = str(cell).strip()
    if ":" in text and "-" not in text:  # a time of day or a duration: 9:05, 1:02:03.5
        return sum(float(part) * 60.0**power for power, part in enumerate(text.split(":")[::-1]))
    timestamp = datetime.fromisoformat(text + "-01" if len(text) == len("2024-02") else text)
    return timestamp.replace(tzinfo=timestamp.tzinfo or UTC).timestamp()


def compute_sort_keys(cells: Sequence[Any], description: str) -> Array:
    """Return a float for each cell. `description` names the column in the error message."""
    keys = {}
    for cell in dict.fromkeys(cells):
        with suppress(ValueError, TypeError):
            keys[cell] = _parse_sort_key(cell)
        if not np.isfinite(keys.get(cell, np.nan)):
            raise InputError(
                f"{description} has {cell!r:.40}, which cannot be put in order. Every row needs a "
                "number, a time such as 14:05:30, or a date with the year first: 2024-02-01."
            )
    return np.fromiter(map(keys.__getitem__, cells), float, len(cells))
