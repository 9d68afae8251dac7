"""A small example of each kind of fault that fuzzing has found."""

import pytest


@pytest.fixture
def ask(client):
    def ask(name, columns, **fields):
        reply = client.post(f"/v1/{name}", json={"data": {"columns": columns}, **fields})
        assert reply.status_code == 200, reply.text
        return reply.json()["tables"], {note["code"] for note in reply.json()["notes"]}

    return ask


@pytest.mark.parametrize("vcov", ["HC0", "HC1", "HC3", {"cluster": "a"}])
def test_a_saturated_model_has_no_robust_errors(ask, vcov):
    columns = {"k": [2, 5, 9], "a": list("pqr")}
    tables, notes = ask(
        "regression", columns, formula="k ~ a", family="negative_binomial", vcov=vcov
    )
    assert [row["ratio"] for row in tables["coefficients"]] == pytest.approx([2, 2.5, 4.5])
    assert {row["std_error"] for row in tables["coefficients"]} == {None}
    assert "no_residual_df" in notes


@pytest.mark.parametrize("place", range(6))
def test_a_zero_among_large_counts_is_separated(ask, place):
    y = [450022, 449630, 450717, 450093, 450517]
    columns = {"y": [*y[:place], 0, *y[place:]], "a": list("pppqqq"), "b": list("uvwuvw")}
    assert "separation" in ask("regression", columns, formula="y ~ a*b", family="poisson")[1]


def test_a_mean_that_overflows_is_noted(ask):
    columns, far = {"y": [1, 3, 7, 21], "x": [0, 1, 2, 3]}, {"columns": {"x": [1000]}}
    tables, notes = ask("predict", columns, formula="log(y) ~ x", new_data=far)
    assert tables["predictions"][0]["mean"] is None
    assert "overflow" in notes


def test_a_ratio_that_overflows_is_noted(ask):
    columns = {"y": [1, 3, 7, 21], "x": [0, 1e-6, 2e-6, 3e-6]}
    tables, notes = ask("regression", columns, formula="y ~ x", family="poisson")
    assert tables["coefficients"][1]["ratio"] is None
    assert "overflow" in notes


@pytest.mark.parametrize("unit", [1e-90, 1e90])
def test_satterthwaite_s_df_do_not_depend_on_a_covariate_s_unit(ask, unit):
    def df(unit):
        x = [unit * value for value in (1, 4, 2, 8, 5, 7)]
        columns = {"y": [1, 2.5, 6, 7.5, 3, 5], "x": x, "g": list("ppqqrr")}
        tables, _ = ask("regression", columns, formula="y ~ x + (1|g)")
        return [row["df"] for row in tables["coefficients"]]

    assert df(unit) == pytest.approx(df(1))
