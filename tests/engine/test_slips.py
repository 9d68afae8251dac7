"""Slips in a request or its data that must not pass unnoticed."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from estimable import Refusal, analyse

_RANDOM = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "y": _RANDOM.uniform(2, 9, 56),
        "x": _RANDOM.normal(size=56),
        "k": np.arange(56) // 3 % 2,
        "a": ["u", "v"] * 28,
        "site": np.repeat([f"s{i}" for i in range(14)], 4),
    }
)


def notes(answer):
    return {note.code: note.message for note in answer.result.notes}


def refusal(name, data=DATA, **fields):
    with pytest.raises(Refusal) as raised:
        analyse(name, data, **fields)
    return raised.value


def levels(labels, **options):
    data = DATA.assign(g=np.resize(labels, len(DATA)))
    answer = analyse("describe", data, columns="y", by="g", **options)
    return answer.result.tables["descriptives"].cells("level"), notes(answer)


def test_spellings_of_one_number_merge_with_a_note_unless_both_are_declared():
    ids = ["1.1", "1.2", "1.10"]
    found, said = levels(ids)
    assert found == ["1.1", "1.2"] and "'1.1', '1.10'" in said["merged_levels"]
    assert levels(ids, factors={"g": {"levels": ids}}) == (ids, {})


@pytest.mark.parametrize("slip", ["Clay", "clay.", "ｃｌａｙ"])
def test_a_level_that_is_nearly_another_is_noted(slip):
    assert slip in levels(["clay", "sand", slip])[1]["similar_levels"]


@pytest.mark.parametrize("options", [{}, {"missing": "?"}])
def test_inf_beside_words_is_a_group(options):
    assert levels(["inf", "ctrl", "inf"], **options)[0] == ["ctrl", "inf"]
    data = DATA.assign(g=np.resize(["inf", "ctrl", "inf"], len(DATA)))
    table = analyse("regression", data, formula="y ~ g", **options).result.tables["coefficients"]
    assert table.cells("term") == ["(Intercept)", "g[inf]"]


@pytest.mark.parametrize(
    ("name", "fields", "words"),
    [
        ("t-test", {"response": "y", "group": "a", "factors": "A"}, "Did you mean 'a'"),
        ("describe", {"columns": "y", "by": "a", "factors": "A"}, "Did you mean 'a'"),
        ("anova", {"response": "y", "factors": "a,site"}, "repeat the form field"),
        ("anova", {"formula": "y ~ a", "sstype": 2}, "Did you mean 'ss_type'"),
        ("anova", {"formula": "y ~ a + Error(site)"}, "(1|block/plot)"),
        ("anova", {"formula": "y ~ k + (1|site:k)", "covariates": "k"}, "factor()"),
        ("anova", {"formula": "~ a", "responses": ["", "y"]}, "needs a name"),
        ("anova", {"formula": "y ~ a*x", "at": {"x": 1e200}}, "/at/x"),
        ("posthoc", {"formula": "y ~ a", "of": "a", "confidence": 1e-17}, "/confidence"),
        ("regression", {"formula": "k ~ I(k*x)", "family": "multinomial"}, "is the response"),
    ],
)
def test_a_refusal_shows_the_way(name, fields, words):
    assert words in refusal(name, **fields).detail


def test_a_slope_can_also_group_a_random_term():
    answer = analyse("regression", DATA, formula="y ~ k + (1|site:factor(k))", covariates="k")
    assert answer.result.tables["coefficients"].cells("term") == ["(Intercept)", "k"]


def test_all_stray_texts_are_named_at_once():
    data = DATA.assign(y=["lost", "-", *map(str, DATA.y[2:])])
    assert "'lost', '-'" in refusal("anova", data, formula="y ~ a").detail


def test_a_covariate_outside_the_model_is_noted():
    assert (
        "'x'" in notes(analyse("anova", DATA, formula="y ~ a", covariates="x"))["unused_covariate"]
    )
    assert not notes(analyse("anova", DATA, formula="y ~ a + exp(x)", covariates="x"))


@pytest.mark.parametrize(("response", "shift"), [("y+1", 1), ("1+y", 1), ("y-1", -1)])
def test_a_shifted_log_is_undone_however_it_is_written(response, shift):
    table = analyse("means", DATA, formula=f"log({response}) ~ a", of="a").result.tables["means"]
    assert_allclose(table.mean, np.exp(np.log(DATA.y + shift).groupby(DATA.a).mean()) - shift)


def test_splits_cannot_share_a_label():
    data = DATA.assign(g=["p", "p:q"] * 28, **{"q:y": DATA.x})
    found = refusal("anova", data, formula="~ site", split_by="g", responses=["y", "q:y"])
    assert "'p:q:y'" in found.detail


def test_a_response_without_values_has_no_coefficients():
    y = np.column_stack([DATA.y, np.full(len(DATA), np.nan)])
    answer = analyse("matrix", x=np.ones(len(DATA)), y=y, tables="coefficients")
    assert_allclose(answer.result.tables["coefficients"].estimate, [DATA.y.mean(), np.nan])
    assert "no values" in notes(answer)["not_estimable"]


def report(sections, formula="y ~ a", **fields):
    return analyse("report", DATA, formula=formula, sections=sections, **fields).result


@pytest.mark.parametrize("table", ["anova", "sphericity"])
def test_the_tables_shown_do_not_change_a_reports_sentences(table):
    narrowed = report({"analysis": "anova", "tables": table})
    assert narrowed.summary == report({"analysis": "anova"}).summary
    assert narrowed.sections[0].result.tables["fit"] is None


def test_a_reports_at_leaves_contrasts_of_coefficients_alone():
    section = {"analysis": "contrasts", "contrasts": [{"name": "slope", "weights": {"x": 1}}]}
    assert report(section, "y ~ a + x", at={"x": 0}).sections[0].error is None


def test_a_summary_says_what_it_leaves_to_the_table():
    found = report({"analysis": "means", "of": "a", "by": "site"}, "y ~ a*site")
    assert found.summary[-1] == "The table has 2 more sets of means."


def test_numbered_levels_do_not_read_as_arithmetic():
    assert "(k = 0) − (k = 1)" in report({"analysis": "posthoc", "of": "k"}, "y ~ k").summary[1]
