"""Inference for any network that encodes segments and aggregates them, on either backend."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from longfold.encoders.onnx.runtime import AggregatorGraph, EncoderGraph
from longfold.encoders.pretrained import make_already_exported_error
from longfold.encoders.segment_encoder import SegmentEncoder, SegmentTokenizer, insert_zero_rows
from longfold.encoders.window_tokenizer import WindowTokenizer
from longfold.encoders.word_tokenizer import WordTokenizer
from longfold.engines.occlusion import compute_occlusion_attributions
from longfold.engines.protocols import Attributions, Scores, require_cpu
from longfold.engines.recipe_types import PretrainedRecipe, Recipe, WordRecipe
from longfold.ragged import Array, Ragged

type AggregateFunction = Callable[[Ragged], tuple[Array, Array]]
"""Maps each document's segment vectors to the documents' vectors and logits."""


@dataclass(frozen=True)
class HierarchicalEngine(SegmentEncoder):
    aggregate: AggregateFunction

    @property
    def embedder(self) -> Self:
        return self

    def embed(self, texts: Ragged) -> Array:
        parts = []
        for segment_vectors, _, is_empty in self._encode_batches(texts):
            document_vectors, _ = self.aggregate(segment_vectors)
            parts.append(insert_zero_rows(document_vectors, is_empty))
        return np.concatenate(parts)

    def score(self, texts: Ragged) -> Scores:
        parts = []
        for segment_vectors, _, is_empty in self._encode_batches(texts):
            _, logits = self.aggregate(segment_vectors)
            parts.append(Scores(insert_zero_rows(logits, is_empty), is_empty))
        return Scores.concatenate(parts)

    def compute_attributions(self, text: Ragged, logit_weights: Array) -> Attributions:
        def compute_scores(documents: Ragged) -> Array:
            _, logits = self.aggregate(documents)
            return np.asarray(logits @ logit_weights)

        tokens = self.tokenizer.tokenize_with_offsets(text)
        return compute_occlusion_attributions(tokens, self.encode, compute_scores)


@dataclass(frozen=True)
class OnnxEngine(HierarchicalEngine):
    """An exported network: its tokenizer and its two ONNX graphs."""

    encode: EncoderGraph
    aggregate: AggregatorGraph

    @classmethod
    def from_state_dict(cls, recipe: Recipe, arrays: dict[str, Array], device: str | None) -> Self:
        require_cpu(device, "An exported model")
        tokenizer: SegmentTokenizer
        if isinstance(recipe, WordRecipe):
            tokenizer = WordTokenizer.from_state_dict(recipe, arrays)
        else:
            assert isinstance(recipe, PretrainedRecipe)
            tokenizer = WindowTokenizer.from_state_dict(recipe.encoding, arrays)
        encoder = EncoderGraph.from_state_dict(arrays)
        return cls(tokenizer, encoder, AggregatorGraph.from_state_dict(arrays))

    def state_dict(self) -> dict[str, Array]:
        return self.tokenizer.state_dict() | self.encode.state_dict() | self.aggregate.state_dict()

    def export_state_dict(self, int8: bool) -> dict[str, Array]:
        raise make_already_exported_error()
