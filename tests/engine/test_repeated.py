"""Repeated measures keep to the model as it is written, in the tables and in a report."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from estimable import Refusal, analyse

DECLARED = {"response": "y", "subject": "id", "within": "t"}


def visits(times="uv", sizes=(6, 3, 1, 2)):
    rng, count = np.random.default_rng(0), sum(sizes)
    rows = pd.DataFrame(product(range(count), times), columns=["id", "t"])
    rows["site"] = np.array(list("ABCD")).repeat(sizes)[rows.id]
    rows["age"] = rng.normal(50, 10, count)[rows.id]
    noise = 3 * rng.normal(size=count)[rows.id] + rng.normal(size=len(rows))
    return rows.assign(y=noise + 2 * (rows.t == "u"))


def codes(answer):
    return {note.code for note in answer.notes}


@pytest.mark.parametrize(
    "model", [{"formula": "y ~ site + t + (1|id)"}, DECLARED | {"covariates": "age"}]
)
def test_a_term_between_subjects_leaves_the_paired_test_alone(model):
    rows = visits()
    paired = stats.ttest_rel(rows.y[rows.t == "u"], rows.y[rows.t == "v"])
    sections = analyse("report", rows, **model).sections
    assert_allclose(sections[0]["sphericity"].p_gg, paired.pvalue)
    compared = sections[-1]["comparisons"].iloc[0]
    assert_allclose([compared.statistic, compared.df], [paired.statistic, paired.df])


@pytest.mark.parametrize("terms", ["site + t", "age + site*t", "site + age*t", "(site + age)*t"])
@pytest.mark.parametrize("ss_type", [1, 2, 3])
def test_the_classical_f_is_the_mixed_models(terms, ss_type):
    found = analyse("anova", visits("uvw"), formula=f"y ~ {terms} + (1|id)", ss_type=ss_type)
    classical = found["sphericity"].set_index("term")[["statistic", "df", "df_error"]]
    mixed = found["anova"].set_index("term").loc[classical.index, classical.columns]
    assert_allclose(classical.astype(float), mixed.astype(float), rtol=1e-5)


def test_means_of_the_occasions_have_their_own_spread():
    rows = visits("uvw")
    sections = analyse("report", rows, **DECLARED).sections
    means = next(own["means"] for own in sections if "means" in own)
    assert_allclose(means.std_error, rows.groupby("t").y.sem())


@pytest.mark.parametrize(
    ("start", "model"),
    [
        (1, DECLARED),
        (0, DECLARED | {"factors": {"site": {"random": True}}}),
        (0, {"formula": "y ~ t/site + (1|id)"}),
    ],
)
def test_a_report_says_when_it_assumes_sphericity(start, model):
    answer = analyse("report", visits("uvw")[start:], **model)
    assert "sphericity_assumed" in codes(answer.sections[0])
    assert any("assume sphericity" in sentence for sentence in answer.summary)


@pytest.mark.parametrize(
    ("sizes", "cited"),
    [
        ([10] * 12, {"Shapiro", "Forsythe"}),
        ([10, 10, 30, 30] * 50, {"Shapiro", "Forsythe"}),
        ([6, 30] * 12, {"Shapiro"}),
        ([2] * 18, {"Shapiro"}),
        ([1] * 40 + [4] * 20, set()),
    ],
)
def test_small_clusters_shape_the_residuals(sizes, cited):
    rng, subject = np.random.default_rng(0), np.arange(len(sizes)).repeat(sizes)
    y = 3 * rng.normal(size=len(sizes))[subject] + rng.normal(size=len(subject))
    rows = pd.DataFrame({"id": subject, "arm": np.where(subject % 2, "p", "q"), "y": y})
    summary = " ".join(analyse("report", rows, formula="y ~ arm + (1|id)").summary)
    assert {name for name in ("Shapiro", "Forsythe") if name in summary} == cited


def test_a_term_of_several_strata_keeps_its_own_test():
    answer = analyse("anova", visits("uvw"), formula="y ~ t/age + (1|id)")
    assert answer["sphericity"].term.tolist() == ["t"]


def test_two_occasions_need_no_sphericity():
    summary = analyse("report", visits()[1:], formula="y ~ site + t + (1|id)").summary
    assert "sphericity" not in " ".join(summary)


def test_ids_that_restart_are_not_merged_by_terms_alone():
    data = visits(sizes=(4, 4, 4, 4))
    model = DECLARED | {"terms": [["site"], ["t"]]}
    expected = analyse("anova", data, **model)["anova"].p_value
    data["id"] %= 4
    with pytest.raises(Refusal, match=r"ambiguous_variable.*'site'"):
        analyse("anova", data, **model)
    with pytest.raises(Refusal, match="not in `factors`"):
        analyse("anova", data, **DECLARED, factors={"id": {"nested_in": "site"}})
    assert_allclose(analyse("anova", data, **model, factors="site")["anova"].p_value, expected)


def test_terms_cannot_drop_a_random_factor_unasked():
    factors = {"site": {}, "id": {"random": True, "nested_in": "site"}}
    with pytest.raises(Refusal, match="'id' is `random`"):
        analyse("anova", visits(), response="y", factors=factors, terms=[["site"]])
