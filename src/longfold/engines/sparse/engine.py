"""The `fast` engine."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import ClassVar, Self

import numpy as np

from longfold.engines.protocols import Attributions, FitContext, HeldOutScores, Scores, require_cpu
from longfold.engines.recipe_types import SparseRecipe
from longfold.engines.sparse.attribution import attribute_tokens, compute_bigram_pmi
from longfold.engines.sparse.combiner import PoolCombiner
from longfold.engines.sparse.passage_scoring import PassageFeaturizer, PassageStage, stack_logits
from longfold.engines.sparse.pooling import LinearModel
from longfold.engines.sparse.scoring import FusedScorer
from longfold.errors import InputError
from longfold.ragged import Array, Ragged, split_into_batches
from longfold.stats.stacking import StackingWeights
from longfold.system.threads import parallel_map, run_serially
from longfold.tasks.task import Task
from longfold.text.columns import decode_text
from longfold.text.passages import Passages
from longfold.text.tokenizer import BATCH_BYTES, get_segment_spans, tokenize_with_spans
from longfold.text.vocabulary import Vocabulary
from longfold.text.word_segmentation import find_word_starts, has_unspaced_script, merge_spans

_MIN_PARALLEL_BYTES = 1 << 17
_OVERHEAD_BYTES_PER_TEXT = 64


def reject_int8(recipe: SparseRecipe, int8: bool) -> None:
    if int8:
        raise InputError(f"The recipe {recipe.name} has no network; leave out `int8`.")


@dataclass(frozen=True)
class SparseEngine:
    recipe: SparseRecipe
    vocabulary: Vocabulary
    linear: LinearModel
    combiner: PoolCombiner
    passage_stage: PassageStage | None = None  # see `passage_fitting.add_passage_stage`

    embedder: ClassVar[None] = None

    @classmethod
    def fit(cls, recipe: SparseRecipe, context: FitContext) -> tuple[Self, HeldOutScores]:
        from longfold.engines.sparse.fitting import fit_stages  # Inference does not wait for it.

        require_cpu(context.device, "This recipe")
        with run_serially(len(context.corpus.texts.data) < _MIN_PARALLEL_BYTES):
            return fit_stages(recipe, context, partial(cls, recipe))

    @classmethod
    def from_state_dict(
        cls, recipe: SparseRecipe, task: Task, arrays: dict[str, Array], device: str | None
    ) -> Self:
        require_cpu(device, "This recipe")
        linear = LinearModel(arrays["table"], arrays["biases"], arrays["segment_norm_floor"].item())
        weights = StackingWeights(arrays["pool_weights"], arrays["class_weights"])
        vocabulary = Vocabulary.from_state_dict(arrays)
        passage_stage = PassageStage.from_state_dict(arrays)
        return cls(recipe, vocabulary, linear, PoolCombiner(task, weights), passage_stage)

    def state_dict(self) -> dict[str, Array]:
        return self.vocabulary.state_dict() | {
            "table": self.linear.table,
            "biases": self.linear.biases,
            "segment_norm_floor": np.array([self.linear.segment_norm_floor]),
            "pool_weights": self.combiner.weights.shared_weights,
            "class_weights": self.combiner.weights.class_weights,
            **(self.passage_stage.state_dict() if self.passage_stage else {}),
        }

    def export_state_dict(self, int8: bool) -> dict[str, Array]:
        reject_int8(self.recipe, int8)
        return self.state_dict()

    @cached_property
    def _scorer(self) -> FusedScorer:
        segmentation = self.recipe.sentences.segmentation_arguments
        return FusedScorer(segmentation, self.vocabulary, self.linear, self.combiner)

    @property
    def fused_scorer(self) -> FusedScorer | None:
        """The scorer, if its one kernel gives the final logits."""
        stage = self.passage_stage
        return None if stage is not None and stage.changes_logits else self._scorer

    def _score_batch(self, texts: Ragged) -> Scores:
        scores, stage = self._scorer(texts), self.passage_stage
        if stage is None or not stage.changes_logits:
            return scores
        logits = stack_logits(stage.stacking, scores.logits, stage.compute_maxima(texts))
        return replace(scores, logits=logits)

    def score(self, texts: Ragged) -> Scores:
        batches = split_into_batches(texts.offsets, BATCH_BYTES, _OVERHEAD_BYTES_PER_TEXT)
        if len(batches) == 1:
            return self._score_batch(texts)
        scores = parallel_map(lambda rows: self._score_batch(texts.get_slice(rows)), batches)
        return Scores.concatenate(list(scores))

    def score_passages(self, passages: Passages) -> Array:
        """Return `[passages, classes]`. Without a passage stage, each is scored as a document."""
        if self.passage_stage is not None:
            return self.passage_stage.featurizer.score_passages(self.passage_stage.linear, passages)
        scores = PassageFeaturizer(self.vocabulary).score_passages(self.linear, passages)
        is_binary = self.linear.output_count < len(self.combiner.task.classes)
        return np.hstack([-scores, scores]) if is_binary else scores

    def compute_attributions(self, text: Ragged, logit_weights: Array) -> Attributions:
        stage = self.passage_stage
        if stage is None or not stage.changes_logits:
            return self._attribute_document(text, logit_weights)
        attributions = self._attribute_document(text, logit_weights * stage.document_weights)
        return stage.add_attributions(text, attributions, logit_weights)

    def _attribute_document(self, text: Ragged, logit_weights: Array) -> Attributions:
        version = self.vocabulary.tokenizer_version
        tokens, spans = tokenize_with_spans(
            text, *self.recipe.sentences.segmentation_arguments, stems=version > 1, version=version
        )
        features = self.vocabulary.look_up(tokens, keep_unknown=True)
        pool_gradient = self.combiner.compute_pool_gradient(logit_weights)
        weights = attribute_tokens(self.linear, tokens, features, pool_gradient)
        offsets, string = tokens.segments.offsets, decode_text(text, 0)
        segments = get_segment_spans(string, spans, offsets), np.add.reduceat(weights, offsets[:-1])
        if len(spans) and has_unspaced_script(string):
            pmi = compute_bigram_pmi(self.linear, tokens, features, self.recipe.linear.pair_weight)
            starts = find_word_starts(string, spans, pmi)
            spans = merge_spans(np.append(starts, len(spans)), spans)
            weights = np.add.reduceat(weights, starts)
        return Attributions(*segments, spans, weights)
