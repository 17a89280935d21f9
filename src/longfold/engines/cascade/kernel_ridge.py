"""Kernel ridge regression from an encoder's vectors to scores.

An RBF kernel separates classes that consist of several clusters, which a linear head cannot. Above
`_MAX_LANDMARKS` documents it uses the Nyström approximation, which bounds the model's size.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np

from longfold.ragged import Array

_MAX_LANDMARKS = 2500
_ALPHAS = (0.15, 0.6, 2.5)
_JITTER = 1e-4  # Duplicate documents would make the kernel matrix singular.
_BATCH_SIZE = 2048


def normalize_rows(vectors: Array) -> Array:
    norms = np.linalg.norm(vectors.astype(float), axis=1, keepdims=True)
    return np.asarray(vectors / norms.clip(1e-12))


def compute_mean_squared_distance(vectors: Array) -> float:
    """Return the mean squared distance between two of the normalized `vectors`."""
    return float(2 * normalize_rows(vectors).var(axis=0).sum() + 1e-4)


@dataclass(frozen=True)
class KernelRidgeHead:
    landmarks: Array  # [landmarks, width]
    gamma: Array  # [1]: the inverse of the mean squared distance between two documents
    weights: Array  # [heads, landmarks, outputs]

    @cached_property
    def _normalized_landmarks(self) -> Array:
        return normalize_rows(self.landmarks)

    def _compute_kernel(self, vectors: Array) -> Array:
        cosines = normalize_rows(vectors) @ self._normalized_landmarks.T
        return np.asarray(np.exp(2 * self.gamma * (cosines - 1)))

    def predict(self, vectors: Array) -> Array:
        """Return `[heads, documents, outputs]`."""
        batches = np.split(vectors, range(_BATCH_SIZE, len(vectors), _BATCH_SIZE))
        return np.hstack([self._compute_kernel(batch) @ self.weights for batch in batches])

    @classmethod
    def fit(
        cls, vectors: Array, targets: Array, folds: Array, sample_weight: Array | None = None
    ) -> tuple[Self, Array]:
        """Fit `[heads, documents, outputs]` targets, and also return out-of-fold predictions.

        Each head takes the value in `_ALPHAS` with the lowest out-of-fold squared error.
        """
        from scipy.linalg import cho_factor, cho_solve

        gamma = np.array([1 / compute_mean_squared_distance(vectors)])
        landmark_rows = np.sort(np.random.default_rng(0).permutation(len(vectors))[:_MAX_LANDMARKS])
        head = cls(vectors[landmark_rows], gamma, np.zeros(0))
        kernel = head._compute_kernel(vectors)
        penalty = kernel[landmark_rows] + _JITTER * np.eye(len(landmark_rows))
        scales = np.sqrt(np.ones(len(vectors)) if sample_weight is None else sample_weight)[:, None]
        targets = scales * (targets - np.average(targets, 1, sample_weight, keepdims=True))
        kernel *= scales
        gram = kernel.T @ kernel
        moments = kernel.T @ targets

        def solve_ridge(gram: Array, moments: Array, alpha: float) -> Array:
            factor = cho_factor(gram + alpha * penalty, overwrite_a=True, check_finite=False)
            return np.stack([cho_solve(factor, moment, check_finite=False) for moment in moments])

        predictions = np.zeros((len(_ALPHAS), *targets.shape))
        for is_held_out in (folds == fold for fold in np.unique(folds)):
            rows = kernel[is_held_out]
            training = gram - rows.T @ rows, moments - rows.T @ targets[:, is_held_out]
            predictions[:, :, is_held_out] = [rows @ solve_ridge(*training, a) for a in _ALPHAS]
        best = np.square(predictions - targets).sum(axis=(2, 3)).argmin(axis=0)
        weights = [solve_ridge(gram, moments[[k]], _ALPHAS[i])[0] for k, i in enumerate(best)]
        out_of_fold = predictions[best, np.arange(len(best))] / scales
        return replace(head, weights=np.stack(weights)), out_of_fold

    def state_dict(self) -> dict[str, Array]:
        return {entry.name: getattr(self, entry.name) for entry in fields(self)}

    @classmethod
    def from_state_dict(cls, arrays: dict[str, Array]) -> Self:
        return cls(*(arrays[entry.name] for entry in fields(cls)))
