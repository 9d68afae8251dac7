"""Degrees of freedom for a mixed model's tests, by Satterthwaite or by Kenward and Roger."""

from math import inf

import numpy as np

from estimable.core import limits
from estimable.core.arrays import Floats
from estimable.core.records import record
from estimable.design.functions import LinearFunctions
from estimable.models.mixed.criterion import Point, turning
from estimable.models.mixed.descent import Chart
from estimable.numerics.triangle import invert


@record
class Uncertainty:
    """How the covariance of the estimates varies with the error in the variance parameters.

    All is in coordinates where that covariance is σ²I.
    """

    changes: Floats
    """(parameters, rank, rank), for independent errors of unit variance."""
    inflation: Floats
    """What Kenward and Roger add to the identity; else zeros."""

    @classmethod
    def of(cls, point: Point, kenward_roger: bool) -> "Uncertainty":
        m, rank = point.m, point.columns - point.m
        columns = rank * len(point.traces)
        limits.DF_VALUES.check(columns * max(columns, point.problem.products.basis.shape[1]))
        whitened = point.residualized(m, point.columns) @ invert(point.factor[m:-1, m:-1])
        first, second = point.quadratic_forms(whitened)
        root = _root_along_axes(point, expected=kenward_roger)
        changes = np.tensordot(root.T, np.concatenate([first, np.eye(rank)[None]]), 1)
        weights = root[:-1] @ root[:-1].T * kenward_roger
        return cls(changes, 2 * np.einsum("ab,aibj->ij", weights, second))

    def df(self, functions: LinearFunctions) -> Floats:
        identity = np.eye(self.changes.shape[1])
        variance = functions.inner(identity)  # its square may overflow, so it divides first
        spread = sum((functions.inner(identity, change) / variance) ** 2 for change in self.changes)
        return np.divide(2, spread)

    def satterthwaite(self, matrix: Floats) -> float:
        """Fai and Cornelius's match of the mean, over independent one-df tests, as lmerTest."""
        df = self.df(LinearFunctions(np.linalg.svd(matrix, full_matrices=False)[2]))
        if np.ptp(df) < 1e-6 * df[0]:
            return float(df.mean())
        expected = float((df / (df - 2)).sum())
        return 2.0 if df.min() <= 2 else 2 * expected / (expected - len(df))

    def kenward_roger(self, matrix: Floats) -> tuple[float, float]:
        """The denominator df, and the factor on F."""
        q, basis = len(matrix), np.linalg.qr(matrix.T)[0]
        own = basis.T @ self.changes @ basis
        a1, a2 = float((np.einsum("aii->a", own) ** 2).sum()), float(np.vdot(own, own))
        if abs(a1 - q * a2) < 1e-6 * a1:  # an exact F test, for which the rest is 0/0 at 2 df
            return 2 * q / a2, 1.0
        b, g = (a1 + 6 * a2) / (2 * q), ((q + 1) * a1 - (q + 4) * a2) / ((q + 2) * a2)
        c1, c2, c3 = np.array([g, q - g, q + 2 - g]) / (3 * q + 2 * (1 - g))
        rho = ((1 - a2 / q) / (1 - c2 * b)) ** 2 * (1 + c1 * b) / (1 - c3 * b) / q
        df = float(4 + (q + 2) / (q * rho - 1))
        scale = df * (1 - a2 / q) / (df - 2)
        # With very few groups, no F distribution may have these two moments.
        return (df, scale) if 0 < df < inf and scale > 0 else (self.satterthwaite(matrix), 1.0)


def parameter_root(point: Point, expected: bool) -> Floats:
    """A root of the covariance of (γ, log σ²). What lies on the boundary counts as known."""
    root = _root_along_axes(point, expected)
    for span, spectrum in zip(point.problem.spans, point.spectra, strict=True):
        root[span] = turning(spectrum.axes) @ root[span]
    return root


def _root_along_axes(point: Point, expected: bool) -> Floats:
    chart, df = Chart.at(point), point.problem.df
    if expected:  # as in pbkrtest, a correlation of ±1 is as uncertain as any other
        counts = [span.stop - span.start for span in point.problem.spans]
        known = np.repeat([not values.any() for values, _ in point.spectra], counts)
        chart = chart._replace(bend=0 * chart.bend, known=known)
        inner, border = point.information, point.traces
    else:
        chart = chart._replace(known=chart.known | (chart.lowest == 0))
        border, second = (form * df / point.sum_sq for form in point.of_response)
        inner = 2 * second - point.information
    free = chart.directions[:, ~chart.known]
    curvature = np.full((free.shape[1] + 1,) * 2, float(df))
    curvature[:-1, :-1] = chart.curvature(inner)
    curvature[-1, :-1] = curvature[:-1, -1] = border @ free
    scale = np.sqrt(np.abs(curvature.diagonal()))
    values, vectors = np.linalg.eigh(curvature / np.outer(scale, scale))
    usable = values > 1e-10
    root = vectors[:, usable] * np.sqrt(2 / values[usable]) / scale[:, None]
    return np.vstack([free @ root[:-1], root[-1]])
