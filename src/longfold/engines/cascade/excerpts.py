"""The second stage of `hybrid`: an encoder on the passages that weigh most in the first stage."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from longfold.encoders.pretrained import PretrainedEncoder
from longfold.engines.backends import restore_encoder
from longfold.engines.cascade import kernel_ridge
from longfold.engines.cascade.routing import add_key_prefix, select_key_prefix
from longfold.engines.protocols import Attributions, Engine, SupportsEmbedding
from longfold.engines.recipe_types import HybridRecipe
from longfold.ragged import Array, Ragged
from longfold.tasks.task import Task
from longfold.text.columns import as_texts, decode_text

_LENGTH_SMOOTHING = 40  # characters added to each length, so that short passages are not favoured
_MAX_OCCLUSIONS = 12


def _join_spans(text: str, spans: Array) -> str:
    return " ".join(text[start:end] for start, end in spans.tolist())


@dataclass(frozen=True, slots=True)
class ExcerptSelector:
    """Each method takes one text, the first stage, and that stage's logits for the text."""

    size: int  # in bytes, which track token counts across scripts better than characters do
    task: Task

    def _select_spans(self, text: Ragged, first: Engine, logits: Array) -> Array:
        """Return the first and last passages, and the strongest for the least certain class."""
        class_index = self.task.get_least_certain_class(logits)
        logit_weights = self.task.get_log_odds_weights(logits, class_index)
        attributions = first.compute_attributions(text, logit_weights)
        if not len(spans := attributions.segment_spans):
            return spans
        max_chars = max(self.size * len(decode_text(text, 0)) // len(text.data), 1)
        lengths = np.minimum(spans[:, 1] - spans[:, 0], max_chars)  # One word may exceed it.
        spans = np.column_stack([spans[:, 0], spans[:, 0] + lengths])
        if len(text.data) <= self.size:
            return spans
        priorities = np.abs(attributions.segment_weights) / (lengths + _LENGTH_SMOOTHING)
        priorities[[0, -1]] = np.inf
        order = np.argsort(-priorities, kind="stable")
        is_selected = np.cumsum(lengths[order]) - lengths[order] / 2 < max_chars
        return np.asarray(spans[np.sort(order[is_selected])])

    def select_excerpt(self, text: Ragged, first: Engine, logits: Array) -> str:
        if len(text.data) <= self.size:
            return decode_text(text, 0)
        return _join_spans(decode_text(text, 0), self._select_spans(text, first, logits))

    def make_occluded_excerpts(
        self, text: Ragged, first: Engine, logits: Array
    ) -> tuple[list[Array], list[str]]:
        """Return groups of the excerpt's spans; and the excerpt, then it without each group."""
        spans = self._select_spans(text, first, logits)
        string = decode_text(text, 0)
        groups = np.array_split(np.arange(len(spans)), min(len(spans), _MAX_OCCLUSIONS) or 1)
        occluded = [_join_spans(string, np.delete(spans, group, axis=0)) for group in groups]
        return [spans[group] for group in groups], [_join_spans(string, spans), *occluded]


@dataclass(frozen=True, slots=True)
class ConcatenatedEncoder:
    """The one or two encoders of a hybrid, with their vectors concatenated."""

    main: PretrainedEncoder
    other: PretrainedEncoder | None = None
    other_scale: float = 1.0  # gives the vectors of `other` the variance of those of `main`

    @classmethod
    def from_encoders(cls, encoders: list[PretrainedEncoder], vectors: list[Array]) -> Self:
        """`vectors` has each encoder's vectors of the training documents."""
        if len(encoders) == 1:
            return cls(encoders[0])
        main_distance, other_distance = map(kernel_ridge.compute_mean_squared_distance, vectors)
        return cls(encoders[0], encoders[1], (main_distance / other_distance) ** 0.5)

    def concatenate_vectors(self, vectors: list[Array]) -> Array:
        if self.other is None:
            return vectors[0]
        main, other = map(kernel_ridge.normalize_rows, vectors)
        return np.hstack([main, self.other_scale * other], dtype=np.float32)

    def embed(self, texts: Ragged) -> Array:
        encoders = filter(None, (self.main, self.other))
        return self.concatenate_vectors([encoder.embed(texts) for encoder in encoders])

    def _add_scale(self, other_arrays: dict[str, Array]) -> dict[str, Array]:
        return add_key_prefix("other", other_arrays) | {"other_scale": np.array([self.other_scale])}

    def state_dict(self) -> dict[str, Array]:
        other = self._add_scale(self.other.state_dict()) if self.other else {}
        return self.main.state_dict() | other

    def export_state_dict(self, int8: bool) -> dict[str, Array]:
        other = self._add_scale(self.other.export_state_dict(int8)) if self.other else {}
        return self.main.export_state_dict(int8) | other

    @classmethod
    def from_state_dict(
        cls, recipe: HybridRecipe, arrays: dict[str, Array], device: str | None
    ) -> Self:
        main = restore_encoder(recipe.cascade.encoding, arrays, device)
        if not recipe.excerpts.second_encoder:
            return cls(main)
        other = restore_encoder(recipe.cascade.encoding, select_key_prefix("other", arrays), device)
        return cls(main, other, arrays["other_scale"].item())


@dataclass(frozen=True, slots=True)
class ExcerptStage:
    member: ConcatenatedEncoder
    selector: ExcerptSelector
    head: kernel_ridge.KernelRidgeHead

    @property
    def embedder(self) -> SupportsEmbedding:
        return self.member.main

    def _score_excerpts(self, excerpts: list[str]) -> tuple[Array, Array]:
        vectors = self.member.embed(as_texts(excerpts))
        is_empty = np.asarray(~vectors.any(axis=1))
        return self.head.predict(vectors) * ~is_empty[:, None], is_empty

    def compute_logits(
        self, texts: Ragged, first: Engine, first_logits: Array
    ) -> tuple[Array, Array]:
        excerpts = [
            self.selector.select_excerpt(texts.get_slice(slice(row, row + 1)), first, logits)
            for row, logits in enumerate(first_logits)
        ]
        return self._score_excerpts(excerpts)

    def compute_attributions(
        self, text: Ragged, first: Engine, first_logits: Array, logit_weights: Array
    ) -> Attributions:
        groups, excerpts = self.selector.make_occluded_excerpts(text, first, first_logits)
        scores = np.einsum("hnc,hc->n", self._score_excerpts(excerpts)[0], logit_weights)
        sizes = np.array([len(group) for group in groups])
        weights = np.repeat((scores[0] - scores[1:]) / sizes.clip(1), sizes)
        return Attributions(np.concatenate(groups), weights, groups[0][:0], weights[:0])

    def state_dict(self) -> dict[str, Array]:
        return self.head.state_dict()
