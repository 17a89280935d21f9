"""Merge the spelling variants of the string labels in a file into one class."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

from longfold.errors import format_values
from longfold.system.progress import log
from longfold.tasks.labels import INTEGER_PATTERN, flatten_labels, strip_zero_decimals

_DATE = re.compile(r"(\d{4})[-/](\d\d?)[-/](\d\d?)(?:[ t]0?0:00(?::00(?:\.0+)?)?z?)?")
_FULL_WIDTH_TO_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b"))
_TRANSLATION = _FULL_WIDTH_TO_ASCII | _INVISIBLE
_BOOLEANS = dict.fromkeys(("true", "yes", "y", "1"), "true")
_BOOLEANS |= dict.fromkeys(("false", "no", "n", "0"), "false")


def normalize_label(label: str) -> str:
    """Return a key that ignores letter case, spacing, Unicode form and a final period."""
    key = " ".join(unicodedata.normalize("NFD", label).translate(_TRANSLATION).casefold().split())
    if date := _DATE.fullmatch(key):
        return "-".join(part.zfill(2) for part in date.groups())
    return key[:-1] if key.endswith(".") and key[-2:-1].isalpha() else key


def _compute_keys(labels: list[str]) -> dict[str, str]:
    """Map labels to keys. `3.0` is `3` only among integers, and `Y` is `true` only among booleans.

    Otherwise `250.0` and `250.00` may be two codes, and `Y` may be a grade.
    """
    keys = {label: normalize_label(label) for label in labels}
    if not all(INTEGER_PATTERN.fullmatch(key) or key in _BOOLEANS for key in keys.values()):
        return keys
    keys = {label: strip_zero_decimals(key) for label, key in keys.items()}
    values = set(keys.values())
    if values <= _BOOLEANS.keys() and ("0" in values) == ("1" in values):
        return {label: _BOOLEANS[key] for label, key in keys.items()}
    return keys


def _choose_spellings(counts: Counter[str], classes: set[str]) -> dict[str, str]:
    """Map each label to the class that has its key, or else to its most frequent variant."""
    keys = _compute_keys([*classes, *counts])
    # A model trained in Python may have several classes with one key.
    class_counts = Counter(keys[label] for label in classes)
    canonical = {keys[label]: label for label in classes if class_counts[keys[label]] == 1}
    are_integers = all(map(INTEGER_PATTERN.fullmatch, keys))
    spellings = {}
    for label, _ in counts.most_common():
        default = strip_zero_decimals(label) if are_integers else label.strip()
        # A spreadsheet saves the class 3.0 as 3, also beside 3.5.
        alternative = label.removesuffix(".0") if label.endswith(".0") else f"{label}.0"
        if alternative in classes and alternative not in counts:
            default = alternative
        spellings[label] = label if label in classes else canonical.setdefault(keys[label], default)
    return spellings


def merge_label_variants(labels: list[Any], classes: Sequence[Any]) -> list[Any]:
    """Return `labels` with one spelling per class, taken from `classes` where they have one."""
    counts = Counter(label for label in flatten_labels(labels) if isinstance(label, str))
    spellings = _choose_spellings(counts, set(map(str, classes)))
    if not (changes := {old: new for old, new in spellings.items() if old != new}):
        return labels
    if classes or len(set(spellings.values())) < len(spellings):
        log.info(
            f"Labels that differ only in spelling are one class: {format_values(changes, 6)} "
            f"{'is' if len(changes) == 1 else 'are'} read as "
            f"{format_values(dict.fromkeys(changes.values()), 6)}."
        )
    return [
        [changes.get(item, item) for item in label]
        if isinstance(label, list)
        else changes.get(label, label)
        for label in labels
    ]
