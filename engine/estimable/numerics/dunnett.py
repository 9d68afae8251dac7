"""Dunnett's distribution: the largest of several correlated t statistics.

Comparisons of independent means with a control have correlations λᵢλⱼ, which reduces the normal
tail to one integral. Any other correlation is integrated on fixed quasi-random points.
"""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache, partial

import numpy as np
from scipy.special import chdtrc, log_ndtr, ndtr, ndtri, ndtri_exp, stdtr

from estimable.core.arrays import EPSILON, Floats
from estimable.core.errors import Refusal
from estimable.core.records import cached_property
from estimable.numerics.studentized import LARGEST_NORMAL, StudentizedMaximum, invert_tail

MAX_CORRELATED_COMPARISONS = 100  # for a correlation that is not of product form

_Function = Callable[[Floats], Floats]

_BINS = 128  # per unit of a normal variable
_REPLICATES = 8
_STANDARD_ERROR = 2e-5  # a fifth of the error that is promised
_BUDGET = 2**31  # points times comparisons


def dunnett_tail(t: Floats, correlation: Floats, df: Floats, two_sided: bool) -> Floats:
    """P(max Tⱼ > t), of |Tⱼ| if two-sided, for a multivariate t; each t has its own df."""
    return _distribution(correlation, two_sided).tail(t, df)


def dunnett_quantile(alpha: float, correlation: Floats, df: Floats, two_sided: bool) -> Floats:
    """The t whose `dunnett_tail` is alpha, for each df."""
    distribution = _distribution(correlation, two_sided)
    return invert_tail(distribution.tail, alpha, distribution.count, np.asarray(df, dtype=float))


def product_loadings(correlation: Floats) -> Floats | None:
    """The λ for which every correlation is λᵢλⱼ, or None if there is none."""
    links = correlation - np.diag(np.diag(correlation))
    a, b = np.unravel_index(np.abs(links).argmax(), links.shape)
    c = np.abs(links[a] * links[b]).argmax()
    strongest = abs(links[a, b])
    if strongest < 1e-12:
        return np.zeros(len(links))
    has_third = abs(links[a, c] * links[b, c]) > 1e-24
    square = links[a, b] * links[a, c] / links[b, c] if has_third else strongest
    pivot = math.sqrt(np.clip(square, strongest**2, 1))
    loadings: Floats = np.clip(links[a] / pivot, -1, 1)
    loadings[a] = pivot
    misfit = links - np.outer(loadings, loadings) + np.diag(loadings**2)
    return loadings if np.abs(misfit).max() < 1e-9 else None


def _too_correlated(m: int) -> Refusal:
    return Refusal(
        "too_large",
        f"Dunnett's p-values for these {m} comparisons of correlated means cannot be had within "
        f"1e-4: the limit is {MAX_CORRELATED_COMPARISONS}, and lower where the comparisons depend "
        "on one another. Use `contrasts` with `adjust` holm, nearly as sharp.",
    )


class _Dunnett:
    """The largest of m t statistics, given the tail of the largest of their normal numerators."""

    def __init__(self, normal_tail: _Function, m: int, two_sided: bool) -> None:
        self._normal_tail, self._m, self._sides = normal_tail, m, 1 + two_sided
        self.count = m * self._sides
        self._positive = StudentizedMaximum(normal_tail, self.count)

    @cached_property
    def _negative(self) -> StudentizedMaximum:
        """P(max ≤ -w), plus one normal tail so that its logarithm is tame where it vanishes."""

        def padded(w: Floats) -> Floats:
            single = ndtr(-w)
            # Beyond 8 the difference from 1 is only rounding error, and changes no p.
            below = np.clip(1 - self._normal_tail(-np.minimum(w, 8)), 0, single)
            total: Floats = single + below
            return total

        return StudentizedMaximum(padded, self.count)

    def tail(self, t: Floats, df: Floats) -> Floats:
        t, df = np.broadcast_arrays(t, df)
        single = stdtr(df, -t)
        p = self._positive.tail(t, df)
        if self._sides == 1 and (rows := t < 0).any():
            p[rows] = 2 - single[rows] - self._negative.tail(-t[rows], df[rows])
        unadjusted = self._sides * single
        # Far out at few df, scipy's t tail underflows early and then bounds nothing.
        bonferroni = np.where(unadjusted > 0, self._m * unadjusted, 1)
        return np.minimum(np.clip(p, unadjusted, bonferroni), 1)


def _distribution(correlation: Floats, two_sided: bool) -> _Dunnett:
    correlation = np.asarray(correlation, dtype=float)
    loadings = product_loadings(correlation)
    if loadings is None:
        if len(correlation) > MAX_CORRELATED_COMPARISONS:
            raise _too_correlated(len(correlation))
        return _sampled_distribution(correlation.tobytes(), len(correlation), two_sided)
    # Rounding lets comparisons of equal size share their work.
    loadings = np.sort((np.abs(loadings) if two_sided else loadings).round(14))
    return _product_distribution(loadings.tobytes(), two_sided)


@lru_cache(maxsize=64)
def _product_distribution(packed: bytes, two_sided: bool) -> _Dunnett:
    loadings = np.frombuffer(packed)
    return _Dunnett(partial(_product_tail, loadings, two_sided), len(loadings), two_sided)


@lru_cache(maxsize=64)
def _sampled_distribution(packed: bytes, m: int, two_sided: bool) -> _Dunnett:
    return _Dunnett(_sampled_tail(np.frombuffer(packed).reshape(m, m), two_sided), m, two_sided)


def _product_tail(loadings: Floats, two_sided: bool, w: Floats) -> Floats:
    """P(max Zⱼ > w) for Zⱼ = λⱼz + σⱼeⱼ: given the common z, the Zⱼ are independent."""
    distinct, repeats = np.unique(loadings, return_counts=True)
    spreads = np.maximum(np.sqrt((1 - distinct) * (1 + distinct)), 1e-13)
    w = w[:, None]
    # A trapezoid rule in τ. As λ nears 1 the integrand jumps at z = ±w, so nodes gather there.
    largest, steepness = np.abs(w).max(), 1 + 0.4 * math.log(2 * len(loadings))
    step = min(0.15 / steepness**2, 0.6 / (largest + 6))
    width = min(0.55 * spreads.min() / (2 - spreads.min()) / steepness / step, 8)
    last = math.ceil(math.asinh(math.hypot(largest, 7.5) / width) / step)
    tau = step * np.arange(0 if two_sided else -last, last + 1)
    cosh = np.cosh(tau)
    radius = np.hypot(width, w / cosh)
    z = np.sinh(tau) * radius
    weights = step * (width**2 * cosh + w**2 / cosh**3) / radius * np.exp(-z * z / 2)
    if two_sided:
        weights[:, 1:] *= 2

    log_none_exceeds = np.zeros(z.shape)
    for loading, spread, times in zip(distinct, spreads, repeats, strict=True):
        exceeds = ndtr((loading * z - w) / spread)
        if two_sided:
            exceeds += ndtr((-loading * z - w) / spread)
        log_none_exceeds += times * np.log1p(-np.minimum(exceeds, 1 - EPSILON))
    tail: Floats = -(weights * np.expm1(log_none_exceeds)).sum(axis=1) / math.sqrt(2 * math.pi)
    return tail


def _sampled_tail(correlation: Floats, two_sided: bool) -> _Function:
    """P(max Zⱼ > w) for any correlation: a spline through estimates of its ratio to one tail."""
    from scipy.interpolate import make_interp_spline  # slow to import, and seldom needed

    m, sides = len(correlation), 1 + two_sided
    handover = -ndtri(0.008 / (m * sides))
    near = np.r_[0, 1, 2, 4, 8, 12, 16, 24, 32 : handover * _BINS : 16] / _BINS
    far = near[-1] + np.cumsum(0.15 * 1.5 ** np.arange(12))
    w = near if two_sided else np.r_[-near[:0:-1], near]
    root = _square_root(correlation)
    estimators = [_given_factors(correlation, w, two_sided), _given_direction(root, w, two_sided)]
    ratios = np.r_[
        _converge(estimators, m) / ndtr(-w), sides * _far_ratios(correlation, root, far, two_sided)
    ]
    w, log_ratios = np.r_[w, far], np.log(np.clip(ratios, sides, sides * m))
    # A singular correlation can put a kink at zero, so each side has a spline of its own.
    splines = [
        make_interp_spline(np.arcsinh(w[side]), log_ratios[side], k=5)
        for side in ([w >= 0] if two_sided else [w >= 0, w <= 0])
    ]

    def tail(at: Floats) -> Floats:
        inside = np.arcsinh(np.clip(at, w[0], LARGEST_NORMAL))
        log_ratio = np.where(at >= 0, splines[0](inside), splines[-1](inside))
        value: Floats = ndtr(-at) * np.exp(log_ratio)
        return value

    return tail


def _square_root(covariance: Floats) -> Floats:
    """A with A'A = covariance and no null rows; the largest come first, where points are best."""
    values, vectors = np.linalg.eigh(covariance)
    keep = np.flatnonzero(values > 1e-9)[::-1]
    root: Floats = (vectors[:, keep] * np.sqrt(values[keep])).T
    return root


def _normal_points(dimensions: int, size: int, replicates: int) -> Iterator[list[Floats]]:
    """Successive blocks of one Sobol' sequence, each under the same few digital shifts."""
    from scipy.stats.qmc import Sobol  # slow to import, and seldom needed

    random = np.random.default_rng(0)
    sequence = Sobol(dimensions, bits=30, rng=random)
    shifts = random.integers(2**30, size=(replicates, dimensions))
    while True:
        digits = (sequence.random(size) * 2**30).astype(np.int64)
        yield [ndtri(((digits ^ shift) + 0.5) / 2**30) for shift in shifts]


def _converge(estimators: list[Iterator[Floats]], m: int) -> Floats:
    """Average the blocks of whichever estimator starts best, until its replicates agree."""

    def error(replicates: Floats) -> float:
        return float(replicates.std(axis=0, ddof=1).max()) / math.sqrt(_REPLICATES)

    total, best = min(((next(each), each) for each in estimators), key=lambda run: error(run[0]))
    blocks = 1
    while error(total / blocks) > _STANDARD_ERROR:
        if 2 * blocks * 1024 * _REPLICATES * m > _BUDGET:
            raise _too_correlated(m)
        total = total + sum(next(best) for _ in range(blocks))
        blocks *= 2
    mean: Floats = total.mean(axis=0) / blocks
    return mean


def _given_factors(correlation: Floats, w: Floats, two_sided: bool) -> Iterator[Floats]:
    """Sample common factors and integrate each Zⱼ's own part exactly: best near product form."""
    own = _own_variances(correlation)
    root = _square_root(correlation - np.diag(own))
    # Each w is an edge between bins of the common part, so even a step is binned without bias.
    common = (np.arange(-6 * _BINS, 6 * _BINS)[:, None] + 0.5) / _BINS
    tables = []
    for spread in np.sqrt(own):
        inside = ndtr((w - common) / spread)
        if two_sided:
            inside += inside[::-1] - 1
        tables.append(np.log(np.maximum(inside, 1e-30), dtype=np.float32))

    def estimate(points: Floats) -> Floats:
        bins = ((root.T @ points.T + 6) * _BINS).astype(np.intp)
        log_inside = np.zeros((len(points), len(w)), dtype=np.float32)
        for table, rows in zip(tables, bins, strict=True):
            log_inside += table.take(rows, axis=0, mode="clip")
        tail: Floats = 1 - np.exp(np.maximum(log_inside, -50)).mean(axis=0, dtype=float)
        return tail

    for block in _normal_points(len(root), 1024, _REPLICATES):
        yield np.array([estimate(points) for points in block])


def _own_variances(correlation: Floats) -> Floats:
    """A large diagonal D that leaves correlation - D positive semidefinite.

    That is D⁻¹ ⪰ correlation⁻¹, the dual of the max-cut relaxation, which a power method solves.
    """
    values, vectors = np.linalg.eigh(correlation)
    precision = (vectors / np.maximum(values, 1e-12)) @ vectors.T
    scale = np.diag(precision)
    precision = precision / np.sqrt(np.outer(scale, scale))
    directions = np.eye(len(scale))
    for _ in range(200):
        directions = precision @ directions
        lengths = np.linalg.norm(directions, axis=1)
        directions /= lengths[:, None]
    excess = np.linalg.eigvalsh(precision / np.sqrt(np.outer(lengths, lengths)))[-1]
    own: Floats = 1 / (excess * lengths * scale)
    return own


def _given_direction(root: Floats, w: Floats, two_sided: bool) -> Iterator[Floats]:
    """Sample directions and integrate the χ radius exactly: best near a singular correlation."""
    bins = 512
    slopes = (np.arange(-bins, bins + 2)[:, None] - 0.5) / bins  # max Zⱼ per unit of radius
    beyond = chdtrc(len(root), (np.maximum(w * np.sign(slopes), 0) / slopes) ** 2)
    exceeds = np.where(slopes > 0, beyond, 1 - beyond)

    def estimate(points: Floats) -> Floats:
        z = root.T @ points.T
        slope = (np.abs(z) if two_sided else z).max(axis=0) / np.linalg.norm(points, axis=1)
        share, cell = np.modf((slope + 1) * bins + 0.5)
        counts = np.bincount(cell.astype(np.intp), 1 - share, len(slopes))
        counts += np.bincount(cell.astype(np.intp) + 1, share, len(slopes))
        tail: Floats = counts @ exceeds / len(points)
        return tail

    for block in _normal_points(len(root), 1024, _REPLICATES):
        yield np.array([estimate(points) for points in block])


def _far_ratios(correlation: Floats, root: Floats, w: Floats, two_sided: bool) -> Floats:
    """P(max Zⱼ > w) / P(Z₁ > w): m times the mean of 1 / (how many exceed), given that one does."""
    m, size = len(correlation), 2**13
    (points,) = next(_normal_points(len(root) + 1, size, 1))
    chosen = np.arange(size) * m // size
    z, slopes = points[:, 1:] @ root, correlation[chosen]
    z -= slopes * z[np.arange(size), chosen, None]
    log_uniform = log_ndtr(points[:, :1])
    ratios = []
    for log_tail, level in zip(log_ndtr(-w), w, strict=True):
        given = z - slopes * ndtri_exp(log_tail + log_uniform)
        exceeding = ((np.abs(given) if two_sided else given) > level).sum(axis=1)
        ratios.append(m * np.mean(1 / np.maximum(exceeding, 1)))
    return np.array(ratios)
