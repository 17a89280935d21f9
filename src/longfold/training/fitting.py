"""Fitting one recipe's engine, and scoring the validation documents with it."""

from dataclasses import dataclass

from longfold.engines.protocols import Engine, FitContext, HeldOutScores
from longfold.engines.recipe_types import Recipe
from longfold.engines.registry import get_engine_type
from longfold.engines.top_k_scoring import score_top_k


@dataclass(frozen=True, slots=True)
class FittedEngine:
    recipe: Recipe
    engine: Engine
    held_out: HeldOutScores  # as the engine's `fit` returned them
    valid: HeldOutScores | None  # of `FitContext.valid`

    @property
    def validation_scores(self) -> HeldOutScores:
        return self.valid or self.held_out

    def count_trained_documents(self, context: FitContext) -> int:
        """Return the corpus size, less any documents that a network kept for early stopping."""
        total_count = len(context.corpus)
        held_out_count = len(self.held_out.source)
        is_single_split = context.valid is None and len(self.held_out.scorers) == 1
        if is_single_split and held_out_count < total_count:
            return total_count - held_out_count
        return total_count


def fit_engine(recipe: Recipe, context: FitContext) -> FittedEngine:
    if context.first_stage is None or recipe.has_network:
        engine, held_out = get_engine_type(recipe, context.task).fit(recipe, context)
    else:
        engine, held_out = context.first_stage
    if context.valid is None:
        return FittedEngine(recipe, engine, held_out, None)
    if held_out.source is context.valid:  # A network has scored them already.
        return FittedEngine(recipe, engine, held_out, held_out)
    scores = score_top_k(context.task, engine, context.valid.texts)
    valid = HeldOutScores.from_engine(engine, context.valid, scores)
    return FittedEngine(recipe, engine, held_out, valid)
