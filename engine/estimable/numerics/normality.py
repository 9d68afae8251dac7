"""Tests of normality with the mean and SD estimated. Each returns a statistic and its p-value."""

from math import asin, exp, log, pi, sqrt

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy import special

from estimable.core.arrays import Floats
from estimable.numerics.blocks import map_blocks, row_blocks

_SHAPIRO_SIZES = range(3, 5_001)

# Royston's approximations (1992): to the two outer weights in 1/√n, and to the mean and log SD of
# the transformed statistic, in n up to 11 and in log n above.
_OUTER_WEIGHTS = np.transpose(
    [
        (0, 0.221157, -0.147981, -2.07119, 4.434685, -2.706056),
        (0, 0.042981, -0.293762, -1.752461, 5.682633, -3.582633),
    ]
)
_SHAPIRO_SMALL = np.transpose(
    [(0.544, -0.39978, 0.025054, -6.714e-4), (1.3822, -0.77857, 0.062767, -0.0020322)]
)
_SHAPIRO_LARGE = np.transpose(
    [(-1.5861, -0.31082, -0.083751, 0.0038915), (-0.4803, -0.082676, 0.0030302, 0)]
)

# Stephens's approximations to the p-value, each up to a bound on the modified statistic.
_ANDERSON_DARLING = [
    (0.2, (-13.436, 101.14, -223.73)),
    (0.34, (-8.318, 42.796, -59.938)),
    (0.6, (0.9177, -4.279, -1.38)),
    (10.0, (1.2937, -5.709, 0.0186)),
]
_BEYOND_THE_TABLE = 3.7e-24
_LILLIEFORS = [
    (0.302, (1.0,)),
    (0.5, (2.76773, -19.828315, 80.709644, -138.55152, 81.218052)),
    (0.9, (-4.901232, 40.662806, -97.490286, 94.029866, -32.355711)),
    (1.31, (6.198765, -19.558097, 23.186922, -12.234627, 2.423045)),
]


def normality_tests(values: Floats) -> dict[str, tuple[float, float]]:
    """Those that apply at this sample size. Constant values give NaN."""
    n, z = len(values), np.sort(values)
    z -= z[n // 2]  # which leaves nothing of a constant
    z -= z.mean()
    z /= np.sqrt(z @ z / (n - 1))
    tests = {}
    if n in _SHAPIRO_SIZES:
        tests["shapiro_wilk"] = _shapiro_wilk(z)
    parts = np.array(map_blocks(lambda rows: _distances(z[rows], rows.start, n), row_blocks(n, 16)))
    if n > 7:
        tests["anderson_darling"] = _anderson_darling(float(-n - parts[:, 0].sum() / n), n)
    if n > 4:
        tests["lilliefors"] = _lilliefors(float(parts[:, 1].max()), n)
    return tests if np.isfinite(z[0]) else dict.fromkeys(tests, (np.nan, np.nan))


def _shapiro_wilk(z: Floats) -> tuple[float, float]:
    n = len(z)
    upper = -special.ndtri((np.arange(1, n // 2 + 1) - 0.375) / (n + 0.25))
    weights = upper / sqrt(2 * upper @ upper)
    if n > 3:
        outer = 2 if n > 5 else 1
        weights[:outer] += polyval(n**-0.5, _OUTER_WEIGHTS)[:outer]
        ends, rest = weights[:outer], weights[outer:]
        rest *= sqrt((0.5 - ends @ ends) / (rest @ rest))
    statistic = min(float((weights @ (z[::-1] - z)[: n // 2]) ** 2 / (n - 1)), 1.0)
    if n == 3:
        return statistic, max(6 / pi * asin(sqrt(statistic)) - 2, 0.0)
    normal = np.log1p(-statistic)
    if n <= 11:
        normal = -np.log(0.459 * n - 2.273 - normal)
    mean, log_sd = polyval(n, _SHAPIRO_SMALL) if n <= 11 else polyval(log(n), _SHAPIRO_LARGE)
    return statistic, float(special.ndtr((mean - normal) / exp(log_sd)))


def _distances(z: Floats, start: int, n: int) -> tuple[float, float]:
    """A block's part of the Anderson-Darling sum, and its Kolmogorov distance."""
    log_tail = special.log_ndtr(-np.abs(z))
    tail = np.exp(log_tail)
    log_body, odd = np.log1p(-tail), 2.0 * np.arange(start, start + len(z)) + 1
    weight_of_tail = np.where(z < 0, odd, 2 * n - odd)
    gap = np.abs(tail - weight_of_tail / (2 * n)).max() + 0.5 / n
    return weight_of_tail @ log_tail + (2 * n - weight_of_tail) @ log_body, gap


def _anderson_darling(statistic: float, n: int) -> tuple[float, float]:
    modified = statistic * (1 + 0.75 / n + 2.25 / n**2)
    for bound, coefficients in _ANDERSON_DARLING:
        if modified < bound:
            share = exp(polyval(modified, coefficients))
            return statistic, 1 - share if modified < 0.34 else share
    return statistic, _BEYOND_THE_TABLE


def _lilliefors(statistic: float, n: int) -> tuple[float, float]:
    """Dallal and Wilkinson's formula up to 0.1, and Stephens's above."""
    size = min(n, 100)
    d = statistic * (n / size) ** 0.49 * sqrt(size + 2.78019)
    p_value = exp(
        -7.01256 * d * d + 2.99587 * d - 0.122119 + 0.974598 / sqrt(size) + 1.67997 / size
    )
    if p_value > 0.1:
        modified = (sqrt(n) - 0.01 + 0.85 / sqrt(n)) * statistic
        p_value = next(
            (float(polyval(modified, c)) for bound, c in _LILLIEFORS if modified <= bound), 0.0
        )
    return statistic, p_value
