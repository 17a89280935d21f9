import numpy as np
import pytest
from scipy import sparse

from longfold.stats import truncated_svd
from longfold.stats.truncated_svd import compute_truncated_svd


@pytest.mark.parametrize("shape", [(300, 120), (120, 300)])
def test_truncated_svd_matches_numpy(shape, monkeypatch):
    monkeypatch.setattr(truncated_svd, "_BATCH_ENTRIES", 500)
    random = np.random.default_rng(0)
    dense = random.random(shape) * (random.random(shape) < 0.1) * 0.9 ** np.arange(shape[1])
    dense[[0, -1]] = 0
    matrix = sparse.csr_array(dense.astype(np.float32))
    projections, singular_values, components = compute_truncated_svd(matrix, 10, seed=0)
    _, expected_values, expected_components = np.linalg.svd(dense)
    np.testing.assert_allclose(singular_values, expected_values[:10], rtol=1e-4)
    np.testing.assert_allclose(np.abs(expected_components[:10] @ components), np.eye(10), atol=1e-3)
    np.testing.assert_allclose(projections, dense @ components, atol=1e-5)


def test_truncated_svd_of_low_rank_matrix_omits_null_directions():
    dense = np.tile(np.random.default_rng(0).random((3, 40), np.float32), (20, 1))
    projections, singular_values, components = compute_truncated_svd(sparse.csr_array(dense), 8, 0)
    assert len(singular_values) == 3
    np.testing.assert_allclose(projections @ components.T, dense, atol=1e-4)
