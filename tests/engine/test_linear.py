"""Identities that every linear model must satisfy, on seeded random designs."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from estimable import Refusal, analyse
from estimable.core.source import Source
from estimable.models import reduction
from estimable.numerics import blocks, triangle

every_type = pytest.mark.parametrize("ss_type", [1, 2, 3])
every_vcov = pytest.mark.parametrize("vcov", ["classical", "HC1", "HC3", {"cluster": "g"}], ids=str)
with_and_without_gaps = pytest.mark.parametrize("gaps", [False, True])
TESTS = ["sum_sq", "df", "statistic", "p_value"]


def sample(gaps=False, n=120, seed=1):
    rng = np.random.default_rng(seed)
    sizes = {"a": 3, "b": 4, "c": 2, "g": 30}
    data = pd.DataFrame({f: [f"{f}{i}" for i in rng.integers(k, size=n)] for f, k in sizes.items()})
    for name in "xz":  # whole numbers, which a change of origin leaves exact
        data[name] = rng.integers(-200, 200, n).astype(float)
    data["w"] = rng.integers(1, 4, n)
    data["y"] = np.round(rng.normal(50 * (data.a == "a1") + data.x / 4, 100))
    return data[~(data.a + data.b).isin(["a0b0", "a2b1"])].reset_index(drop=True) if gaps else data


def terms(data, formula=None, **fields):
    """The ANOVA table without the intercept, which depends on the origins."""
    table = analyse("anova", data, formula=formula, **fields)["anova"].set_index("term")
    return table.drop("(Intercept)", errors="ignore")[TESTS].astype(float)


def coefficients(data, formula, **fields):
    table = analyse("regression", data, formula=formula, **fields)["coefficients"]
    return table[["estimate", "std_error"]]


def residual_sum(data, formula):
    return analyse("regression", data, formula=formula)["fit"].deviance[0]


def codes(answer):
    return {note.code for note in answer.notes}


def assert_same(found, expected, rtol=1e-9):
    assert_allclose(found, expected, rtol=rtol)


@every_type
@with_and_without_gaps
class TestTermsDoNotDependOn:
    formula = "y ~ a*b + a*x + c*z"

    def test_the_order_of_rows(self, gaps, ss_type):
        data = sample(gaps)
        self.check(data, data.sample(frac=1, random_state=0), ss_type)

    def test_the_names_of_levels(self, gaps, ss_type):
        data = sample(gaps)
        self.check(data, data.replace({"a0": "z", "b1": "b:10", "c0": "Ä"}), ss_type)

    @pytest.mark.parametrize("unit", [1e-40, -3.0, 1e40])
    def test_the_units_of_covariates(self, gaps, ss_type, unit):
        data = sample(gaps)
        self.check(data, data.assign(x=data.x * unit, z=data.z / unit), ss_type)

    @pytest.mark.parametrize("origin", [2_000, 1_800_000_000, 1_800_000_000_000])
    def test_the_origin_of_a_covariate(self, gaps, ss_type, origin):
        data = sample(gaps)
        self.check(data, data.assign(x=data.x + origin), ss_type, rtol=1e-7)

    def test_the_origin_of_the_response(self, gaps, ss_type):
        data = sample(gaps)
        self.check(data, data.assign(y=data.y + 1e13), ss_type)

    @pytest.mark.parametrize("coding", ["sum", "helmert", "polynomial"])
    def test_coding(self, gaps, ss_type, coding):
        data = sample(gaps)
        self.check(data, data, ss_type, factors={name: {"coding": coding} for name in "abc"})

    def test_the_reference_or_order_of_levels(self, gaps, ss_type):
        data = sample(gaps)
        factors = {"a": {"reference": "a2"}, "b": {"levels": ["b3", "b1", "b0", "b2"]}}
        self.check(data, data, ss_type, factors=factors)

    def check(self, data, changed, ss_type, rtol=1e-9, **fields):
        found = terms(changed, self.formula, ss_type=ss_type, **fields)
        assert_same(found, terms(data, self.formula, ss_type=ss_type), rtol)


def test_two_timestamps_may_interact():
    data = sample()
    moved = data.assign(x=data.x + 1.8e9, z=data.z + 1.8e9)
    assert_same(terms(moved, "y ~ x*z"), terms(data, "y ~ x*z"), rtol=1e-7)


@every_vcov
def test_standard_errors_do_not_depend_on_the_origin_of_the_response(vcov):
    data = sample()
    near, far = (coefficients(d, "y ~ x", vcov=vcov) for d in (data, data.assign(y=data.y + 1e13)))
    assert_same(far.std_error, near.std_error)


@pytest.mark.parametrize("ss_type", [2, 3])
@with_and_without_gaps
def test_the_order_of_terms_matters_only_to_type_1(gaps, ss_type):
    data = sample(gaps)
    found = terms(data, "y ~ x + c + b*a", ss_type=ss_type).rename({"b:a": "a:b"})
    expected = terms(data, "y ~ a*b + c + x", ss_type=ss_type)
    assert_same(found.loc[expected.index], expected)


@with_and_without_gaps
def test_types_1_and_2_compare_models(gaps):
    data = sample(gaps)
    first, second = (terms(data, "y ~ a*b + x", ss_type=t).sum_sq for t in (1, 2))
    assert_same(first.sum(), residual_sum(data, "y ~ 1"))
    assert_same(first["b"], residual_sum(data, "y ~ a") - residual_sum(data, "y ~ a + b"))
    assert_same(second["a"], residual_sum(data, "y ~ b + x") - residual_sum(data, "y ~ a + b + x"))


@pytest.mark.parametrize("ss_type", [2, 3])
def test_without_an_intercept_the_first_factor_carries_the_level(ss_type):
    """As car::Anova under sum coding: the hypothesis is that all its means are zero."""
    data = sample()
    data["signed"] = np.where(data.c == "c0", 1.0, -1.0)
    test = terms(data, "y ~ 0 + a + c", ss_type=ss_type).loc["a"]
    dropped = residual_sum(data, "y ~ 0 + signed") - residual_sum(data, "y ~ 0 + a + c")
    assert_same([test.df, test.sum_sq], [3, dropped])


def test_the_types_agree_in_a_balanced_design():
    data = sample(n=400).groupby(["a", "b", "c"]).head(3)
    assert len(data) == 3 * 24
    for ss_type in (2, 3):
        assert_same(terms(data, "y ~ a*b*c", ss_type=ss_type), terms(data, "y ~ a*b*c", ss_type=1))


@every_vcov
def test_a_slopes_f_is_the_square_of_its_t(vcov):
    slope = coefficients(sample(), "y ~ a + x", vcov=vcov, weights="w").iloc[-1]
    test = terms(sample(), "y ~ a + x", vcov=vcov, weights="w").loc["x"]
    assert_same(test.statistic, (slope.estimate / slope.std_error) ** 2)


@every_type
@with_and_without_gaps
def test_nested_labels_may_repeat_or_not(gaps, ss_type):
    data = sample(gaps)
    unique = data.assign(b=data.b + data.a)
    declared = {"response": "y", "factors": {"a": {}, "b": {"nested_in": "a"}}, "ss_type": ss_type}
    expected = terms(data, "y ~ a/b", ss_type=ss_type)
    assert_same(terms(unique, "y ~ a/b", ss_type=ss_type), expected)
    for rows in (data, unique):
        assert_same(terms(rows, **declared), expected)


def test_a_nested_factor_counts_its_largest_family_for_every_parent():
    parents = np.repeat(np.maximum(np.arange(-99, 41), 0), 2)
    data = sample(n=280).assign(a=parents, b=np.repeat(np.arange(140), 2))
    with pytest.raises(Refusal, match="largest family"):
        terms(data, "y ~ a/b", factors=["a", "b"])


@every_type
@with_and_without_gaps
@pytest.mark.parametrize("formula", ["y ~ a", "y ~ a + b", "y ~ a*b"])
def test_summary_data_answer_as_their_rows(formula, gaps, ss_type):
    data = sample(gaps)
    cells = data.groupby(["a", "b"]).y.agg(n="count", mean="mean", sd="std").reset_index()
    found, expected = (
        analyse("anova", source, formula=formula, ss_type=ss_type)
        for source in (Source(summary=cells.to_dict("records")), data)
    )
    for name in expected:
        pd.testing.assert_frame_equal(found[name], expected[name], rtol=1e-9, atol=0)


@every_type
@pytest.mark.parametrize("formula", ["y ~ a*b", "y ~ a*b + x"])
def test_whole_weights_give_the_sums_of_squares_of_repeated_rows(formula, ss_type):
    data = sample(gaps=True)
    repeated = data.loc[data.index.repeat(data.w)]
    weighted = terms(data, formula, ss_type=ss_type, weights="w")
    assert_same(weighted.sum_sq, terms(repeated, formula, ss_type=ss_type).sum_sq)


@every_vcov
def test_weights_scale_the_rows_and_have_no_unit(vcov):
    data = sample()
    root = np.sqrt(data.w)
    scaled = data.assign(y=data.y * root, one=root, x=data.x * root)
    expected = coefficients(scaled, "y ~ 0 + one + x", vcov=vcov)
    for unit in (1, 1e-20):
        found = coefficients(data.assign(w=data.w * unit), "y ~ x", weights="w", vcov=vcov)
        assert_same(found, expected)


def test_clusters_of_one_row_give_hc1():
    data = sample().assign(g=range(120))
    clustered = coefficients(data, "y ~ a + x", vcov={"cluster": "g"})
    assert_same(clustered, coefficients(data, "y ~ a + x", vcov="HC1"))


def test_an_offset_is_subtracted_from_the_response():
    data = sample()
    assert_same(terms(data, "y ~ a*x + offset(z)"), terms(data, "I(y - z) ~ a*x"))


@every_vcov
@pytest.mark.parametrize("weights", [None, "w"])
class TestRoutesAgree:
    def test_cells_and_rows(self, weights, vcov):
        data = sample()
        dummies = pd.get_dummies(data[["a", "b"]], drop_first=True, dtype=float)
        formula = "y ~ " + " + ".join(dummies)
        by_rows = coefficients(data.join(dummies), formula, weights=weights, vcov=vcov)
        assert_same(coefficients(data, "y ~ a + b", weights=weights, vcov=vcov), by_rows)

    @pytest.mark.parametrize("formula", ["y ~ a*b + x + c:z", "y ~ 0 + x + a*b"])
    def test_through_cells_and_rows(self, monkeypatch, formula, weights, vcov):
        data = sample(gaps=True, n=400)
        by_rows = coefficients(data, formula, weights=weights, vcov=vcov)
        monkeypatch.setattr(reduction, "COLUMNS_SPARED", 0)
        monkeypatch.setattr(reduction, "ROWS_PER_CELL", 0)
        assert_same(coefficients(data, formula, weights=weights, vcov=vcov), by_rows)

    @pytest.mark.parametrize(("gap", "uses_gram"), [(1, True), (1e-5, False), (0, False)])
    def test_one_block_and_many(self, monkeypatch, gap, uses_gram, weights, vcov):
        data = sample()
        data["z"] = data.x + gap * data.z
        whole = coefficients(data, "y ~ a + x + z", weights=weights, vcov=vcov)
        roots, root_of = [], triangle.well_conditioned_root
        monkeypatch.setattr(blocks, "_BLOCK_ROWS", (25, 25))
        monkeypatch.setattr(
            triangle, "well_conditioned_root", lambda g: roots.append(root_of(g)) or roots[-1]
        )
        assert_same(coefficients(data, "y ~ a + x + z", weights=weights, vcov=vcov), whole)
        assert (roots[0] is not None) == uses_gram


@pytest.mark.parametrize("n", [120, 70_000])
@pytest.mark.parametrize(
    "dependent",
    [lambda d: d.x / 3 - d.z / 7, lambda d: d.x / 10 + 1.8e9, lambda d: 0.1, lambda d: 0.0],
    ids=["combination", "shifted", "constant", "zero"],
)
def test_the_later_of_dependent_columns_is_aliased(dependent, n):
    data = pd.DataFrame(np.random.default_rng(2).normal(size=(n, 4)), columns=list("xzuy"))
    answer = analyse("regression", data.assign(s=dependent), formula="y ~ x + z + s + u")
    found = answer["coefficients"].set_index("term")[["estimate", "std_error"]]
    assert codes(answer) == {"aliased"}
    assert found.loc["s"].isna().all()
    assert_same(found.drop("s"), coefficients(data, "y ~ x + z + u"))


@pytest.mark.parametrize(("unit", "origin"), [(1, 0), (1e-30, 0), (1e30, 0), (1, 1e9)])
def test_only_rounding_noise_is_a_perfect_fit(unit, origin):
    data = sample()
    exact = unit * (data.x / 3 + 0.7 * (data.a == "a1")) + origin
    perfect = analyse("regression", data.assign(y=exact), formula="y ~ x + a")
    assert codes(perfect) == {"perfect_fit"}
    assert perfect["coefficients"].p_value.isna().all()
    assert_same(perfect["coefficients"].estimate[1], unit / 3, rtol=1e-7)
    close = analyse("regression", data.assign(y=exact + unit * data.z / 1e6), formula="y ~ x + a")
    assert codes(close) == set()


@pytest.mark.parametrize("unit", [1e-90, 1e90])
def test_extreme_units_give_the_right_answer_or_a_refusal(unit):
    data = sample()
    expected = analyse("regression", data, formula="y ~ x")["coefficients"].statistic
    try:
        found = analyse(
            "regression", data.assign(x=data.x * unit, y=data.y / unit), formula="y ~ x"
        )
    except Refusal as refusal:
        assert refusal.code == "invalid_data"
    else:
        assert_same(found["coefficients"].statistic, expected)


DEGENERATE = {
    "a constant response": (lambda d: d.assign(y=0.1), "y ~ a", "perfect_fit"),
    "a response of zeros": (lambda d: d.assign(y=0.0), "y ~ a + x", "perfect_fit"),
    "a row per cell": (lambda d: d.groupby(["a", "c"]).head(1), "y ~ a*c", "no_residual_df"),
    "fewer rows than columns": (lambda d: d[:2], "y ~ x + z", "no_residual_df"),
    "confounded factors": (lambda d: d.assign(b=d.a), "y ~ a + b", "not_estimable"),
    "a constant group": (lambda d: d.assign(y=d.y * (d.a != "a0")), "y ~ a", "zero_variance"),
    "a group of one": (lambda d: d.assign(a=["lone", *d.a[1:]]), "y ~ a", "single_row"),
    "an empty cell": (lambda d: sample(gaps=True), "y ~ a*b", "empty_cells"),
}


@every_vcov
@pytest.mark.parametrize("name", DEGENERATE)
def test_degenerate_data_answer_with_a_note_for_every_null(name, vcov):
    spoil, formula, code = DEGENERATE[name]
    fields = {"formula": formula, "vcov": vcov}
    assert code in codes(analyse("anova", spoil(sample()), **fields))
    for analysis, table in [("anova", "anova"), ("regression", "coefficients")]:
        answer = analyse(analysis, spoil(sample()), tables=table, **fields)
        p_values = answer[table].query("term != 'Residuals'").p_value
        assert p_values.between(0, 1).all() or codes(answer) - {"few_clusters", "empty_cells"}


def test_an_overall_test_with_too_few_clusters_is_null_with_a_note():
    data = sample().assign(a=np.arange(120) // 5, g=np.arange(120) % 20)
    answer = analyse("regression", data, formula="y ~ factor(a)", vcov={"cluster": "g"})
    assert answer["fit"].statistic.isna().all()
    assert codes(answer) == {"singular_covariance"}


@pytest.mark.parametrize(
    ("spoil", "fields", "code"),
    [
        (lambda d: d[:0], {}, "insufficient_data"),
        (lambda d: d.assign(y=np.nan), {}, "insufficient_data"),
        (lambda d: d.assign(a="same"), {}, "insufficient_data"),
        (lambda d: d.assign(w=0), {"weights": "w"}, "insufficient_data"),
        (lambda d: d.assign(w=-d.w), {"weights": "w"}, "invalid_data"),
        (lambda d: d.assign(g="one"), {"vcov": {"cluster": "g"}}, "insufficient_data"),
        (lambda d: d.assign(x=d.w), {}, "ambiguous_variable"),
        (lambda d: d, {"at": {"q": 1}}, "unknown_column"),
        (lambda d: d, {"factors": {"a": {"reference": "a9"}}}, "unknown_level"),
    ],
)
def test_what_cannot_be_fitted_is_refused(spoil, fields, code):
    with pytest.raises(Refusal) as caught:
        analyse("anova", spoil(sample()), formula="y ~ a + x", **fields)
    assert caught.value.code == code
