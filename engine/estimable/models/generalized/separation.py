"""Which cases a direction can separate: a linear programme, unless a known direction does all."""

import numpy as np

from estimable.core.arrays import Bools, Floats
from estimable.numerics.triangle import row_norms

_NOISE = 1e-9


def strictly_positive(margins: Floats, hints: Floats) -> Bools:
    """The largest set of rows of margins·u that can be positive while none is negative."""
    for hint in hints.T:
        if (margins @ hint > _NOISE * (np.abs(margins) @ np.abs(hint)) + _NOISE).all():
            return np.ones(len(margins), dtype=bool)
    from scipy import optimize, sparse  # seldom needed, and slow to import

    distinct, which = np.unique(margins, axis=0, return_inverse=True)
    basis, singular, _ = np.linalg.svd(distinct, full_matrices=False)
    basis = basis[:, singular > _NOISE * singular[0]]
    lengths = row_norms(basis)[:, None]
    basis = np.where(np.abs(basis) > _NOISE * lengths.max(), basis / lengths, 0)
    count, size = basis.shape
    # Maximize the sum of slacks t in [0, 1] below basis·u: scaling u sends each to 0 or 1.
    programme = optimize.linprog(
        np.concatenate([np.zeros(size), -np.ones(count)]),
        A_ub=sparse.hstack([sparse.csr_array(-basis), sparse.eye_array(count)]),
        b_ub=np.zeros(count),
        bounds=[(None, None)] * size + [(0, 1)] * count,
    )
    positive: Bools = programme.x[size:] > 0.5 if programme.success else np.zeros(count, dtype=bool)
    return positive[which]
