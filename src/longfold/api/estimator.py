"""longfold as a scikit-learn estimator."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from longfold.api.train import train
from longfold.errors import InputError, format_values
from longfold.model.predictions import EMPTY_TEXT_PROBLEM
from longfold.ragged import Array
from longfold.tasks.class_descriptions import ClassDescriptions, Classes
from longfold.tasks.examples import RawExamples, parse_sample_weights
from longfold.tasks.labels import Label, find_class_index, find_class_indices, flatten_labels
from longfold.text.columns import Column


def _is_matrix(y: Any) -> bool:
    shape: Any = getattr(y, "shape", ())
    return len(shape) == 2 and shape[1] > 1


def _get_column_names(y: Any) -> list[Any]:
    """Return the column names of an Arrow, pandas or Polars table, and none for an array."""
    return list(getattr(y, "column_names", getattr(y, "columns", [])))


class Classifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A scikit-learn estimator whose `X` is raw texts. The parameters are `longfold.train`'s.

    For multi-label, `y` is a 0/1 matrix or a list of labels per text, and predictions come in the
    same form. After `fit`, `model_` is the `longfold.Model`.
    """

    __module__ = "longfold"  # Pickles refer to this name, so the class can move.
    __metadata_request__fit: ClassVar = {"groups": True}
    per_label = False  # for estimators that were pickled without it

    def __init__(
        self,
        recipe: str | None = None,
        *,
        seed: int = 0,
        metric: str | None = None,
        ordinal: bool = False,
        classes: Classes | None = None,
        target: str | None = None,
        positive: Label | None = None,
        per_label: bool = False,
        label_separator: str | None = None,
        set: Mapping[str, Any] | None = None,  # noqa: A002
        encoder: str | None = None,
        paper: bool = False,
        device: str | None = None,
        budget: str | float | None = None,
    ) -> None:
        self.recipe = recipe
        self.seed = seed
        self.metric = metric
        self.ordinal = ordinal
        self.classes = classes
        self.target = target
        self.positive = positive
        self.per_label = per_label
        self.label_separator = label_separator
        self.set = set
        self.encoder = encoder
        self.paper = paper
        self.device = device
        self.budget = budget

    def _check_label_encoding(self, y: Any) -> None:
        """Refuse integer codes in `y` if a parameter refers to the labels that they replaced."""
        if not isinstance(y, np.ndarray) or y.ndim != 1 or y.dtype.kind != "i" or not len(y):
            return
        codes = np.unique(y).tolist()
        declared = ClassDescriptions.from_classes(self.classes)
        conflicts = {
            "classes": declared and None in find_class_indices(codes, declared.labels).values(),
            "positive": self.positive is not None
            and find_class_index(self.positive, codes) is None,
            "label_separator": self.label_separator is not None,
        }
        if name := next((name for name in conflicts if conflicts[name]), None):
            raise InputError(
                f"`y` has the integers {format_values(codes)}, which do not match `{name}`. "
                "cross_val_predict(method='predict_proba') replaces labels with such codes. Encode "
                f"them yourself, as 0, 1, 2, ... or a 0/1 matrix, and adapt `{name}` to that."
            )

    def fit(
        self,
        X: Column,
        y: Any = None,
        groups: Column | None = None,
        *,
        sample_weight: Column | None = None,
        spans: Column | None = None,
    ) -> Self:
        """Train on the texts `X` and the labels `y`. `groups` is `train`'s `group`."""
        self._check_label_encoding(y)
        self._is_matrix = _is_matrix(y)
        self._label_names = _get_column_names(y)
        labels = np.asarray(y) if self._is_matrix and self._label_names else y
        self.model_ = train(
            X, labels, group=groups, sample_weight=sample_weight, spans=spans, **self.get_params()
        )
        # The probability columns are in scikit-learn's order, in which '10' precedes '2'.
        self._columns = np.arange(y.shape[1]) if self._is_matrix else np.unique(self.model_.classes)
        # Its scorers treat two classes as a binary task, unless `classes_` has a multi-label shape.
        has_two_labels = self._is_matrix and len(self._columns) == 2
        self.classes_ = np.array([[0, 1], [0, 1]]) if has_two_labels else self._columns
        return self

    def predict_proba(self, X: Column) -> Array:
        """Return `[documents, classes]` probabilities, with the classes in sorted order."""
        check_is_fitted(self)
        probabilities = self.model_.predict_proba(X)
        reordered = np.zeros((len(probabilities), len(self._columns)))
        reordered[:, np.searchsorted(self._columns, self.model_.classes)] = probabilities
        return reordered

    def predict(self, X: Column) -> Array:
        """Return labels, or a 0/1 matrix if `y` was one. An abstention is None, or all zeros."""
        check_is_fitted(self)
        predictions = self.model_.predict(X)
        if self._is_matrix:
            matrix = np.zeros((len(predictions), len(self._columns)), int)
            for row, labels in enumerate(predictions):
                matrix[row, [] if labels is None else labels] = 1
            return matrix
        if self.model_.task.is_single_label and None not in predictions:
            return np.array(predictions)
        return np.fromiter(predictions, object)

    def _align_columns(self, y: Any) -> Any:
        """Return a label matrix with its columns in the order of `fit`, by name if it has names."""
        names = _get_column_names(y)
        if names and self._label_names:
            if set(names) != set(self._label_names):
                raise InputError(
                    f"`y` has the columns {format_values(names)}, but in `fit` it had "
                    f"{format_values(self._label_names)}."
                )
            return np.asarray(y)[:, [names.index(name) for name in self._label_names]]
        if y.shape[1] != len(self._columns):
            raise InputError(f"`y` has {y.shape[1]} columns, but in `fit` {len(self._columns)}.")
        return np.asarray(y) if names else y

    def score(self, X: Column, y: Any, sample_weight: Column | None = None) -> float:
        """Return accuracy (subset accuracy for multi-label), or R² for continuous scores.

        Rows without a label or a text are skipped. An abstention counts as an error.
        """
        check_is_fitted(self)
        if self._is_matrix and _is_matrix(y):
            y = self._align_columns(y)
        examples = RawExamples.from_labelled(X, y, self.label_separator)
        task = self.model_.task
        predictions = self.model_.predictions(examples.texts)
        weights = np.ones(len(examples.labels))
        if sample_weight is not None:
            weights = parse_sample_weights(sample_weight)[examples.source_indices]
        weights *= [problem != EMPTY_TEXT_PROBLEM for problem in predictions.problems]
        if not task.is_classification:
            y_true = np.array(examples.labels, float)
            y_pred = np.array(predictions.labels, float)
            rows = ~np.isnan(y_pred)
            return float(r2_score(y_true[rows], y_pred[rows], sample_weight=weights[rows]))
        all_labels = {*flatten_labels(examples.labels), *task.classes}
        indices = find_class_indices(all_labels, task.classes)

        def encode_labels(labels: Any) -> set[int | None]:
            return {indices[label] for label in flatten_labels([labels])}

        pairs = zip(predictions.labels, examples.labels, strict=True)
        is_correct = [
            predicted is not None and encode_labels(predicted) == encode_labels(expected)
            for predicted, expected in pairs
        ]
        return float(np.average(is_correct, weights=weights))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.two_d_array = False
        tags.classifier_tags.multi_label = True
        return tags
