"""The `hybrid` engine: `fast`, then a frozen encoder on excerpts of low-margin documents.

Two kernel ridge heads on an excerpt's vector predict the class and the residual of `fast`. They
are stacked with the logits of `fast`, and both steps are cross-validated.
"""

from dataclasses import replace
from typing import Self

import numpy as np

from longfold.encoders.pretrained import PretrainedEncoder
from longfold.engines import backends
from longfold.engines.cascade.excerpts import ConcatenatedEncoder, ExcerptSelector, ExcerptStage
from longfold.engines.cascade.kernel_ridge import KernelRidgeHead
from longfold.engines.cascade.routing import Cascade, select_key_prefix
from longfold.engines.cascade.stage_combiner import StageCombiner, compute_margins
from longfold.engines.protocols import Engine, FitContext, HeldOutScores
from longfold.engines.recipe_types import HybridRecipe, SparseRecipe
from longfold.engines.sparse.engine import SparseEngine
from longfold.errors import InputError
from longfold.ragged import Array, Ragged
from longfold.tasks.splits import assign_folds
from longfold.tasks.task import Task
from longfold.text.columns import as_texts

_HARD_ERROR_FRACTION = 0.65  # The hard documents are the lowest margins with this share of errors.
_TARGET_SCALE = 8.0  # brings regression on zeros and ones to about the scale of logits
_SMALL_SAMPLE_SIZE = 1000  # Up to this many documents get ten folds instead of five.


def fit_first_stage(recipe: SparseRecipe, context: FitContext) -> tuple[Engine, HeldOutScores]:
    """Return the context's first stage, or fit `fast` on the CPU."""
    return context.first_stage or SparseEngine.fit(recipe, replace(context, device=None))


class HybridTrainer:
    """Fits hybrids over one first stage, each on a prefix of one order of the documents.

    The `hard_count` hard documents come first, shuffled, so that any prefix is an unbiased sample
    of those that will escalate. The others follow by increasing margin.
    """

    def __init__(self, context: FitContext, first: Engine, held_out: HeldOutScores) -> None:
        self._first = first
        self._held_out = held_out
        self._task = context.task
        by_margin = np.argsort(compute_margins(held_out.scores, self._task), kind="stable")
        y_pred = self._task.select_classes(held_out.scores.logits)
        errors = np.cumsum((y_pred != held_out.y_true).any(axis=1)[by_margin])
        self.hard_count = int(np.searchsorted(errors, _HARD_ERROR_FRACTION * errors[-1])) + 1
        self._sort_keys = np.random.default_rng(context.seed).random(len(by_margin))
        hard, easy = np.split(by_margin, [self.hard_count])
        self._order = np.concatenate([hard[np.argsort(self._sort_keys[hard])], easy])
        self.lengths = held_out.source.texts.lengths[held_out.indices[self._order]]
        self.is_empty = held_out.scores.is_empty[self._order]

    def select_excerpts(self, positions: Array, size: int) -> Ragged:
        """Return excerpts of `size` bytes from the documents at `positions` in the order.

        An out-of-fold model selects them. The final one would leak the label, by selecting
        passages that agree with it.
        """
        held_out = self._held_out
        select = ExcerptSelector(size, self._task).select_excerpt
        excerpts = [
            select(held_out.get_text(row), held_out.get_scorer(row), held_out.scores.logits[row])
            for row in self._order[positions]
        ]
        return as_texts(excerpts)

    def _fit_head(self, held_out: HeldOutScores, vectors: Array) -> tuple[KernelRidgeHead, Array]:
        source = held_out.source
        y_true = held_out.y_true
        class_weights = source.y_true.mean(axis=0) ** -0.5
        residuals = y_true - self._task.to_probabilities(held_out.scores.logits)
        targets = np.stack([y_true * class_weights / class_weights.mean(), residuals])
        fold_count = 5 if len(vectors) > _SMALL_SAMPLE_SIZE else 10
        folds = assign_folds(y_true, source.group_ids[held_out.indices], fold_count, seed=0)
        sample_weight = None if source.weights is None else source.weights[held_out.indices]
        return KernelRidgeHead.fit(vectors, _TARGET_SCALE * targets, folds, sample_weight)

    def fit_engine(
        self, encoders: list[PretrainedEncoder], size: int, encoder_vectors: list[Array]
    ) -> tuple["HybridEngine", HeldOutScores]:
        """Fit on each encoder's vectors for a prefix of the excerpts of `size` bytes."""
        encoder = ConcatenatedEncoder.from_encoders(encoders, encoder_vectors)
        vectors = encoder.concatenate_vectors(encoder_vectors)
        rows = self._order[: len(vectors)]
        has_text = vectors.any(axis=1)
        if not has_text.any():
            raise InputError("The encoder found no words. Is this the right text column?")
        head, logits = self._fit_head(self._held_out.take(rows[has_text]), vectors[has_text])
        # If only a fraction of the hard documents is encoded, validate on that fraction of all.
        fraction = self._sort_keys[rows[-1]] if len(rows) < self.hard_count else 1
        sample = np.flatnonzero(self._sort_keys <= fraction)
        second = ExcerptStage(encoder, ExcerptSelector(size, self._task), head)
        held_out = self._held_out.take(sample)
        indices = np.searchsorted(sample, rows[has_text])
        return HybridEngine.fit_combiner(self._first, held_out, second, indices, logits, self._task)


class HybridEngine(Cascade):
    @staticmethod
    def fit(recipe: HybridRecipe, context: FitContext) -> tuple["HybridEngine", HeldOutScores]:
        settings = recipe.cascade.encoding
        size = recipe.excerpts.excerpt
        encoders = [
            backends.load_pretrained_encoder(replace(settings, encoder=name), context.device)
            for name in filter(None, (settings.encoder, recipe.excerpts.second_encoder))
        ]
        trainer = HybridTrainer(context, *fit_first_stage(recipe, context))
        positions = np.arange(min(recipe.excerpts.documents, len(trainer.lengths)))
        excerpts = trainer.select_excerpts(positions, size)
        return trainer.fit_engine(encoders, size, [encoder.embed(excerpts) for encoder in encoders])

    @classmethod
    def from_state_dict(
        cls, recipe: HybridRecipe, task: Task, arrays: dict[str, Array], device: str | None
    ) -> Self:
        first = SparseEngine.from_state_dict(recipe, task, select_key_prefix("first", arrays), None)
        encoder_arrays = select_key_prefix("second", arrays)
        encoder = ConcatenatedEncoder.from_state_dict(recipe, encoder_arrays, device)
        selector = ExcerptSelector(recipe.excerpts.excerpt, task)
        second = ExcerptStage(encoder, selector, KernelRidgeHead.from_state_dict(arrays))
        return cls(first, second, StageCombiner.from_state_dict(arrays, task))
