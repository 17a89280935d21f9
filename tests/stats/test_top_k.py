import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.sparse import csr_array

from longfold.stats.top_k import ClassIds, find_top_k_indices

SCORES = arrays(np.float32, (4, 9), elements=st.sampled_from([-np.inf, -1, 0, 0.5, 2, 3]))


@given(SCORES, st.integers(1, 12))
def test_find_top_k_indices_matches_stable_sort(scores, count):
    expected = np.argsort(-scores, axis=1, kind="stable")[:, :count]
    np.testing.assert_array_equal(find_top_k_indices(scores, count), expected)


@given(SCORES, arrays(bool, (4, 9)))
def test_class_ids_top_k_keeps_only_labels_within_it(scores, y_true):
    class_ids = ClassIds(np.sort(find_top_k_indices(scores, 3), axis=1))
    is_in_top_k = class_ids.to_dense(np.ones((4, 3), bool), 9)
    mask = class_ids.gather_labels(csr_array(y_true))
    np.testing.assert_array_equal(
        class_ids.to_label_matrix(mask, 9).toarray(), y_true & is_in_top_k
    )
    np.testing.assert_array_equal(class_ids.get_class_column(mask, 5), (y_true & is_in_top_k)[:, 5])
