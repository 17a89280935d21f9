"""The softmax calibration kernels, checked against SciPy."""

import numpy as np
import pytest
from scipy import special

from longfold.stats.calibration import calibrate_softmax
from longfold.stats.stacking import softmax
from longfold.tasks.task import MulticlassTask

LOGITS = np.random.default_rng(0).normal(size=(6, 4)) * 3
PRIORS = np.array([[0.4, 0.3, 0.2, 0.1]])


def calibrate_logits(is_empty=(False,) * 6, shrinkage_weights=(), priors=PRIORS, top=(1.0, 0.0)):
    probabilities = LOGITS.copy()
    calibrate_softmax(
        probabilities, np.array(is_empty), np.array(shrinkage_weights, float), priors, 0.7, *top
    )
    return probabilities


@pytest.mark.parametrize("logits", [LOGITS, LOGITS.T, LOGITS[0], 1000 * LOGITS, LOGITS[:0]])
def test_softmax_matches_scipy(logits):
    np.testing.assert_allclose(softmax(logits), special.softmax(logits, axis=-1), atol=1e-12)


def test_calibrate_softmax_platt_scaling_keeps_ratios_of_other_classes():
    unscaled, rescaled = special.softmax(0.7 * LOGITS, axis=1), calibrate_logits(top=(1.2, 0.9))
    np.testing.assert_allclose(calibrate_logits(), unscaled)
    expected = special.expit(1.2 * special.logit(unscaled.max(axis=1)) + 0.9)
    np.testing.assert_allclose(rescaled.max(axis=1), expected)
    others = np.sort(unscaled)[:, :-1]
    others *= ((1 - expected) / others.sum(axis=1))[:, None]
    np.testing.assert_allclose(np.sort(rescaled)[:, :-1], others)


def test_calibrate_softmax_platt_scaling_keeps_argmax():
    assert (calibrate_logits(top=(1.0, -20.0)).argmax(axis=1) == LOGITS.argmax(axis=1)).all()


@pytest.mark.parametrize("priors", [PRIORS, softmax(-LOGITS)])
def test_calibrate_softmax_weak_or_empty_rows_move_to_priors(priors):
    shrinkage_weights = np.linspace(0, 1, 6)
    mixed = shrinkage_weights[:, None] * 0.7 * LOGITS + (1 - shrinkage_weights[:, None]) * np.log(
        priors
    )
    expected = special.softmax(mixed, axis=1)
    expected[3] = np.broadcast_to(priors, LOGITS.shape)[3]
    np.testing.assert_allclose(
        calibrate_logits(np.arange(6) == 3, shrinkage_weights, priors), expected
    )


def test_select_classes_tie_selects_first():
    y_pred = MulticlassTask(("a", "b", "c")).select_classes(np.array([[0, 2, 2], [-1, -3, np.inf]]))
    assert y_pred.tolist() == [[False, True, False], [False, False, True]]
