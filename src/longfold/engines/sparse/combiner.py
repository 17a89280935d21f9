"""The stacker of `fast`, which turns pools of linear scores into class logits.

Pool weights are shared between classes. With few classes, each also uses the others' scores.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from longfold.engines.protocols import Scores
from longfold.ragged import Array
from longfold.stats.stacking import CROSS_CLASS_RANGE, StackingWeights, fit_monotonic_stacker
from longfold.system.jit import compile_kernel
from longfold.tasks.task import Task
from longfold.text.vocabulary_overlap import DISTINCT_KNOWN_COUNT

_BINARY_LOGITS = np.array([[-0.5, 0.5]], np.float32)  # from the one output of a binary task


@compile_kernel
def combine_pools(pools: Array, shared_weights: Array, class_weights: Array, logits: Array) -> None:
    """Fill `logits`. `class_weights` has the biases, then any weights on the document scores."""
    output_count = pools.shape[2]
    for document in range(len(logits)):
        row = logits[document]
        for output in range(output_count):
            row[output] = class_weights[0, output]
        for pool in range(len(pools)):
            for output in range(output_count):
                row[output] += shared_weights[pool] * pools[pool, document, output]
        for other in range(len(class_weights) - 1):
            for output in range(output_count):
                row[output] += class_weights[1 + other, output] * pools[0, document, other]
        if len(row) > output_count:
            row[0], row[1] = row[0] * _BINARY_LOGITS[0, 0], row[0] * _BINARY_LOGITS[0, 1]


def _is_binary(task: Task) -> bool:
    return task.is_single_label and len(task.classes) == 2


def select_output_columns(task: Task, y_true: Array) -> Array:
    """Return the columns of `y_true` that need an SVM: a binary task needs one."""
    return y_true[:, 1:] if _is_binary(task) else y_true


@dataclass(frozen=True, slots=True)
class PoolCombiner:
    task: Task
    weights: StackingWeights

    @classmethod
    def fit(
        cls, task: Task, pools: Array, y_true: Array, sample_weight: Array | None = None
    ) -> Self:
        """Fit on out-of-fold `pools`, `[pools, documents, outputs]`."""
        uses_softmax = task.is_single_label and not _is_binary(task)
        covariates = np.ones((len(y_true), 1), np.float32)
        if uses_softmax and len(task.classes) in CROSS_CLASS_RANGE:
            covariates = np.hstack([covariates, pools[0]])
        shape = covariates.shape[1], pools.shape[2]
        prior = StackingWeights(np.zeros(len(pools)), np.zeros(shape))
        ridge = StackingWeights(np.full(len(pools), 0.3), np.full(shape, 10.0))
        prior.shared_weights[0], ridge.shared_weights[0], ridge.class_weights[0] = 4.0, 0.05, 1.0
        # With few documents, neither the scores nor the class frequencies are reliable.
        ridge = ridge.with_vector(ridge.to_vector() + (40 / len(y_true)) ** 3)
        if task.is_single_label:
            ridge.class_weights[0] += (10 * len(task.classes) / len(y_true)) ** 2
        data = pools, covariates, select_output_columns(task, y_true), uses_softmax
        return cls(task, fit_monotonic_stacker(*data, prior, ridge, sample_weight))

    def compute_scores(self, pools: Array, overlap: Array) -> Scores:
        logits = np.empty((len(overlap), len(self.task.classes)), np.float32)
        combine_pools(pools, self.weights.shared_weights, self.weights.class_weights, logits)
        return Scores(logits, overlap[:, DISTINCT_KNOWN_COUNT] == 0, overlap)

    def compute_pool_gradient(self, logit_weights: Array) -> Array:
        """Return the gradient of `logits @ logit_weights`, `[pools, outputs]`."""
        if _is_binary(self.task):
            logit_weights = _BINARY_LOGITS @ logit_weights
        return self.weights.compute_score_gradient(logit_weights)
