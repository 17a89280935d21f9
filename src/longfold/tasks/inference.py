"""Infer the task from parsed labels."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from longfold.errors import InputError, format_values
from longfold.system import limits
from longfold.system.progress import log
from longfold.tasks.labels import (
    Label,
    find_class_indices,
    flatten_labels,
    has_lists,
    parse_number,
    warn_about_suspicious_classes,
)
from longfold.tasks.task import (
    MulticlassTask,
    MultilabelTask,
    MultiOutputTask,
    OrdinalTask,
    RegressionTask,
    Task,
)

_MAX_RATINGS = 11  # as from 0 to 10; more distinct numbers are a continuous score
_MAX_INTEGER_CODES = 25  # Up to this many integers are assumed to be class codes.
_MAX_EQUAL_BINS = 8
_TAIL_FRACTIONS = 0.4, 0.16  # of an outer bin
_MIN_DOCUMENTS_PER_BIN = 15


def _get_distinct_labels(labels: Sequence[Any]) -> set[Label]:
    flat_labels = flatten_labels(labels)
    types = set(map(type, flat_labels))
    if len(types) > 1 and types != {int, float}:
        examples = format_values({type(label): label for label in flat_labels}.values())
        raise InputError(f"The labels mix types ({examples}); make them all one type.")
    return set(flat_labels)


def _check_class_count(classes: set[Label], labels: Sequence[Any], may_be_scores: bool) -> None:
    is_multilabel = has_lists(labels)
    if len(classes) < (1 if is_multilabel else 2):
        found = f"only {format_values(classes)}" if classes else "none"
        raise InputError(f"Training needs at least two classes, but the labels hold {found}.")
    advice = " If they are scores, pass `ordinal=True`." if may_be_scores else ""
    is_mostly_unique = not is_multilabel and len(classes) > max(20, 0.9 * len(labels))
    if is_mostly_unique or len(classes) > limits.MAX_CLASSES:
        raise InputError(
            f"There are {len(classes):,} different labels for {len(labels):,} documents (the limit "
            f"is {limits.MAX_CLASSES:,}, and most must repeat). Is the label column an id?{advice}"
        )
    if may_be_scores:
        are_integers = all(float(label).is_integer() for label in classes)
        if len(classes) > (_MAX_INTEGER_CODES if are_integers else _MAX_RATINGS):
            log.warning(
                f"The labels are {len(classes):,} different numbers, and each is taken as a class "
                f"with no order.{advice}"
            )


def _make_regression_task(labels: Sequence[Any]) -> RegressionTask:
    """Bin the scores at their quantiles, with fewer bins for a small corpus."""
    scores = np.array(list(map(float, labels)))
    bin_count = int(np.clip(len(scores) // _MIN_DOCUMENTS_PER_BIN, 2, _MAX_EQUAL_BINS))
    # The outer bins are split further, since an estimate hardly passes an outer bin's mean.
    tails = np.array(_TAIL_FRACTIONS) / bin_count
    tails = tails[tails * len(scores) >= _MIN_DOCUMENTS_PER_BIN]
    levels = np.concatenate([np.arange(1, bin_count) / bin_count, tails, 1 - tails])
    cuts = np.quantile(scores, levels, method="lower")
    cuts = np.unique(cuts.clip(max=np.unique(scores)[-2]))  # The last bin must not be empty.
    edges = [scores.min(), *cuts, scores.max()]
    bins = np.searchsorted(cuts, scores)
    means = np.bincount(bins, scores) / np.bincount(bins)
    edge_count = len(set(edges))
    digits = next(n for n in range(3, 18) if len({f"{edge:.{n}g}" for edge in edges}) == edge_count)
    formatted = [str(float(f"{edge:.{digits}g}")).removesuffix(".0") for edge in edges]
    names = tuple(f"{low} to {high}" for low, high in pairwise(formatted))
    return RegressionTask(names, tuple(map(float, edges)), tuple(means.tolist()))


def _is_multi_output(classes: Sequence[Label], labels: Sequence[Any]) -> bool:
    """Return whether labels are `column=value`, with one value per column in most documents."""
    if not all(isinstance(label, str) and "=" in label for label in classes):
        return False
    document_counts = Counter[str]()
    for row in labels:
        outputs = [str(label).partition("=")[0] for label in flatten_labels([row])]
        if len(set(outputs)) < len(outputs):
            return False
        document_counts.update(outputs)
    return len(document_counts) > 1 and 2 * min(document_counts.values()) > len(labels)


def _order_as_declared(distinct: set[Label], declared: Sequence[Label]) -> tuple[Label, ...]:
    """Return the declared classes, each replaced by the label that matches it, if any."""
    if len(set(declared)) < max(len(declared), 2):
        raise InputError(
            f"`classes` needs two or more different names, not {format_values(declared)}."
        )
    indices = find_class_indices(distinct, declared)
    if unmatched := sorted(label for label, index in indices.items() if index is None):
        raise InputError(
            f"The labels include {format_values(unmatched)}, which `classes` does not: "
            f"{format_values(declared)}."
        )
    label_by_index = {index: label for label, index in indices.items()}
    return tuple(label_by_index.get(index, label) for index, label in enumerate(declared))


def resolve_declared_classes(labels: Sequence[Any], declared: Sequence[Label]) -> tuple[Label, ...]:
    """Return all the declared classes, in the type of `labels`, whether or not they occur."""
    classes = _order_as_declared(_get_distinct_labels(labels), declared)
    if labels and type(labels[0]) is int:  # The command line passes every name as a string.
        classes = tuple(int(label) if str(label).isdecimal() else label for label in classes)
    if len(_get_distinct_labels(classes)) > limits.MAX_CLASSES:
        raise InputError(
            f"There are {len(classes):,} classes; the limit is {limits.MAX_CLASSES:,}."
        )
    return classes


def infer_task(
    labels: Sequence[Any], ordinal: bool = False, declared: Sequence[Label] | None = None
) -> Task:
    """Return the task for the output of `parse_labels`, which must not contain None.

    The classes are in the `declared` order, or else sorted.
    """
    is_multilabel = has_lists(labels)
    distinct = _get_distinct_labels(labels)
    is_numeric = None not in map(parse_number, distinct)
    if ordinal and (is_multilabel or not (is_numeric or declared)):
        raise InputError(
            "Ordinal labels must be one number per document. For words, pass their ascending "
            "order as `classes`, such as low,medium,high."
        )
    if ordinal and declared is None and len(set(map(parse_number, distinct))) > _MAX_RATINGS:
        return _make_regression_task(labels)
    _check_class_count(distinct, labels, is_numeric and not (is_multilabel or declared or ordinal))
    if declared is None:
        order = tuple(sorted(distinct, key=lambda label: (is_numeric and float(label), label)))
    else:
        order = _order_as_declared(distinct, declared)
    if absent := [label for label in order if label not in distinct]:
        log.warning(
            f"No document has these classes, so none will get them: {format_values(absent)}."
        )
    classes = tuple(label for label in order if label in distinct)
    warn_about_suspicious_classes(classes)
    if ordinal:
        return OrdinalTask(classes, () if is_numeric else order)
    if not is_multilabel:
        return MulticlassTask(classes)
    if _is_multi_output(classes, labels):
        return MultiOutputTask(classes)
    return MultilabelTask(classes)
