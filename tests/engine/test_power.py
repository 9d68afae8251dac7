"""Exact power at its extremes, and simulation against exact power, alpha, anova and posthoc."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from estimable import Refusal, analyse
from estimable.analyses.power_simulation import SimulationRequest, experiment_of, power_simulation
from estimable.core.context import Context, Host
from estimable.core.source import Source
from estimable.inference.power.grouped import Refitted, Stratified
from estimable.inference.power.layout import planned_model

TESTS = [
    {"test": "z"},
    {"test": "paired_t", "alternative": "greater"},
    {"test": "two_sample_t"},
    {"test": "two_sample_t", "sd": [1, 9], "ratio": 0.7},
    {"test": "anova", "groups": 12, "df": 6},
    {"test": "contrast", "weights": [1, 1, -2]},
    {"test": "regression", "predictors": 4, "tested": 2},
]


def solved(**fields):
    return analyse("power", **fields).result.tables["result"].rows()[0]


def powers_of_ten(low, high):
    return st.floats(low, high).map(lambda exponent: 10**exponent)


ALPHAS = powers_of_ten(-300, -0.4) | powers_of_ten(-4, -0.4)
TARGETS = st.floats(0.5, 1 - 1e-9)


@given(st.sampled_from(TESTS), powers_of_ten(-3, 2) | powers_of_ten(2, 99), ALPHAS, TARGETS)
def test_the_solved_size_is_the_smallest_that_reaches(test, effect, alpha, target):
    fields = test | {"effect_size": effect, "alpha": alpha}
    answer = analyse("power", power=target, **fields)
    n = int(answer["result"].n[0])
    assert solved(n=n, **fields)["power"] >= target
    if not answer.notes:
        assert solved(n=n - 1, **fields)["power"] < target


@given(st.sampled_from(TESTS), powers_of_ten(1.2, 13), ALPHAS, TARGETS)
def test_the_solved_effect_has_the_power(test, size, alpha, target):
    fields = test | {"n": int(size), "alpha": alpha}
    effect = solved(power=target, **fields)["effect_size"]
    assert solved(effect_size=effect, **fields)["power"] == pytest.approx(target, rel=1e-9)


@settings(max_examples=60)
@given(
    st.sampled_from(TESTS),
    st.fixed_dictionaries(
        {
            "n": st.integers(0, 9) | st.integers(0, 10**16),
            "power": st.floats(0, 1),
            "effect_size": st.floats(-1e101, 1e101),
            "alpha": st.floats(0, 1),
            "dropout": st.floats(0, 1),
        }
    ),
    st.sampled_from(["n", "power", "effect_size"]),
)
def test_any_request_is_answered_or_refused(test, fields, unknown):
    try:
        row = solved(**test | fields | {unknown: None})
    except Refusal as refusal:
        assert refusal.code == "invalid_request"
    else:
        assert 0 <= row["power"] <= 1 and 2 <= row["n"] <= row["n_enrol"]


def test_welchs_power_can_dip_and_the_first_size_to_reach_is_found():
    fields = {"test": "two_sample_t", "sd": [3, 1], "ratio": 0.05, "effect_size": 1.3}
    curve = analyse("power", n=list(range(21, 101)), **fields)["result"]
    assert (np.diff(curve.power) < 0).any()
    for target in np.linspace(0.3, 0.95, 14):
        assert solved(power=target, **fields)["n"] == curve.n[curve.power >= target].min()


def test_sizes_are_rounded_up_as_written_not_as_floats():
    assert solved(test="z", effect_size=1, n=21, dropout=0.3)["n_enrol"] == 30
    assert solved(test="two_sample_t", effect_size=1, n=50, ratio=1.1)["n_total"] == 105


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"effect_size": 0, "power": 0.8}, "effect is zero"),
        ({"effect_size": 1, "power": 0.8, "alternative": "less"}, "against the `alternative`"),
        ({"effect_size": 1e-9, "power": 0.8}, "more than 1e\\+15"),
        ({"n": 9, "power": 0.05}, "no effect at all"),
        ({"n": 2, "power": 0.8, "alpha": 1e-300}, "no effect below"),
        ({"difference": 1, "n": 9}, "needs `sd`"),
        ({"difference": 1, "sd": [1, 2], "n": 9}, "two values"),
        ({"effect_size": 1, "n": 9, "ratio": 2}, "takes no `ratio`"),
        ({"n": [3, 4], "power": [0.5, 0.6]}, "curve runs along"),
        ({"effect_size": 1, "n": [9] * 1001}, "too_large"),
        ({"test": "regression", "predictors": 8, "n": 9, "effect_size": 1}, "at least 10"),
        ({"test": "anova", "groups": 3, "df": 3, "n": 9, "effect_size": 1}, "`df` must be less"),
        ({"test": "contrast", "weights": [0, 0], "n": 9, "power": 0.8}, "not all zero"),
    ],
)
def test_what_cannot_be_solved_is_refused(fields, words):
    with pytest.raises(Refusal, match=words):
        solved(**{"test": "paired_t"} | fields)


def cells(n, mean, sd=None):
    """Of a 2 × 3 design. An n of 0 leaves a cell out."""
    columns = np.broadcast_to(n, 6).tolist(), np.broadcast_to(mean, 6).tolist()
    levels, sds = product(["a1", "a2"], ["b1", "b2", "b3"]), np.broadcast_to(sd, 6).tolist()
    rows = zip(levels, *columns, sds, strict=True)
    return [{"a": a, "b": b, "n": n, "mean": m, "sd": sd} for (a, b), n, m, sd in rows if n]


def simulated(**fields):
    return analyse("power-simulation", **{"formula": "y ~ a*b"} | fields)


def assert_near(found, expected, replicates):
    expected = np.asarray(expected)
    assert (abs(found - expected) < 4 * np.sqrt(expected * (1 - expected) / replicates)).all()


UNEQUAL, MEANS, SDS = [3, 7, 4, 6, 2, 5], [0, 1, 1.5, 1, 0.5, 3], [1, 2, 1, 0.5, 1, 3]
BLOCKS = {"block": {"count": 4, "sd": 0.4}}
SUBJECTS = {"subject": {"count": 8, "sd": 0.5, "within": "b"}}


def test_simulation_agrees_with_exact_power():
    planned = cells(6, 1e9 + np.array([0, 1, 2, 0, 1, 2]), 1.7)
    found = simulated(cells=planned, posthoc={"of": "b", "method": "lsd"}, replicates=20_000)
    term = solved(test="anova", means=[0, 1, 2], sd=1.7, groups=6, df=2, n=6)
    pair = solved(test="contrast", means=[0, 1, 2] * 2, weights=[1, -1, 0] * 2, sd=1.7, n=6)
    power = found["power"].set_index("term").power
    assert_near(power[["b", "b1 - b2"]], [term["power"], pair["power"]], 20_000)


def test_a_factor_between_subjects_is_tested_on_their_means():
    subjects = {"subject": {"count": 16, "sd": 3, "within": "b"}}
    found = simulated(cells=cells(8, [0, 0, 0, 4, 4, 4], 1), random=subjects, replicates=20_000)
    expected = solved(test="two_sample_t", difference=4, sd=np.sqrt(9 + 1 / 3), n=8)["power"]
    assert_near(found["power"].power[0], expected, 20_000)


@pytest.mark.parametrize(
    "fields",
    [
        {"cells": cells(UNEQUAL, 5, 2), "replicates": 20_000},
        {"cells": cells(150, 0.3), "family": "binomial", "trials": 2, "replicates": 4_000},
        {"cells": cells(40, 6), "family": "poisson", "replicates": 4_000},
        {"cells": cells(4, 5, 0.1), "random": SUBJECTS, "replicates": 20_000},
        {"cells": cells([4, 4, 3] * 2, 5, 0.1), "random": SUBJECTS, "replicates": 150},
    ],
    ids=["normal", "binomial", "poisson", "strata", "refitted"],
)
def test_without_effects_tests_and_families_reject_at_alpha(fields):
    found = simulated(alpha=0.2, posthoc={"of": "a"}, **fields)
    assert_near(found["power"].power, 0.2, fields["replicates"])
    assert not found["power"].untested.any()


def test_tukeys_family_errs_at_alpha():
    found = simulated(cells=cells(4, 0, 1), posthoc={"of": ["a", "b"]}, replicates=20_000)
    assert_near(found["families"].set_index("term").power["any pair"], 0.05, 20_000)


def real_experiment(study, experiment, sample):
    """The data and the model that a user would send."""
    frame = pd.DataFrame([cell.levels | {"n": cell.n} for cell in study.cells])
    if study.random:
        rows = {name: factor.names() for name, factor in experiment.model.frame.factors.items()}
        formula = " + ".join([study.formula, *(f"(1|{label})" for label in study.random)])
        return pd.DataFrame(rows).assign(y=sample), {"formula": formula}
    model = {"formula": study.formula, "family": study.family, "link": study.link}
    if study.family == "gaussian":
        sd = np.sqrt(sample[1] / np.maximum(frame.n - 1, 1))
        return Source(summary=frame.assign(mean=sample[0], sd=sd).to_dict("records")), model
    rows = frame.loc[frame.index.repeat(frame.n)]
    total = np.rint(sample * frame.n).to_numpy()[rows.index]
    return rows.assign(y=(total + rows.groupby(level=0).cumcount()) // rows.n), model


def pairs(method, of="b", **more):
    return {"posthoc": {"of": of, "method": method, **more}}


NORMAL = {"cells": cells(UNEQUAL, MEANS, SDS)}
SPARSE = {"cells": cells(8, [0.1, 0.5, 0.9, 0.05, 0.3, 0.7]), "family": "binomial"}
COUNTS = {"cells": cells(UNEQUAL, [0.2, 1, 2, 0.1, 3, 1]), "family": "poisson"}
BALANCED = {"cells": cells(4, MEANS, 1)}
STUDIES = [
    *(NORMAL | pairs(m) for m in ["lsd", "bonferroni", "sidak", "holm", "fdr", "scheffe"]),
    NORMAL | pairs("dunnett", control="b2", alternative="less"),
    NORMAL | pairs("games_howell", by="a"),
    NORMAL | pairs("games_howell") | {"formula": "y ~ a + b"},
    {"cells": cells([1, 7, 4, 6, 2, 5], MEANS, SDS)} | pairs("games_howell", ["a", "b"]),
    {"cells": cells([0, 7, 4, 6, 2, 5], MEANS, SDS)} | pairs("tukey", ["a", "b"]),
    NORMAL | {"formula": "y ~ 0 + a/b"} | pairs("tukey", by="a"),
    SPARSE | pairs("tukey", ["a", "b"]),
    SPARSE | pairs("dunnett") | {"formula": "y ~ a + b", "link": "probit"},
    COUNTS | pairs("bonferroni", by="a"),
    SPARSE | pairs("holm", by="a") | {"link": "cloglog"},
    BALANCED | {"random": BLOCKS} | pairs("dunnett"),
    BALANCED | {"random": SUBJECTS} | pairs("tukey", by="a"),
    BALANCED | {"random": SUBJECTS} | pairs("tukey", ["a", "b"]),
    BALANCED | {"random": BLOCKS | {"block:a": {"sd": 1}}} | pairs("holm"),
    NORMAL | {"random": BLOCKS} | pairs("dunnett"),
]


@pytest.mark.parametrize("fields", STUDIES)
def test_each_replicate_is_judged_as_anova_and_posthoc_would(fields):
    study = SimulationRequest.model_validate({"formula": "y ~ a*b", "alpha": 0.3} | fields)
    with np.errstate(all="ignore"):
        experiment = experiment_of(study, Context())
        samples = experiment.draw(np.random.default_rng(1), 4)
        verdicts = experiment.judge(samples)
    plan = study.posthoc.model_dump()
    plan["methods"] = plan.pop("method")
    for sample, p_values, differing in zip(samples, *verdicts, strict=True):
        data, model = real_experiment(study, experiment, sample)
        terms = analyse("anova", data, tables="anova", **model).result.tables["anova"]
        shown = ~np.isin(terms.cells("term"), ["(Intercept)", "Residuals"])
        expected = terms.numbers("p_value")[shown]
        assert p_values == pytest.approx(expected, rel=1e-5, abs=1e-5, nan_ok=True)
        found = analyse("posthoc", data, tables="comparisons", **model, **plan)
        p = found.result.tables["comparisons"].numbers("p_value")
        np.testing.assert_array_equal(differing, np.where(np.isnan(p), np.nan, p < 0.3))


@pytest.mark.parametrize(("n", "kind"), [(4, Stratified), ([4, 4, 3] * 2, Refitted)])
def test_subjects_keep_to_one_level_of_the_factors_between_them(n, kind):
    study = SimulationRequest(formula="y ~ a*b", cells=cells(n, 0, 1), random=SUBJECTS)
    with np.errstate(all="ignore"):
        experiment = experiment_of(study, Context())
    rows = pd.DataFrame({name: f.names() for name, f in experiment.model.frame.factors.items()})
    assert isinstance(experiment, kind) and not rows.duplicated().any()
    assert rows.groupby("subject").a.nunique().tolist() == [1] * 8


def test_parts_may_run_in_any_order():
    class Backwards(Host):
        def map(self, work, count):
            self.count = count
            return [work(part) for part in reversed(range(count))][::-1]

    def rows(seed, host=None):
        fields = {"formula": "y ~ a*b", "replicates": 10_000, "seed": seed}
        request = SimulationRequest.model_validate(fields | NORMAL | pairs("dunnett"))
        return power_simulation.run(request, host=host).tables["power"].rows()

    assert rows(1, host := Backwards()) == rows(1) != rows(2)
    assert host.count > 2


def test_replicates_without_a_test_are_counted():
    found = simulated(**COUNTS, **pairs("lsd", by="a"), replicates=2_000)
    table = found["power"].set_index(["by", "term"])
    both_seen = (1 - np.exp(-3 * 0.2)) * (1 - np.exp(-7))
    assert_near(table.untested["a1", "b1 - b2"] / 2_000, 1 - both_seen, 2_000)
    assert "untested_replicates" in [note.code for note in found.notes]


def test_the_careful_fit_agrees_with_the_batch(monkeypatch):
    def table():
        return simulated(**COUNTS, **pairs("tukey"), alpha=0.3, replicates=10)["power"]

    batched = table()
    monkeypatch.setattr("estimable.inference.power.counts._ITERATIONS", 1)
    assert table().equals(batched)


def test_a_pair_that_needs_an_empty_cell_has_no_power():
    found = simulated(cells=cells([0, 3, 3, 3, 3, 3], MEANS, 1), **pairs("tukey"), replicates=50)
    assert found["power"].power.isna().tolist() == [False] * 3 + [True, True, False]
    assert {"not_estimable", "empty_cells"} <= {note.code for note in found.notes}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"cells": cells(1, 0, 1)}, "insufficient_data"),
        ({"cells": cells(3, 0)}, "needs its `sd`"),
        ({"cells": cells(3, 0, 1) * 2}, "same levels"),
        ({"cells": cells(3, 2), "family": "binomial"}, "a probability"),
        ({"formula": "y ~ a*c"}, "unknown_column"),
        ({"formula": "y ~ a"}, "no fixed factor"),
        ({"formula": "y ~ a + log(b)"}, "factors only"),
        ({"formula": "y ~ a*b + (1|block)"}, "needs an entry"),
        ({"formula": "y ~ a*b + (a|block)", "random": BLOCKS}, "slopes"),
        (COUNTS | {"random": BLOCKS}, "unsupported"),
        ({"random": {"block": {"count": 9, "sd": 1}}}, "rows for 7"),
        ({"random": {"block": {"sd": 1}}}, "needs its `count`"),
        ({"random": {"id": {"count": 27, "sd": 1, "within": []}}}, "invalid_design"),
        ({"random": BLOCKS, "cells": cells(10**5, 0, 1), "replicates": 10**6}, "too_large"),
        ({"random": {"": BLOCKS["block"]}}, "invalid_request"),
        (pairs("tukey", "c"), "not a fixed factor"),
        (pairs("dunnett", control="b9"), "unknown_level"),
        (COUNTS | pairs("games_howell"), "unsupported"),
    ],
)
def test_what_cannot_be_simulated_is_refused(fields, words):
    with pytest.raises(Refusal, match=words):
        simulated(**NORMAL | fields)


def test_a_power_below_alpha_is_reached_at_once_even_against_the_alternative():
    answer = analyse("power", test="z", alpha=0.9, alternative="less", effect_size=0.2, power=0.01)
    assert answer["result"].n.tolist() == [2]


@pytest.mark.parametrize(("arms", "sites", "each"), [(2, 4, 6), (3, 6, 8), (4, 5, 7), (3, 4, 5)])
def test_nested_groups_are_shared_evenly_among_arms_and_parents(arms, sites, each):
    subjects = {"count": arms * each, "sd": 1, "within": []}
    study = SimulationRequest(
        formula="y ~ a",
        cells=[{"a": f"a{i}", "n": 60 * each, "mean": 0, "sd": 1} for i in range(arms)],
        random={"site": {"count": sites, "sd": 1}, "site:subject": subjects},
    )
    frame = planned_model(study, Context()).frame
    rows = pd.DataFrame({name: factor.codes for name, factor in frame.factors.items()})
    assert rows.groupby("a").subject.nunique().tolist() == [each] * arms
    assert np.ptp(rows.groupby("site").subject.nunique()) <= 1


def test_cell_means_for_one_term_are_noted():
    def noted(means):
        answer = analyse("power", test="anova", groups=6, df=2, means=means, sd=3, n=5)
        return [note.code for note in answer.notes]

    assert noted([0, 1, 2]) == []
    assert noted([0, 1, 2, 3, 4, 5]) == ["means_as_effects"]


def laid_out(sizes, formula="y ~ a", **random):
    answer = analyse(
        "power-simulation",
        formula=formula,
        cells=[{"a": a, "n": n, "mean": 0, "sd": 1} for a, n in sizes.items()],
        random={label: {"sd": 1} | plan for label, plan in random.items()},
        replicates=2,
        tables=["layout"],
    )
    rows = answer["layout"].pivot(index="row", columns="factor", values="value")
    return rows, [note.message for note in answer.notes if note.code == "uneven_layout"]


@pytest.mark.parametrize(
    ("n", "dropout", "rows_each"),
    [
        (40, True, [5] * 8),
        (7, True, [4, 3]),
        (40, False, [4] * 4 + [3] * 8),
        (36, False, [3] * 12),
        (7, False, [1] * 7),
    ],
)
def test_a_smaller_cell_has_fewer_rows_for_all_or_fewer_groups(n, dropout, rows_each):
    rows, notes = laid_out({"first": 60, "second": n}, subject={"count": 12, "dropout": dropout})
    assert rows[rows.a == "second"].groupby("subject", sort=False).size().tolist() == rows_each
    assert bool(notes) == (n != 36)


@pytest.mark.parametrize("items", [5, 20])
def test_those_who_stay_see_every_item(items):
    sizes = {"first": 12 * items, "second": 8 * items}
    rows, _ = laid_out(sizes, subject={"count": 12, "dropout": True}, item={"count": items})
    second = rows[rows.a == "second"]
    assert pd.crosstab(second.subject, second.item).to_numpy().tolist() == [[1] * items] * 8


def test_every_site_has_a_subject_of_each_arm_if_the_count_allows():
    plans = {"site": {"count": 5}, "site:subject": {"count": 12, "within": []}}
    rows, _ = laid_out({"first": 40, "second": 20}, **plans)
    assert rows.groupby("a").subject.nunique().tolist() == [7, 5]


def test_the_order_of_random_terms_changes_no_layout():
    sizes, plans = {"first": 12, "second": 8}, {"subject": {"count": 12}, "rater": {"count": 4}}
    rows, notes = laid_out(sizes, "y ~ a + (1|subject) + (1|rater)", **plans)
    assert rows.equals(laid_out(sizes, "y ~ a + (1|rater) + (1|subject)", **plans)[0])
    assert any("partly crossed" in note for note in notes)
    assert laid_out({"first": 48, "second": 48}, **plans)[1] == []


@pytest.mark.parametrize("control", ["control", "placebo"])
def test_spare_groups_go_to_the_first_cells_whatever_their_names(control):
    sizes = dict.fromkeys([control, "drug 1", "drug 2"], 60)
    rows, notes = laid_out(sizes, clinic={"count": 8, "within": []})
    assert rows.groupby("a", sort=False).clinic.nunique().tolist() == [3, 3, 2]
    assert "20 to 30 rows" in notes[0]


@pytest.mark.parametrize(
    ("weights", "is_noted"),
    [([0.33, 0.33, -0.67], True), ([1 / 3, 2 / 3, -1], False), ([1, -0.9, 0], False)],
)
def test_weights_that_look_rounded_are_noted(weights, is_noted):
    data = pd.DataFrame({"g": list("abc") * 3, "y": np.arange(9.0) ** 2})
    asked = [{"name": "c", "weights": weights}]
    for answer in (
        analyse("power", test="contrast", means=[9, 9, 8], weights=weights, sd=1, n=10),
        analyse("contrasts", data, formula="y ~ g", of="g", contrasts=asked),
    ):
        assert [note.code for note in answer.notes] == ["rounded_weights"] * is_noted
