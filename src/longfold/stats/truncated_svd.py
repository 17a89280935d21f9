"""A randomized truncated SVD of a sparse matrix, by subspace iteration.

scikit-learn's `randomized_svd` runs the same iteration, but its sparse products use one core and
its import takes longer than the factorization.
"""

from typing import Any

import numpy as np
from numpy import float32, uint64

from longfold.ragged import Array, split_into_batches
from longfold.system.jit import compile_kernel
from longfold.system.threads import limit_blas_threads, parallel_map

_OVERSAMPLE_COUNT = 16
_ITERATION_COUNT = 3
_BATCH_ENTRIES = 1 << 17
_MIN_RELATIVE_EIGENVALUE = 1e-12  # A smaller one is float32 rounding error.


@compile_kernel
def _add_products(
    values: Array, columns: Array, offsets: Array, dense: Array, products: Array
) -> None:
    """Add the product of CSR rows and `dense` to `products`."""
    for row in range(len(products)):
        target = products[row]
        for index in range(offsets[row], offsets[row + 1]):
            value, source = values[uint64(index)], dense[uint64(columns[uint64(index)])]
            for column in range(uint64(len(target))):
                target[column] += value * source[column]


def _multiply_matrices(matrix: Any, dense: Array) -> Array:
    """Return `matrix @ dense`, for a float32 CSR `matrix`."""
    products = np.zeros((matrix.shape[0], dense.shape[1]), float32)

    def multiply_batch(rows: slice) -> None:
        offsets = matrix.indptr[rows.start : rows.stop + 1]
        _add_products(matrix.data, matrix.indices, offsets, dense, products[rows])

    list(parallel_map(multiply_batch, split_into_batches(matrix.indptr, _BATCH_ENTRIES)))
    return products


def _decompose_gram(dense: Array) -> tuple[Array, Array]:
    """Return the nonzero singular values of a tall matrix, descending, and its right vectors."""
    precise = dense.astype(float)
    eigenvalues, vectors = np.linalg.eigh(precise.T @ precise)
    order = np.flatnonzero(eigenvalues > _MIN_RELATIVE_EIGENVALUE * eigenvalues[-1])[::-1]
    return np.sqrt(eigenvalues[order]).astype(float32), vectors[:, order].astype(float32)


def _orthonormalize_columns(dense: Array) -> Array:
    singular_values, vectors = _decompose_gram(dense)
    return np.asarray(dense @ (vectors / singular_values))


@limit_blas_threads()
def compute_truncated_svd(matrix: Any, rank: int, seed: int) -> tuple[Array, Array, Array]:
    """Return `matrix @ components`, the singular values, and `components`, `[columns, rank]`.

    `matrix` is a float32 CSR array with a nonzero entry. If its rank is lower, so is the result's.
    """
    transposed = matrix.T.tocsr()
    shape = matrix.shape[0], min(rank + _OVERSAMPLE_COUNT, *matrix.shape)
    basis = np.random.default_rng(seed).standard_normal(shape, float32)
    for _ in range(_ITERATION_COUNT):
        products = _multiply_matrices(matrix, _multiply_matrices(transposed, basis))
        basis = _orthonormalize_columns(products)
    basis = _orthonormalize_columns(_multiply_matrices(transposed, basis))
    projections = _multiply_matrices(matrix, basis)
    singular_values, rotation = _decompose_gram(projections)
    rotation = rotation[:, :rank]
    return projections @ rotation, singular_values[:rank], basis @ rotation
