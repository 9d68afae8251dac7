from fractions import Fraction

import numpy as np
import pytest

from estimable.numerics.compensated import SlicedMatrix


def errors_of(found, matrix, vector):
    """Against exact fractions."""
    errors = []
    for high, low, row in zip(*found, matrix, strict=True):
        exact = sum(Fraction(a) * Fraction(b) for a, b in zip(row, vector, strict=True))
        errors.append(abs(float(Fraction(high) + Fraction(low) - exact)))
    return np.array(errors)


@pytest.mark.parametrize("shape", [(1, 1), (3, 7), (40, 5), (2, 4_095)])
@pytest.mark.parametrize("centre", [0, 1e3])
def test_sliced_products_keep_twenty_five_digits_whatever_the_units(shape, centre):
    random = np.random.default_rng(2)
    units = 10.0 ** random.integers(-40, 40, shape[0])
    plain = random.normal(centre, size=shape)
    matrix, size = plain * units[:, None], np.abs(plain).max() * 1e-25
    right, left = random.normal(centre, size=shape[1]), random.normal(centre, size=shape[0])
    sliced = SlicedMatrix(matrix)
    errors = errors_of(sliced.transposed_times(right), matrix, right)
    assert (errors <= size * units * np.abs(right).sum()).all()
    errors = errors_of(sliced.times(left / units), matrix.T, left / units)
    assert (errors <= size * np.abs(left).sum()).all()
