from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.sparse import csr_array
from scipy.stats import binomtest, spearmanr
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score

from longfold.stats.metrics import (
    ConfusionCounts,
    compute_auc_and_average_precision,
    compute_calibration_error,
    compute_majority_rate,
    compute_rank_correlation,
    compute_wilson_interval,
)


@given(arrays(bool, (12, 4)), arrays(bool, (12, 4)))
def test_confusion_counts_f1_matches_scikit_learn(y_true, y_pred):
    y_true[0] = True
    counts = ConfusionCounts.from_label_matrices(y_true, y_pred)
    assert counts.macro_f1 == pytest.approx(f1_score(y_true, y_pred, average="macro"))
    assert counts.micro_f1 == pytest.approx(f1_score(y_true, y_pred, average="micro"))


@pytest.mark.parametrize("correct", [0, 7, 20])
def test_compute_wilson_interval_matches_scipy(correct):
    expected = binomtest(correct, 20).proportion_ci(method="wilson")
    assert compute_wilson_interval(correct, 20) == pytest.approx(list(expected), abs=1e-6)


def test_compute_calibration_error_weights_bins_by_size():
    confidence, correct = np.array([0.95, 0.95, 0.55, 0.55]), np.array([1, 0, 1, 1])
    assert compute_calibration_error(confidence, correct) == pytest.approx(0.45)


@given(arrays(bool, 30), arrays(int, 30, elements=st.integers(0, 6)))
def test_ranking_metrics_match_scikit_learn_and_scipy(y_true, scores):
    y_true[:2], scores[:2] = (True, False), (0, 1)
    expected = roc_auc_score(y_true, scores), average_precision_score(y_true, scores)
    assert compute_auc_and_average_precision(y_true, scores.astype(float)) == pytest.approx(
        expected
    )
    assert compute_rank_correlation(y_true * 1, scores) == pytest.approx(
        spearmanr(y_true, scores)[0]
    )


@given(arrays(bool, (15, 3)), st.sampled_from([np.asarray, csr_array]))
def test_compute_majority_rate_is_frequency_of_commonest_row(y_true, convert):
    expected = max(Counter(map(tuple, y_true)).values()) / len(y_true)
    assert compute_majority_rate(convert(y_true)) == pytest.approx(expected)
