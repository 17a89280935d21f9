import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax

from longfold.stats.stacking import StackingWeights, fit_monotonic_stacker, fit_stacker

PRIOR = StackingWeights(np.array([1.0, 0.0]), np.zeros((1, 3)))
RIDGE = StackingWeights(np.ones(2), np.ones((1, 3)))


def make_problem(slope, count=200):
    rng = np.random.default_rng(0)
    y_true = np.eye(3, dtype=bool)[rng.integers(3, size=count)]
    return slope * y_true + rng.normal(size=(2, count, 3)), np.ones((count, 1)), y_true


@pytest.mark.parametrize("uses_softmax", [True, False])
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("count", [200, 3000], ids=["direct", "from_subsample"])
def test_fit_stacker_matches_scipy_minimum(uses_softmax, is_weighted, count):
    scores, covariates, y_true = make_problem(slope=1, count=count)
    weights = np.linspace(0.01, 2, count) if is_weighted else None

    def compute_loss(vector):
        logits = np.tensordot(vector[:2], scores, 1) + vector[2:]
        losses = np.logaddexp(0, np.where(y_true, -logits, logits))
        if uses_softmax:
            losses = -log_softmax(logits, axis=1) * y_true
        penalty = ((vector - PRIOR.to_vector()) ** 2).sum() / 2
        return (losses.sum(axis=1) * (1 if weights is None else weights)).sum() + penalty

    fitted = fit_stacker(scores, covariates, y_true, uses_softmax, PRIOR, RIDGE, weights)
    expected = minimize(compute_loss, PRIOR.to_vector()).fun
    assert compute_loss(fitted.to_vector()) == pytest.approx(expected, abs=1e-4 * count)


def test_fit_monotonic_stacker_on_reversed_scores_keeps_positive_weight():
    problem = *make_problem(slope=-1), True, PRIOR, RIDGE
    assert fit_stacker(*problem).shared_weights[0] < 0
    assert fit_monotonic_stacker(*problem).shared_weights == pytest.approx([0.25, 0], abs=1e-3)
