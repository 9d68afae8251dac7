"""The profiled deviance at given Γ, and its exact derivatives by the γₐ.

With S = W'V₁⁻¹W and D = diag(Λ₂, I), where Λ₂Λ₂' is the crossed part's Γ, one Cholesky factor of
T = DSD + diag(I, 0) gives both determinants, the estimates and the residual sum of squares.
P is the usual V⁻¹ with X projected out, and r = Py.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import combinations_with_replacement
from math import inf, log, pi
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from estimable.core.arrays import Floats
from estimable.models.mixed.crossproducts import CrossProducts, product
from estimable.models.mixed.layout import Placed
from estimable.numerics.triangle import back_solve

# The crossed part's derivatives come through Λ₂⁻¹. This floor on Γ costs them about 1e-7.
_FLOOR = 1e-9


class Parameter(NamedTuple):
    term: Placed
    entry: Floats
    """∂Γ/∂γₐ."""


@cache
def entries(width: int) -> Floats:
    """(parameters, width, width): the symmetric unit matrices, the diagonal ones first."""
    first, second = np.tril_indices(width)
    order = np.argsort(first != second, kind="stable")
    units = np.zeros((len(order), width, width))
    units[np.arange(len(order)), first[order], second[order]] = 1
    return np.maximum(units, units.transpose(0, 2, 1))


@dataclass(frozen=True, eq=False)
class Problem:
    products: CrossProducts
    restricted: bool

    @cached_property
    def terms(self) -> list[Placed]:
        return [*self.products.nested.terms, *self.products.crossed.terms]

    @cached_property
    def nested_changes(self) -> Floats:
        """(parameters, blocks, size, size): R·∂Γ·R' for the nested part's parameters."""
        roots = self.products.roots
        return np.array(
            [
                product(roots, term.repeat(entry, roots.transpose(0, 2, 1)))
                for term in self.products.nested.terms
                for entry in entries(term.width)
            ]
        )

    @cached_property
    def crossed_parameters(self) -> list[Parameter]:
        return [
            Parameter(t, entry) for t in self.products.crossed.terms for entry in entries(t.width)
        ]

    @cached_property
    def df(self) -> int:
        n, columns = self.products.dense_rows.shape
        return int(n - (columns - 1) * self.restricted)


class Point:
    def __init__(self, problem: Problem, covariances: Sequence[Floats]) -> None:
        self.problem, self.covariances = problem, covariances
        products, count = problem.products, len(problem.products.nested.terms)
        self.m, self.columns = products.crossed.size, len(products.within) - 1
        self.projected = self.columns if problem.restricted else self.m
        self.shrinkage, log_det = _invert_blocks(problem.nested_changes, covariances[:count])
        self.scatter = products.within + products.coupling.sandwich(self.shrinkage)
        self.roots = dict(zip(products.crossed.terms, map(_root, covariances[count:]), strict=True))
        system = self.scaled(self.scatter)
        system[np.arange(self.m), np.arange(self.m)] += 1
        self.factor, failed = lapack.dpotrf(system.T, overwrite_a=True)
        pivots, df = self.factor.diagonal(), problem.df
        self.sum_sq = float(pivots[-1] ** 2)
        self.deviance = inf
        if not failed and self.sum_sq > 0:
            log_det += 2 * float(np.log(pivots[: self.projected]).sum())
            self.deviance = log_det + df * (1 + log(2 * pi * self.sum_sq / df))

    def scaled(self, matrix: Floats) -> Floats:
        """D'·matrix·D, as a new array."""
        return self.scale(self.scale(matrix.copy(), True).T, True).T if self.m else matrix.copy()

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
        problem, coupling, m = self.problem, self.problem.products.coupling, self.m
        count, t = len(problem.nested_changes), combination.shape[1]
        # Vₐv is Q·inner for a nested parameter, and Z₂·outer for a crossed one.
        on_nested = product(self.shrinkage, coupling.times(combination))
        inner = np.concatenate(product(problem.nested_changes, on_nested), axis=2)
        shrunk = product(self.shrinkage, inner)
        first, cross = _contract(inner, on_nested), coupling.transposed_times(shrunk)
        second = _contract(inner, shrunk)
        if m:
            on_crossed = self.scatter[:m] @ combination
            outer = np.hstack(
                [p.term.repeat(p.entry, on_crossed) for p in problem.crossed_parameters]
            )
            first = np.vstack([first, outer.T @ on_crossed])
            cross = np.hstack([cross, self.scatter[:, :m] @ outer])
            below = outer.T @ cross[:m]
            second = np.vstack([np.hstack([second, below[:, : count * t].T]), below])
        explained = back_solve(self._leading, self.scale(cross, True)[:-1], transposed=True)
        k = len(first) // t
        return first.reshape(k, t, t), (second - explained.T @ explained).reshape(k, t, k, t)

    @cached_property
    def traces(self) -> Floats:
        """tr(PVₐ); under ML with V⁻¹ for P, as in all that follows."""
        inverse = self._inverse
        nested = [
            np.vdot(self.shrinkage, change) - np.vdot(inverse, sandwich)
            for change, sandwich in zip(self.problem.nested_changes, self._sandwiches, strict=True)
        ]
        crossed = [
            term.slots * np.trace(change)
            - np.vdot(term.diagonal_blocks(inverse).sum(axis=0), change)
            for term, change in self._crossed_changes
        ]
        return np.array(nested + crossed)

    @cached_property
    def information(self) -> Floats:
        """tr(PVₐPV_b). It costs a large product for each nested parameter."""
        inverse, m, count = self._inverse, self.m, len(self._shrunk_changes)
        solved = [inverse @ sandwich for sandwich in self._sandwiches]
        matrix = np.zeros((len(self.traces),) * 2)
        for a, b in combinations_with_replacement(range(count), 2):
            twice = product(self._shrunk_changes[a], self.problem.nested_changes[b])
            both = self._sandwich(product(twice, self.shrinkage))
            own = np.einsum("lii->", twice) - 2 * np.vdot(inverse, both)
            matrix[a, b] = own + np.einsum("ij,ji->", solved[a], solved[b])
        left = np.eye(m) - inverse[:m, :m]
        spread = [term.repeat(change, left) for term, change in self._crossed_changes]
        for b, (term, change) in enumerate(self._crossed_changes):
            weighed = term.repeat(change, inverse[:m])
            matrix[:count, count + b] = [np.vdot(part[:m], weighed) for part in solved]
            matrix[count : count + b + 1, count + b] = [
                np.einsum("ij,ji->", part, spread[b]) for part in spread[: b + 1]
            ]
        return np.triu(matrix) + np.triu(matrix, 1).T

    @property
    def gradient(self) -> Floats:
        return self.traces - self.problem.df * self.of_response[0] / self.sum_sq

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
        whole = upper + upper.T
        whole[np.arange(size), np.arange(size)] /= 2
        return np.ascontiguousarray(whole.T)

    def scale(self, rows: Floats, transposed: bool = False) -> Floats:
        """D or D' times rows, in place."""
        for term, root in self.roots.items():
            if term.width == 1:
                rows[term.columns] *= root[0, 0]
            else:
                rows[term.columns] = term.repeat(root.T if transposed else root, rows)[term.columns]
        return rows

    def _sandwich(self, blocks: Floats) -> Floats:
        whole = self.problem.products.coupling.sandwich(blocks)
        self.scale(self.scale(whole, True).T, True)
        return np.ascontiguousarray(whole[: self.projected, : self.projected])

    @cached_property
    def _leading(self) -> Floats:
        return np.asfortranarray(self.factor[:-1, :-1])

    @cached_property
    def _inverse(self) -> Floats:
        return self.inverse(self.projected)

    @cached_property
    def _shrunk_changes(self) -> Floats:
        return product(product(self.shrinkage, self.problem.nested_changes), self.shrinkage)

    @cached_property
    def _sandwiches(self) -> list[Floats]:
        return [self._sandwich(blocks) for blocks in self._shrunk_changes]

    @cached_property
    def _crossed_changes(self) -> list[Parameter]:
        """Λ⁻¹·∂Γ·Λ⁻ᵀ, since Λ'Z₂'PZ₂Λ is I - T⁻¹."""
        inverses = {term: np.linalg.inv(root) for term, root in self.roots.items()}
        return [
            Parameter(t, inverses[t] @ e @ inverses[t].T)
            for t, e in self.problem.crossed_parameters
        ]


def parameters_of(covariances: Sequence[Floats]) -> Floats:
    units = [entries(len(covariance)) for covariance in covariances]
    return np.concatenate(
        [(u * c).sum((1, 2)) / u.sum((1, 2)) for u, c in zip(units, covariances, strict=True)]
    )


def _invert_blocks(changes: Floats, covariances: Sequence[Floats]) -> tuple[Floats, float]:
    """N, and the log determinant of V₁."""
    size = changes.shape[-1]
    blocks = (parameters_of(covariances) @ changes.reshape(len(changes), -1)).reshape(
        -1, size, size
    )
    blocks += np.eye(size)
    if size == 1:
        return 1 / blocks, float(np.log(blocks).sum())
    return np.linalg.inv(blocks).astype(np.float64, copy=False), float(
        np.linalg.slogdet(blocks)[1].sum()
    )


def _root(covariance: Floats) -> Floats:
    values, vectors = np.linalg.eigh(covariance)
    root: Floats = vectors * np.sqrt(values.clip(min=_FLOOR))
    return root


def _contract(left: Floats, right: Floats) -> Floats:
    return left.reshape(-1, left.shape[2]).T @ right.reshape(-1, right.shape[2])
