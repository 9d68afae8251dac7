"""Variance components and precision: identities, streaming, degenerate data and refusals."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from estimable import Refusal, analyse
from estimable.catalog import CATALOG
from estimable.core import stream
from estimable.core.context import Host
from estimable.core.factor import cross
from estimable.core.source import from_columns
from estimable.frames import dataset_of
from estimable.models.components import cells, estimation, rows, streamed, sums
from estimable.models.components.moments import std_error_of_mean

ALL = ["components", "anova", "expected_mean_squares", "mean", "effects"]
METHODS = ["reml", "ml", "anova", "moments"]
CROSSED, NESTED = "y ~ (1|a) + (1|b) + (1|a:b)", "y ~ (1|a/b/c)"


def sample(n=200, seed=1, a=7, b=5, c=3):
    rng = np.random.default_rng(seed)
    codes = {name: rng.integers(k, size=n) for name, k in {"a": a, "b": b, "c": c}.items()}
    return measured(pd.DataFrame(codes), rng)


def balanced():
    grid = product(range(6), range(5), range(2), range(2))
    return measured(pd.DataFrame(grid, columns=[*"abcd"]), np.random.default_rng(3))


def measured(data, rng):
    y = rng.normal(20, 1, len(data))
    for term in ["a"], ["b"], ["a", "b"], ["a", "b", "c"]:
        y += rng.normal(0, 3 / len(term), len(data))[data.groupby(term).ngroup()]
    return data.assign(y=y, x=rng.normal(size=len(data)))


def components(data, formula, method, **fields):
    fields = {"tables": ALL} | fields
    return analyse("variance-components", data, formula=formula, method=method, **fields)


def codes(answer):
    return {note.code for note in answer.notes}


def assert_same(one, other, tables=ALL, rtol=1e-8):
    for name in tables:
        found, expected = (answer.result.tables[name] for answer in (one, other))
        assert (found is None) == (expected is None)
        for column, kind in found.kinds.items() if found else ():
            if kind.cell is float:
                assert_allclose(found.numbers(column), expected.numbers(column), rtol, atol=1e-9)
            else:
                assert found.cells(column) == expected.cells(column)


def outcome(*arguments, **fields):
    try:
        return components(*arguments, **fields)
    except Refusal as refusal:
        return refusal


@pytest.fixture
def small_pieces(monkeypatch):
    """Makes 200 rows go the way of 100 million."""

    def shrink():
        for module, name, size in [
            (rows, "BLOCK_ROWS", 64),
            (cells, "BLOCK_ROWS", 16),
            (stream, "_SCAN_ROWS", 50),
            (sums, "PART_ROWS", 70),
            (streamed, "HELD_BYTES", 300),
        ]:
            monkeypatch.setattr(module, name, size)
        monkeypatch.setattr(rows, "_LANES", 1)

    return shrink


@pytest.mark.parametrize("formula", [CROSSED, NESTED])
def test_on_balanced_data_the_unbiased_methods_agree(formula):
    by_squares, by_reml, by_moments = (
        components(balanced(), formula, method) for method in ("anova", "reml", "moments")
    )
    assert_same(by_squares, by_reml, ["components", "mean", "effects"], rtol=1e-5)
    assert_same(by_squares, by_moments, ["mean", "effects"])


@pytest.mark.parametrize("method", ["anova", "moments"])
def test_the_estimates_are_exactly_unbiased(method):
    """A quadratic form's expectation under ZZ' is its sum over the columns of Z."""
    data = sample(24, a=3, b=4)
    columns = [data.groupby(term).ngroup() for term in (["a"], ["b"], ["a", "b"])]
    for place, level in enumerate([*columns, data.index]):
        z = pd.get_dummies(np.asarray(level), prefix="z", dtype=float)
        answer = components(
            data.join(z), CROSSED[1:], method, responses=list(z), tables="components"
        )
        found = answer["components"].groupby("source", sort=False).raw_variance.sum()
        assert_allclose(found[:4], np.eye(4)[place], atol=1e-10)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("shift", "scale"), [(2.0**236, 2.0**200), (0, 1e-60)])
def test_origin_unit_and_row_order_do_not_matter(method, shift, scale):
    data = sample().assign(y=lambda d: np.round(d.y * 1024) / 1024)
    moved = data.assign(y=data.y * scale + shift).sample(frac=1, random_state=0)
    plain, found = components(data, CROSSED, method), components(moved, CROSSED, method)
    assert_allclose(found["components"].sd / scale, plain["components"].sd, rtol=1e-6)
    assert_allclose(found["components"].df, plain["components"].df, rtol=1e-6)
    for column in "estimate", "shrunken":
        assert_allclose(found["effects"][column] / scale, plain["effects"][column], atol=1e-6)


def test_a_small_residual_beside_large_components_keeps_its_digits():
    data = sample()
    means = data.groupby(["a", "b"]).y.transform("mean")
    wide = components(data.assign(y=data.y + 1e5 * means), CROSSED, "anova")
    assert_allclose(wide["anova"].sum_sq.iloc[-1], ((data.y - means) ** 2).sum(), rtol=1e-8)


def test_effects_reach_their_limit_as_the_residual_vanishes():
    data = balanced()
    means = data.groupby(["a", "b"]).y.transform("mean")
    near, far = (
        components(data.assign(y=means + size * data.x), CROSSED, "anova") for size in (1e-3, 1e-9)
    )
    assert_allclose(far["effects"].estimate, near["effects"].estimate, atol=2e-3)
    lone = components(data.assign(y=data.y + 1e7 * data.a**2), CROSSED, "anova")["effects"]
    assert_allclose(lone.estimate[:6], lone.shrunken[:6], rtol=1e-7)


@pytest.mark.parametrize(
    ("formula", "ids"),
    [
        (CROSSED, lambda i: i),
        (NESTED, lambda i: i * 1e9 - 0.5),
        ("log(y) ~ (1|b:a) + (1|a:c) + (1|c)", lambda i: f"id{i}"),
        ("y ~ (1|a) + (1|b) + (1|c)", lambda i: i - 3),
    ],
)
def test_parts_blocks_and_kinds_of_id_change_nothing(formula, ids, small_pieces):
    data = sample(a=30, b=8)
    data.loc[::17, "y"], data["a"] = np.nan, data.a.map(ids).mask(data.index % 23 == 0)
    whole = components(data, formula, "moments")
    small_pieces()
    pieces = components(data, formula, "moments")
    assert_same(whole, pieces)
    assert whole.notes == pieces.notes


def test_parts_are_float_arrays_that_can_run_in_any_order_and_anywhere(small_pieces):
    analysis, data = CATALOG["variance-components"], sample()
    request = analysis.request_type(formula=CROSSED, method="moments")

    class Elsewhere(Exception):
        pass

    class Worker(Host):
        def __init__(self, part):
            self.part = part

        def map(self, work, count):
            raise Elsewhere(work(self.part))

    class Queue(Host):
        def map(self, work, count):
            assert count == 3
            found = {}
            for part in reversed(range(count)):
                with pytest.raises(Elsewhere) as done:
                    analysis.run(request, dataset_of(data), Worker(part))
                (found[part],) = done.value.args
                assert found[part].dtype == np.float64
            return [found[part] for part in range(count)]

    small_pieces()
    here, there = (analysis.run(request, dataset_of(data), host) for host in (Host(), Queue()))
    assert here.tables["mean"].rows() == there.tables["mean"].rows()


def test_a_long_nested_design_is_streamed_with_the_same_result(monkeypatch):
    data = sample(a=20)
    in_memory = components(data, NESTED, "anova")
    monkeypatch.setattr(estimation, "STREAMED_ROWS", 0)
    monkeypatch.setattr(estimation, "bind", None)
    assert_same(in_memory, components(data, NESTED, "anova"))


def test_many_nested_levels_need_no_dense_matrix_but_many_crossed_ones_are_refused():
    data = sample(40_000, a=6_000, b=2)
    answer = components(data, "y ~ x + (1|a/b) + (1|c)", "anova", tables="components")
    assert_allclose(answer["components"].variance.iloc[0], 9, rtol=0.7)
    with pytest.raises(Refusal, match=r"too_large.*moments"):
        components(data.assign(b=data.a.to_numpy()[::-1]), "y ~ (1|a) + (1|b)", "anova")


def spoiled(**cells):
    columns = {name: list(values) for name, values in sample().items()}
    for name, changes in cells.items():
        columns[name] = [changes.get(row, cell) for row, cell in enumerate(columns[name])]
    return from_columns(columns, from_file=True)


@pytest.mark.parametrize(
    ("data", "fields"),
    [
        (spoiled(y={70: None, 3: "NA"}, a={160: None}), {}),
        (spoiled(y={70: -999}, a={160: -999}), {"missing": [-999]}),
        (spoiled(y={170: "high", 90: "low"}), {}),
        (spoiled(y={170: np.inf}), {}),
        (spoiled(a={170: np.inf}), {}),
        (spoiled(y={170: "<5", 60: "<7"}), {}),
        (spoiled(y={170: "<5", 60: "<7"}), {"censored": "drop"}),
        (spoiled(y={170: "<5", 60: "<7"}), {"censored": "half_limit"}),
        (spoiled(y={120: None}, a={120: 99}), {}),
        (spoiled(a={i: "NA" if i > 140 else f"k{i % 4}" for i in range(200)}), {}),
        (spoiled(a={i: ["1.1", "1.2", "1.10", "2.1"][i % 4] for i in range(200)}), {}),
        (spoiled(a={150: 9, 180: 8}), {"factors": {"a": {"levels": list(range(7))}}}),
        (spoiled(), {"factors": {"a": {"levels": list(range(9, -1, -1))}}}),
        (spoiled(), {"factors": "q"}),
        (spoiled(y=dict.fromkeys(range(200))), {}),
        (spoiled(a=dict.fromkeys(range(200))), {}),
        (spoiled(a=dict.fromkeys(range(200), 1)), {}),
        (spoiled(y={5: None, 130: 0}), {"formula": "log(y) ~ (1|a/b)"}),
        (spoiled(y={5: None, 130: "?"}), {"split_by": "c"}),
        (from_columns({"y": [], "a": [], "b": []}), {}),
    ],
)
def test_streamed_rows_get_the_notes_and_errors_of_all_others(data, fields, small_pieces):
    fields = {"formula": "y ~ (1|a/b)"} | fields
    bound = outcome(data, method="anova", **fields)
    small_pieces()
    found = outcome(data, method="moments", **fields)
    if isinstance(bound, Refusal):
        assert str(found) == str(bound)
    else:
        assert found.notes == bound.notes
        assert_same(found, bound, ["mean", "effects"])


def test_the_standard_error_for_the_bootstrap_is_that_of_the_table():
    data = sample()
    groups = [cross({name: dataset_of(data).factor(name)}, len(data)) for name in "ab"]
    expected = components(data, "y ~ (1|a) + (1|b)", "moments")["mean"].std_error[0]
    assert std_error_of_mean(data.y.to_numpy(), groups) == pytest.approx(expected, rel=1e-12)
    assert np.isnan(std_error_of_mean(data.y.to_numpy(), groups[:1] * 2))


def test_random_terms_run_by_their_order_of_interaction():
    data = sample()
    late = components(data, "y ~ (1|a:b) + (1|a) + (1|b)", "anova")
    assert_same(late, components(data, CROSSED, "anova"))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("change", "formula", "fields", "code"),
    [
        ({"a": 1}, CROSSED, {}, "insufficient_data"),
        ({"a": range(200)}, "y ~ (1|a)", {}, "invalid_design"),
        ({"a": range(200)}, "y ~ (1|b) + (1|a)", {}, "invalid_design"),
        ({"b": lambda d: d.a + 1}, "y ~ (1|a) + (1|b)", {}, "invalid_design"),
        ({}, "y ~ (1|a:b) + (1|b:a)", {}, "invalid_design"),
        ({}, "y ~ 1", {}, "invalid_request"),
        ({}, "y ~ (x|a)", {}, "unsupported"),
        ({}, "y ~ (1|a)", {"family": "gamma"}, "unsupported"),
        ({}, "y ~ (1|q)", {}, "unknown_column"),
    ],
)
def test_what_cannot_be_estimated_is_refused(method, change, formula, fields, code):
    assert outcome(sample().assign(**change), formula, method, **fields).code == code


@pytest.mark.parametrize(
    ("formula", "method", "fields", "code"),
    [
        ("y ~ c + (1|a)", "anova", {}, "ambiguous_variable"),
        ("y ~ factor(a) + (1|a)", "anova", {}, "invalid_design"),
        ("y ~ 0 + (1|a)", "moments", {}, "invalid_request"),
        ("y ~ offset(x) + (1|a)", "moments", {}, "invalid_request"),
        ("y ~ (1|a)", "moments", {"weights": "y"}, "unsupported"),
        ("y ~ (1|a)", "reml", {"estimation": "ml"}, "invalid_request"),
    ],
)
def test_each_method_refuses_what_it_cannot_do(formula, method, fields, code):
    assert outcome(sample(), formula, method, **fields).code == code


@pytest.mark.parametrize("method", ["anova", "moments"])
def test_no_spread_gives_zeros_and_nulls_with_notes(method):
    constant = components(sample().assign(y=0.1), CROSSED, method)
    assert (constant["components"].variance == 0).all()
    assert constant["components"].percent.isna().all()
    assert "zero_variance" in codes(constant)
    exact = components(sample().assign(y=lambda d: d.a / 10), "y ~ (1|a)", method)
    assert list(exact["components"].percent) == [100, 0, 100]
    assert exact["effects"].estimate.isna().all()
    assert {"zero_variance", "not_estimable"} <= codes(exact)


@pytest.mark.parametrize("method", METHODS)
def test_tiny_designs_are_refused_or_explain_their_nulls(method):
    answered = 0
    for seed in range(30 if method in ("anova", "moments") else 12):
        data = sample(4 + seed % 9, seed, a=3, b=2).assign(y=lambda d: d.y.round() % 3 - 1)
        answer = outcome(data, [CROSSED, NESTED, "y ~ (1|a) + (1|b)"][seed % 3], method)
        if not isinstance(answer, Refusal):
            answered += 1
            table = answer["components"]
            assert (table.variance >= 0).all()
            shown = table[["cv", "percent", *["conf_high"] * (method != "moments")]]
            assert answer.notes or shown.notna().all(axis=None)
    assert answered >= 3


@pytest.mark.parametrize("method", ["anova", "reml"])
def test_precision_is_the_nested_analysis_whatever_the_labels(method):
    data = sample()
    fields = {"response": "y", "nesting": ["a", "b"], "method": method}
    answer = analyse("precision", data.assign(b=data.b + 10 * data.a), **fields)
    assert_same(answer, components(data, "y ~ (1|a/b)", method), ["components"], rtol=1e-6)
    assert answer["precision"].p_value.isna().all()
    # A claim at the lower 95% limit is rejected at just 2.5%.
    claim = {"within_lab_sd": answer["precision"].conf_low[1]}
    tested = analyse("precision", data, claim=claim, **fields)["precision"]
    assert_allclose(tested.p_value, [np.nan, 0.025], rtol=1e-5)


def test_precision_says_when_runs_have_no_replicates():
    data = sample().drop_duplicates(["a", "b"])
    answer = analyse("precision", data, response="y", nesting=["a", "b"])
    assert list(answer["components"].source) == ["a", "Residual", "Total"]
    assert "in_residual" in codes(answer)


def test_each_analyte_has_its_own_claim():
    fields = {"responses": ["y", "x"], "nesting": "a", "claim": {"x": {"repeatability_sd": 1}}}
    table = analyse("precision", sample(), **fields)["precision"]
    assert list(table.p_value.notna()) == [False, False, True, False]


@pytest.mark.parametrize("method", ["anova", "moments"])
def test_levels_that_differ_only_in_case_are_noted(method):
    data = pd.DataFrame({"lot": list("AAaaBB"), "y": [1.0, 2, 5, 7, 3, 4]})
    answer = analyse("variance-components", data, formula="y ~ (1|lot)", method=method)
    assert "similar_levels" in {note.code for note in answer.notes}


def test_the_origin_of_a_timestamp_changes_no_component():
    random, group = np.random.default_rng(1), np.arange(30) % 6
    time = random.normal(size=30) + 1.7e9
    y = random.normal(size=30) + 1e7 * random.normal(size=6)[group]
    far, near = (
        analyse(
            "variance-components",
            pd.DataFrame({"y": y, "x": x, "lot": group}),
            formula="y ~ x + (1|lot)",
            method="anova",
        )["components"].variance
        for x in (time, time - 1.7e9)
    )
    np.testing.assert_allclose(far, near, rtol=1e-7)


@pytest.mark.parametrize("method", ["reml", "anova"])
def test_shrinkage_follows_the_weights(method):
    answer = components(balanced().assign(w=100.0), "y ~ (1|a)", method, weights="w")
    assert_allclose(answer["effects"].shrunken, answer["effects"].estimate, rtol=1e-6)
    assert [note.code for note in answer.notes] == ["unit_weight"]
