"""The passages that are the strongest evidence for a label."""

from dataclasses import dataclass
from functools import lru_cache, partial
from numbers import Integral

import numpy as np

from longfold.engines.passage_ranking import score_queries
from longfold.engines.protocols import Engine
from longfold.errors import InputError
from longfold.model.decision.rule import DecisionOutput
from longfold.ragged import Ragged
from longfold.tasks.labels import Label
from longfold.tasks.task import Task
from longfold.text.columns import decode_text


@dataclass(frozen=True, slots=True)
class LocatedPassage:
    """A passage that `Model.locate` found.

    Attributes:
        document: The index of the document, from 0.
        label: The label that the passage is evidence for.
        probability: The calibrated probability that the document has that label.
        start: The passage's first character in the document.
        end: The character after its last.
        score: Ranks the passages for one label, and is not a probability.
        text: The passage, `document[start:end]`.
    """

    document: int
    label: Label
    probability: float
    start: int
    end: int
    score: float
    text: str


def check_locate_arguments(task: Task, top: int) -> None:
    if not task.is_classification:
        raise InputError("This model predicts scores, so it has no label to locate. Use explain.")
    if not isinstance(top, Integral) or top < 1:
        raise InputError(f"`top={top!r}` must be a whole number above 0.")


def locate_passages(
    engine: Engine,
    task: Task,
    texts: Ragged,
    output: DecisionOutput,
    class_index: int | None,
    top: int,
) -> list[LocatedPassage]:
    """Return the `top` passages of each text for `class_index`, or else for each chosen class."""
    if class_index is None:
        documents, columns = output.y_pred.nonzero()
        classes = output.class_ids.get_class_indices(documents, columns)
        probabilities = output.probabilities[documents, columns]
    else:
        documents = np.arange(len(texts))
        classes = np.full(len(texts), class_index)
        probabilities = output.class_ids.get_class_column(output.probabilities, class_index)
    queries = np.column_stack([documents, classes])
    rankings = score_queries(engine, task, texts, queries)
    get_text = lru_cache(maxsize=1)(partial(decode_text, texts))  # Queries are in document order.
    passages = []
    for (document, index), probability, (spans, scores) in zip(
        queries.tolist(), probabilities.tolist(), rankings, strict=True
    ):
        is_single = top == 1 and len(scores)
        for row in [scores.argmax()] if is_single else (-scores).argsort(kind="stable")[:top]:
            start, end = spans[row].tolist()
            location = start, end, float(scores[row]), get_text(document)[start:end]
            passages.append(LocatedPassage(document, task.classes[index], probability, *location))
    return passages
