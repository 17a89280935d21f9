"""A model's predictions, and the output columns that all interfaces share."""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from numbers import Integral
from typing import Any

import numpy as np

from longfold.errors import InputError
from longfold.ragged import Array
from longfold.stats.top_k import ClassIds, find_top_k_indices
from longfold.system import limits
from longfold.tasks.labels import Label
from longfold.text.columns import Column, mask_rows

EMPTY_TEXT_PROBLEM = "the text is empty"


def get_pandas_index(texts: Column) -> Any:
    pandas = sys.modules.get("pandas")
    return texts.index if pandas and isinstance(texts, pandas.Series | pandas.DataFrame) else None


@dataclass(frozen=True)
class Predictions:
    """The result of `Model.predictions`. Every attribute but `classes` has an entry for each text.

    Attributes:
        labels: The predictions, as from `Model.predict`.
        confidence: An array of the probability that each prediction is right. For multi-label,
            that is the whole list.
        expected_rating: For ratings and scores, an array of the mean under the probabilities.
            Otherwise None.
        unfamiliar: A boolean array, true for a text that is unlike the training texts.
        problems: Why a text is unfamiliar, or None.
        classes: The labels of the columns of `probabilities`.
    """

    labels: list[Any]
    confidence: Array
    expected_rating: Array | None
    unfamiliar: Array
    problems: list[str | None]
    classes: Sequence[Label] = field(repr=False)
    _class_ids: ClassIds = field(repr=False)
    _probabilities: Array = field(repr=False)  # in the layout of `_class_ids`
    _to_dense: Callable[[Array], Array] = field(repr=False)
    _pandas_index: Any = field(repr=False)

    @cached_property
    def probabilities(self) -> Array:
        """The array of `Model.predict_proba`. With thousands of classes, `top` is far smaller."""
        return self._to_dense(self._probabilities)

    def _get_top_classes(self, count: int) -> tuple[Array, Array]:
        """Return the labels and the probabilities of the top classes, as `[documents, count]`."""
        max_count = math.inf if self._class_ids.is_dense else self._probabilities.shape[1]
        if not isinstance(count, Integral) or not 1 <= count <= max_count:
            limit = f"from 1 to {max_count:,}, the most that this model ranks"
            raise InputError(
                f"The number of top classes is {count!r}; give a whole number "
                f"{'above 0' if self._class_ids.is_dense else limit}."
            )
        rows = np.arange(len(self.labels))[:, None]
        columns = find_top_k_indices(self._probabilities, count)
        labels = np.array(self.classes, object)[self._class_ids.get_class_indices(rows, columns)]
        return labels, self._probabilities[rows, columns]

    def top(self, count: int) -> list[list[tuple[Label, float]]]:
        """Return each text's `count` most probable classes, as pairs of label and probability.

        An empty text has none.
        """
        labels, scores = (array.tolist() for array in self._get_top_classes(count))
        return [
            []
            if problem == EMPTY_TEXT_PROBLEM
            else list(zip(labels[row], scores[row], strict=True))
            for row, problem in enumerate(self.problems)
        ]

    def columns(self, scores: bool = False, top: int | None = None) -> dict[str, Any]:
        """Return the columns of `longfold predict`. An empty text has None in all but `problem`.

        Args:
            scores: Whether to add the probability of each class.
            top: How many of the most probable classes to add.
        """
        columns = {"prediction": self.labels, "confidence": self.confidence}
        if self.expected_rating is not None:
            columns["expected_rating"] = self.expected_rating
        if top is not None:
            labels, probabilities = self._get_top_classes(top)
            for rank in range(labels.shape[1]):
                columns[f"top_{rank + 1}"] = labels[:, rank].tolist()
                columns[f"top_{rank + 1}_score"] = probabilities[:, rank]
        if scores:
            limits.check_dense_classes(len(self.classes), "`scores`, though not for `top`")
            names = (f"score_{label}" for label in self.classes)
            columns.update(zip(names, self.probabilities.T, strict=True))
        unfamiliar_rows = np.flatnonzero(self.unfamiliar).tolist()
        empty_rows = [row for row in unfamiliar_rows if self.problems[row] == EMPTY_TEXT_PROBLEM]
        columns = {name: mask_rows(values, empty_rows) for name, values in columns.items()}
        return columns | {"problem": self.problems}

    def to_pandas(self, scores: bool = False, top: int | None = None) -> Any:
        """Return `columns` as a pandas frame. If the texts came from pandas, it has their index."""
        return import_module("pandas").DataFrame(self.columns(scores, top), self._pandas_index)

    def to_polars(self, scores: bool = False, top: int | None = None) -> Any:
        """Return `columns` as a Polars frame."""
        polars = import_module("polars")
        schema_overrides = {"problem": polars.String}
        return polars.DataFrame(self.columns(scores, top), schema_overrides=schema_overrides)
