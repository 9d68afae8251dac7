"""The profiled deviance at given Γ, and its exact derivatives.

With S = W'V₁⁻¹W and D = diag(Λ₂, I), where Λ₂Λ₂' is the crossed part's Γ, one Cholesky factor of
T = DSD + diag(I, 0) gives both determinants, the estimates and the residual sum of squares.
P is the usual V⁻¹ with X projected out, and r = Py.

Derivatives are by the entries of each Γ in the basis of its own eigenvectors, its axes. In any
fixed basis, those along a large variance would drown in the rounding of those along a small one.
For a term of one effect the two are the same; `turning` converts the others.
"""

from collections.abc import Sequence
from functools import cache
from itertools import accumulate, combinations_with_replacement, pairwise
from math import inf, log, pi
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from estimable.core.arrays import Floats
from estimable.core.records import cached_property, record
from estimable.models.mixed.crossproducts import CrossProducts, product
from estimable.models.mixed.layout import Placed
from estimable.numerics.blocks import large_product
from estimable.numerics.triangle import back_solve

# The crossed part's derivatives come through Λ₂⁻¹. This floor on Γ costs them about 1e-7.
_FLOOR = 1e-9
_ZERO, _ROUNDING = 1e-12, 1e-14


class Parameter(NamedTuple):
    term: Placed
    entry: Floats
    """∂Γ/∂γₐ."""


class Spectrum(NamedTuple):
    values: Floats
    """Ascending. Those on the boundary are exactly 0."""
    axes: Floats

    @classmethod
    def of(cls, covariance: Floats) -> "Spectrum":
        """Of the nearest positive semi-definite matrix."""
        values, axes, _ = lapack.dsyev(covariance)
        values[values < _ZERO + _ROUNDING * values[-1]] = 0
        return cls(values, axes)


@cache
def entries(width: int) -> Floats:
    """(parameters, width, width): the symmetric unit matrices, the diagonal ones first."""
    first, second = np.tril_indices(width)
    order = np.argsort(first != second, kind="stable")
    units = np.zeros((len(order), width, width))
    units[np.arange(len(order)), first[order], second[order]] = 1
    return np.maximum(units, units.transpose(0, 2, 1))


def turning(axes: Floats) -> Floats:
    """(entries, entries along these axes): what a change in the latter is in the former."""
    units = entries(len(axes))
    flat = units.reshape(len(units), -1)
    turned: Floats = (axes @ units @ axes.T).reshape(flat.shape).T
    return flat @ turned / np.count_nonzero(flat, axis=1, keepdims=True)


@record
class Problem:
    products: CrossProducts
    restricted: bool

    @cached_property
    def terms(self) -> list[Placed]:
        return [*self.products.nested.terms, *self.products.crossed.terms]

    @cached_property
    def spans(self) -> list[slice]:
        """Where each term's parameters stand."""
        ends = accumulate((len(entries(term.width)) for term in self.terms), initial=0)
        return [slice(*pair) for pair in pairwise(ends)]

    @cached_property
    def nested_entries(self) -> Floats:
        """(parameters, 1, size, size): each nested parameter's entries in a block's covariance."""
        nested = self.products.nested
        identity = np.eye(nested.size)[None]
        return np.array([t.repeat(e, identity) for t in nested.terms for e in entries(t.width)])

    @cached_property
    def df(self) -> int:
        n, columns = self.products.dense_rows.shape
        return int(n - (columns - 1) * self.restricted)


class Point:
    def __init__(self, problem: Problem, covariances: Sequence[Floats]) -> None:
        self.problem, self.spectra = problem, [Spectrum.of(c) for c in covariances]
        products, count = problem.products, len(problem.products.nested.terms)
        self.m, self.columns = products.crossed.size, len(products.within) - 1
        self.projected = self.columns if problem.restricted else self.m
        self._loadings, variances = _on_axes(products, self.spectra[:count])
        self.shrinkage, log_det = _invert_blocks(self._loadings, variances)
        self.scatter = products.coupling.sandwich(self.shrinkage)
        self.scatter += products.within
        self._crossed = list(zip(products.crossed.terms, self.spectra[count:], strict=True))
        self.roots = {t: s.axes * np.sqrt(s.values.clip(min=_FLOOR)) for t, s in self._crossed}
        system = self._scale_both(self.scatter.copy())
        system[np.arange(self.m), np.arange(self.m)] += 1
        self.factor, failed = lapack.dpotrf(system.T, overwrite_a=True)
        pivots, df = self.factor.diagonal(), problem.df
        self.sum_sq = float(pivots[-1] ** 2)
        self.deviance = inf
        if not failed and self.sum_sq > 0:
            log_det += 2 * float(np.log(pivots[: self.projected]).sum())
            self.deviance = log_det + df * (1 + log(2 * pi * self.sum_sq / df))

    @cached_property
    def covariances(self) -> list[Floats]:
        return [(axes * values) @ axes.T for values, axes in self.spectra]

    def leave(self) -> None:
        """Give up the large matrices that can be derived again, for the next point to use."""
        for name in "_inverse", "_sandwiches", "_leading":
            vars(self).pop(name, None)

    def residualized(self, start: int, stop: int | None = None) -> Floats:
        """c such that V₁⁻¹Wc are these columns of W, with all before `start` projected out."""
        columns = self.factor[:start, start:stop]
        combination = np.eye(self.columns + 1, columns.shape[1], -start)
        combination[:start] = -back_solve(self.factor[:start, :start], columns)
        return self.scale(combination)

    @cached_property
    def of_response(self) -> tuple[Floats, Floats]:
        """r'Vₐr, and r'VₐPV_b r."""
        first, second = self.quadratic_forms(self.residualized(self.columns))
        return first[:, 0, 0], second[:, 0, :, 0]

    def quadratic_forms(self, combination: Floats) -> tuple[Floats, Floats]:
        """For v = V₁⁻¹W·combination: v'Vₐv as (a, i, j), and v'VₐPV_b v as (a, i, b, j)."""
        coupling, m, t = self.problem.products.coupling, self.m, combination.shape[1]
        # Vₐv is Z₁·inner for a nested parameter, and Z₂·outer for a crossed one.
        on_nested = product(self._shrunk.mT, coupling.times(combination))
        inner = np.concatenate(product(self.problem.nested_entries, on_nested), axis=2)
        first = _contract(inner, on_nested)
        second = _contract(inner, product(self._precision, inner))
        cross = coupling.transposed_times(product(self._shrunk, inner))
        if m:
            on_crossed = self.scatter[:m] @ combination
            outer = np.hstack(
                [
                    term.repeat(axes @ entry @ axes.T, on_crossed)
                    for term, (_, axes) in self._crossed
                    for entry in entries(term.width)
                ]
            )
            first = np.vstack([first, outer.T @ on_crossed])
            cross = np.hstack([cross, self.scatter[:, :m] @ outer])
            below = outer.T @ cross[:m]
            second = np.vstack([np.hstack([second, below[:, : len(second)].T]), below])
        explained = back_solve(self._leading, self.scale(cross, True)[:-1], transposed=True)
        k = len(first) // t
        return first.reshape(k, t, t), (second - explained.T @ explained).reshape(k, t, k, t)

    @cached_property
    def traces(self) -> Floats:
        """tr(PVₐ); under ML with V⁻¹ for P, as in all that follows."""
        inverse = self._inverse
        own = np.einsum("alii->a", self._nested_changes)
        nested = own - [np.vdot(inverse, sandwich) for sandwich in self._sandwiches]
        crossed = [
            term.slots * np.trace(change)
            - np.vdot(term.diagonal_blocks(inverse).sum(axis=0), change)
            for term, change in self._crossed_changes
        ]
        return np.concatenate([nested, crossed])

    @cached_property
    def information(self) -> Floats:
        """tr(PVₐPV_b). It costs a large product for each nested parameter."""
        inverse, m, changes = self._inverse, self.m, self._nested_changes
        solved, count = [large_product(inverse, own) for own in self._sandwiches], len(changes)
        matrix = np.empty((len(self.traces),) * 2)
        matrix[:count, :count] = np.einsum("alij,blji->ab", changes, changes)
        before, after = product(self._shrunk, changes), self._entries_shrunk
        for a, b in combinations_with_replacement(range(count), 2):
            one_way = product(before[a], after[b])
            both = self._sandwich(one_way + one_way.mT)
            matrix[a, b] += np.einsum("ij,ji->", solved[a], solved[b]) - np.vdot(inverse, both)
            matrix[b, a] = matrix[a, b]
        crossed = self._crossed_changes
        for b, (term, change) in enumerate(crossed, count):
            weighed = term.repeat(change, inverse[:m])
            matrix[b, :count] = matrix[:count, b] = [np.vdot(part[:m], weighed) for part in solved]
        solved.clear()
        left = -inverse[:m, :m]
        left[np.arange(m), np.arange(m)] += 1
        spread = [term.repeat(change, left) for term, change in crossed]
        for a, b in combinations_with_replacement(range(len(crossed)), 2):
            trace = np.einsum("ij,ji->", spread[a], spread[b])
            matrix[count + a, count + b] = matrix[count + b, count + a] = trace
        return matrix

    @cached_property
    def gradient(self) -> Floats:
        return self.traces - self.problem.df * self.of_response[0] / self.sum_sq

    @property
    def error_df(self) -> float:
        """tr(P): the degrees of freedom that the effects leave to the residuals."""
        terms = zip(self.problem.spans, self.spectra, strict=True)
        spent = sum(self.traces[span][: len(values)] @ values for span, (values, _) in terms)
        return self.problem.df - float(spent)

    def average_information(self) -> Floats:
        first, second = (form / self.sum_sq for form in self.of_response)
        return self.problem.df * (second - np.outer(first, first))

    def expected_information(self) -> Floats:
        return self.information - np.outer(self.traces, self.traces) / self.problem.df

    def hessian(self) -> Floats:
        first, second = (form / self.sum_sq for form in self.of_response)
        return self.problem.df * (2 * second - np.outer(first, first)) - self.information

    def inverse(self, size: int) -> Floats:
        """Of T's leading rows and columns."""
        if not size:
            return np.empty((0, 0))
        upper: Floats = lapack.dpotri(self.factor[:size, :size])[0]
        whole = np.add(upper, upper.T, order="C")
        np.fill_diagonal(whole, upper.diagonal())
        return whole

    def scale(self, rows: Floats, transposed: bool = False) -> Floats:
        """D or D' times rows, in place."""
        for term, root in self.roots.items():
            if term.width == 1:
                rows[term.columns] *= root[0, 0]
            else:
                rows[term.columns] = term.repeat(root.T if transposed else root, rows)[term.columns]
        return rows

    def _scale_both(self, matrix: Floats) -> Floats:
        """D'·matrix·D, in place."""
        return self.scale(self.scale(matrix, True).T, True).T

    def _sandwich(self, blocks: Floats) -> Floats:
        whole = self._scale_both(self.problem.products.coupling.sandwich(blocks))
        return np.ascontiguousarray(whole[: self.projected, : self.projected])

    @cached_property
    def _leading(self) -> Floats:
        return np.asfortranarray(self.factor[:-1, :-1])

    @cached_property
    def _inverse(self) -> Floats:
        return self.inverse(self.projected)

    @cached_property
    def _shrunk(self) -> Floats:
        """Q'V₁⁻¹Z₁, with Z₁ along the axes."""
        return product(self.shrinkage, self._loadings)

    @cached_property
    def _precision(self) -> Floats:
        """Z₁'V₁⁻¹Z₁."""
        return product(self._loadings.mT, self._shrunk)

    @cached_property
    def _nested_changes(self) -> Floats:
        return product(self.problem.nested_entries, self._precision)

    @cached_property
    def _entries_shrunk(self) -> Floats:
        return product(self.problem.nested_entries, self._shrunk.mT)

    @cached_property
    def _sandwiches(self) -> list[Floats]:
        return [self._sandwich(blocks) for blocks in product(self._shrunk, self._entries_shrunk)]

    @cached_property
    def _crossed_changes(self) -> list[Parameter]:
        """Λ⁻¹·∂Γ·Λ⁻ᵀ, since Λ'Z₂'PZ₂Λ is I - T⁻¹."""
        spreads = {term: np.sqrt(values.clip(min=_FLOOR)) for term, (values, _) in self._crossed}
        return [
            Parameter(term, entry / np.outer(sd, sd))
            for term, sd in spreads.items()
            for entry in entries(term.width)
        ]


def _on_axes(products: CrossProducts, spectra: Sequence[Spectrum]) -> tuple[Floats, Floats]:
    """R for effects along the axes, which are independent, and their variances."""
    roots, size = products.roots, products.nested.size
    turn, variances = np.zeros((size, size)), np.empty(size)
    for term, (values, axes) in zip(products.nested.terms, spectra, strict=True):
        index = term.index
        turn[index[:, :, None], index[:, None, :]], variances[index] = axes, values
    return (roots.reshape(-1, size) @ turn).reshape(roots.shape), variances


def _invert_blocks(loadings: Floats, variances: Floats) -> tuple[Floats, float]:
    """N, and the log determinant of V₁. Through a root, as the variances may lie far apart."""
    spread = loadings.mT * np.sqrt(variances)[:, None]
    if len(variances) == 1:
        return 1 / (1 + spread**2), float(np.log1p(spread**2).sum())
    stacked = np.concatenate([spread, np.broadcast_to(np.eye(len(variances)), spread.shape)], 1)
    root = np.linalg.qr(stacked, mode="r")
    inverse = np.linalg.inv(root).astype(np.float64, copy=False)
    return inverse @ inverse.mT, float(np.log(np.einsum("lii->li", root) ** 2).sum())


def _contract(left: Floats, right: Floats) -> Floats:
    return left.reshape(-1, left.shape[2]).T @ right.reshape(-1, right.shape[2])
