"""Training `fast` for very many classes.

Frequent classes are fitted on all rows, as they are in a task with few classes, and the others on
their hard negatives. A stacker then weights the pools and three covariates of each class.
"""

from collections.abc import Callable

import numpy as np

from longfold.engines.protocols import Engine, FitContext, HeldOutScores, Scores
from longfold.engines.recipe_types import SparseRecipe
from longfold.engines.sparse.featurization import FeaturizedCorpus, FoldBatch
from longfold.engines.sparse.hard_negative_solver import (
    FIXED_BIAS,
    HardNegativeSolver,
    prune_weights,
)
from longfold.engines.sparse.inverted_index import InvertedIndex
from longfold.engines.sparse.pooling import POSITIONAL
from longfold.engines.sparse.solver import FOLD_COUNT, MODEL_COUNT
from longfold.engines.top_k_scoring import (
    score_top_k,
    select_top_k_classes,
    split_into_scoring_batches,
)
from longfold.ragged import Array, Ragged, lengths_to_offsets, split_into_batches
from longfold.stats.stacking import StackingWeights, fit_stacker, has_min_slope
from longfold.stats.top_k import LabelMatrix
from longfold.system.progress import track_progress
from longfold.system.threads import parallel_map
from longfold.tasks.splits import get_first_indices
from longfold.text.tokenizer import tokenize
from longfold.text.vocabulary import Vocabulary

_MAX_FREQUENT_CLASSES = 150  # A frequent class also has at least one row in this many.
_MIN_FREQUENT_CLASS_ROWS = 20
_MIN_FREQUENT_CLASS_WEIGHT = 0.02  # on a row of unit norm; smaller weights are pruned
_POSITIVES_PER_TASK = 500
_STACKER_DOCUMENTS = 1000  # It has only a handful of weights.
_UNIT_POOL_WEIGHTS = np.eye(POSITIONAL.stop, dtype=np.float32)  # Max and min are not linear.


def _find_frequent_classes(y_true: LabelMatrix) -> Array:
    sizes = y_true.sum(axis=0)
    largest = np.argsort(-sizes, kind="stable")[:_MAX_FREQUENT_CLASSES]
    min_size = max(y_true.shape[0] / _MAX_FREQUENT_CLASSES, _MIN_FREQUENT_CLASS_ROWS)
    return np.isin(np.arange(len(sizes)), largest[sizes[largest] >= min_size])


def _fit_indexes(
    corpus: FeaturizedCorpus, y_true: LabelMatrix, is_frequent: Array
) -> tuple[list[InvertedIndex], Array]:
    """Return each model's weights, and `[models, classes]` biases relative to `FIXED_BIAS`."""
    solver, sample_weight = corpus.make_solver(), corpus.get_sample_weight()
    rare_solver, by_class = HardNegativeSolver(solver, sample_weight), y_true.tocsc()
    positives = Ragged(by_class.indices.astype(np.int64), by_class.indptr.astype(np.int64))
    biases = np.zeros((MODEL_COUNT, len(positives)), np.float32)
    columns: dict[int, list[tuple[Array, Array]]] = {}

    def solve_classes(classes: Array) -> int:
        if not is_frequent[classes[0]]:
            solutions = rare_solver.solve_classes(positives.take(classes))
            columns.update(zip(classes.tolist(), solutions, strict=True))
            return len(classes)
        index, features = classes.item(), np.arange(solver.feature_count, dtype=np.int32)
        is_positive = np.bincount(positives[index], minlength=len(sample_weight)) > 0
        weights, class_biases = solver.solve(is_positive, sample_weight)
        biases[:, index] = class_biases - FIXED_BIAS
        columns[index] = prune_weights(
            features, weights, solver.idf_squared, _MIN_FREQUENT_CLASS_WEIGHT
        )
        return 1

    rare = np.flatnonzero(~is_frequent)
    batches = split_into_batches(lengths_to_offsets(positives.lengths[rare]), _POSITIVES_PER_TASK)
    tasks = [*np.flatnonzero(is_frequent)[:, None], *(rare[batch] for batch in batches)]
    with track_progress("Fitting", len(positives)) as advance:
        for class_count in parallel_map(solve_classes, tasks):
            advance(class_count)
    floor, indexes = corpus.compute_segment_norm_floor(solver.idf_squared), []
    for model in range(MODEL_COUNT):  # `pop` frees the weights once they are copied.
        weights = [columns[index].pop(0) for index in range(len(positives))]
        indexes.append(InvertedIndex.from_columns(solver.get_idf_squared(model), weights, floor))
    return indexes, biases


def _sample_stacker_batches(context: FitContext, corpus: FeaturizedCorpus) -> list[FoldBatch]:
    batches = []
    for fold in np.unique(corpus.folds).tolist():
        indices = corpus.indices[corpus.folds == fold]
        indices = indices[get_first_indices(context.corpus.duplicate_ids[indices])]
        indices = indices[: _STACKER_DOCUMENTS // FOLD_COUNT]
        offsets = lengths_to_offsets(context.corpus.texts.lengths[indices])
        for rows in split_into_scoring_batches(context.task, offsets):
            batches.append(FoldBatch(fold, indices[rows], is_held_out=True))
    return batches


def _fit_input_weights(
    inputs: Array, pool_count: int, y_true: Array, sample_weight: Array, uses_softmax: bool
) -> Array:
    """Return a weight for each of `inputs`: pools, then covariates of which the last is 1."""
    is_usable = y_true.any(axis=1) | (not uses_softmax)  # The top k may miss the true class.
    inputs, y_true = inputs[:, is_usable], y_true[is_usable]
    prior, ridge = np.zeros(len(inputs), np.float32), np.full(len(inputs), 3.0)
    prior[0], prior[-1], ridge[-1] = 3.0, -6.0, 0.3
    no_class_weights = np.empty((0, y_true.shape[1]))
    data = inputs, np.empty((len(y_true), 0)), y_true, uses_softmax
    penalty = StackingWeights(prior, no_class_weights), StackingWeights(ridge, no_class_weights)
    weights = fit_stacker(*data, *penalty, sample_weight[is_usable]).shared_weights
    # If the folds share no features, their scores say nothing about these weights.
    pooled = np.einsum("p,pnk->nk", weights[:pool_count], inputs[:pool_count])
    return weights if has_min_slope(pooled, prior[0] * inputs[0]) else prior


def fit_extreme_stages[E: Engine](
    recipe: SparseRecipe,
    context: FitContext,
    make_engine: Callable[[Vocabulary, InvertedIndex, Array, Array], E],
) -> tuple[E, HeldOutScores]:
    corpus, task, texts = FeaturizedCorpus(recipe, context), context.task, context.corpus.texts
    vocabulary, y_true = corpus.vocabulary, context.corpus.y_true[corpus.indices]
    is_frequent, sample_weight = _find_frequent_classes(y_true), corpus.get_sample_weight()
    indexes, biases = _fit_indexes(corpus, y_true, is_frequent)
    covariates = np.ones((MODEL_COUNT, 3, len(is_frequent)), np.float32)
    for model in range(MODEL_COUNT):
        log_sizes = np.log1p(y_true.T @ (sample_weight * (corpus.folds != model)))
        covariates[model, :2] = is_frequent, log_sizes
    unit_pools = _UNIT_POOL_WEIGHTS if recipe.linear.pooling else _UNIT_POOL_WEIGHTS[:1]

    def compute_stacker_inputs(batch: FoldBatch) -> tuple[Array, Array, Array]:
        segmentation, fold = recipe.sentences.segmentation_arguments, batch.fold
        features = vocabulary.look_up(
            tokenize(texts, *segmentation, stems=True, rows=batch.indices)
        )
        rows, index = vocabulary.count_features(features), indexes[fold]
        pools = [index.compute_scores(features, rows, unit, biases[fold]) for unit in unit_pools]
        top_k = select_top_k_classes(pools[0], task.top_k)
        inputs = [np.take_along_axis(pool, top_k.ids, axis=1) for pool in pools]
        labels = top_k.gather_labels(context.corpus.y_true[batch.indices])
        return np.array([*inputs, *covariates[fold][:, top_k.ids]]), labels, batch.indices

    batches = _sample_stacker_batches(context, corpus)
    inputs, labels, indices = zip(*parallel_map(compute_stacker_inputs, batches), strict=True)
    weights = _fit_input_weights(
        np.concatenate(inputs, axis=1),
        len(unit_pools),
        np.concatenate(labels),
        sample_weight[np.argsort(corpus.indices)[np.concatenate(indices)]],
        task.is_single_label,
    )
    pool_weights, covariate_weights = np.split(weights, [len(unit_pools)])
    biases = biases * pool_weights.sum() + np.einsum("d,mdk->mk", covariate_weights, covariates)
    *scorers, engine = (
        make_engine(vocabulary, index, pool_weights @ unit_pools, model_biases)
        for index, model_biases in zip(indexes, biases, strict=True)
    )

    def score_batch(batch: FoldBatch) -> Scores:
        return score_top_k(task, scorers[batch.fold], texts.take(batch.indices))

    scores = parallel_map(score_batch, [batch for batch in corpus.batches if batch.is_held_out])
    all_scores = Scores.concatenate(list(scores))
    return engine, corpus.make_held_out_scores(all_scores, scorers, corpus.count_lost_features())
