"""A second instrument: the training rows as it would measure them, judged from samples that both have measured."""

import numpy as np

from widefit.core.types import Array

# The ridge, as a share of the standards' mean square. From 0.001 to 0.1 it hardly matters: it steadies the inverse.
RIDGE = 0.01


def transferred(X: Array, first: Array, second: Array) -> Array:
    """X (n, p) on the second instrument, by direct standardisation with an offset.

    The differences between the standards (m, p) on the `second` and the `first` are regressed on the first, so each row
    gets the mean difference, and what standards like it show beyond that.
    """
    if first.shape != second.shape:
        raise ValueError(
            f"standards has {len(first)} rows from one instrument and {len(second)} from the other. "
            "Give the same samples from both, in one order."
        )
    mean, differences = first.mean(axis=0), second - first
    centred, shift = first - mean, differences.mean(axis=0)
    gram = centred @ centred.T
    ridge = RIDGE * np.trace(gram) / len(gram) or 1.0
    return X + shift + (X - mean) @ centred.T @ np.linalg.solve(gram + ridge * np.eye(len(gram)), differences - shift)
