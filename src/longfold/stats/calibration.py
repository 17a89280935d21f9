"""Calibrated softmax probabilities, and their argmax.

These are kernels because a dozen NumPy calls take longer than scoring a short text does.
"""

import numpy as np

from longfold.ragged import Array
from longfold.stats.stacking import softmax_in_place
from longfold.system.jit import compile_inline, compile_kernel

LOG_EPSILON = 1e-300  # Added to a probability, it keeps the logarithm finite.


@compile_inline
def _argmax(values: Array) -> int:
    top = 0
    for index in range(1, len(values)):
        if values[index] > values[top]:
            top = index
    return top


@compile_inline
def _platt_scale_top_class(probabilities: Array, scale: float, bias: float) -> None:
    """Apply Platt scaling to the highest probability. The others keep their ratios."""
    top = _argmax(probabilities)
    first = probabilities[top]
    second = 0.0
    rest = 0.0
    probabilities[top] = 0
    for index in range(len(probabilities)):
        probabilities[index] += LOG_EPSILON
        second = max(second, probabilities[index])
        rest += probabilities[index]
    odds = np.exp(scale * min(max(np.log(first / rest), -30.0), 30.0) + bias)
    # Preserve the argmax, by a margin that vanishes only for a tie.
    odds = max(odds, second / rest * min(first / second, 1.01))
    for index in range(len(probabilities)):
        probabilities[index] /= rest * (1 + odds)
    probabilities[top] = odds / (1 + odds)


@compile_inline
def _shrink_to_priors(probabilities: Array, priors: Array, weight: float) -> None:
    """Interpolate in log space, from `priors` at a `weight` of 0 to `probabilities` at 1."""
    for index in range(len(probabilities)):
        log_prior = np.log(priors[index] + LOG_EPSILON)
        log_ratio = np.log(probabilities[index] + LOG_EPSILON) - log_prior
        probabilities[index] = log_prior + weight * log_ratio
    softmax_in_place(probabilities)


@compile_kernel
def calibrate_softmax(
    logits: Array,
    is_empty: Array,
    shrinkage_weights: Array,
    priors: Array,
    inverse_temperature: float,
    platt_scale: float,
    platt_bias: float,
) -> None:
    """Convert `logits` to probabilities in place. A row that `is_empty` gets the priors.

    `shrinkage_weights` has length 0 if all are 1. `priors` has one row, or one for each document.
    """
    for row in range(len(logits)):
        values = logits[row]
        row_priors = priors[min(row, len(priors) - 1)]
        for index in range(len(values)):
            scaled = inverse_temperature * values[index]
            values[index] = row_priors[index] if is_empty[row] else scaled
        if is_empty[row]:
            continue
        softmax_in_place(values)
        if platt_scale != 1 or platt_bias != 0:
            _platt_scale_top_class(values, platt_scale, platt_bias)
        if len(shrinkage_weights) and shrinkage_weights[row] < 1:
            _shrink_to_priors(values, row_priors, shrinkage_weights[row])


@compile_kernel
def mark_row_maxima(scores: Array, mask: Array) -> None:
    """Set `mask` at each row's first highest score."""
    for row in range(len(scores)):
        mask[row, _argmax(scores[row])] = True
