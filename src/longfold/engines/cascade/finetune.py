"""The engine of `finetune`: `fast` stacked with a fine-tuned encoder, both on every document."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from longfold.engines.cascade.blend import BlendEngine
from longfold.engines.cascade.hybrid import fit_first_stage
from longfold.engines.cascade.routing import distribute_weights
from longfold.engines.passage_attention import PassageAttentionEngine
from longfold.engines.protocols import Attributions, FitContext, HeldOutScores
from longfold.engines.sparse.engine import SparseEngine
from longfold.errors import require_extra
from longfold.ragged import Array, Ragged
from longfold.text.passages import Passages

# Converts an SVM's margin to the scale of the network's logits. On held-out contracts, the sum
# ranks passages best from 16 to 32, and at 4 it is worse than the SVM alone.
_LOG_ODDS_PER_MARGIN = 16.0


class FinetuneEngine(BlendEngine):
    always_escalates = True

    @classmethod
    def fit(cls, recipe: Any, context: FitContext) -> tuple[Self, HeldOutScores]:
        with require_extra("neural"):
            from longfold.engines.neural.finetuning import fit_passage_attention

        first = fit_first_stage(recipe.first_stage, context)
        second = fit_passage_attention(recipe, replace(context, valid=None))
        return cls.from_stages(first, second, context.task)

    @property
    def network(self) -> PassageAttentionEngine:
        assert isinstance(self.second.member, PassageAttentionEngine)
        return self.second.member

    def compute_attributions(self, text: Ragged, logit_weights: Array) -> Attributions:
        """The weights of `fast` are added to the network's passages. Words are from `fast`."""
        gradient = self.combiner.stack.compute_score_gradient(logit_weights)
        first = self.first.compute_attributions(text, gradient[0])
        second = self.network.compute_attributions(text, gradient[1])
        spans = second.segment_spans
        added = distribute_weights(first.segment_spans, first.segment_weights, spans)
        weights = second.segment_weights + added
        return replace(
            first, segment_spans=spans, segment_weights=weights, escalated=len(spans) > 0
        )

    def score_passages(self, passages: Passages) -> Array:
        """Return the network's scores, plus those of the passage classifier of `fast`, if any."""
        assert isinstance(self.first, SparseEngine)
        scores = self.network.score_passages(passages)
        if self.combiner.task.is_single_label and not self.network.head.has_spans:
            scores -= scores.mean(axis=1, keepdims=True)  # Softmax ignores a common shift.
        if self.first.passage_stage is None:
            return scores
        return np.asarray(scores + _LOG_ODDS_PER_MARGIN * self.first.score_passages(passages))
