"""One document's explanation, as the JSON that assets/document.js renders."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from longfold.data.documents.extracted import join_problems
from longfold.model.explanation import Explanation, Passage, format_score
from longfold.model.model import Model
from longfold.ragged import Array
from longfold.tasks.labels import Label

MAX_DOCUMENT_CHARS = 2_000_000
_MINIMAP_BAR_COUNT = 120
_MINIMAP_MIN_CHARS = 1000
_WORDS_PER_SIGN = 8
_MAX_WORD_CHARS = 60


def format_label(label: Any) -> str:
    if isinstance(label, list):
        return ", ".join(map(str, label)) or "no label"
    return "no answer" if label is None else str(label)


def format_prediction(prediction: Any, is_score: bool) -> str:
    if is_score and isinstance(prediction, float):
        return format_score(prediction)
    return format_label(prediction)


def _round_weight(weight: float) -> float:
    """Round to significant digits, since all of a score's weights may be tiny."""
    return float(f"{weight:.4g}")


def _build_minimap(offsets: Array, weights: Array, order: Array) -> list[tuple[int, float]]:
    """Return the start and weight of the strongest passage in each equal part of the text.

    `order` has the passages' indices, the strongest first. A sum over the part would hide a single
    decisive passage.
    """
    bar_edges = np.linspace(0, offsets[-1], _MINIMAP_BAR_COUNT + 1)
    starts = (np.searchsorted(offsets, bar_edges[:-1], "right") - 1).clip(max=len(weights) - 1)
    stops = np.maximum(np.searchsorted(offsets, bar_edges[1:]), starts + 1)
    ranks = np.append(np.argsort(order), 0)  # `reduceat` needs an entry at the last stop.
    indices = order[np.minimum.reduceat(ranks, np.column_stack([starts, stops]).ravel())[::2]]
    rounded = {index: _round_weight(weights[index]) for index in set(indices.tolist())}
    return list(
        zip(offsets[indices].tolist(), map(rounded.__getitem__, indices.tolist()), strict=True)
    )


def _build_text_view(text: str, passages: Sequence[Passage], max_chars: int) -> dict[str, Any]:
    """A text of over `max_chars` keeps only the passages with the largest absolute weights."""
    # Splitting at the passages' starts covers each character once, even if windows overlap.
    offsets = np.array([0, *(passage.start for passage in passages[1:]), len(text)])
    weights = np.array([passage.weight for passage in passages] or [0.0])
    order = np.argsort(-np.abs(weights), kind="stable")
    lengths = np.diff(offsets).clip(max=max_chars if len(text) <= max_chars else max_chars // 4)
    selected = np.sort(order[np.cumsum(lengths[order]) <= max_chars])
    starts = offsets[selected].tolist()
    ends = (offsets[selected] + lengths[selected]).tolist()
    has_minimap = len(text) > _MINIMAP_MIN_CHARS and len(weights) > 1
    return {
        "length": len(text),
        "passages": [
            {"start": start, "end": end, "text": text[start:end], "weight": _round_weight(weight)}
            for start, end, weight in zip(starts, ends, weights[selected], strict=True)
        ],
        "minimap": _build_minimap(offsets, weights, order) if has_minimap else None,
    }


def build_evidence_view(text: str, explanation: Explanation, max_chars: int) -> dict[str, Any]:
    """Return the keys of a document's view that depend on the explained label."""
    words = [word for word in explanation.words[:_WORDS_PER_SIGN] if word.weight > 0]
    words += [word for word in explanation.words[-_WORDS_PER_SIGN:] if word.weight < 0]
    word_weights = [[word.text[:_MAX_WORD_CHARS], _round_weight(word.weight)] for word in words]
    candidates = explanation.candidates
    return {
        "label": format_label(explanation.label),
        "candidates": [vars(each) | {"label": format_label(each.label)} for each in candidates],
        "expected_rating": explanation.expected_rating if candidates else None,
        "evidence": _build_text_view(text, explanation.passages, max_chars)
        | {"words": word_weights},
    }


def build_document_view(
    model: Model, name: object, text: str | None, label: Label | None, problem: str | None
) -> dict[str, Any]:
    """Return a document's prediction and evidence. `problem` arose in reading its file."""
    if text is None:
        return {"name": str(name), "problem": problem}
    explanation = model.explain(text, label)
    view: dict[str, Any] = {
        "name": str(name),
        "problem": join_problems([problem, explanation.problem]),
    }
    if explanation.confidence is None:
        return view
    if explanation.candidates:
        labels = [candidate.label for candidate in explanation.candidates if candidate.chosen]
        view |= {"prediction": format_label(labels), "confidence": explanation.confidence}
    else:
        view |= {"prediction": format_score(explanation.score), "confidence": None}
    if not model.task.is_single_label:
        view["located_spans"] = [
            {"label": format_label(passage.label), "start": passage.start, "end": passage.end}
            for passage in model.locate([text])
        ]
    view["abstained"] = explanation.prediction is None
    return view | build_evidence_view(text, explanation, MAX_DOCUMENT_CHARS)
