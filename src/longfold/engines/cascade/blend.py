"""The blend engine: `fast`, then a network on the whole of each low-margin document."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from longfold.engines import networks
from longfold.engines.cascade.hybrid import fit_first_stage
from longfold.engines.cascade.routing import Cascade, select_key_prefix
from longfold.engines.cascade.stage_combiner import StageCombiner
from longfold.engines.protocols import (
    Attributions,
    Engine,
    FitContext,
    HeldOutScores,
    SupportsEmbedding,
)
from longfold.engines.recipe_types import BlendRecipe, WordBlendRecipe
from longfold.engines.sparse.engine import SparseEngine
from longfold.ragged import Array, Ragged
from longfold.tasks.task import Task


@dataclass(frozen=True, slots=True)
class NetworkStage:
    """A second stage that is a complete engine."""

    member: Engine

    @property
    def embedder(self) -> SupportsEmbedding | None:
        return self.member.embedder

    def compute_logits(
        self, texts: Ragged, first: Engine, first_logits: Array
    ) -> tuple[Array, Array]:
        scores = self.member.score(texts)
        return scores.logits[None], scores.is_empty

    def compute_attributions(
        self, text: Ragged, first: Engine, first_logits: Array, logit_weights: Array
    ) -> Attributions:
        return self.member.compute_attributions(text, logit_weights[0])

    def state_dict(self) -> dict[str, Array]:
        return {}


class BlendEngine(Cascade):
    @classmethod
    def from_stages(
        cls, first: tuple[Engine, HeldOutScores], second: tuple[Engine, HeldOutScores], task: Task
    ) -> tuple[Self, HeldOutScores]:
        """Combine two fitted stages on the documents that the second held out."""
        (first_engine, held_out) = first
        (second_engine, second_held_out) = second
        row_ids = second_held_out.row_ids
        held_out = held_out.score_rows(np.flatnonzero(np.isin(held_out.source.row_ids, row_ids)))
        order = np.argsort(row_ids)
        rows = order[np.searchsorted(row_ids, held_out.row_ids, sorter=order)]
        stage = NetworkStage(second_engine)
        logits = second_held_out.scores.logits[None, rows]
        return cls.fit_combiner(first_engine, held_out, stage, np.arange(len(rows)), logits, task)

    @classmethod
    def fit(
        cls, recipe: BlendRecipe | WordBlendRecipe, context: FitContext
    ) -> tuple[Self, HeldOutScores]:
        second = networks.get_network_engine_type(recipe).fit(recipe, replace(context, valid=None))
        return cls.from_stages(fit_first_stage(recipe.first_stage, context), second, context.task)

    @classmethod
    def from_state_dict(
        cls,
        recipe: BlendRecipe | WordBlendRecipe,
        task: Task,
        arrays: dict[str, Array],
        device: str | None,
    ) -> Self:
        first_arrays = select_key_prefix("first", arrays)
        second_arrays = select_key_prefix("second", arrays)
        first = SparseEngine.from_state_dict(recipe.first_stage, task, first_arrays, None)
        second = networks.restore_network_engine(recipe, task, second_arrays, device)
        return cls(first, NetworkStage(second), StageCombiner.from_state_dict(arrays, task))
