"""Training `fast`: linear SVMs, then a stacker of their out-of-fold pools."""

from collections.abc import Callable

import numpy as np

from longfold.engines.protocols import Engine, FitContext, HeldOutScores
from longfold.engines.recipe_types import SparseRecipe
from longfold.engines.sparse.combiner import PoolCombiner, select_output_columns
from longfold.engines.sparse.featurization import FeaturizedCorpus
from longfold.engines.sparse.pooling import LinearModel
from longfold.engines.sparse.solver import MODEL_COUNT, SvmSolver
from longfold.ragged import Array
from longfold.system.progress import track_progress
from longfold.system.threads import parallel_map, run_in_background
from longfold.tasks.splits import get_first_indices
from longfold.text.vocabulary import Vocabulary

# A bias near the mean target starts most negatives near the margin, and helps with few documents.
_PRIOR_BIAS_SCALE = 0.7


def _fit_linear_models(
    corpus: FeaturizedCorpus, solver: SvmSolver, targets: Array
) -> list[LinearModel]:
    """Return the models that hold out each fold, then the final one."""
    sample_weight = corpus.get_sample_weight()
    floor, output_count = corpus.compute_segment_norm_floor(solver.idf_squared), targets.shape[1]
    shape = output_count, solver.feature_count
    weights = {model: np.empty(shape, np.float32) for model in range(MODEL_COUNT)}
    biases = np.empty((output_count, MODEL_COUNT), np.float32)

    def solve_output(output: int) -> None:
        is_positive = targets[:, output].copy()
        prior_bias = _PRIOR_BIAS_SCALE * np.average(2 * is_positive - 1, weights=sample_weight)
        solution, biases[output] = solver.solve(is_positive, sample_weight, prior_bias=prior_bias)
        for model in range(MODEL_COUNT):
            weights[model][output] = solution[model]

    def build_model(model: int) -> LinearModel:  # `pop` frees the weights once they are copied.
        idf_squared = solver.get_idf_squared(model)
        return LinearModel.from_weights(idf_squared, weights.pop(model).T, biases[:, model], floor)

    with track_progress("Fitting", output_count) as advance:
        for _ in parallel_map(solve_output, range(output_count)):
            advance()
    return list(parallel_map(build_model, range(MODEL_COUNT)))


def fit_stages[E: Engine](
    recipe: SparseRecipe,
    context: FitContext,
    make_engine: Callable[[Vocabulary, LinearModel, PoolCombiner], E],
) -> tuple[E, HeldOutScores]:
    corpus = FeaturizedCorpus(recipe, context)
    y_true = context.corpus.y_true[corpus.indices]
    solver = corpus.make_solver()
    with run_in_background(corpus.count_lost_features) as get_lost_counts:
        models = _fit_linear_models(corpus, solver, select_output_columns(context.task, y_true))

    def pool_batch(index: int) -> tuple[Array, Array]:
        features, overlap = corpus.get_features(index)
        model = models[corpus.batches[index].fold]
        return model.compute_pools(features, recipe.linear.pooling), overlap

    batch_indices = [index for index, batch in enumerate(corpus.batches) if batch.is_held_out]
    batch_pools, overlaps = zip(*parallel_map(pool_batch, batch_indices), strict=True)
    pools = np.concatenate(batch_pools, axis=1)
    del batch_pools
    # A near-duplicate is no further evidence, so the stacker sees the heaviest of each group.
    held_out_rows = np.flatnonzero(corpus.is_held_out)
    weights = corpus.get_sample_weight()[held_out_rows]
    duplicate_ids = context.corpus.duplicate_ids[corpus.indices[held_out_rows]]
    order = np.argsort(-weights, kind="stable")
    distinct = order[get_first_indices(duplicate_ids[order])]
    labels = y_true[held_out_rows[distinct]], weights[distinct]
    combiner = PoolCombiner.fit(context.task, pools.take(distinct, axis=1), *labels)
    *scorers, engine = (make_engine(corpus.vocabulary, model, combiner) for model in models)
    scores = combiner.compute_scores(pools, np.concatenate(overlaps))
    return engine, corpus.make_held_out_scores(scores, scorers, get_lost_counts())
