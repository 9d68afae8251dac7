from fractions import Fraction

import numpy as np
import pytest

from estimable.numerics.compensated import CodedMatrix, SideBySide, SlicedMatrix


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
    errors = errors_of(sliced.transposed_times(right, 0 * right), matrix, right)
    assert (errors <= size * units * np.abs(right).sum()).all()
    errors = errors_of(sliced.times(left / units, 0 * left), matrix.T, left / units)
    assert (errors <= size * np.abs(left).sum()).all()


@pytest.mark.parametrize("centre", [0, -1e3])
def test_so_do_those_of_coded_rows_beside_plain_ones(centre):
    random = np.random.default_rng(3)
    plain, of_levels = random.normal(size=(2, 2_047)), random.normal(size=(3, 5))
    codes, right, left = (
        random.integers(4, size=2_047),
        *(random.normal(centre, size=n) for n in (2_047, 5)),
    )
    coded = CodedMatrix(SlicedMatrix(of_levels), 5, codes)
    x = SideBySide(5, [(np.array([0, 4]), SlicedMatrix(plain)), (slice(1, 4), coded)])
    matrix = np.vstack([plain[0], of_levels[:, codes], plain[1]])
    for product, whole, vector in (x.transposed_times, matrix, right), (x.times, matrix.T, left):
        low = vector * 2.0**-60
        errors = errors_of(product(vector, low), np.hstack([whole, whole]), np.append(vector, low))
        assert (errors <= 1e-24 * np.abs(vector).sum()).all()
