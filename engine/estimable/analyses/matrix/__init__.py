import numpy as np

from estimable.analyses.matrix import tables
from estimable.analyses.matrix.contrasts import test_contrasts
from estimable.analyses.matrix.problem import MatrixProblem
from estimable.analyses.matrix.request import MatrixRequest, numbered
from estimable.analyses.matrix.tables import MatrixTables
from estimable.core import limits
from estimable.core.analysis import analysis
from estimable.core.arrays import Floats, Ints
from estimable.core.context import Context
from estimable.core.dataset import Dataset
from estimable.core.errors import listing
from estimable.core.factor import Factor
from estimable.models.many import ManyFit


@analysis(
    "matrix",
    example={
        "x": [[1, 1, 0]] * 3 + [[1, 0, 1]] * 3,
        "y": [[7.1, 3.2], [6.8, 3.9], [7.4, 3.5], [8.3, 3.4], [8.0, 3.8], [8.6, 3.1]],
        "contrasts": [{"name": "treated - control", "weights": [0, -1, 1]}],
        "adjust": "fdr",
    },
)
def matrix(request: MatrixRequest, data: Dataset, context: Context) -> MatrixTables:
    """Fit one design matrix of any rank to many responses, and test contrasts on each."""
    problem = MatrixProblem.of(request, context)
    _note_no_error(problem, context)
    single, joint = test_contrasts(problem, request, context)
    columns = numbered(request.x.shape[1])
    return MatrixTables(
        contrasts=single,
        joint=joint,
        fit=tables.ResponseFits(
            response=problem.names,
            rank=problem.gather(lambda fit: len(fit.basis)).astype(int),
            df_residual=problem.gather(lambda fit: fit.df).astype(int),
            sigma=problem.gather(lambda fit: fit.sigma),
        ),
        columns=tables.DesignColumns(
            column=columns, estimable=problem.whole.estimable(np.eye(len(columns)))
        ),
        coefficients=_coefficients(problem, columns) if context.wants("coefficients") else None,
        null_space=_null_space(problem.whole, columns) if context.wants("null_space") else None,
        fitted=_fitted(problem) if context.wants("fitted") else None,
        projection=_projection(problem.whole) if context.wants("projection") else None,
    )


def _note_no_error(problem: MatrixProblem, context: Context) -> None:
    sigma = problem.gather(lambda fit: fit.sigma)
    empty = problem.gather(lambda fit: len(fit.rows)) == 0
    for code, lacking, reason in [
        ("not_estimable", empty, "no values"),
        ("no_residual_df", np.isnan(sigma) & ~empty, "as many parameters as rows"),
        ("perfect_fit", sigma == 0, "no residual variance"),
    ]:
        if names := [problem.names[i] for i in np.flatnonzero(lacking).tolist()]:
            context.note(code, f"Tests are null for responses with {reason}: {listing(names)}.")


def _long(table: str, outer: int, inner: int) -> tuple[Ints, Ints]:
    """The row and the column of each entry of a matrix, row by row."""
    limits.TABLE_ROWS.check(outer * inner, f"The table `{table}`")
    return np.repeat(np.arange(outer), inner), np.tile(np.arange(inner), outer)


def _coefficients(
    problem: MatrixProblem, columns: tuple[str, ...]
) -> tables.MinimumNormCoefficients:
    response, column = _long("coefficients", len(problem.names), len(columns))
    return tables.MinimumNormCoefficients(
        response=Factor(response, problem.names),
        column=Factor(column, columns),
        estimate=problem.gather(ManyFit.minimum_norm, len(columns)).T.ravel(),
    )


def _null_space(fit: ManyFit, columns: tuple[str, ...]) -> tables.NullSpace:
    basis = fit.null_space().T
    vector, column = _long("null_space", *basis.shape)
    return tables.NullSpace(vector=vector + 1, column=Factor(column, columns), weight=basis.ravel())


def _fitted(problem: MatrixProblem) -> tables.FittedValues:
    rows = problem.whole.rows
    response, row = _long("fitted", len(problem.names), len(rows))

    def on_all_rows(fit: ManyFit) -> Floats:
        values = np.full((len(rows), len(fit.sum_sq)), np.nan)
        values[np.searchsorted(rows, fit.rows)] = fit.basis.T @ fit.effects
        return values

    return tables.FittedValues(
        response=Factor(response, problem.names),
        row=rows[row] + 1,
        estimate=problem.gather(on_all_rows, len(rows)).T.ravel(),
    )


def _projection(fit: ManyFit) -> tables.Projection:
    limits.PROJECTION.check(len(fit.rows), "`x`")
    first, second = _long("projection", len(fit.rows), len(fit.rows))
    weight = (fit.basis.T @ fit.basis).ravel()
    return tables.Projection(row_1=fit.rows[first] + 1, row_2=fit.rows[second] + 1, weight=weight)
