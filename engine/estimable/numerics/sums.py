"""Sums by group, of terms that are formed a block of rows at a time."""

from collections.abc import Callable, Iterable
from functools import reduce
from itertools import pairwise
from operator import iadd

import numpy as np

from estimable.core.arrays import Floats, Ints, dot, stretches

_SAMPLE_ROWS, _FEW_ROWS = 512, 4_096
_BLOCK_ROWS = 131_072  # these passes are too short for threads to pay
_ROWS_PER_GROUP = 16
_RUNS, _INDICATED_GROUPS = 16, 3

Product = tuple[Floats, ...]
"""Of two arrays, of one, or of none, which counts the rows."""
Terms = Callable[[slice, Ints | int], Iterable[Product]]
"""Given some rows and their codes, the terms of each sum."""


def sum_by_group(terms: Terms, codes: Ints, n_groups: int) -> Floats:
    """(sums, groups). All terms must be finite."""
    if len(codes) <= _FEW_ROWS:
        return _sums(terms, slice(None), codes, n_groups)
    blocks = stretches(0, len(codes), max(_BLOCK_ROWS, _ROWS_PER_GROUP * n_groups))
    return reduce(iadd, (_long_sums(terms, rows, codes, n_groups) for rows in blocks))


def sum_sample(terms: Terms, codes: Ints, n_groups: int) -> Floats:
    """The same, of evenly spread rows that are enough to show each group."""
    step = 1 + len(codes) // max(_SAMPLE_ROWS, _ROWS_PER_GROUP * n_groups)
    return _sums(terms, slice(0, None, step), codes, n_groups)


def _sums(terms: Terms, rows: slice, codes: Ints, n_groups: int) -> Floats:
    own = codes[rows]
    if n_groups == 1:
        return np.array([[_total(term, len(own))] for term in terms(rows, 0)], float)
    own = own.astype(np.intp, copy=False)
    return np.array([np.bincount(own, _formed(t), n_groups) for t in terms(rows, own)], float)


def _long_sums(terms: Terms, rows: slice, codes: Ints, n_groups: int) -> Floats:
    """`bincount` stalls on a sum that it has just added to: in long runs, and with few groups."""
    if n_groups > 1 and (edges := _edges_of_runs(codes[rows])):
        runs = [slice(rows.start + start, rows.start + stop) for start, stop in pairwise(edges)]
        groups = [int(codes[run.start]) for run in runs]
        each = zip(runs, map(terms, runs, groups), strict=True)
        sums = [[_total(term, run.stop - run.start) for term in own] for run, own in each]
        total = np.zeros((n_groups, len(sums[0])))
        np.add.at(total, groups, sums)
        return total.T
    if not 1 < n_groups <= _INDICATED_GROUPS:
        return _sums(terms, rows, codes, n_groups)
    members = [codes[rows] == group for group in range(n_groups)]
    shares = [member.astype(np.float64) for member in members]
    return np.array(
        [
            list(map(np.count_nonzero, members)) if t is None else [dot(s, t) for s in shares]
            for t in map(_formed, terms(rows, codes[rows]))
        ],
        float,
    )


def _edges_of_runs(codes: Ints) -> list[int]:
    """Nothing if there are many runs, as the first rows mostly show."""
    for some in codes[: 8 * _RUNS], codes:
        if np.count_nonzero(ends := some[1:] != some[:-1]) >= _RUNS:
            return []
    return [0, *(ends.nonzero()[0] + 1).tolist(), len(codes)]


def _formed(term: Product) -> Floats | None:
    return term[0] * term[1] if len(term) == 2 else term[0] if term else None


def _total(term: Product, n_rows: int) -> float:
    return dot(*term) if len(term) == 2 else float(np.einsum("i->", *term)) if term else n_rows
