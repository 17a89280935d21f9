"""Stacking: a small logistic model over other models' scores, fitted by Newton's method.

    logits[n, k] = sum_p shared_weights[p] * scores[p, n, k]
                 + sum_d covariates[n, d] * class_weights[d, k]

Sharing weights between classes keeps them few enough to fit on held-out scores alone.
"""

from dataclasses import dataclass, replace

import numpy as np

from longfold.ragged import Array
from longfold.system.jit import compile_inline, compile_kernel
from longfold.system.threads import limit_blas_threads

CROSS_CLASS_RANGE = range(3, 9)  # With this many classes, each also uses the others' scores.
_MIN_SLOPE = 0.25  # the fraction of its prior weight that a score always keeps
_MAX_STEPS = 40
_MAX_HALVINGS = 12
_SUBSAMPLE_INTERVAL, _MIN_SUBSAMPLE_SIZE = 5, 500
_TOLERANCE = 1e-4  # the predicted gain in log-likelihood per document at which to stop


def sigmoid(logits: Array) -> Array:
    # One buffer is reused, because page faults on temporary arrays cost more than `exp`.
    values = np.asarray(-1.0 * logits)
    np.exp(values.clip(-60, 60, out=values), out=values)
    values += 1
    return np.reciprocal(values, out=values)


@compile_inline
def softmax_in_place(row: Array) -> None:
    maximum = row[0]
    total = 0.0
    for index in range(len(row)):
        maximum = max(maximum, row[index])
    for index in range(len(row)):
        row[index] = np.exp(row[index] - maximum)
        total += row[index]
    for index in range(len(row)):
        row[index] *= 1 / total


@compile_kernel
def _softmax_rows(rows: Array) -> None:
    for row in range(len(rows)):
        softmax_in_place(rows[row])


def softmax(logits: Array) -> Array:
    probabilities = np.array(logits, np.result_type(logits, np.float32), order="C")
    _softmax_rows(probabilities.reshape(-1, logits.shape[-1]))
    return probabilities


def logit(probabilities: Array) -> Array:
    clipped = probabilities.clip(1e-7, 1 - 1e-7)
    return np.asarray(np.log(clipped / (1 - clipped)))


@dataclass(frozen=True, slots=True)
class StackingWeights:
    shared_weights: Array  # [scores]
    class_weights: Array  # [covariates, outputs]

    def compute_logits(self, scores: Array, covariates: Array) -> Array:
        """Combine `scores`, `[scores, documents, outputs]`, and `[documents, covariates]`."""
        shared = np.einsum("p,pnk->nk", self.shared_weights, scores)
        return np.asarray(shared + covariates.dot(self.class_weights))

    def compute_score_gradient(self, logit_weights: Array) -> Array:
        """Return the gradient of `logits @ logit_weights`, `[scores, outputs]`.

        The covariates must be a constant and then, if any, the leading scores side by side.
        """
        gradient = np.outer(self.shared_weights, logit_weights)
        cross_class = (self.class_weights[1:] @ logit_weights).reshape(-1, len(logit_weights))
        gradient[: len(cross_class)] += cross_class
        return gradient

    def to_vector(self) -> Array:
        return np.append(self.shared_weights, self.class_weights)

    def with_vector(self, vector: Array) -> "StackingWeights":
        shared, by_class = np.split(vector.astype(np.float32), [len(self.shared_weights)])
        return StackingWeights(shared, by_class.reshape(self.class_weights.shape))


@dataclass(frozen=True, slots=True)
class _StackingProblem:
    """The arguments of `fit_stacker`. `weights` is a column."""

    scores: Array
    covariates: Array
    y_true: Array
    weights: Array
    uses_softmax: bool
    prior: StackingWeights
    penalty: Array

    def subsample(self) -> "_StackingProblem":
        """Return an estimate of this problem from one in `_SUBSAMPLE_INTERVAL` documents."""
        rows = slice(None, None, _SUBSAMPLE_INTERVAL)
        return replace(
            self,
            scores=self.scores[:, rows].copy(),
            covariates=self.covariates[rows].copy(),
            y_true=self.y_true[rows].copy(),
            weights=self.weights[rows] * _SUBSAMPLE_INTERVAL,
        )

    def compute_loss(self, parameters: Array) -> tuple[float, Array]:
        """Return the penalized log loss, and the probabilities."""
        logits = self.prior.with_vector(parameters).compute_logits(self.scores, self.covariates)
        if self.uses_softmax:
            probabilities = softmax(logits)
            likelihoods = np.where(self.y_true, probabilities, 1)
        else:
            probabilities = sigmoid(logits)
            likelihoods = np.abs(~self.y_true - probabilities)
        likelihoods += 1e-30
        distances = parameters - self.prior.to_vector()
        loss = -(self.weights.T @ np.log(likelihoods, out=likelihoods)).sum(dtype=float)
        return loss + self.penalty @ distances**2 / 2, probabilities

    def compute_gradient(self, parameters: Array, probabilities: Array) -> Array:
        errors = self.weights * (probabilities - self.y_true)
        score_gradient = self.scores.reshape(len(self.scores), -1) @ errors.ravel()
        gradient = np.append(score_gradient, self.covariates.T @ errors)
        return np.asarray(gradient + self.penalty * (parameters - self.prior.to_vector()))

    def compute_hessian(self, probabilities: Array) -> Array:
        """Return the Hessian of the loss, ordered as `to_vector`."""
        scores, covariates, weights = self.scores, self.covariates, self.weights
        count, document_count, output_count = scores.shape
        variances = weights * probabilities
        if not self.uses_softmax:
            variances *= 1 - probabilities
        weighted = scores * variances
        hessian = np.zeros((count + covariates.shape[1] * output_count,) * 2)
        hessian[:count, :count] = weighted.reshape(count, -1) @ scores.reshape(count, -1).T
        hessian[:count, count:] = (covariates.T @ weighted).reshape(count, -1)
        hessian[count:, :count] = hessian[:count, count:].T
        diagonal = count + np.arange(output_count)
        for row, column in np.ndindex(covariates.shape[1], covariates.shape[1]):
            products = (covariates[:, row] * covariates[:, column]) @ variances
            hessian[diagonal + row * output_count, diagonal + column * output_count] = products
        if self.uses_softmax:
            by_class = (covariates[:, :, None] * variances[:, None, :]).reshape(document_count, -1)
            means = np.hstack([(weighted @ np.ones(output_count, np.float32)).T, by_class])
            means /= np.sqrt(weights.clip(1e-30))
            hessian -= means.T @ means
        return np.asarray(hessian + np.diag(self.penalty))


def _minimize_loss(problem: _StackingProblem) -> Array:
    """Return the optimal parameters. A large problem starts from those of its subsample."""
    parameters = problem.prior.to_vector().astype(float)
    if len(problem.y_true) >= _SUBSAMPLE_INTERVAL * _MIN_SUBSAMPLE_SIZE:
        parameters = _minimize_loss(problem.subsample())
    loss, probabilities = problem.compute_loss(parameters)
    gradient = problem.compute_gradient(parameters, probabilities)
    for _ in range(_MAX_STEPS):
        hessian = problem.compute_hessian(probabilities)
        step = np.linalg.solve(hessian, gradient)
        for step_size in 0.5 ** np.arange(_MAX_HALVINGS):
            new_loss, probabilities = problem.compute_loss(parameters - step_size * step)
            if new_loss < loss:
                break
        else:
            break
        parameters, loss = parameters - step_size * step, new_loss
        gradient = problem.compute_gradient(parameters, probabilities)
        # The Hessian is most of the cost, so the previous one predicts the remaining gain.
        if gradient @ np.linalg.solve(hessian, gradient) < _TOLERANCE * problem.weights.sum():
            break
    return np.asarray(parameters)


@limit_blas_threads()
def fit_stacker(
    scores: Array,
    covariates: Array,
    y_true: Array,
    uses_softmax: bool,
    prior: StackingWeights,
    ridge: StackingWeights,
    sample_weight: Array | None = None,
) -> StackingWeights:
    """Minimize the log loss plus a `ridge` penalty on each weight's distance from its `prior`.

    `y_true` is boolean, `[documents, outputs]`. The outputs share a softmax or have a sigmoid each.
    """
    if not len(y_true):
        return prior.with_vector(prior.to_vector())
    weights = np.ones((len(y_true), 1), np.float32)
    if sample_weight is not None:
        weights[:, 0] = sample_weight
    inputs = np.ascontiguousarray(scores, np.float32), covariates.astype(np.float32)
    problem = _StackingProblem(*inputs, y_true, weights, uses_softmax, prior, ridge.to_vector())
    return prior.with_vector(_minimize_loss(problem))


def has_min_slope(logits: Array, reference: Array) -> bool:
    """Return whether regressing `logits` on `reference` gives a slope of at least `_MIN_SLOPE`."""
    if not len(reference):
        return True
    centered = reference - reference.mean(axis=0)
    return bool((logits * centered).sum() >= _MIN_SLOPE * (centered * centered).sum())


@limit_blas_threads()
def fit_monotonic_stacker(
    scores: Array,
    covariates: Array,
    y_true: Array,
    uses_softmax: bool,
    prior: StackingWeights,
    ridge: StackingWeights,
    sample_weight: Array | None = None,
) -> StackingWeights:
    """As `fit_stacker`, but the logits rise with the prior's. The first covariate is a constant.

    Where folds share no features, a class scores lowest in the fold that holds most of it, and an
    unconstrained fit would reverse every prediction.
    """
    data = scores, covariates, y_true, uses_softmax
    fitted = fit_stacker(*data, prior, ridge, sample_weight)
    prior_logits = prior.compute_logits(scores, covariates)
    if has_min_slope(fitted.compute_logits(scores, covariates), prior_logits):
        return fitted
    minimal_prior = StackingWeights(_MIN_SLOPE * prior.shared_weights, prior.class_weights)
    biases_only = ridge.with_vector(np.full_like(ridge.to_vector(), 1e7))
    biases_only.class_weights[0] = ridge.class_weights[0]
    return fit_stacker(*data, minimal_prior, biases_only, sample_weight)
