"""Self-training that is kept only if cross-validation on the true labels shows a gain.

Each fold makes its pseudo-labels from the other folds' labels, and omits the unlabelled documents
that quote a held-out document or share its group. The LSA space uses all the texts, but no label.
"""

from dataclasses import dataclass, replace

import numpy as np

from longfold.engines.protocols import Corpus, FitContext, HeldOutScores
from longfold.engines.recipe_types import Recipe, SparseRecipe
from longfold.engines.sparse.engine import SparseEngine
from longfold.engines.sparse.solver import MODEL_COUNT
from longfold.model.decision.rule import fit_inverse_temperature
from longfold.ragged import Array
from longfold.stats.deduplication.groups import DuplicateGroups
from longfold.stats.metrics import compute_standard_error
from longfold.system import spill
from longfold.system.progress import log, track_progress
from longfold.tasks.examples import RawExamples
from longfold.tasks.task import Task
from longfold.text.columns import is_missing
from longfold.training.data import TrainingData, normalize_weights
from longfold.training.options import TrainingOptions
from longfold.training.semi_supervised import self_training
from longfold.training.semi_supervised.self_training import LabelledSubset
from longfold.training.semi_supervised.unlabelled_sample import (
    MIN_UNLABELLED_DOCUMENTS,
    EmbeddedSample,
    UnlabelledSample,
)
from longfold.training.semi_supervised.zero_shot import predict_zero_shot
from longfold.training.summary import PseudoLabelComparison, UnlabelledSummary

_MAX_OUTLIER_FRACTION = 0.15  # Up to this fraction may be unlike the labelled documents by chance.
_TRUE_LABEL_REPEATS = 4  # A true label counts as this many pseudo-labels.
_ENCODER_BUDGET_FRACTION = 0.27  # The search takes the rest.


def _find_inliers(embedded: EmbeddedSample) -> Array:
    """Return the unlabelled documents that are as near the labelled centroid as labelled ones."""
    labelled = embedded.labelled.vectors
    total = labelled.sum(axis=0)
    leave_one_out_similarity = (labelled * (total - labelled)).sum(axis=1)
    min_similarity = np.quantile(leave_one_out_similarity, 0.02)
    return np.flatnonzero(embedded.unlabelled.vectors @ total >= min_similarity)


def _embed_sample(data: TrainingData, budget: float | None) -> EmbeddedSample | None:
    """Embed the usable unlabelled documents. Return None if there are too few."""
    texts = data.examples.texts
    seed = data.context.seed
    sample = UnlabelledSample.from_examples(data.examples, seed, budget and budget / MODEL_COUNT)
    if data.valid is not None and len(sample):
        valid = DuplicateGroups.from_texts(data.valid.texts)
        sample = sample.take(np.flatnonzero(~valid.contains_duplicates_of(sample.texts)))
    if len(sample) < MIN_UNLABELLED_DOCUMENTS:
        return None
    embedded = sample.fit_lsa(texts, seed)
    inliers = _find_inliers(embedded)
    if len(inliers) < MIN_UNLABELLED_DOCUMENTS:
        return None
    if (outlier_fraction := 1 - len(inliers) / len(sample)) <= _MAX_OUTLIER_FRACTION:
        return embedded
    log.info(f"Omitting {outlier_fraction:.0%} of the unlabelled documents as unlike the labelled.")
    return sample.take(inliers).fit_lsa(texts, seed)


def _get_group_names(examples: RawExamples, indices: Array) -> Array:
    """Return the `group` values of these documents as strings; a missing value is empty."""
    groups = [examples.group and examples.group[index] for index in indices.tolist()]
    return np.array(["" if is_missing(group) else str(group) for group in groups])


@dataclass(frozen=True, slots=True)
class _SelfTrainer:
    recipe: SparseRecipe
    context: FitContext
    examples: RawExamples
    embedded: EmbeddedSample
    labelled: LabelledSubset
    zero_shot: Array | None  # probabilities from the class descriptions

    def _find_unrelated(self, held_out: Array) -> Array:
        """Return the sample's documents that share no text or group with a `held_out` one."""
        assert self.examples.unlabelled is not None
        sample = self.embedded.sample
        groups = np.setdiff1d(_get_group_names(self.examples, held_out), [""])
        is_related = np.isin(_get_group_names(self.examples.unlabelled, sample.indices), groups)
        is_related |= np.isin(sample.duplicate_ids, sample.labelled_duplicate_ids[held_out])
        return np.flatnonzero(~is_related)

    def _predict_pseudo_labels(self, training: Array, candidates: Array) -> tuple[Array, Array]:
        """Return the most confident `candidates` and their class indices."""
        if not len(candidates):
            return candidates, candidates
        probabilities = self_training.predict_from_labels(
            self.embedded.unlabelled.take(candidates),
            self.labelled.take(training),
            None if self.zero_shot is None else self.zero_shot[candidates],
        )
        rows, y_pred = self_training.select_most_confident(probabilities)
        return candidates[rows], y_pred

    def fit(self, held_out: Array) -> tuple[SparseEngine, HeldOutScores]:
        """Fit on the labelled documents other than `held_out`, and on their pseudo-labels."""
        corpus = self.context.corpus
        sample = self.embedded.sample
        training = np.setdiff1d(np.arange(len(corpus)), held_out)
        selected, y_pred = self._predict_pseudo_labels(training, self._find_unrelated(held_out))
        repeated = np.tile(training, _TRUE_LABEL_REPEATS)
        texts = spill.concatenate([corpus.texts.take(repeated), spill.take(sample.texts, selected)])
        one_hot = y_pred[:, None] == np.arange(corpus.y_true.shape[1])
        group_ids = sample.labelled_duplicate_ids[repeated], sample.duplicate_ids[selected]
        weights = sample.concatenate_weights(self.examples, repeated, selected)
        combined = Corpus(
            texts=texts,
            y_true=np.vstack([corpus.y_true[repeated], one_hot]),
            row_ids=np.arange(len(texts)),
            duplicate_ids=np.arange(len(texts)),
            group_ids=np.concatenate(group_ids),
            weights=normalize_weights(weights),
        )
        return SparseEngine.fit(self.recipe, replace(self.context, corpus=combined))

    def cross_validate(self, baseline: HeldOutScores) -> HeldOutScores:
        """Score the documents of `baseline` in the same folds, with pseudo-labels."""
        scorers = []
        with track_progress("Trying the unlabelled documents", len(baseline.scorers)) as advance:
            for fold in range(len(baseline.scorers)):
                scorers.append(self.fit(np.flatnonzero(baseline.folds == fold))[0])
                advance()
        return replace(baseline, scorers=scorers).score_rows(baseline.indices)


def _evaluate_scores(task: Task, held_out: HeldOutScores) -> tuple[Array, Array]:
    """Return whether each document is correct, and its calibrated log loss, in corpus order."""
    held_out = held_out.take(np.argsort(held_out.indices))
    logits = held_out.scores.logits
    y_true = held_out.y_true
    inverse_temperature = fit_inverse_temperature(logits, y_true, uses_softmax=True)
    is_correct = np.asarray((task.select_classes(logits) & y_true).any(axis=1))
    return is_correct, task.compute_log_losses(inverse_temperature * logits, y_true)


def _compare_scores(
    task: Task, baseline: HeldOutScores, self_trained: HeldOutScores
) -> tuple[PseudoLabelComparison, bool]:
    """Return the comparison, and whether the pseudo-labels are to be kept."""
    was_correct, loss_without = _evaluate_scores(task, baseline)
    is_correct, loss_with = _evaluate_scores(task, self_trained)
    error = compute_standard_error(is_correct.astype(int) - was_correct)
    comparison = PseudoLabelComparison(float(was_correct.mean()), float(is_correct.mean()), error)
    # Accuracy on a few documents is noisy, so the loss must fall too. And pseudo-labels that cannot
    # beat the majority class follow clusters that are unrelated to the labels.
    is_gain = (
        is_correct.sum() >= was_correct.sum()
        and loss_with.mean() < loss_without.mean()
        and is_correct.sum() > baseline.y_true.sum(axis=0).max()
    )
    return comparison, bool(is_gain)


def fit_with_pseudo_labels(
    recipe: Recipe, data: TrainingData, options: TrainingOptions
) -> tuple[tuple[SparseEngine, HeldOutScores], UnlabelledSummary | None]:
    """Return the recipe's sparse first stage, and a summary if pseudo-labels were tried."""
    sparse_recipe = recipe.first_stage
    examples = data.examples
    assert sparse_recipe is not None
    context = replace(data.context, device=None) if recipe.has_network else data.context
    baseline = SparseEngine.fit(sparse_recipe, context)
    embedded = _embed_sample(data, recipe.budget)
    if embedded is None:
        examples.warn_unlabelled_unused("Too few are new and similar to the labelled ones.")
        return baseline, None
    labelled = LabelledSubset(embedded.labelled, context.corpus.y_true)
    zero_shot = predict_zero_shot(
        context.task.classes, embedded, labelled, recipe, options, _ENCODER_BUDGET_FRACTION
    )
    trainer = _SelfTrainer(sparse_recipe, context, examples, embedded, labelled, zero_shot)
    held_out = trainer.cross_validate(baseline[1])
    comparison, is_gain = _compare_scores(context.task, baseline[1], held_out)
    if not is_gain:
        return baseline, UnlabelledSummary(examples.unlabelled_count, 0, comparison)
    engine, combined = trainer.fit(held_out=np.arange(0))
    pseudo_label_count = len(combined.source) - _TRUE_LABEL_REPEATS * len(context.corpus)
    summary = UnlabelledSummary(examples.unlabelled_count, pseudo_label_count, comparison)
    return (engine, replace(held_out, training_overlap=combined.training_overlap)), summary
