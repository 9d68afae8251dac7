"""compare, select and predict, against the analyses that must agree with them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from estimable import Refusal, analyse
from estimable.analyses.select import SelectRequest
from estimable.core.source import Source
from estimable.frames import dataset_of

every_vcov = pytest.mark.parametrize("vcov", ["classical", "HC3", {"cluster": "g"}], ids=str)


def sample(n=90):
    rng = np.random.default_rng(5)
    sizes = {"a": 3, "b": 2, "g": 25}
    data = pd.DataFrame({f: [f"{f}{i}" for i in rng.integers(k, size=n)] for f, k in sizes.items()})
    data = data.assign(**{name: rng.uniform(1, 3, n) for name in "xzuw"})
    return data.assign(y=data.x * (1 + (data.a == "a1")) + rng.normal(0, 0.5, n))


def codes(answer):
    return {note.code for note in answer.notes}


@pytest.mark.parametrize("direction", ["forward", "both"])
@pytest.mark.parametrize("criterion", ["p", "aic"])
def test_a_term_that_others_span_never_enters(direction, criterion):
    fields = {"formula": "y ~ x + z + u + g", "direction": direction, "criterion": criterion}
    for seed in range(5):
        data, rng = sample(), np.random.default_rng(seed)
        z, u, effect = (row[pd.factorize(data.g)[0]] for row in rng.normal(size=(3, 25)))
        data = data.assign(z=z, u=u, y=data.y + 9 * effect)
        steps = analyse("select", data, **fields)["steps"]
        after = steps.term[steps.term.tolist().index("g") + 1 :][steps.action == "add"]
        assert set(after) <= {"x"}


def test_a_term_that_cannot_be_tested_is_named():
    data = sample()
    data.loc[0, "a"] = "alone"
    chosen = analyse("select", data, formula="y ~ a + x", direction="forward", vcov="HC3")
    assert ["'a'" in n.message for n in chosen.notes if n.code == "untested_terms"] == [True]
    compared = analyse("compare", data, formulas=["y ~ x", "y ~ x + a"], vcov="HC3")
    assert "singular_covariance" in codes(compared)


def comparison(data, *formulas, **fields):
    return analyse("compare", data, formulas=formulas, **fields)["comparison"]


@every_vcov
def test_comparing_two_models_tests_the_term_between_them(vcov):
    fields = {"vcov": vcov, "weights": "w"}
    terms = analyse("anova", sample(), formula="y ~ x + z + a", ss_type=2, **fields)["anova"]
    found = comparison(sample(), "y ~ I(x + z) + I(x - z)", "y ~ a + x + z", **fields)
    assert found.p_value[1] == pytest.approx(terms.p_value[2])


def test_summary_data_compare_as_their_rows_do():
    data, formulas = sample(), ["y ~ 1", "y ~ 0 + a", "y ~ a + b", "y ~ a:b"]
    cells = data.groupby(["a", "b"]).y.agg(n="size", mean="mean", sd="std").reset_index()
    found = comparison(Source(summary=cells.to_dict("records")), *formulas)
    columns = ["statistic", "p_value", "aic"]
    assert_allclose(found[columns], comparison(data, *formulas)[columns])


@pytest.mark.parametrize(
    ("formulas", "note"),
    [
        (["y ~ x", "y ~ z + u"], "not_nested"),
        (["y ~ x + z", "y ~ x"], "not_nested"),
        (["y ~ x + offset(u)", "y ~ x + z"], "not_nested"),
        (["y ~ `x:z`", "y ~ x*z"], "not_nested"),
        (["y ~ x + z", "y ~ I(x + z) + z"], "same_model"),
        (["exact ~ x", "exact ~ x + z"], "perfect_fit"),
    ],
)
def test_a_comparison_without_a_test_says_why(formulas, note):
    data = sample().assign(**{"x:z": lambda d: d.u, "exact": lambda d: d.x / 3})
    answer = analyse("compare", data, formulas=formulas)
    assert answer["comparison"].p_value.isna().all()
    assert note in codes(answer)


@every_vcov
@pytest.mark.parametrize("direction", ["backward", "forward", "both"])
def test_each_step_is_the_comparison_of_its_two_models(direction, vcov):
    data, fields = sample(), {"vcov": vcov, "weights": "w"}
    answer = analyse("select", data, formula="y ~ x*a*b + z + u", direction=direction, **fields)
    steps = answer["steps"]
    assert len(steps) > 2
    for step in steps[1:].itertuples():
        pair = [steps.formula[step.step - 1], step.formula][:: 1 if step.action == "add" else -1]
        assert step.p_value == pytest.approx(
            comparison(data, *pair, **fields).p_value[1], abs=0, rel=1e-7
        )
    final = analyse("regression", data, formula=step.formula, **fields)["coefficients"]
    assert_allclose(answer["coefficients"].statistic, final.statistic)


@pytest.mark.parametrize("criterion", ["p", "aic"])
def test_an_aliased_term_leaves_first_and_is_noted(criterion):
    data = sample().assign(total=lambda d: d.x + d.z)
    answer = analyse("select", data, formula="y ~ x + z + total + a", criterion=criterion)
    assert answer["steps"].term[1] in ("total", "x", "z")
    assert answer["steps"].deviance[1] == pytest.approx(answer["steps"].deviance[0])
    assert "aliased" in codes(answer)


@pytest.mark.parametrize("criterion", ["p", "aic"])
def test_selection_stops_at_a_perfect_fit(criterion):
    data = sample().assign(y=lambda d: 0.3 * d.z + 0.1)
    answer = analyse("select", data, formula="y ~ x + z + u", direction="both", criterion=criterion)
    assert answer["steps"].formula.tolist() == ["y ~ 1", "y ~ z"]
    assert "perfect_fit" in codes(answer)


def test_a_main_effect_stays_while_its_interaction_does():
    data = sample().assign(y=lambda d: d.y / 100 + d.z * d.u)
    assert len(analyse("select", data, formula="y ~ z*u")["steps"]) == 1


@every_vcov
def test_predictions_are_the_means_of_their_cells(vcov):
    model = {"formula": "log(w) ~ a*x", "vcov": vcov}
    new = pd.DataFrame({"a": ["a0", "a1", "a2"], "x": 2.0})
    found = analyse("predict", sample(), new_data=new, **model)["predictions"]
    means = analyse("means", sample(), of="a", at={"x": 2}, **model)["means"]
    columns = ["estimate", "std_error", "df", "mean", "mean_low"]
    assert_allclose(found[columns], means[columns])


def test_new_rows_keep_their_numbers_and_notes_say_whose_were_dropped():
    new = pd.DataFrame({"x": [2, None, 40]})
    answer = analyse("predict", sample(), formula="y ~ x", new_data=new)
    assert answer["predictions"].row.tolist() == [1, 3]
    assert [note.code for note in answer.notes] == ["rows_dropped", "extrapolation"]
    assert "new_data" in answer.notes[0].message


def test_a_child_under_another_parent_is_not_estimable():
    data = sample().assign(line=lambda d: d.a + d.b)
    new = pd.DataFrame({"a": ["a0", "a0"], "line": ["a0b1", "a1b1"]})
    answer = analyse("predict", data, formula="y ~ a/line", new_data=new)
    assert_allclose(answer["predictions"].estimate, [data.y[data.line == "a0b1"].mean(), np.nan])
    assert "not_estimable" in codes(answer)


def test_each_split_predicts_its_own_new_rows_if_it_has_any():
    data, new = sample(), pd.DataFrame({"a": ["a2", "a0", "a2"]})
    answer = analyse("predict", data, formula="y ~ 1", split_by="a", new_data=new)
    found = answer["predictions"].sort_values("row")
    assert_allclose(found.estimate, data.groupby("a").y.mean()[new.a])
    assert set(answer["splits"].status) == {"ok"}
    assert [(note.code, note.split) for note in answer.notes] == [("no_new_rows", "a1")]


def test_new_rows_go_to_splits_that_only_their_spelling_tells_apart():
    data = pd.DataFrame({"lot": ["1.1", "1.1", "1.10", "1.10"], "y": [1, 3, 11, 13]})
    fields = {
        "formula": "y ~ 1",
        "split_by": "lot",
        "factors": {"lot": {"levels": data.lot[1:3].tolist()}},
    }
    answer = analyse(
        "predict", data, **fields, new_data=pd.DataFrame({"lot": ["1.10", "1.1", "2"]})
    )
    found = answer["predictions"].sort_values("row")
    assert list(found.split) == ["1.10", "1.1"]
    assert_allclose(found.estimate, [12, 2])
    (note,) = answer.notes
    assert note.code == "no_split" and "1 of 3" in note.message
    with pytest.raises(Refusal, match="'lot' was read as numbers"):
        analyse("predict", data, **fields, new_data=pd.DataFrame({"lot": [1.10]}))


def test_a_new_row_gets_the_random_effect_of_the_id_that_it_spells():
    lots = ["1.1", "1.9", "1.10"]
    data = pd.DataFrame({"lot": lots * 2, "y": [1, 11, 21, 2, 12, 22]})
    fields = {"formula": "y ~ 1 + (1|lot)", "factors": {"lot": {"levels": lots}}}
    own = analyse("predict", data, **fields)["predictions"].conditional
    new = analyse("predict", data, **fields, new_data=data[["lot"]][2:3])["predictions"].conditional
    assert own[2] > 20 and new[0] == pytest.approx(own[2])


@pytest.mark.parametrize(("fitted", "absent"), [("1.1", "1.10"), ("1.10", "1.1")])
def test_an_id_without_fitted_rows_is_not_taken_for_its_twin(fitted, absent):
    data = pd.DataFrame({"lot": [fitted, "1.9"] * 2, "y": [1, 11, 2, 12]})
    fields = {"factors": {"lot": {"levels": ["1.1", "1.9", "1.10"]}}}

    def predicted(formula, lot):
        new = pd.DataFrame({"lot": [lot]})
        return analyse("predict", data, formula=formula, new_data=new, **fields)["predictions"]

    assert predicted("y ~ 1 + (1|lot)", fitted).conditional[0] < 2
    assert predicted("y ~ 1 + (1|lot)", absent).conditional[0] == pytest.approx(6.5)
    assert predicted("y ~ lot", fitted).estimate[0] == pytest.approx(1.5)
    with pytest.raises(Refusal, match=f"level '{absent}'"):
        predicted("y ~ lot", absent)


@pytest.mark.parametrize("formula", ["y ~ lot", "y ~ 1 + (1|lot)"])
def test_new_rows_that_count_on_past_the_fitted_ids_are_refused(formula):
    data = pd.DataFrame({"lot": ["1.1", "1.9"] * 2, "y": [1, 11, 2, 12]})
    new = pd.DataFrame({"lot": ["1.1", "1.9", "1.10"]})
    with pytest.raises(Refusal, match="may be two ids"):
        analyse("predict", data, formula=formula, factors="lot", new_data=new)


def test_a_report_notes_new_rows_of_no_split():
    section = {"analysis": "predict", "new_data": {"columns": {"a": ["a0", "a9"]}}}
    answer = analyse("report", sample(), formula="y ~ 1", split_by="a", sections=section)
    assert [note.code for note in answer.notes] == ["no_split"]


@pytest.mark.parametrize("split_by", [["a"], ["a", "b"]])
def test_new_rows_of_no_split_are_named_once(split_by):
    new = pd.DataFrame({"a": ["a0", "a9", "a1", None, "a2", "a9"]})
    answer = analyse("predict", sample(), formula="y ~ 1", split_by=split_by, new_data=new)
    assert set(answer["predictions"].row) == {1, 3, 5}
    (note,) = answer.notes
    assert (note.code, note.split) == ("no_split", None)
    assert all(words in note.message for words in ["3 of 6", "row 2", "'a9'", "missing"])


@pytest.mark.parametrize(
    ("name", "fields", "code"),
    [
        ("compare", {"formulas": ["y ~ x", "log(w) ~ x + z"]}, "invalid_request"),
        ("select", {"formula": "y ~ 0 + x + z"}, "unsupported"),
        ("select", {"formula": "y ~ a:x + b:x"}, "invalid_design"),
        ("select", {"formula": "y ~ x", "direction": "both", "p_enter": 0.5}, "invalid_request"),
        ("predict", {"formula": "y ~ a", "new_data": {"columns": {"a": ["q"]}}}, "unknown_level"),
        ("predict", {"formula": "y ~ log(x)", "new_data": {"columns": {"x": [0]}}}, "invalid_data"),
    ],
)
def test_refusals(name, fields, code):
    with pytest.raises(Refusal) as refusal:
        analyse(name, sample(), **fields)
    assert refusal.value.code == code


def test_selection_under_any_link_is_costed_as_refits():
    data, formula = dataset_of(sample()), "y ~ a + b + x + z"
    gaussian = SelectRequest(formula=formula, link="log").cost(data)
    assert gaussian == SelectRequest(formula=formula, link="log", family="gamma").cost(data)


def test_requests_that_differ_in_a_factors_options_share_no_design():
    def slope(data, **options):
        table = analyse("regression", data, formula="y ~ a", factors={"a": options})["coefficients"]
        return table.term[1], round(table.estimate[1], 9)

    data = pd.DataFrame({"a": list("ppqqrr"), "y": [0, 2, 2, 4, 6, 8]})
    assert slope(data, reference="p") == ("a[q]", 2)
    assert slope(data, reference="q") == ("a[p]", -2)
    assert slope(data, coding="sum") == ("a[p]", round(-8 / 3, 9))
    # The same scores fall on other levels, as the unused one comes first or last.
    options = {"coding": "polynomial", "scores": [0, 1, 3, 4]}
    first, last = (data.assign(a=pd.Categorical(data.a, list(own))) for own in ("opqr", "pqrs"))
    for own, scores in (first, [1, 3, 4]), (last, [0, 1, 3]):
        assert slope(own, **options) == slope(data, coding="polynomial", scores=scores)
    assert slope(first, **options) != slope(last, **options)


@pytest.mark.parametrize("criterion", ["aic", "bic"])
@pytest.mark.parametrize("family", ["gaussian", "gamma", "inverse_gaussian"])
def test_the_units_of_precision_weights_choose_no_term(family, criterion):
    data = sample().assign(y=lambda d: d.y + 1, w=lambda d: d.w / d.w.mean())
    fields = {"family": family, "link": "log", "weights": "w", "criterion": criterion}
    answers = [
        analyse("select", data.assign(w=data.w * unit), formula="y ~ a + x + z + u + b", **fields)
        for unit in (1, 1e-3, 1e3)
    ]
    assert len({tuple(answer["steps"].formula) for answer in answers}) == 1
    assert (np.diff(answers[0]["steps"].aic) < 0).all() or criterion == "bic"
    noted = ["weighted_likelihood" in codes(answer) for answer in answers]
    assert noted == [False, family != "gaussian", family != "gaussian"]


def test_a_table_of_outcomes_has_the_criteria_of_its_rows():
    rows, fields = sample(), {"formulas": ["a ~ 1", "a ~ b"], "family": "multinomial"}
    table = rows.groupby(["a", "b"]).size().reset_index(name="count")
    of_table = analyse("compare", table, weights="count", **fields)["comparison"]
    of_rows = analyse("compare", rows, **fields)["comparison"]
    assert_allclose(of_table[["aic", "bic"]], of_rows[["aic", "bic"]], rtol=1e-12)
    shares = analyse("compare", rows.assign(w=1 / len(rows)), weights="w", **fields)["comparison"]
    assert_allclose(shares.bic - shares.deviance, of_rows.bic - of_rows.deviance)
