"""Grouped, stratified and temporal splits of a corpus."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from longfold.errors import InputError
from longfold.ragged import Array, group_equal_values
from longfold.text.columns import is_missing

_MAX_FEW_LABELS = 2000
_MAX_FEW_LABELS_PER_CLASS = 25


def check_seed(seed: Any) -> None:
    if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**32:
        raise InputError(f"`seed` must be an integer from 0 to {2**32 - 1}, but is {seed!r}.")


def compute_group_ids(duplicate_ids: Array, groups: Sequence[Any] | None) -> Array:
    """Return an id for each document, shared by those that must stay on one side of a split.

    The ids are the connected components of documents that share a duplicate id or a value in
    `groups`. A missing value links nothing.
    """
    if groups is None:
        return duplicate_ids
    from scipy.sparse import coo_array, csgraph

    distinct_ids, text_nodes = np.unique(duplicate_ids, return_inverse=True)
    rows = [row for row, group in enumerate(groups) if not is_missing(group) and group != ""]
    group_indices: dict[str, int] = {}
    indices = [group_indices.setdefault(str(groups[row]), len(group_indices)) for row in rows]
    edges = text_nodes[rows], len(distinct_ids) + np.array(indices, int)
    node_count = len(distinct_ids) + len(group_indices)
    graph = coo_array((np.ones(len(rows), bool), edges), (node_count, node_count))
    group_ids = csgraph.connected_components(graph, directed=False)[1][text_nodes]
    if len(np.unique(group_ids)) < 2:
        raise InputError("`group` and duplicate texts join all the documents into one group.")
    return np.asarray(group_ids)


def select_latest(timestamps: Array, group_ids: Array, one_in: int) -> Array:
    """Return a mask of the latest `1 / one_in` of the documents. A group has its last timestamp."""
    _, group_indices = np.unique(group_ids, return_inverse=True)
    group_ends = np.full(group_indices.max() + 1, -np.inf)
    np.maximum.at(group_ends, group_indices, timestamps)
    ends = group_ends[group_indices]
    sorted_ends = np.sort(ends)
    is_latest = (ends >= sorted_ends[-max(len(ends) // one_in, 1)]) & (ends > sorted_ends[0])
    if not is_latest.any():
        raise InputError("No document, or group, is later than the others. Change `split_by`.")
    return np.asarray(is_latest)


def assign_folds(y_true: Array, group_ids: Array, fold_count: int, seed: int) -> Array:
    """Return each document's fold in a stratified group k-fold split.

    A multi-label document is stratified by its rarest label.
    """
    first_indices, group_indices = group_equal_values(group_ids)
    classes_by_frequency = np.argsort(y_true.sum(axis=0), kind="stable")
    strata = y_true[first_indices][:, classes_by_frequency].argmax(axis=1)
    shuffled = np.random.default_rng(seed).permutation(len(first_indices))
    order = shuffled[np.argsort(strata[shuffled], kind="stable")]
    folds = np.empty(len(order), np.int64)
    folds[order] = np.arange(len(order)) % fold_count
    return np.asarray(folds[group_indices])


def select_held_out(y_true: Array, group_ids: Array, fold_count: int) -> Array:
    """Return a mask of one fold, which is the same for every seed so that runs are comparable.

    Every class keeps a training document, so the mask may be empty.
    """
    folds = assign_folds(y_true, group_ids, fold_count, seed=0)
    for fold in range(fold_count):
        is_untrained_class = ~y_true[folds != fold].any(axis=0)
        is_required = np.isin(group_ids, group_ids[y_true[:, is_untrained_class].any(axis=1)])
        is_held_out: Array = (folds == fold) & ~is_required
        if is_held_out.any():
            break
    return is_held_out


def get_first_indices(ids: Array) -> Array:
    """Return the index of each id's first occurrence, in ascending order."""
    return np.sort(group_equal_values(ids)[0])


def has_few_labels(y_true: Array) -> bool:
    """Return whether there are too few documents per class for reliable held-out counts."""
    return len(y_true) <= min(_MAX_FEW_LABELS_PER_CLASS * y_true.shape[1], _MAX_FEW_LABELS)
