"""Each contrast on each response, adjusted across responses."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from estimable.analyses.matrix.problem import MatrixProblem
from estimable.analyses.matrix.request import MatrixRequest, numbered
from estimable.analyses.matrix.tables import ResponseContrasts, ResponseJointTests
from estimable.core import limits
from estimable.core.arrays import Floats
from estimable.core.context import Context
from estimable.core.errors import Refusal, quote
from estimable.core.factor import Factor
from estimable.inference.estimates import Estimates, note_not_estimable
from estimable.inference.joint import consistent_rows
from estimable.inference.multiplicity import adjust_p
from estimable.inference.weights import Contrast
from estimable.models.many import ManyFit
from estimable.numerics.distributions import f_tail, t_critical, t_p_value
from estimable.numerics.permutation import FreedmanLane, shuffles
from estimable.numerics.replicates import exceedance_p, replicate
from estimable.numerics.triangle import back_solve, row_norms, triangle_of

_Columns = dict[str, Any]

_SIGNS = {"two_sided": 0, "greater": 1, "less": -1}


def test_contrasts(
    problem: MatrixProblem, request: MatrixRequest, context: Context
) -> tuple[ResponseContrasts | None, ResponseJointTests | None]:
    limits.TABLE_ROWS.check(len(problem.names) * len(request.contrasts), "The table `contrasts`")
    tests = [_Test(problem, contrast, context) for contrast in request.contrasts]
    columns = [
        test.joint() if test.contrast.is_joint else test.single(request.confidence)
        for test in tests
    ]
    if request.adjust == "max_t":
        adjusted = _max_t(problem, tests, [own["statistic"] for own in columns], request, context)
    else:
        adjusted = [adjust_p(request.adjust, own["p_value"]) for own in columns]

    def long(joint: bool) -> _Columns:
        """A row for each response and contrast of this kind, the responses slowest."""
        chosen = [i for i, test in enumerate(tests) if test.contrast.is_joint == joint]
        if not chosen:
            return {}
        parts = [columns[i] | {"p_adjusted": adjusted[i]} for i in chosen]
        response, name = np.indices((len(problem.names), len(chosen))).reshape(2, -1)
        return {
            "response": Factor(response, problem.names),
            "name": Factor(name, tuple(tests[i].contrast.name for i in chosen)),
            **{key: _interleaved([part[key] for part in parts]) for key in parts[0]},
        }

    single, several = long(joint=False), long(joint=True)
    return (
        ResponseContrasts(**single) if single else None,
        ResponseJointTests(**several) if several else None,
    )


def _interleaved(columns: list[Floats]) -> Floats:
    return columns[0] if len(columns) == 1 else np.stack(columns, axis=1).ravel()


class _Test:
    def __init__(self, problem: MatrixProblem, contrast: Contrast, context: Context) -> None:
        geometry = problem.whole.geometry
        matrix = contrast.matrix(numbered(len(geometry.kept)), "x")
        rows = consistent_rows(matrix / geometry.scale, contrast.values(), contrast.name)
        self.problem, self.contrast = problem, contrast
        self.matrix, self.value = matrix[rows], contrast.values()[rows]
        self.df = problem.gather(lambda fit: fit.df)
        if not all(fit.estimable(self.matrix).all() for fit in problem.fits):
            note_not_estimable(quote(contrast.name), context)

    def single(self, confidence: float) -> _Columns:
        problem, side = self.problem, self.contrast.alternative
        estimates = Estimates(
            problem.gather(lambda fit: self.whitened(fit)[0] @ fit.effects),
            problem.gather(lambda fit: np.linalg.norm(self.whitened(fit)) * _usable(fit.sigma)),
            self.df,
        )
        statistic = estimates.statistic(self.value)
        p_value = problem.gather(lambda fit: t_p_value(statistic[fit.responses], fit.df, side))
        critical = problem.gather(lambda fit: t_critical(1 - confidence, fit.df, side))
        return dict(estimates.columns_with(statistic, p_value, critical, side))

    def joint(self) -> _Columns:
        count = len(self.matrix)

        def f_ratio(fit: ManyFit) -> Floats | float:
            whitened = self.whitened(fit)
            if not fit.estimable(self.matrix).all():
                return np.nan
            distance = whitened @ fit.effects - self.value[:, None]
            distance = back_solve(triangle_of(whitened.T), distance, transposed=True)
            return (row_norms(distance.T) / _usable(fit.sigma)) ** 2 / count

        f = self.problem.gather(f_ratio)
        df = np.full(len(f), count)
        return {
            "statistic": f,
            "df": df,
            "df_error": self.df.astype(int),
            "p_value": f_tail(f, count, self.df),
        }

    def involves_mean(self, fit: ManyFit) -> bool:
        """Whether adding a constant to every row changes its estimate."""
        pulls = self.whitened(fit) @ fit.basis
        return bool((np.abs(pulls.sum(axis=1)) > 1e-8 * np.abs(pulls).sum(axis=1)).any())

    def whitened(self, fit: ManyFit) -> Floats:
        """The weights on the fit's effects; NaN if it cannot estimate the contrast."""
        if fit.estimable(self.matrix).all():
            return self.matrix @ fit.inverse
        return np.full((len(self.matrix), len(fit.basis)), np.nan)


def _usable(sigma: Floats) -> Floats:
    return np.where(sigma > 0, sigma, np.nan)


def _max_t(
    problem: MatrixProblem,
    tests: Sequence[_Test],
    statistics: Sequence[Floats],
    request: MatrixRequest,
    context: Context,
) -> list[Floats]:
    """Westfall and Young's single step: each statistic against the largest under permutation."""
    if len(problem.fits) > 1:
        detail = "max_t permutes all responses together, so they must lack the same rows."
        raise Refusal(
            "unsupported", f"{detail} Fill in or drop the gaps, or use holm or fdr.", "/adjust"
        )
    fit = problem.fits[0]
    y = problem.y[np.isin(problem.whole.rows, fit.rows)].T[fit.sigma > 0]
    live = {i: test for i, test in enumerate(tests) if not np.isnan(statistics[i]).all()}
    if not live:
        return list(statistics)
    signs = {i: _SIGNS[test.contrast.alternative] for i, test in live.items()}
    flipped = [i for i, test in live.items() if test.involves_mean(fit)]
    for i in flipped:
        context.note(
            "signs_flipped",
            f"{quote(tests[i].contrast.name)} involves the overall mean, which no permutation "
            "changes. So max_t also flips the rows' signs, and assumes symmetric errors.",
        )

    def draw(generator: np.random.Generator, count: int) -> Floats:
        orders = shuffles(generator, count, len(fit.rows))
        flips = dict.fromkeys(flipped, generator.choice([-1, 1], orders.shape)) if flipped else {}
        nulls = (FreedmanLane.of(fit.basis, t.whitened(fit), t.value, y) for t in live.values())
        return np.transpose(
            [n.largest(orders, signs[i], flips.get(i)) for i, n in zip(live, nulls, strict=True)]
        )

    work = y.size * len(fit.basis) * len(live)
    limits.REPLICATE_WORK.check(work * request.replicates)
    # Forming the residuals costs as much as a few dozen replicates, so chunks must be longer.
    largest = replicate(
        draw, request.replicates, request.seed, work / 20 + 1e3 * len(fit.rows), context.host
    )
    adjusted = list(statistics)
    for i, simulated in zip(live, largest.T, strict=True):
        observed = statistics[i]
        if not tests[i].contrast.is_joint:
            observed = signs[i] * observed * np.abs(observed) if signs[i] else observed**2
        adjusted[i] = exceedance_p(observed, simulated)
    return adjusted
