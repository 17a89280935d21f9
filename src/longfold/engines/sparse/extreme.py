"""`fast` for very many classes: sparse weights, and only the pools that are linear."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Self

import numpy as np

from longfold.engines.protocols import Attributions, FitContext, HeldOutScores, Scores, require_cpu
from longfold.engines.recipe_types import SparseRecipe
from longfold.engines.sparse.combiner import PoolCombiner
from longfold.engines.sparse.engine import SparseEngine, reject_int8
from longfold.engines.sparse.inverted_index import InvertedIndex
from longfold.engines.sparse.pooling import POOLS, LinearModel
from longfold.ragged import Array, Ragged, split_into_batches
from longfold.stats.stacking import StackingWeights
from longfold.tasks.task import MultilabelTask, Task
from longfold.text.tokenizer import BATCH_BYTES, tokenize
from longfold.text.vocabulary import Vocabulary
from longfold.text.vocabulary_overlap import measure_overlap

_INDEX_ARRAYS = "idf_squared", "offsets", "class_ids", "weights"


@dataclass(frozen=True)
class ExtremeClassificationEngine:
    recipe: SparseRecipe
    vocabulary: Vocabulary
    index: InvertedIndex
    pool_weights: Array  # of the document pool and the positional pools
    biases: Array

    embedder: ClassVar[None] = None

    @classmethod
    def fit(cls, recipe: SparseRecipe, context: FitContext) -> tuple[Self, HeldOutScores]:
        from longfold.engines.sparse.extreme_fitting import fit_extreme_stages  # It needs SciPy.

        require_cpu(context.device, "This recipe")
        return fit_extreme_stages(recipe, context, partial(cls, recipe))

    @classmethod
    def from_state_dict(
        cls, recipe: SparseRecipe, task: Task, arrays: dict[str, Array], device: str | None
    ) -> Self:
        require_cpu(device, "This recipe")
        index = InvertedIndex(
            **{name: arrays[name] for name in _INDEX_ARRAYS},
            segment_norm_floor=arrays["segment_norm_floor"].item(),
        )
        vocabulary = Vocabulary.from_state_dict(arrays)
        return cls(recipe, vocabulary, index, arrays["pool_weights"], arrays["biases"])

    def state_dict(self) -> dict[str, Array]:
        return self.vocabulary.state_dict() | {
            **{name: getattr(self.index, name) for name in _INDEX_ARRAYS},
            "segment_norm_floor": np.array([self.index.segment_norm_floor]),
            "pool_weights": self.pool_weights,
            "biases": self.biases,
        }

    def export_state_dict(self, int8: bool) -> dict[str, Array]:
        reject_int8(self.recipe, int8)
        return self.state_dict()

    def _score_batch(self, texts: Ragged) -> Scores:
        segmentation, vocabulary = self.recipe.sentences.segmentation_arguments, self.vocabulary
        tokens = tokenize(texts, *segmentation, stems=True, version=vocabulary.tokenizer_version)
        features, overlap = measure_overlap(vocabulary, tokens)
        rows = vocabulary.count_features(features)
        logits = self.index.compute_scores(features, rows, self.pool_weights, self.biases)
        return Scores(logits, rows.lengths == 0, overlap)

    def score(self, texts: Ragged) -> Scores:
        batches = split_into_batches(texts.offsets, BATCH_BYTES)
        return Scores.concatenate([self._score_batch(texts.get_slice(rows)) for rows in batches])

    def compute_attributions(self, text: Ragged, logit_weights: Array) -> Attributions:
        """Project the weights on `logit_weights`, which gives a dense model with one output."""
        index, weights = self.index, self.index.project_weights(logit_weights)[:, None]
        linear = LinearModel.from_weights(
            index.idf_squared[:-1], weights, np.zeros(1), index.segment_norm_floor
        )
        pool_weights = np.pad(self.pool_weights, (0, len(POOLS) - len(self.pool_weights)))
        stacker = StackingWeights(pool_weights, np.zeros((1, 1)))
        combiner = PoolCombiner(MultilabelTask((0,)), stacker)
        engine = SparseEngine(self.recipe, self.vocabulary, linear, combiner)
        return engine.compute_attributions(text, np.ones(1))
