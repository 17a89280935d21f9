"""Task types: the classes, and the conversions between labels, logits and probabilities.

`logits`, `y_true` and `y_pred` are `[documents, classes]`, and the last two are boolean. If `top_k`
is set, they are laid out as `stats.top_k` describes.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from longfold.errors import InputError, format_values
from longfold.ragged import Array
from longfold.stats.calibration import LOG_EPSILON, mark_row_maxima
from longfold.stats.stacking import logit, sigmoid, softmax
from longfold.stats.top_k import ALL_CLASSES, ClassIds, LabelMatrix, make_sparse_label_matrix
from longfold.system import limits
from longfold.tasks.labels import (
    Label,
    find_class_index,
    find_class_indices,
    flatten_labels,
    has_lists,
    parse_number,
)

_MAX_DENSE_CLASSES = 150
_MIN_TOP_K = 100


@dataclass(frozen=True, slots=True)
class EncodedLabels:
    matrix: LabelMatrix  # a column for each class, then one for each unknown label
    unknown_labels: list[Label]
    ratings: Array | None = None  # the labels as numbers, in an ordinal or regression task


@dataclass(frozen=True)
class Task(ABC):
    classes: tuple[Label, ...]
    top_k: int = field(default=0, kw_only=True)  # scores kept for each document; 0 keeps all

    kind: ClassVar[str]  # its name in a saved model
    is_single_label: ClassVar[bool]  # softmax if true, and otherwise a sigmoid for each class
    default_metric: ClassVar[str]
    is_classification: ClassVar[bool] = True

    @abstractmethod
    def to_probabilities(self, logits: Array) -> Array: ...

    @abstractmethod
    def to_logits(self, probabilities: Array) -> Array: ...

    @abstractmethod
    def compute_log_losses(self, logits: Array, y_true: Array) -> Array:
        """Return each document's negative log-likelihood."""

    @abstractmethod
    def select_classes(self, logits: Array) -> Array:
        """Return the most probable `y_pred`."""

    @abstractmethod
    def compute_margins(self, logits: Array) -> Array:
        """Return each document's distance from the decision boundary."""

    @abstractmethod
    def get_least_certain_class(self, logits: Array) -> int:
        """Return the class that sets the margin of one document's `logits`."""

    @abstractmethod
    def get_log_odds_weights(self, logits: Array, index: int) -> Array:
        """Return the gradient of class `index`'s log-odds at one document's `logits`."""

    @abstractmethod
    def decode_labels(self, y_pred: Array, class_ids: ClassIds = ALL_CLASSES) -> list[Any]:
        """Return each document's label or list of labels."""

    def to_config(self) -> dict[str, Any]:
        return {"kind": self.kind, **asdict(self)}

    @property
    def known_labels(self) -> tuple[Label, ...]:
        """The labels that the cells of a file are matched with."""
        return self.classes

    def with_top_k(self, labels: Sequence[Any]) -> "Task":
        """Set `top_k` if there are many classes, to at least twice the longest of `labels`."""
        supports_top_k = type(self) in (MulticlassTask, MultilabelTask)
        if len(self.classes) <= _MAX_DENSE_CLASSES or not supports_top_k:
            return self
        max_label_count = max(len(label) if isinstance(label, list) else 1 for label in labels)
        return replace(self, top_k=max(_MIN_TOP_K, 2 * max_label_count))

    def get_engine_task(self) -> "Task":
        """Return the task that an engine is trained on to serve this one."""
        return self

    def to_engine_targets(self, y_true: Array) -> Array:
        return y_true[:, : len(self.classes)]

    def to_class_logits(self, engine_logits: Array) -> Array:
        return engine_logits

    def restrict_to_labels(self, labels: Sequence[Any]) -> "Task":
        """Return the task without the classes that are absent from `labels`."""
        present = set(flatten_labels(labels))
        return replace(self, classes=tuple(label for label in self.classes if label in present))

    def compute_expected_ratings(self, probabilities: Array) -> Array | None:
        return None

    def get_predicted_ratings(self, y_pred: Array, expected_ratings: Array) -> Array:
        """Return the predictions of an ordinal or regression task as numbers."""
        return expected_ratings

    def get_class_index(self, label: Label) -> int:
        """Return the index of `label` in `classes`, or raise `InputError`."""
        index = find_class_index(label, self.classes) if isinstance(label, Hashable) else None
        if index is None:
            classes = format_values(self.classes)
            raise InputError(f"The model has no class {label!r}. It has {classes}.")
        return index

    def to_class_values(self, pairs: Sequence[tuple[Label, float]], default: float) -> Array:
        """Return a value for each class: that of its pair, or `default`."""
        values = dict(pairs)
        return np.array([values.get(label, default) for label in self.classes], float)

    def _make_unknown_labels_error(self, unknown_labels: list[Label]) -> InputError:
        return InputError(
            f"The labels ({format_values(unknown_labels, 5)}) are not the model's classes "
            f"({format_values(self.classes, 5)}). Is this the right label column?"
        )

    def check_known_labels(self, labels: EncodedLabels) -> None:
        """Raise `InputError` if none of `labels` is a class."""
        if labels.unknown_labels and not labels.matrix[:, : len(self.classes)].sum():
            raise self._make_unknown_labels_error(labels.unknown_labels)

    def encode_labels(self, labels: Sequence[Any]) -> EncodedLabels:
        flat_labels = flatten_labels(labels)
        indices = find_class_indices(dict.fromkeys(flat_labels), self.classes)
        unknown = [label for label, index in indices.items() if index is None]
        if len(unknown) > (limits.MAX_CLASSES if self.top_k else limits.MAX_DENSE_CLASSES):
            raise self._make_unknown_labels_error(unknown)
        indices.update({label: index for index, label in enumerate(unknown, len(self.classes))})
        shape = len(labels), len(self.classes) + len(unknown)
        rows = np.arange(len(labels))
        if has_lists(labels):
            rows = rows.repeat([len(label) if isinstance(label, list) else 1 for label in labels])
        columns = np.fromiter(map(indices.__getitem__, flat_labels), np.int64, len(flat_labels))
        if self.top_k:
            return EncodedLabels(make_sparse_label_matrix(rows, columns, shape), unknown)
        limits.check_dense_classes(len(self.classes), "anything but training with the recipe fast")
        matrix = np.zeros(shape, bool)
        matrix[rows, columns] = True
        return EncodedLabels(matrix, unknown)


class MulticlassTask(Task):
    """Each document has exactly one class."""

    kind = "multiclass"
    is_single_label = True
    default_metric = "accuracy"

    def to_probabilities(self, logits: Array) -> Array:
        return softmax(logits)

    def to_logits(self, probabilities: Array) -> Array:
        return np.asarray(np.log(probabilities + LOG_EPSILON))

    def compute_log_losses(self, logits: Array, y_true: Array) -> Array:
        likelihoods = (softmax(logits.astype(float)) * y_true).sum(axis=1)
        return np.asarray(-np.log(likelihoods + 1e-30))

    def select_classes(self, logits: Array) -> Array:
        y_pred = np.zeros(logits.shape, bool)
        mark_row_maxima(np.ascontiguousarray(logits, float), y_pred)
        return y_pred

    def compute_margins(self, logits: Array) -> Array:
        sorted_logits = np.sort(logits, axis=1)
        return np.asarray(sorted_logits[:, -1] - sorted_logits[:, -2])

    def get_least_certain_class(self, logits: Array) -> int:
        return int(logits.argmax())

    def get_log_odds_weights(self, logits: Array, index: int) -> Array:
        one_hot = np.arange(len(logits)) == index
        return np.asarray(one_hot - softmax(np.where(one_hot, -np.inf, logits)))

    def decode_labels(self, y_pred: Array, class_ids: ClassIds = ALL_CLASSES) -> list[Any]:
        indices = class_ids.get_class_indices(np.arange(len(y_pred)), y_pred.argmax(axis=1))
        return [self.classes[index] for index in indices.tolist()]

    def encode_labels(self, labels: Sequence[Any]) -> EncodedLabels:
        if has_lists(labels) and any(len(row) != 1 for row in labels if isinstance(row, list)):
            raise InputError("These labels are lists, but the model gives one label per document.")
        return super().encode_labels(labels)


def _parse_ratings(labels: Sequence[Any]) -> Array:
    numbers = {label: parse_number(label) for label in set(labels)}
    if words := [label for label, number in numbers.items() if number is None]:
        raise InputError(f"The model gives ratings, but the labels include {format_values(words)}.")
    return np.fromiter(map(numbers.__getitem__, labels), float, len(labels))


@dataclass(frozen=True)
class OrdinalTask(MulticlassTask):
    """Each document has one of a few ordered classes, such as one to five stars."""

    scale: tuple[Label, ...] = ()  # If the ratings are words: all of them, in ascending order.
    kind = "ordinal"

    @property
    def known_labels(self) -> tuple[Label, ...]:
        return self.scale or self.classes

    def _to_ratings(self, labels: Sequence[Label]) -> Array:
        """Return `labels` as numbers. Words are numbered from 1 by their position in `scale`."""
        if not self.scale:
            return _parse_ratings(labels)
        indices = [find_class_index(label, self.scale) for label in labels]
        if None in indices:
            label = labels[indices.index(None)]
            scale = format_values(self.scale)
            raise InputError(f"The label {label!r} is not on the scale {scale}.")
        return np.asarray(np.array(indices, float) + 1)

    def compute_expected_ratings(self, probabilities: Array) -> Array:
        return np.asarray(probabilities @ self._to_ratings(self.classes))

    def get_predicted_ratings(self, y_pred: Array, expected_ratings: Array) -> Array:
        return self.compute_expected_ratings(y_pred)

    def encode_labels(self, labels: Sequence[Any]) -> EncodedLabels:
        encoded = super().encode_labels(labels)
        column_ratings = self._to_ratings([*self.classes, *encoded.unknown_labels])
        return replace(encoded, ratings=encoded.matrix @ column_ratings)


@dataclass(frozen=True)
class RegressionTask(MulticlassTask):
    """A continuous score. The classes are bins, and an engine learns which edges it exceeds."""

    bin_edges: tuple[float, ...]  # A bin includes its upper edge.
    bin_means: tuple[float, ...]
    kind = "regression"
    is_classification = False

    def encode_bins(self, scores: Array) -> Array:
        """Return the one-hot bin of each score."""
        indices = np.searchsorted(self.bin_edges[1:-1], scores)
        return np.asarray(indices[:, None] == np.arange(len(self.classes)))

    def get_engine_task(self) -> Task:
        return MultilabelTask(self.bin_edges[1:-1])

    def to_engine_targets(self, y_true: Array) -> Array:
        return np.asarray(y_true.argmax(axis=1)[:, None] > np.arange(len(self.classes) - 1))

    def to_class_logits(self, engine_logits: Array) -> Array:
        """Add the logits of the edges below each bin, and subtract those of the edges above."""
        signs = np.where(self.to_engine_targets(np.eye(len(self.classes))), 1, -1)
        return np.asarray(engine_logits @ signs.T)

    def restrict_to_labels(self, labels: Sequence[Any]) -> Task:
        return self

    def encode_labels(self, labels: Sequence[Any]) -> EncodedLabels:
        if has_lists(labels):
            raise InputError("These labels are lists, but the model gives one score per document.")
        scores = _parse_ratings(labels)
        return EncodedLabels(self.encode_bins(scores), [], scores)


class MultilabelTask(Task):
    """Each document has any number of classes."""

    kind = "multilabel"
    is_single_label = False
    default_metric = "micro_f1"

    def to_probabilities(self, logits: Array) -> Array:
        return sigmoid(logits)

    def to_logits(self, probabilities: Array) -> Array:
        return logit(probabilities)

    def compute_log_losses(self, logits: Array, y_true: Array) -> Array:
        return np.asarray(np.logaddexp(0, np.where(y_true, -logits, logits)).sum(axis=1))

    def select_classes(self, logits: Array) -> Array:
        return logits > 0

    def compute_margins(self, logits: Array) -> Array:
        return np.asarray(np.abs(logits).min(axis=1))

    def get_least_certain_class(self, logits: Array) -> int:
        return int(np.abs(logits).argmin())

    def get_log_odds_weights(self, logits: Array, index: int) -> Array:
        return np.asarray(np.arange(len(logits)) == index, float)

    def decode_labels(self, y_pred: Array, class_ids: ClassIds = ALL_CLASSES) -> list[Any]:
        labels: list[list[Label]] = [[] for _ in range(len(y_pred))]
        rows, columns = np.divmod(np.flatnonzero(y_pred), y_pred.shape[1])
        indices = class_ids.get_class_indices(rows, columns)
        for row, index in zip(rows.tolist(), indices.tolist(), strict=True):
            labels[row].append(self.classes[index])
        return labels


class MultiOutputTask(MultilabelTask):
    """Each document has one value for each of several outputs. A class is `output=value`."""

    kind = "multi_output"

    @cached_property
    def _class_indices_by_output(self) -> list[Array]:
        outputs = np.array([str(label).partition("=")[0] for label in self.classes])
        return [np.flatnonzero(outputs == output) for output in np.unique(outputs)]

    def to_probabilities(self, logits: Array) -> Array:
        probabilities = sigmoid(logits)
        for indices in self._class_indices_by_output:
            probabilities[:, indices] /= probabilities[:, indices].sum(axis=1, keepdims=True)
        return probabilities

    def select_classes(self, logits: Array) -> Array:
        y_pred = np.zeros(logits.shape, bool)
        for indices in self._class_indices_by_output:
            y_pred[np.arange(len(logits)), indices[logits[:, indices].argmax(axis=1)]] = True
        return y_pred
