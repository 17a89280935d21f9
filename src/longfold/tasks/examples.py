"""Texts paired with their parsed labels, before a task encodes them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from longfold.errors import InputError
from longfold.ragged import Array, Ragged
from longfold.system import spill
from longfold.system.progress import log
from longfold.tasks.labels import Label, get_label_order, parse_labels
from longfold.tasks.spans import SpanLists, get_span_labels, parse_spans
from longfold.tasks.splits import compute_group_ids, select_latest
from longfold.text.columns import Column, as_list, as_texts, is_missing
from longfold.text.ordering import compute_sort_keys

_COLUMN_DESCRIPTIONS = "labels", "groups", "dates", "weights"


def parse_sample_weights(sample_weight: Column) -> Array:
    """Return finite, non-negative weights, from numbers or from a file's strings."""
    cells = as_list(sample_weight, "weights")
    weights = np.empty(len(cells))
    for row, cell in enumerate(cells):
        try:
            weights[row] = float(cell)
        except (TypeError, ValueError):
            weights[row] = np.nan
    if len(invalid_rows := np.flatnonzero(~np.isfinite(weights) | (weights < 0))):
        cell = cells[invalid_rows[0]]
        value = "none" if is_missing(cell) or cell == "" else f"{cell!r:.40}"
        raise InputError(
            f"`sample_weight` needs a number of 0 or more for each text, but row "
            f"{invalid_rows[0] + 1:,} (counting from 1) has {value}."
        )
    if len(weights) and not weights.any():
        raise InputError("`sample_weight` is 0 for every text.")
    return weights


def _get_labels_from_spans(span_lists: SpanLists) -> list[Any]:
    empty_count, missing_count = span_lists.count([]), span_lists.count(None)
    log.info(
        f"Taking the labels from the spans: {len(span_lists) - empty_count - missing_count:,} "
        f"documents have spans, {empty_count:,} have none, and {missing_count:,} are not annotated."
    )
    return parse_labels(get_span_labels(span_lists))


@dataclass(frozen=True)
class RawExamples:
    """Documents with their labels and, optionally, their groups, dates, weights and spans."""

    texts: Ragged
    labels: list[Any]
    group: list[Any] | None = None
    split_by: list[Any] | None = None
    rows: Array | None = None  # indices into the user's input; None if this is all of it
    unlabelled: "RawExamples | None" = None  # the documents of that input without a label
    label_order: list[Label] | None = None  # from the dtype of an ordered label column
    weights: Array | None = None
    spans: SpanLists | None = None

    @classmethod
    def from_labelled(
        cls,
        texts: Column,
        labels: Column,
        separator: str | None,
        group: Column | None = None,
        split_by: Column | None = None,
    ) -> "RawExamples":
        """Return the labelled documents and drop the others. An empty list counts as labelled."""
        examples = cls.from_partly_labelled(texts, labels, separator, group, split_by)
        if not examples.labels:
            raise InputError("No document has a label. Is this the right label column?")
        examples.warn_unlabelled_unused()
        return replace(examples, unlabelled=None)

    @classmethod
    def from_partly_labelled(
        cls,
        texts: Column,
        labels: Column | None,
        separator: str | None,
        group: Column | None = None,
        split_by: Column | None = None,
        *,
        sample_weight: Column | None = None,
        spans: Column | None = None,
    ) -> "RawExamples":
        """Return the labelled documents, possibly none, with the others in `unlabelled`.

        Documents of weight 0 are dropped. Without labels, each has the labels of its `spans`.
        """
        documents = as_texts(texts)
        values = [None] * len(documents) if labels is None else parse_labels(labels, separator)
        groups = None if group is None else as_list(group, "groups")
        dates = None if split_by is None else as_list(split_by, "dates")
        weights = None if sample_weight is None else parse_sample_weights(sample_weight)
        span_lists = None if spans is None else parse_spans(spans, documents)
        if span_lists is not None and values.count(None) == len(values) == len(span_lists):
            values = _get_labels_from_spans(span_lists)
        columns = values, groups, dates, weights
        for description, column in zip(_COLUMN_DESCRIPTIONS, columns, strict=True):
            if column is not None and len(column) != len(documents):
                raise InputError(
                    f"There are {len(documents):,} texts and {len(column):,} {description}; "
                    "give one for each."
                )
        if not values:
            raise InputError("There are no documents. Give at least one text with its label.")
        examples = cls(documents, values, groups, dates, label_order=get_label_order(labels))
        examples = replace(examples, weights=weights, spans=span_lists)
        if weights is not None and not weights.all():
            examples = examples.select_rows(weights > 0)
        if None not in examples.labels:
            return examples
        has_label = np.array([label is not None for label in examples.labels])
        unlabelled = examples.select_rows(~has_label) if has_label.any() else examples
        return replace(examples.select_rows(has_label), unlabelled=unlabelled)

    @property
    def unlabelled_count(self) -> int:
        return 0 if self.unlabelled is None else len(self.unlabelled.texts)

    @property
    def majority_texts(self) -> Ragged:
        """The labelled or the unlabelled texts, whichever are more numerous."""
        if self.unlabelled is not None and self.unlabelled_count > len(self.texts):
            return self.unlabelled.texts
        return self.texts

    @property
    def source_indices(self) -> Array:
        """Each document's index in the user's input."""
        return np.arange(len(self.texts)) if self.rows is None else self.rows

    def warn_unlabelled_unused(self, reason: str = "") -> None:
        if self.unlabelled_count:
            counts = f"{self.unlabelled_count:,} of {self.unlabelled_count + len(self.texts):,}"
            log.warning(f"Left out {counts} documents, which have no label. {reason}".rstrip())

    def select_rows(self, mask: Array) -> "RawExamples":
        indices = np.flatnonzero(mask)

        def take(column: list[Any] | None) -> list[Any]:
            return [column[index] for index in indices.tolist()] if column else []

        return replace(
            self,
            texts=spill.take(self.texts, indices),
            labels=take(self.labels),
            group=take(self.group) or None,
            split_by=take(self.split_by) or None,
            weights=None if self.weights is None else self.weights[indices],
            spans=take(self.spans) or None,
            rows=self.source_indices[indices],
            unlabelled=None,
        )

    def get_document_names(self, names: Column | None) -> list[Any]:
        """Return each document's entry in `names`, or by default its 1-based input row."""
        if names is None:
            return list((self.source_indices + 1).tolist())
        all_names = as_list(names, "names")
        if len(all_names) <= self.source_indices[-1]:
            raise InputError(f"`names` has only {len(all_names):,} items; give one for each text.")
        return [all_names[index] for index in self.source_indices.tolist()]

    def get_latest_mask(self, duplicate_ids: Array, one_in: int) -> Array:
        """Return a mask of the latest `1 / one_in` of the documents, which splits no group."""
        timestamps = compute_sort_keys(self.split_by or [], "`split_by`")
        return select_latest(timestamps, compute_group_ids(duplicate_ids, self.group), one_in)
