"""Routing documents through the two stages of a cascade."""

from dataclasses import dataclass, replace
from typing import ClassVar, Protocol, Self

import numpy as np

from longfold.engines.cascade.stage_combiner import StageCombiner, compute_margins
from longfold.engines.passage_ranking import SupportsPassageScores
from longfold.engines.protocols import (
    Attributions,
    Engine,
    HeldOutScores,
    Scores,
    Serializable,
    SupportsEmbedding,
)
from longfold.ragged import Array, Ragged
from longfold.tasks.task import Task
from longfold.text.passages import Passages


class SecondStage(Protocol):
    """It receives the first stage and its logits, with which it may select passages."""

    @property
    def member(self) -> Serializable:
        """The network or encoder that it runs."""

    @property
    def embedder(self) -> SupportsEmbedding | None: ...

    def compute_logits(
        self, texts: Ragged, first: Engine, first_logits: Array
    ) -> tuple[Array, Array]:
        """Return `[heads, documents, classes]` logits, and a mask of the empty documents."""

    def compute_attributions(
        self, text: Ragged, first: Engine, first_logits: Array, logit_weights: Array
    ) -> Attributions:
        """Attribute one text's logits, weighted by `[heads, classes]`, to its passages."""

    def state_dict(self) -> dict[str, Array]:
        """Return the learned arrays, other than those of `member`."""


def add_key_prefix(name: str, arrays: dict[str, Array]) -> dict[str, Array]:
    return {f"{name}/{key}": array for key, array in arrays.items()}


def select_key_prefix(name: str, arrays: dict[str, Array]) -> dict[str, Array]:
    """Invert `add_key_prefix`, dropping all other keys."""
    prefix = f"{name}/"
    return {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}


def distribute_weights(spans: Array, weights: Array, target_spans: Array) -> Array:
    """Split each span's weight among the sorted `target_spans`, in proportion to their overlap."""
    totals = np.zeros(len(target_spans))
    (starts, ends) = target_spans.T
    for (start, end), weight in zip(spans.tolist(), weights.tolist(), strict=True):
        rows = slice(np.searchsorted(ends, start, "right"), np.searchsorted(starts, end))
        overlaps = np.minimum(ends[rows], end) - np.maximum(starts[rows], start)
        totals[rows] += weight * overlaps / max(overlaps.sum(), 1)
    return totals


@dataclass(frozen=True)
class Cascade:
    first: Engine
    second: SecondStage
    combiner: StageCombiner

    always_escalates: ClassVar[bool] = False

    @classmethod
    def fit_combiner(
        cls,
        first: Engine,
        held_out: HeldOutScores,
        second: SecondStage,
        indices: Array,
        second_logits: Array,
        task: Task,
    ) -> tuple[Self, HeldOutScores]:
        """Join two fitted stages. The last arguments are those of `StageCombiner.fit`."""
        combiner, scores = StageCombiner.fit(
            held_out, indices, second_logits, task, cls.always_escalates
        )
        scorers = [cls(scorer, second, combiner) for scorer in held_out.scorers]
        return cls(first, second, combiner), replace(held_out, scores=scores, scorers=scorers)

    def find_escalated_rows(self, first_scores: Scores) -> Array:
        margins = compute_margins(first_scores, self.combiner.task)
        return np.flatnonzero(margins <= self.combiner.threshold)

    def score(self, texts: Ragged) -> Scores:
        scores = self.first.score(texts)
        if len(rows := self.find_escalated_rows(scores)):
            first_logits = scores.logits[rows]
            logits, is_empty = self.second.compute_logits(
                texts.take(rows), self.first, first_logits
            )
            combined = self.combiner.combine_logits(np.concatenate([first_logits[None], logits]))
            scores.logits[rows[~is_empty]] = combined[~is_empty]
            scores.is_empty[rows[~is_empty]] = False
        return scores

    def score_passages(self, passages: Passages) -> Array:
        assert isinstance(self.first, SupportsPassageScores)
        return self.first.score_passages(passages)

    def compute_attributions(self, text: Ragged, logit_weights: Array) -> Attributions:
        """The second stage's weights are added to the first's segments. Words are the first's."""
        scores = self.first.score(text)
        if not len(self.find_escalated_rows(scores)):
            return self.first.compute_attributions(text, logit_weights)
        gradient = self.combiner.stack.compute_score_gradient(logit_weights)
        first = self.first.compute_attributions(text, gradient[0])
        second = self.second.compute_attributions(text, self.first, scores.logits[0], gradient[1:])
        spans = first.segment_spans
        added = distribute_weights(second.segment_spans, second.segment_weights, spans)
        weights = first.segment_weights + added
        return replace(first, segment_weights=weights, escalated=len(spans) > 0)

    @property
    def embedder(self) -> SupportsEmbedding | None:
        return self.second.embedder

    def _merge_state(self, member_arrays: dict[str, Array]) -> dict[str, Array]:
        arrays = add_key_prefix("first", self.first.state_dict())
        arrays |= add_key_prefix("second", member_arrays)
        return arrays | self.second.state_dict() | self.combiner.state_dict()

    def state_dict(self) -> dict[str, Array]:
        return self._merge_state(self.second.member.state_dict())

    def export_state_dict(self, int8: bool) -> dict[str, Array]:
        return self._merge_state(self.second.member.export_state_dict(int8))
