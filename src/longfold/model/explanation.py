"""The attribution of one document's prediction to its passages and words."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from longfold.engines.protocols import Attributions, Engine
from longfold.model.decision.rule import DecisionInput, DecisionOutput, DecisionRule
from longfold.model.predictions import EMPTY_TEXT_PROBLEM
from longfold.ragged import Ragged
from longfold.reporting.notebook import render_explanation_html
from longfold.stats.top_k import ALL_CLASSES
from longfold.tasks.labels import Label
from longfold.tasks.task import Task
from longfold.text.columns import decode_text

_RUNNER_UP_COUNT = 3


def format_score(score: float) -> str:
    """Return `score` with four significant digits, or as an integer from 10,000 up."""
    return f"{score:.4g}" if abs(round(score)) < 10_000 else f"{score:,.0f}"


@dataclass(frozen=True)
class Passage:
    """`text` is `document[start:end]`. A positive `weight` counted for the label."""

    text: str
    start: int
    end: int
    weight: float


@dataclass(unsafe_hash=True)  # A frozen dataclass takes three times as long to construct.
class WordAttribution:
    """The total weight of a word's `count` occurrences in the document."""

    text: str
    count: int
    weight: float


@dataclass(frozen=True)
class ClassCandidate:
    label: Label
    probability: float
    chosen: bool  # also where the model abstains


@dataclass(frozen=True)
class Explanation:
    """The result of `Model.explain`. In a notebook it shows as highlighted text.

    Attributes:
        prediction: The prediction. It is None where the model abstains, and for an empty text.
        confidence: The probability that it is right, or None for an empty text.
        label: The class that is explained.
        score: That class's log-odds, or a continuous score in its own units.
        baseline: The part of `score` that is attributed to no passage. With the passages'
            weights, it adds up to `score`.
        passages: In reading order. Each has its `text`, its `start` and `end` in characters, and
            a `weight`, which is positive if it counted for `label`.
        words: In descending order of weight. Each has its `text`, its `count` in the document,
            and the `weight` of all its occurrences.
        escalated: Whether a cascade ran its second stage on this text.
        problem: Why the text is unfamiliar, or None.
        expected_rating: As in `Predictions`.
        candidates: The predicted classes, three runners-up, and `label` if it is neither. Each has
            a `label`, a `probability`, and whether it is `chosen`. A continuous score has none.
    """

    prediction: Any
    confidence: float | None
    label: Label
    score: float
    baseline: float
    passages: list[Passage]
    words: list[WordAttribution]
    escalated: bool = False
    problem: str | None = None
    expected_rating: float | None = None
    candidates: list[ClassCandidate] = field(default_factory=list)

    def verdict(self) -> str:
        """Return the prediction and its confidence in words, such as `good (97.0% confident)`."""
        if self.confidence is None:
            return "no prediction"
        if not self.candidates:
            return format_score(self.prediction)
        predicted = [candidate for candidate in self.candidates if candidate.chosen]
        if isinstance(self.prediction, list) or len(predicted) != 1:
            labels = (f"{entry.label} ({entry.probability:.1%})" for entry in predicted)
            summary = ", ".join(labels) or "no label"
        else:
            summary = f"{predicted[0].label} ({self.confidence:.1%} confident)"
        if self.expected_rating is not None:
            summary += f", expected rating {format_score(self.expected_rating)}"
        return f"no answer; it would have been {summary}" if self.prediction is None else summary

    def _repr_html_(self) -> str:
        return render_explanation_html(self.verdict(), self.problem, str(self.label), self.passages)


def _make_passages(text: str, attributions: Attributions) -> list[Passage]:
    spans, weights = attributions.segment_spans.tolist(), attributions.segment_weights.tolist()
    return [
        Passage(text[start:end], start, end, weight)
        for (start, end), weight in zip(spans, weights, strict=True)
    ]


def _sum_by_word(text: str, attributions: Attributions) -> list[WordAttribution]:
    """Return the lowercased words whose total weight is not 0, in descending order of it."""
    ids: dict[str, int] = {}
    spans = zip(*attributions.word_spans.T.tolist(), strict=True)
    word_ids = np.array([ids.setdefault(text[a:b].lower(), len(ids)) for a, b in spans], int)
    weights = np.bincount(word_ids, attributions.word_weights)
    order = np.argsort(-weights, kind="stable")
    order = order[weights[order] != 0]
    columns = np.array(list(ids), object), np.bincount(word_ids), weights
    return list(map(WordAttribution, *(column[order].tolist() for column in columns)))


def _list_candidates(task: Task, output: DecisionOutput, class_index: int) -> list[ClassCandidate]:
    if not task.is_classification:
        return []
    probabilities, y_pred = output.probabilities[0], output.y_pred[0]
    ranked = np.lexsort((-probabilities, ~y_pred))[: y_pred.sum() + _RUNNER_UP_COUNT]
    return [
        ClassCandidate(task.classes[index], float(probabilities[index]), bool(y_pred[index]))
        for index in dict.fromkeys([*ranked.tolist(), class_index])
    ]


def explain_document(
    engine: Engine,
    rule: DecisionRule,
    document: Ragged,
    inputs: DecisionInput,
    output: DecisionOutput,
    class_index: int,
    problem: str | None = None,
) -> Explanation:
    """Explain one class of one `document`, for which `engine` and `rule` gave these results."""
    if rule.task.top_k:  # The class may be outside the top k.
        inputs = replace(inputs, logits=engine.score(document).logits, class_ids=ALL_CLASSES)
        output = output.to_dense(len(rule.priors))
    label, score, logit_weights = rule.linearize_score(inputs, class_index)
    attributions = engine.compute_attributions(document, logit_weights)
    text = decode_text(document, 0)
    explanation = Explanation(
        prediction=None,
        confidence=None,
        label=label,
        score=score,
        baseline=float(score - attributions.segment_weights.sum()),
        passages=_make_passages(text, attributions),
        words=_sum_by_word(text, attributions),
        escalated=attributions.escalated,
        problem=problem,
    )
    if problem == EMPTY_TEXT_PROBLEM:
        return explanation
    ratings = output.expected_ratings
    return replace(
        explanation,
        prediction=rule.decode_predictions(output)[0],
        confidence=float(output.confidence[0]),
        expected_rating=None if ratings is None else float(ratings[0]),
        candidates=_list_candidates(rule.task, output, class_index),
    )
