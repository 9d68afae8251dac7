"""What each section found, in sentences that name the method."""

from collections.abc import Callable, Iterator
from heapq import nlargest
from itertools import groupby
from math import inf
from operator import itemgetter
from typing import Any, NamedTuple

from estimable.analyses.report import figures
from estimable.analyses.report.figures import is_known, number
from estimable.core.result import Result
from estimable.models.fit import Fit
from estimable.models.request import Clustered

_Row = dict[str, Any]

_MOST_ITEMS = 12
_TITLES = {
    "anova": "Tests of terms",
    "regression": "Coefficients",
    "means": "Marginal means",
    "posthoc": "Comparisons",
    "contrasts": "Contrasts",
    "trend": "Trend",
    "diagnostics": "Diagnostics",
    "predict": "Predictions",
}
_METHODS = {
    "tukey": "Tukey's test",
    "lsd": "Fisher's unadjusted LSD test",
    "bonferroni": "Bonferroni's method",
    "sidak": "Šidák's method",
    "holm": "Holm's method",
    "fdr": "Benjamini and Hochberg's method",
    "scheffe": "Scheffé's method",
    "games_howell": "the Games-Howell test",
    "games_howell_residual": "the Games-Howell test on adjusted responses",
    "dunnett": "Dunnett's test",
}
_CHECKS = {
    "shapiro_wilk": ("The Shapiro-Wilk test", "non-normal residuals", "W"),
    "anderson_darling": ("The Anderson-Darling test", "non-normal residuals", "A²"),
    "brown_forsythe": ("The Brown-Forsythe test", "unequal variances", None),
    "breusch_pagan": ("The Breusch-Pagan test", "a variance that follows the predictors", None),
    "lack_of_fit": ("The test against pure error", "lack of fit", None),
    "overdispersion": ("Pearson's test", "overdispersion", None),
}
_SPARE_CHECKS = {"anderson_darling": "shapiro_wilk", "breusch_pagan": "brown_forsythe"}


class Decision(NamedTuple):
    """The test by which a term is judged."""

    method: str
    statistic: float
    df: float
    df_error: float
    p_value: float
    epsilon: float = 1.0


def title(question: _Row) -> str:
    of, by = (" × ".join(question.get(field, ())) for field in ("of", "by"))
    return _TITLES[question["analysis"]] + f" of {of}" * bool(of) + f" by {by}" * bool(by)


def describe(result: Result, request: Any, fit: Fit) -> list[str]:
    sentences = _WRITERS[result.analysis](result, request, fit)
    return [sentence[0].upper() + sentence[1:] + "." for sentence in sentences]


def deciding_tests(anova: Result) -> dict[str, Decision]:
    """Welch's test for one factor, Greenhouse-Geisser for repeated measures, else the table's."""
    tests = {
        row["term"]: Decision("f", row["statistic"], row["df"], row["df_error"], row["p_value"])
        for row in _rows(anova, "anova")
        if row["test"] and row["term"] != "(Intercept)"
    }
    for row in _rows(anova, "robust")[:1]:
        if is_known(row["p_value"]):
            welch = Decision("welch", row["statistic"], row["df"], row["df_error"], row["p_value"])
            tests = dict.fromkeys(tests, welch)
    for row in _rows(anova, "sphericity"):
        if is_known(row["p_gg"]):
            own = (row["statistic"], row["df"], row["df_error"], row["p_gg"], row["epsilon_gg"])
            tests[row["term"]] = Decision("greenhouse_geisser", *own)
    return tests


def _anova(result: Result, request: Any, fit: Fit) -> Iterator[str]:
    response = fit.model.response.label
    for term, test in list(deciding_tests(result).items())[: 4 * _MOST_ITEMS]:
        if not is_known(test.p_value):
            yield f"the effect of {term} on {response} cannot be tested; the notes say why"
            continue
        method = {
            "welch": "Welch's F test",
            "greenhouse_geisser": f"the F test with Greenhouse-Geisser ε = {test.epsilon:.2f}",
        }.get(test.method) or f"the Type {'I' * request.ss_type} {_test_name(fit, test.df_error)}"
        dfs = test.epsilon * test.df, test.epsilon * test.df_error
        parts = [figures.f_statistic(test.statistic, *dfs), figures.p_value(test.p_value)]
        if fit.assumes_normality and test.df_error < inf:
            parts.append(figures.partial_eta_sq(test.statistic, *dfs, request.confidence))
        verdict = _verdict(test.p_value, request)
        yield f"by {method}, the effect of {term} on {response} is {verdict}: {', '.join(parts)}"


def _regression(result: Result, request: Any, fit: Fit) -> Iterator[str]:
    rows = [row for row in _rows(result, "coefficients") if row["term"] != "(Intercept)"]
    for row in rows[:_MOST_ITEMS]:
        name = row["term"] + (f" for {row['outcome']}" if row["outcome"] else "")
        yield f"the coefficient of {name} {_estimate(row, request)} (Wald test{_basis(fit)})"
    for row in _rows(result, "fit"):
        if is_known(row["r_squared"]):
            yield f"the model explains {row['r_squared']:.1%} of the variation in {row['n']:,} rows"


def _means(result: Result, request: Any, fit: Fit) -> Iterator[str]:
    for by, rows in _families(_rows(result, "means"), "by"):
        known = [row for row in rows if is_known(row["mean"])]
        if len(known) > _MOST_ITEMS:
            known = [pick(known, key=lambda row: row["mean"]) for pick in (min, max)]
        means = (
            f"{row['level']} {number(row['mean'])} "
            f"({figures.interval(row['mean_low'], row['mean_high'], request.confidence)})"
            for row in known
        )
        lead = "the marginal means" if len(rows) <= _MOST_ITEMS else "the extreme marginal means"
        if known:
            yield f"{_within(by)}{lead} of {fit.model.response.label} are {'; '.join(means)}"


def _posthoc(result: Result, request: Any, fit: Fit) -> Iterator[str]:
    alpha, factor = 1 - request.confidence, " × ".join(request.of)
    for (method, by), rows in _families(_rows(result, "comparisons"), "method", "by"):
        tested = [row for row in rows if is_known(row["p_value"])]
        real = [row for row in tested if row["p_value"] < alpha]
        basis = "" if method.startswith("games_howell") else _basis(fit)
        pairs = f"{len(real):,} of {len(tested):,} tested pairs of {factor}"
        yield f"{_within(by)}{_METHODS[method]}{basis} finds a significant difference in {pairs}"
        for row in nlargest(
            _MOST_ITEMS if real else 1, real or tested, lambda r: abs(r["statistic"])
        ):
            lead = "the difference" if real else "the clearest difference,"
            name = f"{row['level_1']} minus {row['level_2']}" + "," * (not real)
            yield f"{_within(by)}{lead} {name} {_estimate(row, request, method != 'lsd')}"


def _contrasts(result: Result, request: Any, fit: Fit) -> Iterator[str]:
    adjusted = request.adjust != "none"
    method = "Welch's correction" if request.unequal_variances else f"Wald test{_basis(fit)}"
    method += f"; {_METHODS[request.adjust]}" if adjusted else ""
    for row in _rows(result, "contrasts")[: 4 * _MOST_ITEMS]:
        found = _estimate(row, request, adjusted)
        yield f"{_within(row['by'])}the contrast {row['name']} {found} ({method})"
    for row in _rows(result, "joint")[:_MOST_ITEMS]:
        yield f"{_within(row['by'])}the joint contrast {row['name']} {_tested(row, request)}"


def _trend(result: Result, request: Any, fit: Fit) -> Iterator[str]:
    for row in _rows(result, "trend"):
        if row["kind"] == "unweighted":
            name = f"the orthogonal polynomial of degree {row['degree']} in {request.of[0]}"
            yield f"{_within(row['outcome'])}{name} {_tested(row, request)}"


def _diagnostics(result: Result, request: Any, fit: Fit) -> Iterator[str]:
    rows = {row["method"]: row for row in _rows(result, "tests") if is_known(row["p_value"])}
    for method, (name, fault, symbol) in _CHECKS.items():
        if (row := rows.get(method)) and _SPARE_CHECKS.get(method) not in rows:
            statistic = (
                f"{symbol} = {row['statistic']:.3f}"
                if symbol
                else figures.f_statistic(row["statistic"], row["df"], row["df_error"])
            )
            finds = (
                "points to" if row["p_value"] < 1 - request.confidence else "shows no evidence of"
            )
            yield f"{name} {finds} {fault}: {statistic}, {figures.p_value(row['p_value'])}"


def _predict(result: Result, request: Any, fit: Fit) -> Iterator[str]:
    if table := result.tables["predictions"]:
        yield f"the model makes {len(table):,} predictions of {fit.model.response.label}"


_WRITERS: dict[str, Callable[[Result, Any, Fit], Iterator[str]]] = {
    "anova": _anova,
    "regression": _regression,
    "means": _means,
    "posthoc": _posthoc,
    "contrasts": _contrasts,
    "trend": _trend,
    "diagnostics": _diagnostics,
    "predict": _predict,
}


def _rows(result: Result, name: str) -> list[_Row]:
    return [] if (table := result.tables[name]) is None else table.rows()


def _families(rows: list[_Row], *keys: str) -> list[tuple[Any, list[_Row]]]:
    return [(key, list(own)) for key, own in groupby(rows, itemgetter(*keys))][:_MOST_ITEMS]


def _within(by: str | None) -> str:
    return "" if by is None else f"for {by}, "


def _verdict(p: float, request: Any) -> str:
    return "significant" if p < 1 - request.confidence else "not significant"


def _tested(row: _Row, request: Any) -> str:
    if not is_known(row["p_value"]):
        return "cannot be tested"
    statistic = figures.f_statistic(row["statistic"], row["df"], row["df_error"])
    return f"is {_verdict(row['p_value'], request)}: {statistic}, {figures.p_value(row['p_value'])}"


def _estimate(row: _Row, request: Any, adjusted: bool = False) -> str:
    if not is_known(row["estimate"]):
        return "cannot be estimated"
    if not is_known(row["p_value"]):
        return f"is {number(row['estimate'])}, and cannot be tested"
    kind = "simultaneous CI" if adjusted else "CI"
    parts = [
        f"is {number(row['estimate'])} "
        f"({figures.interval(row['conf_low'], row['conf_high'], request.confidence, kind)})",
        figures.t_statistic(row["statistic"], row["df"]),
        figures.p_value(row["p_value"], "adjusted p" if adjusted else "p"),
    ]
    if is_known(row.get("ratio")):
        ends = figures.interval(row["ratio_low"], row["ratio_high"], request.confidence, kind)
        parts.insert(1, f"a ratio of {number(row['ratio'])} ({ends})")
    return ", ".join(parts)


def _test_name(fit: Fit, df_error: float) -> str:
    if fit.covariance.robust or (fit.model.random and df_error == inf):
        return f"Wald test{_basis(fit)}"
    if fit.assumes_normality:
        return f"F test{_basis(fit)}"
    return "likelihood-ratio test" if df_error == inf else "F test of deviance"


def _basis(fit: Fit) -> str:
    """What the standard errors rest on, where that is not the plain model."""
    options = fit.model.options
    if fit.model.random:
        names = {"satterthwaite": " with Satterthwaite's df", "kenward_roger": " by Kenward-Roger"}
        return names.get(options.df_method, "")
    if isinstance(options.vcov, Clustered):
        return f" with errors clustered by {options.vcov.cluster}"
    if options.vcov != "classical":
        return f" with {options.vcov} standard errors"
    return " on paired data" if fit.covariance.robust else ""
