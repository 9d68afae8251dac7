"""The fits of all responses. Those that lack the same rows share one."""

from collections.abc import Callable, Sequence

import numpy as np

from estimable.analyses.matrix.request import MatrixRequest
from estimable.core import limits
from estimable.core.arrays import Floats
from estimable.core.context import Context
from estimable.core.errors import Refusal, listing
from estimable.core.factor import rows_by_code
from estimable.core.limits import LARGEST_MAGNITUDE
from estimable.core.records import record
from estimable.models.many import ManyFit, fit_many

_BASIS_VALUES = 100_000_000  # each pattern of gaps keeps a basis as large as x


@record
class MatrixProblem:
    y: Floats
    names: tuple[str, ...]
    whole: ManyFit
    """The design on all its complete rows."""
    fits: Sequence[ManyFit]

    @classmethod
    def of(cls, request: MatrixRequest, context: Context) -> "MatrixProblem":
        x, (y, names) = request.x, request.responses(context)
        _refuse_infinite(x, "x")
        _refuse_vanishing(x)
        rows = np.flatnonzero(~np.isnan(x).any(axis=1))
        if not x[rows].any():
            raise Refusal("insufficient_data", "`x` has no complete row that is not all 0.", "/x")
        if len(rows) < len(x):
            context.note(
                "rows_dropped", f"{len(x) - len(rows):,} incomplete rows of `x` are left out."
            )
            x, y = x[rows], y[rows]
        whole = fit_many(x, y, rows, slice(None))
        gappy = np.flatnonzero(~np.isfinite(whole.sum_sq))
        if not len(gappy):
            return cls(y, tuple(names), whole, [whole])
        _refuse_infinite(y, "y")
        fits, present = [], ~np.isnan(y)
        _, pattern = np.unique(np.packbits(present, axis=0), axis=1, return_inverse=True)
        most = min(limits.MISSING_PATTERNS.most, max(_BASIS_VALUES // x.size, 2))
        limits.MISSING_PATTERNS._replace(most=most).check(pattern.max() + 1, "`y`")
        for own in rows_by_code(pattern):
            kept = present[:, own[0]]
            fits.append(fit_many(x[kept], y[np.ix_(kept, own)], rows[kept], own))
        incomplete = listing([names[i] for i in gappy.tolist()])
        context.note(
            "rows_dropped", f"Each response leaves out the rows that it lacks: {incomplete}."
        )
        return cls(y, tuple(names), whole, fits)

    def gather(self, of_fit: Callable[[ManyFit], Floats | float], *leading: int) -> Floats:
        """One array whose last axis is all the responses, in order."""
        values = np.empty((*leading, len(self.names)))
        for fit in self.fits:
            values[..., fit.responses] = of_fit(fit)
        return values


def _refuse_vanishing(x: Floats) -> None:
    sizes = np.fmax.reduce(np.abs(x))
    if len(tiny := np.flatnonzero((sizes > 0) & (sizes < 1 / LARGEST_MAGNITUDE))):
        detail = f"Column {tiny[0] + 1} of `x` is all below {1 / LARGEST_MAGNITUDE:g} in size."
        raise Refusal("invalid_data", f"{detail} Change its unit.", "/x")


def _refuse_infinite(values: Floats, field: str) -> None:
    if (wild := np.abs(values) > LARGEST_MAGNITUDE).any():
        row, column = np.argwhere(wild)[0]
        raise Refusal(
            "invalid_data",
            f"`{field}` holds {values[row, column]:g} in row {row + 1}, column {column + 1}. "
            f"Values must be below {LARGEST_MAGNITUDE:g} in size: correct it, or change the unit.",
            f"/{field}",
        )
