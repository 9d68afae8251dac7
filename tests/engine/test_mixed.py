"""Mixed models against dense algebra and identities. R's figures are in validation/cases."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from estimable import Refusal, analyse, dataset_of
from estimable.analyses.regression import RegressionRequest
from estimable.core.context import Context
from estimable.models.fitting import fit_request
from estimable.models.mixed import crossproducts, starts
from estimable.models.mixed.criterion import Point, entries, turning
from estimable.models.mixed.optimizer import minimize
from estimable.models.mixed.small_sample import parameter_root

STRUCTURES = [
    "(1|g)",
    "(1|g/h)",
    "(x + z|g)",
    "(1|g) + (1|h) + (1|g:h)",
    "(x|g) + (z|h)",
    "(x||g) + (x||h)",
]


def panel(seed=0, n=90, levels=(16, 5)):
    generator = np.random.default_rng(seed)
    g, h = (generator.integers(count, size=n) for count in levels)
    x, z, error = generator.normal(size=(3, n))
    of_g, of_h = generator.normal(size=(2, levels[0])), generator.normal(size=(2, levels[1]))
    y = 2 * of_g[0, g] + (1 + of_g[1, g]) * x + of_h[0, h] + of_h[1, h] * z + error
    a, w = generator.choice(["p", "q", "r"], n), generator.uniform(0.5, 2, n)
    return pd.DataFrame({"g": g, "h": h, "a": a, "x": x, "z": z, "w": w, "y": y})


def split_plot(block_sd=3.0):
    generator = np.random.default_rng(1)
    rows = pd.DataFrame(product(range(5), "pqr", "uv"), columns=["k", "a", "b"])
    effects = [block_sd * generator.normal(size=5), 2 * generator.normal(size=15)]
    y = effects[0].repeat(6) + effects[1].repeat(2) + generator.normal(size=30)
    return rows.assign(y=y)


def fitted(rows, formula, **fields):
    request = RegressionRequest(formula=formula, **fields)
    with np.errstate(all="ignore"):  # as in every analysis
        return fit_request(request, dataset_of(rows), Context())


def codes(answer):
    return [note.code for note in answer.notes]


def dense_parts(fit, axes):
    """∂V by each parameter, for rows that are scaled by the roots of their weights."""
    model, parts = fit.model, []
    roots = 1 if model.weights is None else np.sqrt(model.weights)
    for placed, own in zip(fit.point.problem.terms, axes, strict=True):
        effects = (placed.term.effects.encode(model.frame) * roots).T @ placed.whitening @ own
        together = placed.term.cells.codes[:, None] == placed.term.cells.codes
        parts.append([together * (effects @ unit @ effects.T) for unit in entries(placed.width)])
    return parts


def assert_matches_dense_algebra(fit, point):
    problem = point.problem
    grouped = dense_parts(fit, [axes for _, axes in point.spectra])
    parts = [part for own in grouped for part in own]
    x, y = problem.products.dense_rows[:, :-1], problem.products.dense_rows[:, -1]
    v = np.eye(len(y))
    for own, (values, _) in zip(grouped, point.spectra, strict=True):
        v += np.tensordot(values, own[: len(values)], 1)
    inverse = np.linalg.inv(v)
    p = inverse - inverse @ x @ np.linalg.solve(x.T @ inverse @ x, x.T @ inverse)
    r, df = p @ y, problem.df
    deviance = np.linalg.slogdet(v)[1] + df * (1 + np.log(2 * np.pi * (y @ r) / df))
    deviance += problem.restricted * np.linalg.slogdet(x.T @ inverse @ x)[1]
    solved = np.array([(p if problem.restricted else inverse) @ part for part in parts])
    moved = np.array([part @ r for part in parts])
    for found, expected in [
        (point.deviance, deviance),
        (point.traces, np.einsum("aii->a", solved)),
        (point.information, np.einsum("aij,bji->ab", solved, solved)),
        (point.of_response[0], moved @ r),
        (point.of_response[1], moved @ p @ moved.T),
    ]:
        assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("estimation", ["reml", "ml"])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_derivatives_match_dense_algebra(structure, estimation):
    fit = fitted(panel(), f"y ~ a + x + {structure}", weights="w", estimation=estimation)
    problem, generator = fit.point.problem, np.random.default_rng(0)
    for missing_rank in (0, 1):
        roots = [generator.normal(size=(t.width, t.width - missing_rank)) for t in problem.terms]
        assert_matches_dense_algebra(fit, Point(problem, [root @ root.T for root in roots]))


@pytest.mark.parametrize("most_pairs", [0, 1e6])
def test_sparse_coupling_matches_dense_algebra(monkeypatch, most_pairs):
    monkeypatch.setattr(crossproducts, "_DENSE_WORK", 0)
    monkeypatch.setattr(crossproducts, "_MOST_PAIRS", most_pairs)
    rows = panel(n=400, levels=(130, 400))
    rows["h"] = (rows["g"] * 2 + rows["h"] % 3) % 210
    fit = fitted(rows, "y ~ x + (x|g) + (1|h)")
    assert not isinstance(fit.point.problem.products.coupling.crossed, np.ndarray)
    assert_matches_dense_algebra(fit, fit.point)


def test_the_hessian_is_the_derivative_of_the_gradient():
    point = fitted(panel(), "y ~ x + (1|g) + (0 + x|g) + (1|h)").point
    gradients = [
        Point(point.problem, [c + s for c, s in zip(point.covariances, step, strict=True)]).gradient
        for step in 1e-4 * np.vstack([np.eye(3), -np.eye(3)])
    ]
    assert_allclose(np.subtract(gradients[:3], gradients[3:]) / 2e-4, point.hessian(), atol=1e-7)


def test_the_parameters_covariance_is_the_inverse_information():
    fit = fitted(panel(), "y ~ x + (x|g) + (z|h)")
    grouped = dense_parts(fit, [np.eye(2)] * 2)
    v = np.eye(90)
    for own, covariance in zip(grouped, fit.point.covariances, strict=True):
        v += np.tensordot(covariance[[0, 1, 0], [0, 1, 1]], own, 1)
    contrasts = np.linalg.qr(fit.design.encode(fit.model.frame).T, mode="complete")[0][:, 2:]
    p = contrasts @ np.linalg.solve(contrasts.T @ v @ contrasts, contrasts.T)
    solved = p @ np.array([*grouped[0], *grouped[1], v])
    root = parameter_root(fit.point, expected=True)
    assert_allclose(root @ root.T, 2 * np.linalg.inv(np.einsum("aij,bji->ab", solved, solved)))
    assert_allclose(turning(np.eye(3)), np.eye(6))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("structure", ["(x + z|g) + (x|h)", "(x||g) + (x||h)"])
def test_no_nearby_covariance_is_better(structure, seed):
    rows = panel(seed, n=60)
    point = fitted(rows.assign(x=rows["x"] + 30 * (seed % 2)), f"y ~ x + {structure}").point
    generator = np.random.default_rng(0)
    for size in np.repeat([1e-3, 1e-1], 10):
        roots = [axes * np.sqrt(values) for values, axes in point.spectra]
        roots = [root + size * generator.normal(size=root.shape) for root in roots]
        assert Point(point.problem, [r @ r.T for r in roots]).deviance > point.deviance - 1e-7


def test_the_better_of_two_optima_is_found():
    generator = np.random.default_rng(3)
    g, x = np.arange(24) % 3, generator.normal(size=24)
    y = x * np.array([-9, 1, 8])[g] + generator.normal(size=24)
    point = fitted(pd.DataFrame({"g": g, "x": x + 100, "y": y}), "y ~ 1 + (x||g)").point
    starts = [[size * np.eye(1)] * 2 for size in (0.0, 1.0, 1e7)]
    optima = [minimize(point.problem, start).deviance for start in starts]
    assert max(optima) > min(optima) + 1
    assert point.deviance == pytest.approx(min(optima), abs=1e-6)


@pytest.mark.parametrize("df_method", ["satterthwaite", "kenward_roger"])
@pytest.mark.parametrize("block_sd", [3, 3e4])
def test_a_split_plot_has_its_classical_tests(df_method, block_sd):
    rows = split_plot(block_sd)
    fixed = analyse("anova", rows, formula="y ~ a*b + k*a", factors="k")["anova"]
    squares = fixed.set_index("term")["mean_sq"]
    found = analyse("anova", rows, formula="y ~ a*b + (1|k/a)", df_method=df_method)["anova"]
    errors = squares[["a:k", "Residuals", "Residuals"]].to_numpy()
    assert_allclose(found["statistic"], squares[["a", "b", "a:b"]] / errors, rtol=1e-5)
    assert_allclose(found["df_error"], [8, 12, 12], rtol=1e-5)


def test_two_repeated_measures_are_a_paired_t_test():
    rows = split_plot().query("a == 'p'")
    paired = analyse("t-test", rows, response="y", group="b", subject="k")["test"]
    found = analyse("anova", rows, response="y", subject="k", within="b")
    assert_allclose(found["anova"]["p_value"], paired["p_value"])
    assert_allclose(found["sphericity"]["p_gg"], paired["p_value"])


@pytest.mark.parametrize("df_method", ["satterthwaite", "kenward_roger"])
def test_tests_ignore_order_coding_units_and_origins(df_method):
    def tests(rows, random, **fields):
        formula = f"y ~ a*x + {random}"
        table = analyse("anova", rows, formula=formula, df_method=df_method, **fields)["anova"]
        return table[["statistic", "df_error"]]

    rows = panel()
    changed = rows.assign(y=rows["y"] * 1e-9, x=rows["x"] * 3600 + 1.7e9, g=-rows["g"])[::-1]
    coded = {"a": {"levels": ["r", "p", "q"], "coding": "helmert"}}
    assert_allclose(
        tests(changed, "(1|h) + (x|g)", factors=coded), tests(rows, "(x|g) + (1|h)"), rtol=1e-5
    )


@pytest.mark.parametrize("df_method", ["satterthwaite", "kenward_roger"])
def test_a_variance_at_zero_leaves_the_linear_model(df_method):
    rows = panel()
    rows["y"] -= rows.groupby("g")["y"].transform("mean")
    found = analyse("regression", rows, formula="y ~ a + (1|g)", df_method=df_method)
    linear, columns = analyse("regression", rows, formula="y ~ a"), ["estimate", "std_error", "df"]
    assert (found["random"]["variance"][0], codes(found)) == (0, ["singular_fit"])
    assert_allclose(found["coefficients"][columns], linear["coefficients"][columns])


def test_kenward_roger_answers_with_very_few_groups():
    for seed in range(12):
        fields = {"formula": "y ~ a + x + z + (1|g) + (1|h)", "df_method": "kenward_roger"}
        found = analyse("regression", panel(seed, n=10, levels=(3, 3)), **fields)["fit"]
        assert 0 < found["p_value"][0] < 1


def test_a_residual_variance_at_zero_is_noted():
    rows = pd.DataFrame({"y": [3, -3, 3, -3, 1, -1], "w": [9, 9, 9, 9, 1, 1], "g": range(6)})
    found = analyse("regression", rows, formula="y ~ 1 + (1|g)", weights="w")
    assert codes(found) == ["singular_fit"]
    assert_allclose(found["random"]["variance"], [rows["y"].var(), 0], atol=1e-4)


def test_a_mean_that_is_not_estimable_has_no_df():
    rows, fields = split_plot().query("a != 'p' or b != 'u'"), {"formula": "y ~ a*b + (1|k)"}
    means = analyse("means", rows, of="a", **fields)["means"]
    assert means["df"].isna().tolist() == [True, False, False]
    methods = {"methods": ["tukey", "dunnett", "scheffe"], "control": "q"}
    pairs = analyse("posthoc", rows, of="a", **methods, **fields)["comparisons"]
    assert (
        pairs["conf_low"].isna().tolist()
        == (pairs[["level_1", "level_2"]] == "p").any(axis=1).tolist()
    )


def test_an_unknown_group_adds_nothing_to_a_prediction():
    new = pd.DataFrame({"x": 1.0, "g": [4, 99, None]})
    for given, known in [(new, [True, False, False]), (new[["x"]], [False] * 3)]:
        found = analyse("predict", panel(), formula="y ~ x + (x|g)", new_data=given)["predictions"]
        assert (found["conditional"] != found["estimate"]).tolist() == known


@pytest.mark.parametrize(
    ("smaller", "larger", "df"),
    [
        ("(x||g)", "(x|g)", 1),
        ("(1|g)", "(0 + a|g)", 5),
        ("(1|g) + (1|g:a)", "(a|g)", 4),
        ("(1|g) + (1|cell)", "(a|g)", 4),
        ("(1|g:a)", "(x|g)", None),
        ("(0 + z|g)", "(x|g)", None),
        ("(1|h)", "(x|g)", None),
    ],
)
def test_random_terms_nest_by_their_span(smaller, larger, df):
    rows = panel().assign(cell=lambda own: own.a + own.g.astype(str))
    found = analyse("compare", rows, formulas=[f"y ~ x + {part}" for part in (smaller, larger)])
    assert found.result.tables["comparison"].cells("df")[1] == df
    assert ("not_nested" in codes(found)) == (df is None)


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("y ~ x + (1|row)", "repeated rows"),
        ("y ~ factor(g) + (1|g)", "from the fixed terms"),
        ("y ~ x + (1|g) + (1|copy)", "groups of its own"),
        ("y ~ x + (1|g) + (x|g)", "intercept only once"),
        ("y ~ a + (a||g)", "(1|g) + (1|g:f)"),
        ("y ~ x + (x + I(2*x)|g)", "redundant slope"),
        ("of_g ~ x + (1|g)", "no residual variance"),
    ],
)
def test_variances_that_the_data_cannot_tell_are_refused(formula, words):
    rows = panel().assign(row=range(90), copy=lambda r: -r["g"], of_g=lambda r: np.sin(r["g"]))
    with pytest.raises(Refusal) as caught:
        analyse("regression", rows, formula=formula)
    assert caught.value.code == "invalid_design"
    assert words in caught.value.detail


def test_a_large_model_is_checked_and_fitted_like_a_small_one():
    rows = panel(n=1500, levels=(260, 220))
    point = fitted(rows, "y ~ x + (1|g) + (1|h)").point
    assert point.gradient @ np.linalg.solve(point.hessian(), point.gradient) < 1e-5
    with pytest.raises(Refusal, match="cannot tell"):
        fitted(rows.assign(copy=-rows["h"]), "y ~ x + (1|g) + (1|h) + (1|copy)")


def test_too_many_crossed_levels_are_pointed_to_moments():
    with pytest.raises(Refusal, match="moments") as caught:
        fitted(panel(n=40_000, levels=(7_000, 7_000)), "y ~ 1 + (1|g) + (1|h)")
    assert caught.value.code == "too_large"


def test_fixed_terms_that_fit_exactly_give_their_estimates():
    x = np.arange(12.0)
    frame = pd.DataFrame({"x": x, "y": 2 + 0.3 * x, "g": list("abc") * 4})
    answer = analyse("regression", frame, formula="y ~ x + (1|g)")
    np.testing.assert_allclose(answer["coefficients"].estimate, [2, 0.3])
    assert answer["coefficients"].p_value.isna().all()
    assert [note.code for note in answer.notes] == ["perfect_fit"]


@pytest.mark.parametrize("of", ["a", ["a", "b"]])
def test_the_order_of_levels_does_not_change_a_test_of_means(of):
    rng = np.random.default_rng(3)
    g = np.arange(9).repeat([1, 2, 1, 9, 12, 8, 2, 14, 1])
    rows = pd.DataFrame({"g": g, "a": np.array(list("pqr"))[g // 3], "b": np.arange(50) % 2})
    rows["y"] = rng.normal(size=9)[g] + rng.normal(size=50)
    fields = {"formula": "y ~ a + b + (1|g)", "factors": ["b"]}
    found = [
        analyse("means", rows, of=of, **fields | {"factors": {"a": {"levels": list(own)}, "b": {}}})
        for own in ("pqr", "qrp", "rpq")
    ]
    df = [own["tests"].df_error[0] for own in found]
    assert_allclose(df, df[0], rtol=1e-6)
    if of == "a":
        assert_allclose(df[0], analyse("anova", rows, **fields)["anova"].df_error[0], rtol=1e-6)


@pytest.mark.parametrize("seed", [126, 409])
def test_many_tiny_groups_hide_no_better_optimum(seed):
    rng = np.random.default_rng(seed)
    g = np.arange(20).repeat([30, 15, 8] + [2] * 8 + [1] * 9)
    x = rng.normal(size=len(g)) + rng.normal(size=20)[g]
    y = rng.normal(size=20)[g] + rng.normal(size=20)[g] * x / 2 + rng.standard_t(4, size=len(g))
    fit = fitted(pd.DataFrame({"y": y, "x": x, "g": g}), "y ~ x + (x|g)")
    with np.errstate(all="ignore"):
        found = [minimize(fit.point.problem, [r @ r.T]) for r in rng.normal(size=(30, 2, 2)) ** 3]
    assert_allclose(fit.point.deviance, min(own.deviance for own in found), atol=1e-6)


def staggered(subjects, spread, slope):
    """Each subject starts on a day of its own, and changes from then on."""
    generator = np.random.default_rng(1)
    g, visit = np.divmod(np.arange(6 * subjects), 6)
    day = visit + (spread * generator.normal(size=subjects)).round()[g]
    y = generator.normal(size=subjects)[g] + slope * visit + generator.normal(size=len(g))
    return pd.DataFrame({"g": g, "day": day, "y": y, "h": generator.permutation(g) // 2})


@pytest.mark.parametrize("slope", [0.3, 1, 2])
@pytest.mark.parametrize(("subjects", "spread"), [(12, 30), (20, 10), (40, 100), (300, 30)])
def test_the_better_optimum_where_slopes_within_and_between_groups_differ(subjects, spread, slope):
    rows = staggered(subjects, spread, slope)
    columns, df = np.c_[np.ones(len(rows)), rows.day, rows.y].reshape(-1, 6, 3), len(rows) - 2

    def criterion(ratio):
        whitened = columns - (1 - (1 + 6 * ratio) ** -0.5) * columns.mean(axis=1, keepdims=True)
        *x, y = np.linalg.qr(whitened.reshape(-1, 3), mode="r").diagonal() ** 2
        scale = df * (1 + np.log(2 * np.pi * y / df))
        return subjects * np.log1p(6 * ratio) + np.log(x).sum() + scale

    best = min(map(criterion, [0, *np.logspace(-3, 6, 900)]))
    assert best - 0.01 < fitted(rows, "y ~ day + (1|g)").deviance < best + 1e-6


@pytest.mark.parametrize("subjects", [30, 450])
def test_the_slope_within_groups_is_found_beside_a_crossed_factor(subjects):
    fit = fitted(staggered(subjects, 30, 2), "y ~ day + (1|g) + (1|h)")
    assert fit.solution.coefficients[1] == pytest.approx(2, abs=0.1)


def test_no_further_start_where_the_slopes_within_leave_the_groups_alike(monkeypatch):
    monkeypatch.setattr(starts, "_DOUBT_PER_LEVEL", -np.inf)
    assert not list(starts.within_starts(fitted(panel(), "y ~ x + (1|g) + (1|h)").point))


def test_a_few_ties_within_groups_are_no_exact_fit():
    """Three scores were taken again, and all rose by 1."""
    y, x = np.random.default_rng(0).integers(1, 6, (2, 30))
    rows = pd.DataFrame({"g": [*range(30), 0, 1, 2], "y": [*y, *y[:3] + 1], "x": [*x, *x[:3] + 1]})
    assert fitted(rows, "y ~ x + (1|g)").covariance.dispersion > 0.1
