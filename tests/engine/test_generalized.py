"""Generalized models: identities, separation against a linear programme, hard data, refusals."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from estimable import Refusal, analyse
from estimable.models.families import FAMILIES, negative_binomial, tweedie
from estimable.models.generalized import plain, start
from estimable.models.generalized.working import WorkingRows
from estimable.models.links import LINKS

RESPONSES = {
    "binomial": "alive",
    "poisson": "count",
    "negative_binomial": "count",
    "gamma": "time",
    "multinomial": "kind",
}


def sample(seed, n=80):
    rng = np.random.default_rng(seed)
    a, x = rng.permutation(np.arange(n) % 3), rng.normal(size=n).round(1)
    signal = 0.7 * x + 0.5 * a
    return pd.DataFrame(
        {
            "a": np.array(["a1", "a2", "a3"])[a],
            "x": x,
            "w": rng.integers(1, 4, n),
            "alive": rng.binomial(1, special.expit(signal - 0.5)),
            "count": rng.negative_binomial(2, 2 / (2 + np.exp(signal))),
            "time": rng.gamma(4, np.exp(signal)),
            "kind": (rng.gumbel(size=(3, n)) + np.outer([0, 1, -1], signal)).argmax(axis=0),
        }
    )


def fitted(frame, family, terms="a + x", analysis="regression", **fields):
    fields |= {"link": "log"} if family == "gamma" else {}
    formula = f"{RESPONSES[family]} ~ {terms}"
    return analyse(analysis, frame, formula=formula, family=family, **fields)


def estimates(answer):
    return answer["coefficients"][["estimate", "std_error"]].to_numpy()


def codes(answer):
    return {note.code for note in answer.notes}


@pytest.mark.parametrize("family", ["binomial", "poisson", "negative_binomial", "multinomial"])
def test_a_whole_weight_is_a_repeated_row(family):
    frame = sample(1)
    repeated = frame.loc[frame.index.repeat(frame.w)]
    weighted = fitted(frame, family, weights="w")
    assert_allclose(estimates(weighted), estimates(fitted(repeated, family)), rtol=1e-6)


@pytest.mark.parametrize("family", RESPONSES)
@pytest.mark.parametrize(("origin", "unit"), [(0, 1e-9), (0, 1e9), (1.7e9, 1e3), (1e4, 1)])
def test_origin_and_unit_change_no_test(family, origin, unit):
    frame = sample(2, 30)
    found, expected = (
        fitted(rows, family, "a*x", "anova")["anova"].statistic
        for rows in (frame.assign(x=origin + unit * frame.x), frame)
    )
    assert_allclose(found, expected, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("family", RESPONSES)
def test_the_start_from_a_subsample_changes_nothing(family, monkeypatch):
    frame = sample(3, 13_000)
    plain = fitted(frame, family, weights="w")
    monkeypatch.setattr(start, "_FEWEST_ROWS", 100)
    assert_allclose(estimates(fitted(frame, family, weights="w")), estimates(plain), rtol=1e-6)


@pytest.mark.parametrize("family", ["binomial", "poisson", "negative_binomial", "gamma"])
@pytest.mark.parametrize("terms", ["a*x", "a + x + offset(log(w))", "0 + a + a:x", "x + I(2*x)"])
@pytest.mark.parametrize("ss_type", [1, 2, 3])
def test_plain_steps_give_the_careful_tests(family, terms, ss_type, monkeypatch):
    def statistics():
        answer = fitted(sample(5), family, terms, "anova", ss_type=ss_type, weights="w")
        return answer["anova"].statistic

    quick = statistics()
    monkeypatch.setattr(plain, "_FEW_VALUES", 0)
    assert_allclose(quick, statistics(), rtol=1e-10 if family in ("binomial", "poisson") else 1e-7)


@pytest.mark.parametrize(
    "family", [FAMILIES["gamma"], negative_binomial(0.7), tweedie(1), tweedie(1.4), tweedie(2)]
)
def test_the_curvature_is_that_of_the_deviance(family):
    y, eta, step = np.array([0.1, 1, 7]), np.array([1.0, -0.5, 0.3]), 1e-4
    below, at, above = (family.deviance(y, np.exp(eta + side * step)) for side in (-1, 0, 1))
    expected = (below - 2 * at + above) / step**2 / 2
    assert_allclose(family.log_curvature(y, np.exp(eta)), expected, rtol=1e-5)


def skewed(seed):
    rng = np.random.default_rng(seed)
    x, z = rng.lognormal(size=200), rng.normal(size=200)
    return pd.DataFrame({"x": x, "w": z, "time": rng.gamma(2, np.exp(2 * x / 3))})


@pytest.mark.parametrize("seed", range(12))
def test_selection_survives_a_start_far_from_the_optimum(seed):
    frame = skewed(seed)
    steps = fitted(frame, "gamma", "x + w", "select", direction="forward")["steps"]
    fresh = [fitted(frame, "gamma", terms)["fit"].deviance[0] for terms in ("1", "x")]
    assert_allclose(steps.deviance[:2], fresh, rtol=1e-9)


def test_a_mean_whose_variance_overflows_is_out_of_range():
    eta = np.array([[300.0], [400.0]])
    rows = WorkingRows(FAMILIES["gamma"], LINKS["log"], np.ones(1), eta, np.exp(eta))
    with np.errstate(over="ignore"):
        assert rows.in_range().tolist() == [True, False]


@pytest.mark.parametrize("family", ["binomial", "negative_binomial", "gamma"])
@pytest.mark.parametrize("vcov", ["classical", "HC3"])
def test_selection_tests_each_move_as_a_fresh_fit_would(family, vcov):
    frame = sample(6)
    first = fitted(frame, family, "x + a + w", "select", vcov=vcov, p_remove=0)["steps"].iloc[1]
    last = first.formula.partition("~")[2] + " + " + first.term
    if family == "negative_binomial" and vcov == "classical":  # each model has its own theta
        formulas = [first.formula, f"count ~ {last}"]
        expected = analyse("compare", frame, formulas=formulas, family=family)["comparison"]
    else:
        expected = fitted(frame, family, last, "anova", vcov=vcov, covariates=["w"])["anova"]
    assert_allclose(first.p_value, expected.p_value.iloc[-1], rtol=1e-6)


@pytest.mark.parametrize("analysis", ["regression", "anova", "diagnostics"])
def test_two_outcomes_are_a_logistic_model(analysis):
    frame = sample(4).assign(kind=lambda rows: rows.alive)
    table, columns = {
        "regression": ("coefficients", ["estimate", "std_error"]),
        "anova": ("anova", ["statistic"]),
        "diagnostics": ("observations", ["leverage", "cooks_distance"]),
    }[analysis]
    found, expected = (
        fitted(frame, family, analysis=analysis, tables=[table])[table][columns]
        for family in ("multinomial", "binomial")
    )
    assert_allclose(found, expected, rtol=1e-6)


def test_multinomial_means_of_one_factor_are_its_shares():
    frame = sample(5)
    answer = fitted(frame, "multinomial", "a", "means", of="a", tables=["means", "effects"])
    shares = pd.crosstab(frame.kind, frame.a, normalize="columns").to_numpy()
    logits = special.logit(shares)
    assert_allclose(answer["means"]["mean"], shares.ravel())
    assert_allclose(answer["effects"].estimate, (logits.T - logits.mean(axis=1)).T.ravel())


@pytest.mark.parametrize(("power", "response"), [(1, "count"), (2, "time")])
def test_tweedie_is_continuous_in_its_power(power, response):
    at, near = (
        analyse(
            "anova", sample(6), formula=f"{response} ~ a + x", family="tweedie", variance_power=p
        )["anova"].statistic
        for p in (power, power + 1e-11)
    )
    assert_allclose(near, at, rtol=1e-8)


def runaway_sides(frame, family):
    """(2, coefficients) of a*x: whether each can go to -∞ and ∞, by one dense programme apiece."""
    groups = pd.get_dummies(frame.a).to_numpy(float)[:, 1:]
    x = np.column_stack([np.ones(len(frame)), groups, frame.x, groups * frame[["x"]].to_numpy()])
    y = frame[RESPONSES[family]].to_numpy()
    if family == "poisson":
        improving, fixed = -x[y == 0], x[y > 0]
    else:
        y = np.unique(y, return_inverse=True)[1]
        outcomes = np.eye(y.max() + 1)[:, 1:]
        rows = zip(outcomes[y], x, strict=True)
        improving = np.array([np.kron(own - k, row) for own, row in rows for k in outcomes])
        fixed = improving[:0]

    def can_go(aim):
        constraints = -improving, np.zeros(len(improving)), fixed, np.zeros(len(fixed))
        return optimize.linprog(-aim, *constraints, bounds=(-1, 1)).fun < -1e-7

    return np.array([[can_go(s * e) for e in np.eye(improving.shape[1])] for s in (-1, 1)])


@pytest.mark.parametrize("family", ["binomial", "poisson", "multinomial"])
def test_exactly_the_coefficients_that_can_diverge_are_null(family):
    seen = set()
    for seed in range(6):
        frame = sample(seed, (12, 18, 45)[seed % 3])
        answer, diverging = fitted(frame, family, "a*x"), runaway_sides(frame, family).any(axis=0)
        assert answer["coefficients"].estimate.isna().tolist() == diverging.tolist(), seed
        assert ("separation" in codes(answer)) == diverging.any()
        seen.add(diverging.any())
    assert seen == {False, True}


def test_a_profile_interval_is_open_just_where_the_coefficient_diverges():
    frame = sample(7, 45)
    frame.loc[frame.a == "a3", "alive"] = 0
    answer = fitted(frame, "binomial", "a*x", interval="profile")
    ends = answer["coefficients"][["conf_low", "conf_high"]].to_numpy().T
    assert (~np.isfinite(ends) == runaway_sides(frame, "binomial")).all()
    assert "open_interval" in codes(answer)


def test_the_profile_limit_of_no_events_is_the_closed_form():
    frame = pd.DataFrame({"count": [0] * 20})
    table = fitted(frame, "poisson", "1", interval="profile")["coefficients"]
    assert_allclose(table.ratio_high, stats.chi2.ppf(0.95, 1) / 40)


def test_separation_in_the_level_that_most_rows_have():
    frame = sample(8, 60).sort_values("a", ascending=False)
    frame.loc[frame.a == "a3", "alive"] = 0
    found = estimates(fitted(frame, "binomial"))
    assert np.isnan(found[2]).all()
    rest = estimates(fitted(frame[frame.a != "a3"], "binomial"))
    assert_allclose(np.delete(found, 2, axis=0), rest, rtol=1e-7)


def test_one_overlapping_pair_is_no_separation():
    x = np.linspace(-1, 1, 1_000)
    frame = pd.DataFrame({"x": x, "alive": (x > 0).astype(int)})
    assert np.isnan(estimates(fitted(frame, "binomial", "x"))).all()
    frame.loc[499:500, "alive"] = [1, 0]
    assert np.isfinite(estimates(fitted(frame, "binomial", "x"))).all()


def test_firth_adds_a_half_to_each_cell_of_a_table():
    frame = pd.DataFrame({"a": ["a1", "a2"], "alive": [3, 0], "of": [10, 8]})
    table = fitted(frame, "binomial", "a", trials="of", firth=True)["coefficients"]
    assert_allclose(table.ratio[1], (0.5 / 8.5) / (3.5 / 7.5))


@pytest.mark.parametrize(
    ("link", "log_mean"), [("logit", special.log_expit), ("probit", special.log_ndtr)]
)
def test_a_wild_outlier_keeps_its_whole_likelihood(link, log_mean):
    frame = sample(9, 3_000)
    frame.loc[0, ["x", "alive"]] = 150, 0
    answer, signs = fitted(frame, "binomial", "x", link=link), 2 * frame.alive.to_numpy() - 1

    def deviance(beta):
        return -2 * log_mean(signs * (beta[0] + beta[1] * frame.x.to_numpy())).sum()

    best = optimize.minimize(deviance, [0, 0], jac="3-point")
    assert_allclose(answer["coefficients"].estimate, best.x, rtol=1e-5)
    assert_allclose(answer["fit"].deviance, best.fun)


def test_overdispersion_is_tested_and_noted():
    frame = sample(10, 300)
    (row,) = fitted(frame, "poisson", analysis="diagnostics")["tests"].itertuples()
    quasi = analyse("regression", frame, formula="count ~ a + x", family="quasipoisson")
    assert_allclose(row.statistic / row.df, quasi["fit"].dispersion)
    assert "overdispersion" in codes(fitted(frame, "poisson"))
    assert not codes(quasi) | codes(fitted(frame, "poisson", vcov="HC3"))


def test_even_counts_give_the_poisson_limit():
    frame = sample(11).assign(count=np.arange(80) % 2 + 4)
    answer = fitted(frame, "negative_binomial")
    assert codes(answer) == {"poisson_limit"}
    assert_allclose(estimates(answer), estimates(fitted(frame, "poisson")))


@pytest.mark.parametrize(
    ("analysis", "fields", "code"),
    [
        ("regression", {"formula": "time ~ 0 + a"}, "no_null_model"),
        ("means", {"formula": "time ~ a", "of": "a", "confidence": 0.999}, "open_interval"),
    ],
)
def test_nulls_under_the_inverse_link_are_explained(analysis, fields, code):
    assert code in codes(analyse(analysis, sample(12, 6), family="gamma", **fields))


@pytest.mark.parametrize("link", ["identity", "sqrt"])
def test_an_optimum_on_the_edge_gives_no_table(link):
    frame = sample(13)
    frame.loc[frame.a == "a2", "count"] = 0
    with pytest.raises(Refusal) as refused:
        fitted(frame, "poisson", "a", link=link)
    assert refused.value.code == "not_converged"


def test_a_mean_that_only_rounding_keeps_from_the_edge_gives_no_table():
    with pytest.raises(Refusal) as refused:
        fitted(sample(270, 150), "poisson", link="identity")
    assert refused.value.code == "not_converged"


def test_negative_means_mirror_positive_ones_under_the_inverse_link():
    model = {"formula": "time ~ a + x", "family": "gaussian", "link": "inverse"}
    positive, negative = (
        estimates(analyse("regression", sample(13).eval(f"time = {sign} * time"), **model))
        for sign in (1, -1)
    )
    assert_allclose(negative, positive * [-1, 1])


def test_a_smaller_model_with_no_mean_in_range_is_named():
    with pytest.raises(Refusal, match="without 'a'") as refused:
        analyse("anova", sample(13), formula="time ~ 0 + a + x", family="gamma")
    assert refused.value.code == "not_converged"


@pytest.mark.parametrize(
    ("family", "value"),
    [("binomial", 2), ("binomial", 0.5), ("poisson", -1), ("poisson", 1.5), ("gamma", 0)],
)
def test_a_response_out_of_range_names_its_row(family, value):
    frame = sample(14).astype({RESPONSES[family]: float})
    frame.loc[16, RESPONSES[family]] = value
    with pytest.raises(Refusal, match="row 17") as refused:
        fitted(frame, family)
    assert refused.value.code == "invalid_data"


@pytest.mark.parametrize(
    ("family", "fields", "code"),
    [
        ("poisson", {"link": "logit"}, "invalid_request"),
        ("poisson", {"firth": True}, "invalid_request"),
        ("poisson", {"terms": "x + (1|a)"}, "unsupported"),
        ("poisson", {"vcov": "HC3", "interval": "profile"}, "unsupported"),
        ("multinomial", {"vcov": "HC3"}, "unsupported"),
        ("binomial", {"firth": True, "analysis": "select"}, "unsupported"),
    ],
)
def test_what_does_not_combine_is_refused(family, fields, code):
    with pytest.raises(Refusal) as refused:
        fitted(sample(15), family, **fields)
    assert refused.value.code == code
