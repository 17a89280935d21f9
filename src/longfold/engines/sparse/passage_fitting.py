"""Adding a passage stage to a fitted `fast` engine and to its fold models.

A class with spans gets an SVM over passages. A class that labels documents without spans gets a
multiple-instance model too, or alone. Stacking uses out-of-fold scores only.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import numpy as np
from numpy import float32

from longfold.engines.protocols import Corpus, FitContext, HeldOutScores
from longfold.engines.sparse.engine import SparseEngine
from longfold.engines.sparse.passage_scoring import PassageFeaturizer, PassageStage, stack_logits
from longfold.engines.sparse.pooling import LinearModel
from longfold.engines.sparse.solver import MODEL_COUNT, SvmSolver
from longfold.ragged import Array, Ragged, split_into_batches
from longfold.settings.parts import LinearSettings
from longfold.stats.metrics import compute_auc_and_average_precision, compute_standard_error
from longfold.stats.stacking import StackingWeights, fit_stacker
from longfold.system import spill
from longfold.system.progress import track_progress
from longfold.system.threads import limit_blas_threads, parallel_map
from longfold.tasks.spans import make_passage_targets
from longfold.tasks.splits import get_first_indices
from longfold.tasks.task import Task
from longfold.text.passages import Passages, split_passages
from longfold.text.tokenizer import BATCH_BYTES
from longfold.text.vocabulary import COUNT_BITS, Vocabulary

_MAX_BYTES_WITH_SPANS, _MAX_BYTES_WITHOUT_SPANS = 256 << 20, 64 << 20
_SVM_SETTINGS = LinearSettings(
    pair_weight=0.5, idf_cost=0.3, ratio_cost=0.1, ratio_share=0.5, passes=2
)
_MIN_NEGATIVES, _NEGATIVES_PER_POSITIVE = 100_000, 3
_BALANCE_EXPONENT = 0.25  # A positive passage weighs about this power of negatives / positives.
_PRIOR_BIAS = -1.5  # Most negatives start beyond the margin, so the solver reads them once.
_MAX_MIXED_SHARE = 0.3  # of the multiple-instance model beside an SVM, if few documents have spans
_MAX_AUC_DEFICIT = 0.05  # If top passages predict labels worse than this, evidence is diffuse.
_FEW_DOCUMENTS = 40
_MIN_GAIN_Z = 2.0


def _sample_documents(corpus: Corpus, seed: int) -> Array:
    """Return indices in random order. Past the size limit, annotated documents have priority."""
    random = np.random.default_rng(seed)
    order, max_bytes = random.permutation(len(corpus)), _MAX_BYTES_WITHOUT_SPANS
    if corpus.spans is not None:
        order = order[np.argsort(corpus.spans.lengths[order] == 0, kind="stable")]
        max_bytes = _MAX_BYTES_WITH_SPANS
    count = np.searchsorted(corpus.texts.lengths[order].cumsum(), max_bytes) + 1
    return np.asarray(random.permutation(order[:count]))


def _get_weights(corpus: Corpus) -> Array:
    return np.ones(len(corpus)) if corpus.weights is None else corpus.weights


def _sample_passages(is_annotated: Array, seed: int) -> Array:
    """Return a mask of the annotated passages and of enough others to serve as negatives."""
    negative_count = max(_MIN_NEGATIVES, _NEGATIVES_PER_POSITIVE * is_annotated.sum())
    ranks = np.random.default_rng(seed).permutation(len(is_annotated))
    return np.asarray(is_annotated | (ranks < negative_count))


def _featurize_sample(
    featurizer: PassageFeaturizer, passages: Passages, is_sampled: Array
) -> Iterator[Ragged]:
    """Yield batches of the sampled rows, whose context also comes from the other passages."""
    start = 0
    for rows in featurizer.map_rows(lambda rows: rows, passages):
        mask = is_sampled[start : start + len(rows)]
        yield rows if mask.all() else rows.take(np.flatnonzero(mask))
        start += len(rows)


def _prune_vocabulary(vocabulary: Vocabulary, corpus: Corpus) -> Vocabulary:
    """Keep the features of at least 5 documents, or as few as the smallest class has."""
    min_frequency, frequencies = min(corpus.y_true.sum(axis=0).min(), 5), np.zeros(len(vocabulary))
    texts, featurizer = corpus.texts, PassageFeaturizer(vocabulary)
    for rows in parallel_map(
        lambda batch: featurizer.featurize(texts.get_slice(batch)),
        split_into_batches(texts.offsets, BATCH_BYTES),
    ):
        frequencies += np.bincount(rows.data >> COUNT_BITS, minlength=len(vocabulary))
    return Vocabulary.from_keys(vocabulary.keys()[frequencies >= max(min_frequency, 2)])


def _fit_svms(
    featurizer: PassageFeaturizer, corpus: Corpus, passages: Passages, folds: Array, seed: int
) -> list[LinearModel]:
    """Return the models that hold out each fold, then the final one."""
    assert corpus.spans is not None
    targets, is_supervised = make_passage_targets(passages, corpus.spans, corpus.y_true)
    is_sampled = _sample_passages(targets.any(axis=1), seed)
    documents, targets = passages.document_indices[is_sampled], targets[is_sampled]
    class_count = targets.shape[1]
    sizes = featurizer.feature_count, featurizer.vocabulary.unigram_count
    rows = spill.concatenate(_featurize_sample(featurizer, passages, is_sampled))
    solver = SvmSolver(rows, *sizes, folds[documents], _SVM_SETTINGS, seed)
    supervision = is_supervised.T * _get_weights(corpus)
    weights = np.zeros((MODEL_COUNT, class_count, featurizer.feature_count), float32)
    biases = np.zeros((MODEL_COUNT, class_count), float32)

    def solve_class(index: int) -> None:
        weights[:, index], biases[:, index] = solver.solve(
            targets[:, index].copy(), supervision[index][documents], _BALANCE_EXPONENT, _PRIOR_BIAS
        )

    classes = np.flatnonzero(targets.any(axis=0)).tolist()
    with track_progress("Fitting passages", len(classes)) as advance:
        for _ in parallel_map(solve_class, classes):
            advance()

    def make_model(model: int) -> LinearModel:
        return LinearModel.from_weights(
            solver.get_idf_squared(model), weights[model].T, biases[model]
        )

    return list(parallel_map(make_model, range(MODEL_COUNT)))


def _fit_multiple_instance(
    vocabulary: Vocabulary, corpus: Corpus, passages: Passages, folds: Array, descriptions: Ragged
) -> list[LinearModel]:
    from longfold.engines.sparse.multiple_instance import MultipleInstanceLearner  # imports SciPy

    featurizer = PassageFeaturizer(vocabulary)
    rows = spill.concatenate(featurizer.map_rows(lambda rows: rows, passages))
    description_rows = featurizer.featurize(descriptions)
    learner = MultipleInstanceLearner(rows, passages.offsets, description_rows, len(vocabulary))

    def fit_model(model: int) -> LinearModel:
        return learner.fit(corpus.y_true, _get_weights(corpus) * (folds != model))

    with track_progress("Finding passages"):
        return list(parallel_map(fit_model, range(MODEL_COUNT)))


def _compute_mixing_shares(corpus: Corpus) -> Array:
    """Return the multiple-instance model's share in each class's scores: 1 if it has no spans."""
    has_span = np.zeros_like(corpus.y_true)
    if (spans := corpus.spans) is not None:
        has_span[np.repeat(np.arange(len(spans)), spans.lengths), spans.data[:, 0]] = True
    unannotated = (corpus.y_true & ~has_span).sum(axis=0) / corpus.y_true.sum(axis=0).clip(1)
    return np.where(has_span.any(axis=0), _MAX_MIXED_SHARE * unannotated, 1).astype(float32)


def _fit_stages(
    vocabulary: Vocabulary, corpus: Corpus, folds: Array, descriptions: Ragged, seed: int
) -> list[PassageStage]:
    """Return a stage without stacking weights for each fold's model, then the final one."""
    passages, shares = split_passages(corpus.texts), _compute_mixing_shares(corpus)
    featurizer = PassageFeaturizer(vocabulary, has_context=corpus.spans is not None)
    if corpus.spans is None:
        models = _fit_multiple_instance(vocabulary, corpus, passages, folds, descriptions)
    else:
        models = _fit_svms(featurizer, corpus, passages, folds, seed)
    if corpus.spans is not None and shares.any():
        others = _fit_multiple_instance(vocabulary, corpus, passages, folds, descriptions)
        for model, other in zip(models, others, strict=True):  # `other` lacks the context rows.
            model.biases[:] *= 1 - shares
            model.table[:, 1:] *= 1 - shares
            model.table[: len(other.table), 1:] += shares * other.table[:, 1:]
    return [PassageStage(featurizer, model, stacking=np.empty(0)) for model in models]


def _compute_held_out_maxima(stages: list[PassageStage], held_out: HeldOutScores) -> Array:
    maxima, folds = np.empty_like(held_out.scores.logits), held_out.folds[held_out.indices]
    for fold in np.unique(folds):
        texts = spill.take(held_out.source.texts, held_out.indices[folds == fold])
        maxima[folds == fold] = stages[fold].compute_maxima(texts)
    return maxima


def _is_evidence_diffuse(held_out: HeldOutScores, maxima: Array) -> bool:
    """Return whether top passages predict the labels clearly worse than whole documents do."""
    y_true, logits = held_out.y_true, held_out.scores.logits
    deficits = [
        compute_auc_and_average_precision(y_true[:, index], logits[:, index])[0]
        - compute_auc_and_average_precision(y_true[:, index], maxima[:, index])[0]
        for index in np.flatnonzero(y_true.any(axis=0) & ~y_true.all(axis=0))
    ]
    return sum(deficits) > _MAX_AUC_DEFICIT * len(deficits)


def _fit_stacking(task: Task, held_out: HeldOutScores, maxima: Array) -> Array:
    """Return `PassageStage.stacking`. Classes with and without spans each share two weights."""
    distinct = get_first_indices(held_out.source.duplicate_ids[held_out.indices])
    held_out, maxima = held_out.take(distinct), maxima[distinct]
    logits, y_true = held_out.scores.logits, held_out.y_true
    weights = _get_weights(held_out.source)[held_out.indices]
    means, constants = maxima.mean(axis=0), np.ones((len(logits), 1))
    has_spans = _compute_mixing_shares(held_out.source) < 1
    groups = np.array([has_spans, ~has_spans], float32)
    # In order: the logits of the classes with and without spans, then the maxima of each.
    prior = StackingWeights(np.array([0.5, 1, 4, 0]), np.zeros((1, len(means))))
    # The out-of-fold scores of a few documents are noise, so their weights keep to the prior.
    penalties = np.array([3, 3, 0.3, 0.3]) + (_FEW_DOCUMENTS / len(logits)) ** 3
    ridge = StackingWeights(penalties, np.full((1, len(means)), 0.1))

    def fit_weights(uses_maxima: Array) -> tuple[Array, Array]:
        terms = logits, (maxima - means) * uses_maxima
        inputs = np.array([term * group for term in terms for group in groups])
        fitted = fit_stacker(inputs, constants, y_true, task.is_single_label, prior, ridge, weights)
        document_weights, passage_weights = fitted.shared_weights.clip(0).reshape(2, 2) @ groups
        biases = fitted.class_weights[0] - passage_weights * means
        stacking = np.array([document_weights, passage_weights, biases], float32)
        return stacking, task.compute_log_losses(stack_logits(stacking, logits, maxima), y_true)

    # Multiple-instance scores change the logits only if they lower the loss significantly.
    baseline, baseline_losses = fit_weights(has_spans)
    stacking, losses = fit_weights(np.ones_like(has_spans))
    gains = weights * (baseline_losses - losses)
    return stacking if gains.mean() > _MIN_GAIN_Z * compute_standard_error(gains) else baseline


@limit_blas_threads()
def add_passage_stage(
    engine: SparseEngine, held_out: HeldOutScores, context: FitContext, descriptions: Ragged
) -> tuple[SparseEngine, HeldOutScores]:
    """Extend the result of `SparseEngine.fit`. `descriptions` has a text for each class.

    Without spans, the result is unchanged if no single passage accounts for the labels.
    """
    sample = _sample_documents(context.corpus, context.seed)
    corpus, folds = context.corpus.take(sample), held_out.folds[sample]
    vocabulary = _prune_vocabulary(engine.vocabulary, corpus)
    stages = _fit_stages(vocabulary, corpus, folds, descriptions, context.seed)
    maxima = _compute_held_out_maxima(stages, held_out)
    if corpus.spans is None and _is_evidence_diffuse(held_out, maxima):
        return engine, held_out
    stacking, scores = _fit_stacking(context.task, held_out, maxima), held_out.scores
    stages = [replace(stage, stacking=stacking) for stage in stages]
    if stages[-1].changes_logits:
        scores = replace(scores, logits=stack_logits(stacking, scores.logits, maxima))
    pairs = zip([*cast(list[SparseEngine], held_out.scorers), engine], stages, strict=True)
    *scorers, engine = (replace(scorer, passage_stage=stage) for scorer, stage in pairs)
    return engine, replace(held_out, scores=scores, scorers=scorers)
