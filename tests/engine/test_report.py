import json
import re
from contextlib import suppress
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats

from engine.test_plots import plots_of, run, trial
from estimable.analyses.report import figures
from estimable.core.errors import Refusal

DATA = trial()
QUESTIONS = [
    {"analysis": "anova", "ss_type": 2},
    {"analysis": "regression"},
    {"analysis": "means", "of": "a", "by": "b"},
    {"analysis": "posthoc", "of": "a", "methods": ["tukey", "holm"]},
    {"analysis": "contrasts", "of": "a", "contrasts": [{"name": "c", "weights": [1, -1, 0]}]},
    {"analysis": "diagnostics"},
    {"analysis": "predict"},
]
MODELS = [
    {"formula": "y ~ a * b + x"},
    {"formula": "log(y) ~ a + b", "weights": "x"},
    {"formula": "count ~ a + b + offset(log(x))", "family": "poisson"},
    {"formula": "event ~ a + b + x", "family": "binomial"},
    {"formula": "outcome ~ a + b + x", "family": "multinomial"},
    {"formula": "y ~ a + b + x + (1|id)"},
]


def report(columns=DATA, /, **fields):
    return run("report", columns, **{"plots": False} | fields)


def section(result, analysis):
    return next(own.result for own in result.sections if own.result.analysis == analysis)


def rows(result):
    return {name: table and repr(table.rows()) for name, table in result.tables.items()}


def said(result, text):
    (sentence,) = [own for own in result.summary if text in own]
    return sentence


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model["formula"])
def test_sections_equal_the_direct_answers(model):
    result = report(**model, sections=QUESTIONS)
    for question, found in zip(QUESTIONS, result.sections, strict=True):
        fields = {name: value for name, value in question.items() if name != "analysis"}
        direct = run(question["analysis"], DATA, **model, **fields, plots=False)
        for name, table in direct.tables.items():
            own = found.result.tables[name]
            assert (own is None) == (table is None)
            for key, kind in table.kinds.items() if table else ():
                if kind.cell is float:
                    assert_allclose(own.numbers(key), table.numbers(key), rtol=1e-8, atol=1e-10)
                else:
                    assert own.cells(key) == table.cells(key)


def test_a_failing_section_leaves_the_others():
    result = report(formula="y ~ a", sections=[{"analysis": "means", "of": "typo"}, QUESTIONS[0]])
    assert result.tables["contents"].cells("status") == ["failed", "ok"]
    assert "typo" in result.sections[0].error.detail
    assert [note.code for note in result.notes] == ["section_failed"]
    assert result.sections[1].result.tables["anova"]


def test_each_split_is_a_report_of_its_own_rows():
    result = report(formula="y ~ a", split_by="b")
    for level in "pq":
        own = np.array(DATA["b"]) == level
        alone = report({name: np.array(DATA[name])[own].tolist() for name in "ay"}, formula="y ~ a")
        found = [rows(part.result) for part in result.sections if part.split == level]
        assert found == [rows(part.result) for part in alone.sections]
        assert {f"{level}: {sentence}" for sentence in alone.summary} <= set(result.summary)


def test_one_factor_gets_welch_and_games_howell():
    result, y = report(formula="y ~ a"), np.reshape(DATA["y"], (-1, 3))
    welch = stats.f_oneway(*y.T, equal_var=False)
    assert f"= {welch.statistic:.2f}, p" in said(result, "Welch's F test")
    share = section(result, "anova").tables["anova"].cells("partial_eta_sq")[1]
    assert f"partial η² = {share:.2f}" in said(result, "Welch's F test")
    table, expected = (
        section(result, "posthoc").tables["comparisons"],
        stats.tukey_hsd(*y.T, equal_var=False),
    )
    assert set(table.cells("method")) == {"games_howell"}
    assert table.cells("p_value") == pytest.approx(expected.pvalue[np.triu_indices(3, 1)], abs=1e-8)


def test_a_constant_group_does_not_bring_back_the_pooled_test():
    y = [
        10.0 if level == "a0" else value for level, value in zip(DATA["a"], DATA["y"], strict=True)
    ]
    result = report(DATA | {"y": y}, formula="y ~ a")
    assert "cannot be tested by Welch's F test" in result.summary[0]
    assert said(result, "The Games-Howell test finds")


def test_only_an_unbalanced_factorial_gets_hc3():
    result = report(formula="y ~ a * b")
    direct = run("anova", DATA, formula="y ~ a * b", vcov="HC3").tables["anova"]
    found = section(result, "anova").tables["anova"]
    assert found.numbers("p_value") == pytest.approx(direct.numbers("p_value"), nan_ok=True)
    assert "HC3" in result.summary[0]
    assert "HC3" not in str(report(DATA | {"b": ["p", "q"] * 30}, formula="y ~ a * b").summary)


def test_repeated_measures_get_greenhouse_geisser_and_paired_t_tests():
    y = np.reshape(DATA["y"], (-1, 3)) * [1, 0.7, 0.8]
    result = report(DATA | {"y": y.ravel().tolist()}, response="y", subject="id", within="a")
    (row,) = section(result, "anova").tables["sphericity"].rows()
    assert f"ε = {row['epsilon_gg']:.2f}" in result.summary[0]
    assert figures.p_value(row["p_gg"]) in result.summary[0]
    compared = section(result, "posthoc").tables["comparisons"].rows()
    for found, pair in zip(compared, combinations(y.T, 2), strict=True):
        paired = stats.ttest_rel(*pair)
        expected = paired.statistic, paired.df, min(3 * paired.pvalue, 1)
        assert (found["statistic"], found["df"], found["p_value"]) == pytest.approx(expected)


def test_an_interaction_gets_simple_effects():
    flipped = [-y if b == "q" else y for y, b in zip(DATA["y"], DATA["b"], strict=True)]
    result = report(DATA | {"y": flipped}, formula="y ~ a * b")
    assert "Comparisons of a by b" in [own.title for own in result.sections]
    assert any(sentence.startswith("For b = q, ") for sentence in result.summary)


def test_the_guide_speaks_of_slopes_but_not_of_coded_factors():
    summary = report(formula="y ~ a + x").summary
    assert re.findall(r"The coefficient of (\S+)", " ".join(summary)) == ["x"]


def test_a_mean_is_named_for_its_own_scale():
    assert said(report(formula="log(y) ~ a"), "back-transformed marginal mean of y is")
    assert said(report(formula="event ~ a", family="binomial"), "estimate of P(event = true) is")


def test_summary_data_give_the_same_tests():
    y = np.reshape(DATA["y"], (-1, 3))
    cells = [
        {"a": f"a{i}", "n": 20, "mean": c.mean(), "sd": c.std(ddof=1)} for i, c in enumerate(y.T)
    ]
    found = report(None, data={"summary": cells}, formula="y ~ a", plots=True).summary
    assert len(found) > 3 and set(found) < set(report(formula="y ~ a").summary)


@pytest.mark.parametrize(
    ("f", "df", "df_error"), [(0.2, 2, 9), (4.1, 3, 20), (60, 1, 12), (900, 3, 4000), (3000, 2, 9)]
)
def test_the_partial_eta_squared_interval_inverts_the_noncentral_f(f, df, df_error):
    def limit(share):
        def excess(noncentrality):
            return stats.ncf.cdf(f, df, df_error, noncentrality) - share

        found = optimize.brentq(excess, 1e-9, 100 + 10 * f * df) if excess(1e-9) > 0 else 0
        return found / (found + df + df_error + 1)

    assert figures.partial_eta_sq(f, df, df_error, 0.95).endswith(
        f"CI {limit(0.975):.2f} to {limit(0.025):.2f})"
    )


def test_figures_keep_what_tells_them_apart():
    assert figures.p_value(0.04996) == "p = 0.04996"
    assert figures.with_interval(1000.0213, 1000.0113, 1000.0313, 0.95, "CI") == (
        "1,000.021 (95% CI 1,000.011 to 1,000.031)"
    )


SMALL_MODELS = [
    *MODELS,
    *({"formula": f"y ~ {terms}"} for terms in ["a", "a * b", "a / b", "0 + x", "a * x", "1"]),
    {"formula": "y ~ a", "vcov": {"cluster": "id"}},
    {"formula": "y ~ a", "weights": "x"},
    {"response": "y", "subject": "id", "within": "a"},
    {"response": "y", "factors": ["group"], "subject": "id", "within": "a"},
]


@settings(max_examples=80)
@given(
    st.sampled_from(SMALL_MODELS),
    st.sampled_from([3, 6, 12, 24]),
    st.integers(0, 99),
    st.sampled_from(["plain", "constant", "rounded", "exact", "huge", "tiny"]),
    st.booleans(),
)
def test_any_data_are_answered_or_refused(model, n, seed, kind, guided):
    data = trial(n, seed) | {"group": [f"g{i // 3 % 2}" for i in range(n)]}
    y = np.array(data["y"])
    changed = {"constant": y**0, "rounded": (y / 6).round(), "exact": np.arange(n) % 3 + 1}
    data["y"] = (changed | {"huge": y * 1e90, "tiny": y * 1e-90}).get(kind, y).tolist()
    with suppress(Refusal):
        result = report(
            data,
            **model,
            covariates=["x"] * ("x" in model.get("formula", "")),
            plots=True,
            sections=None if guided else QUESTIONS,
        )
        assert not re.search(r"\b(nan|inf|None)\b", " ".join(result.summary))
        json.dumps(plots_of(result), allow_nan=False)


@pytest.mark.parametrize("model", [{"weights": "k"}, {"formula": "y ~ a + offset(k)"}])
def test_constant_weights_and_offsets_keep_welch(model):
    plain = report(formula="y ~ a")
    found = report(DATA | {"k": [3.0] * 60}, **{"formula": "y ~ a"} | model)
    assert "Welch" in plain.summary[0]
    assert (found.summary[0], found.summary[-1]) == (plain.summary[0], plain.summary[-1])


def test_a_group_of_one_row_keeps_the_classical_test():
    summary = report(DATA | {"a": ["lone", *DATA["a"][1:]]}, formula="y ~ a").summary
    assert "Type III F test" in summary[0] and "Tukey" in " ".join(summary)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"formula": "sqrt(y) ~ a"}, "a0 − a2 in sqrt(y) is"),
        ({"formula": "y ~ a*x"}, "coefficient of x, for a = a0, is"),
        ({"formula": "y ~ a*x", "factors": {"a": {"coding": "sum"}}}, "x, averaged over a, is"),
        ({"formula": "y ~ (a/b)*x"}, "of x, for a = a0 and for the reference level of b, is"),
        (
            {"formula": "y ~ x + x:a:b"},
            "of x, which also holds the effect of an aliased column, is",
        ),
        ({"formula": "sqrt(y) ~ a", "family": "gamma", "link": "log"}, "a0 to a2 in sqrt(y) is"),
        ({"formula": "y ~ x*count"}, "coefficient of x, at count = 0, is"),
        ({"formula": "y ~ a*x"}, f"At x = {np.mean(DATA['x']):.3f}, the difference"),
        ({"formula": "y ~ a + x", "at": {"x": 2}}, "At x = 2.000, the marginal mean"),
    ],
)
def test_a_sentence_says_where_its_figure_holds(fields, words):
    assert words in " ".join(report(**fields).summary)


def test_a_slope_is_not_credited_to_a_group_that_has_none():
    columns = {"arm": list("aabbbccc"), "dose": [0, 0, 1, 2, 4, 1, 2, 4]}
    columns["y"] = [5, 6, 7, 9, 14, 4, 1, -5]
    text = " ".join(run("report", columns, formula="y ~ arm*dose", covariates="dose").summary)
    assert "of dose, which also holds the effect of an aliased column," in text


def test_a_level_without_a_mean_is_named():
    columns = {"arm": list("abc") * 8, "y": [0, 1, 0, 0, 0, 1] * 4}
    text = " ".join(run("report", columns, formula="y ~ arm", family="binomial").summary)
    assert "cannot be estimated for arm = a;" in text


def test_a_slope_under_a_falling_link_names_its_scale():
    def sentence(**link):
        summary = report(formula="y ~ x", family="gamma", **link).summary
        return next(own for own in summary if "coefficient of x" in own)

    assert "falls as the mean rises" in sentence()
    assert "falls as the mean rises" not in sentence(link="log")
