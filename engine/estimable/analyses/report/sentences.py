"""What each section found, in sentences that name the method."""

from collections.abc import Callable, Collection, Iterator
from heapq import nsmallest
from itertools import groupby
from math import inf, isnan
from operator import itemgetter
from typing import Any, NamedTuple

from estimable.analyses.report import figures, phrases
from estimable.analyses.report.figures import is_known
from estimable.analyses.report.phrases import WHY, Row
from estimable.core.result import Result
from estimable.core.table import Table
from estimable.design.design import Term
from estimable.inference.scales import mean_label, modelled_label
from estimable.models.checks import shaped_by_design
from estimable.models.fit import Fit
from estimable.models.repeated import RepeatedMeasures

_MOST_ITEMS, _MOST_TESTS = 12, 48
_SHAPES = {1: "linear", 2: "quadratic", 3: "cubic", 4: "quartic"}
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
    "bartlett": ("Bartlett's test", "unequal variances", None),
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


def title(question: Row) -> str:
    of, by = (" × ".join(question.get(field, ())) for field in ("of", "by"))
    return _WORDINGS[question["analysis"]].title + f" of {of}" * bool(of) + f" by {by}" * bool(by)


def describe(result: Result, request: Any, fit: Fit, guided: bool) -> list[str]:
    write = (
        _slopes if guided and result.analysis == "regression" else _WORDINGS[result.analysis].write
    )
    return [sentence[0].upper() + sentence[1:] + "." for sentence in write(result, request, fit)]


def deciding_tests(anova: Result) -> dict[str, Decision]:
    """Welch's test for one factor, Greenhouse-Geisser for repeated measures, else the table's."""
    tests = {
        row["term"]: Decision("f", row["statistic"], row["df"], row["df_error"], row["p_value"])
        for row in _rows(anova, "anova")
        if row["test"] and row["term"] != "(Intercept)"
    }
    if (robust := _rows(anova, "robust")) and not _has_note(anova, "single_row"):
        row = robust[0]
        welch = Decision("welch", row["statistic"], row["df"], row["df_error"], row["p_value"])
        tests = dict.fromkeys(tests, welch)
    for row in _rows(anova, "sphericity"):
        if is_known(row["p_gg"]):
            own = (row["statistic"], row["df"], row["df_error"], row["p_gg"], row["epsilon_gg"])
            tests[row["term"]] = Decision("greenhouse_geisser", *own)
    return tests


def _anova(result: Result, request: Any, fit: Fit) -> Iterator[str]:
    tests, table = deciding_tests(result), {row["term"]: row for row in _rows(result, "anova")}
    terms = {term.label: term for term in fit.design.terms}
    for term, test in list(tests.items())[:_MOST_TESTS]:
        effect = f"the effect of {term} on {fit.model.response.label}"
        method = _method_name(test, request.ss_type, fit)
        if not is_known(test.p_value):
            yield f"{effect} cannot be tested{f' by {method}' * (test.method == 'welch')}; {WHY}"
            continue
        own = test.statistic, test.epsilon * test.df, test.epsilon * test.df_error
        parts = [figures.f_statistic(*own), figures.p_value(test.p_value)]
        if test.method == "welch":  # on Welch's fewer df, F would overstate the share of variance
            own = itemgetter("statistic", "df", "df_error")(table[term])
        of_means = terms[term] is fit.design.term_of_mean
        if fit.assumes_normality and test.df_error < inf and is_known(own[0]) and not of_means:
            exact = is_known(table[term]["partial_eta_sq"]) or test.method == "greenhouse_geisser"
            parts.append(figures.partial_eta_sq(*own, request.confidence, exact))
        if test.method == "f":
            method += _scope(terms[term], test, fit)
        elif _has_note(result, "small_groups"):
            method += ", which finds effects too often in so many small groups"
        yield f"{effect} is {phrases.verdict(test.p_value, request)} ({method}): {', '.join(parts)}"
    yield from phrases.rest(len(tests) - _MOST_TESTS, "term")
    if _has_note(result, "sphericity_assumed") and _sphericity_can_fail(request, fit):
        yield "tests within subjects assume sphericity here, and find effects too often without it"


def _sphericity_can_fail(request: Any, fit: Fit) -> bool:
    repeated = RepeatedMeasures.of(fit.model)
    within = repeated.within if repeated else map(fit.design.factors.get, request.within)
    return any(factor and factor.size > 2 for factor in within)


def _scope(term: Term, test: Decision, fit: Fit) -> str:
    """Where a test is not plainly of all the differences that the term stands for."""
    if term is fit.design.term_of_mean:
        return f" that all its means are 0{phrases.scale(fit)}, as the model has no intercept"
    spans_mean = not (term.has_covariate or any(basis.coding for basis in term.bases.values()))
    whole = (sum(map(bool, term.column_labels)) - spans_mean) * max(len(fit.model.outcomes) - 1, 1)
    return f", of only {test.df:g} of its {whole} df" if test.df < whole else ""


def _method_name(test: Decision, ss_type: int, fit: Fit) -> str:
    if test.method == "welch":
        return "Welch's F test"
    if test.method == "greenhouse_geisser":
        return f"F test with Greenhouse-Geisser ε = {test.epsilon:.2f}"
    return f"Type {'I' * ss_type} {fit.term_test_name}{fit.method_phrase}"


def _regression(
    result: Result, request: Any, fit: Fit, among: Collection[str | None] | None = None
) -> Iterator[str]:
    rows = [row for row in _rows(result, "coefficients") if among is None or row["term"] in among]
    rows = [row for row in rows if row["term"] != "(Intercept)"] or rows
    method = f"Wald test{fit.method_phrase}"
    if request.interval == "profile" and not fit.assumes_normality:
        method += "; profile-likelihood interval"
    for row in rows[:_MOST_ITEMS]:
        name = row["term"] + (f" for {row['outcome']}" if row["outcome"] else "")
        name += phrases.conditions(row, fit)
        ratio = phrases.figure(row, "ratio", request) if is_known(row["ratio"]) else None
        also = f", and its {phrases.ratio_name(fit)} {ratio}" if ratio else ""
        found = phrases.estimate(row, request, also=also, method=method)
        scale = " on the link's scale, which falls as the mean rises," * fit.link.is_falling
        yield f"the coefficient of {name}{scale} {found}"
    yield from phrases.rest(len(rows) - _MOST_ITEMS, "coefficient")
    for row in _rows(result, "fit"):
        if is_known(row["r_squared"]) and any(term.predictors for term in fit.design.terms):
            whole = fit.model.response.label + " about zero" * (not fit.design.has_intercept)
            share = f"{row['r_squared']:.1%} of the variation in {whole}"
            yield f"the model explains {share} (R², n = {row['n']:,})"


def _slopes(result: Result, request: Any, fit: Fit) -> Iterator[str]:
    """A factor's coefficients depend on its coding; its means say the same more plainly."""
    terms = [term for term in fit.design.terms if term.has_covariate] or fit.design.terms
    return _regression(result, request, fit, {name for t in terms for name in t.column_labels})


def _means(result: Result, request: Any, fit: Fit) -> Iterator[str]:
    label, factor = mean_label(fit), ":".join(request.of)
    undone = "back-transformed " * (label != modelled_label(fit))
    subject = f"estimate of {label}" if fit.model.outcomes else f"{undone}marginal mean of {label}"
    if not (table := result.tables["means"]):
        return
    families, every = _families(table, "by"), table.rows()
    for (by,), places in families[:_MOST_ITEMS]:
        rows = [every[i] for i in places]
        known = [row for row in rows if is_known(row["mean"])]
        lead = phrases.within(by, request, fit)
        if is_range := len(known) > _MOST_ITEMS:
            known = [pick(known, key=itemgetter("mean")) for pick in (min, max)]
        means = [
            f"{phrases.figure(row, 'mean', request)} for {f'{factor} = ' * (not i)}{row['level']}"
            for i, row in enumerate(known)
        ]
        if is_range:
            yield f"{lead}the {subject} ranges from {means[0]} to {means[1]}"
        elif means:
            yield f"{lead}the {subject} is {figures.series(means)}"
        else:
            yield f"{lead}no {subject} by {factor} can be estimated; {WHY}"
        if means and (unknown := [row["level"] for row in rows if not is_known(row["mean"])]):
            if len(unknown) > _MOST_ITEMS:
                unknown[1:] = [f"{len(unknown) - 1:,} more"]
            named = f"{factor} = {figures.series(unknown)}"
            yield f"{lead}the {subject} cannot be estimated for {named}; {WHY}"
    yield from phrases.rest(len(families) - _MOST_ITEMS, "set", " of means")


def _posthoc(result: Result, request: Any, fit: Fit) -> Iterator[str]:
    if not (table := result.tables["comparisons"]):
        return
    alpha, factor = 1 - request.confidence, ":".join(request.of)
    p_values, statistics = table.cells("p_value"), table.cells("statistic")
    families = _families(table, "method", "by")
    for (method, by), rows in families[:_MOST_ITEMS]:
        tested = [i for i in rows if not isnan(p_values[i])]
        real = [i for i in tested if p_values[i] < alpha]
        lead, name = phrases.within(by, request, fit), _comparison_name(method, request, fit)
        if not tested:
            yield f"{lead}{name} cannot compare the levels of {factor}; {WHY}"
            continue
        pairs = figures.counted(len(tested), "testable pair" if len(tested) < len(rows) else "pair")
        share = (
            f"a significant difference in {len(real):,} of"
            if real
            else "no significant difference among"
        )
        yield f"{lead}{name} finds {share} {pairs} of levels of {factor}"
        strengths = ((p_values[i], -abs(statistics[i]), i) for i in real or tested)
        for row in (table.row_at(i) for *_, i in nsmallest(_MOST_ITEMS if real else 1, strengths)):
            first, second = (phrases.level(row[side], factor) for side in ("level_1", "level_2"))
            column = "ratio" if is_known(row["ratio"]) else "estimate"
            what = f"{phrases.ratio_name(fit)} of {first} to {second}"
            if column == "estimate":
                what = f"difference {first} − {second}{phrases.scale(fit)}"
            elif fit.link.gives_ratios:
                what += phrases.transformed(fit)
            if not real and len(tested) > 1:
                what += ", which comes closest,"
            yield f"{lead}the {what} {phrases.estimate(row, request, method != 'lsd', column)}"
        yield from phrases.rest(len(real) - _MOST_ITEMS, "significant pair")
    yield from phrases.rest(len(families) - _MOST_ITEMS, "set", " of comparisons")


def _comparison_name(method: str, request: Any, fit: Fit) -> str:
    name = _METHODS[method]
    if method.startswith("games_howell"):
        return name
    if method == "dunnett" and request.alternative != "two_sided":
        side = "above" if (request.alternative == "greater") != fit.link.is_falling else "below"
        name = f"Dunnett's one-sided test, for means {side} the control's,"
    return name + fit.method_phrase


def _contrasts(result: Result, request: Any, fit: Fit) -> Iterator[str]:
    adjusted, asked = request.adjust != "none", {own.name: own for own in request.contrasts}
    test = "Welch's test" if request.unequal_variances else f"Wald test{fit.method_phrase}"
    singles, joint = _rows(result, "contrasts"), _rows(result, "joint")
    for row in singles[:_MOST_TESTS]:
        (value,), alternative = asked[row["name"]].values(), asked[row["name"]].alternative
        method = "one-sided " * (alternative != "two_sided") + test
        method += f" against {value:g}" * bool(value)
        method += f"; {_METHODS[request.adjust]}" if adjusted else ""
        found = phrases.estimate(row, request, adjusted, method=method)
        name = row["name"] + phrases.scale(fit)
        yield f"{phrases.within(row['by'], request, fit)}the contrast {name} {found}"
    for row in joint[:_MOST_TESTS]:
        found = phrases.outcome(row, request, test)
        yield f"{phrases.within(row['by'], request, fit)}the joint contrast {row['name']} {found}"
    yield from phrases.rest(
        sum(max(len(own) - _MOST_TESTS, 0) for own in (singles, joint)), "contrast"
    )


def _trend(result: Result, request: Any, fit: Fit) -> Iterator[str]:
    basis = " with Welch's df" if request.unequal_variances else fit.method_phrase
    for row in _rows(result, "trend"):
        if row["kind"] == "unweighted":
            shape = _SHAPES.get(row["degree"], f"degree-{row['degree']}")
            name = f"the {shape} trend of {fit.model.response.label} over {request.of[0]}"
            found = phrases.outcome(row, request, f"orthogonal polynomial contrast{basis}")
            yield f"{phrases.within(row['outcome'], request, fit)}{name} {found}"


def _diagnostics(result: Result, request: Any, fit: Fit) -> Iterator[str]:
    rows = {row["method"]: row for row in _rows(result, "tests") if is_known(row["p_value"])}
    in_pairs = _has_note(result, "groups_of_two")
    unfit = ["brown_forsythe", "breusch_pagan"] if in_pairs else ["bartlett"]
    for method in *unfit, *shaped_by_design(fit, request.with_parents(request.of)):
        rows.pop(method, None)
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
        yield f"the model makes {figures.counted(len(table), 'prediction')} of {mean_label(fit)}"


class _Wording(NamedTuple):
    title: str
    write: Callable[[Result, Any, Fit], Iterator[str]]


_WORDINGS = {
    "anova": _Wording("Tests of terms", _anova),
    "regression": _Wording("Coefficients", _regression),
    "means": _Wording("Marginal means", _means),
    "posthoc": _Wording("Comparisons", _posthoc),
    "contrasts": _Wording("Contrasts", _contrasts),
    "trend": _Wording("Trend", _trend),
    "diagnostics": _Wording("Diagnostics", _diagnostics),
    "predict": _Wording("Predictions", _predict),
}


def _has_note(result: Result, code: str) -> bool:
    return any(note.code == code for note in result.notes)


def _rows(result: Result, name: str) -> list[Row]:
    return [] if (table := result.tables[name]) is None else table.rows()


def _families(table: Table, *keys: str) -> list[tuple[Any, list[int]]]:
    """With the places of their rows, which can be a million."""
    cells = list(zip(*map(table.cells, keys), strict=True))
    return [(key, list(own)) for key, own in groupby(range(len(cells)), cells.__getitem__)]
