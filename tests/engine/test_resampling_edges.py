"""Degenerate data and refusals, for resampling and structured interactions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from engine.test_resampling import DATA, ROLES, codes
from estimable import Refusal, analyse, dataset_of
from estimable.core.source import Source


def groups(*samples):
    return pd.DataFrame(
        [(f"g{i}", y) for i, own in enumerate(samples) for y in own], columns=["g", "y"]
    )


@pytest.mark.parametrize(
    ("sample", "code"),
    [([3.0], "no_residual_df"), ([0.1] * 5, "zero_variance"), ([3.0, 4.0], "unbounded_interval")],
)
def test_a_group_that_cannot_tell_its_variance_has_no_interval(sample, code):
    answer = analyse("bootstrap", groups(sample, DATA.y[:9]), formula="y ~ g", of="g")
    assert answer["bootstrap"].conf_low.isna().tolist()[:2] == [True, False]
    assert code in codes(answer)


DEGENERATE = {
    "constant": DATA.assign(y=0.3, k=2),
    "zeros": DATA.assign(y=0.0, k=0),
    "exact": DATA.assign(y=2 * DATA.x),
    "one event": DATA.assign(y=np.eye(60)[0], k=np.eye(60)[0]),
    "empty cell": DATA[(DATA.a != "p") | (DATA.b != "u")],
    "few": DATA[:7],
    "huge": DATA.assign(y=DATA.y * 1e90, k=DATA.k * 1e20),
    "tiny": DATA.assign(y=DATA.y * 1e-90),
}
REQUESTS = [
    *(
        ("bootstrap", {"replicates": count, "interval": interval} | model)
        for count, interval in [(1, "basic"), (3, "studentized")]
        for model in [
            {"formula": "y ~ a * b + x", "of": "a"},
            {"formula": "y ~ x", "clusters": ["herd", "judge"]},
            {"formula": "k ~ b", "family": "poisson", "scheme": "parametric"},
            {"formula": "k ~ b", "family": "quasipoisson"},
            {"formula": "y ~ x + (1|herd)"},
            {"formula": "y ~ x + (1|herd)", "scheme": "model"},
        ]
    ),
    ("bootstrap", {"formula": "y ~ a * b", "scheme": "case", "interval": "bca", "replicates": 9}),
    ("permutation", {"formula": "y ~ a * b + x", "within": "herd", "replicates": 9}),
    ("nonadditivity", {"response": "y", "rows": "a", "columns": "judge", "replicates": 9}),
    ("robust-design", {"response": "y", "factors": ROLES, "goal": 1}),
]


@pytest.mark.parametrize("kind", DEGENERATE)
def test_degenerate_data_are_refused_or_every_null_has_a_note(kind):
    data, answers = dataset_of(DEGENERATE[kind]), 0
    for name, fields in REQUESTS:
        try:
            answer = analyse(name, data, **fields)
        except Refusal:
            continue
        answers += 1
        numbers = next(iter(answer.values())).select_dtypes("number")
        assert answer.notes or np.isfinite(numbers.to_numpy(float)).all(), fields
    assert answers


ONE_EACH = DATA.drop_duplicates(["a", "b"])
SUMMARY = Source(summary=[{"a": a, "n": 4, "mean": 1, "sd": 1} for a in "pq"])
TABLE = {"response": "y", "rows": "a", "columns": "b"}


@pytest.mark.parametrize(
    ("name", "data", "fields", "code", "word"),
    [
        (
            "bootstrap",
            ONE_EACH,
            {"formula": "y ~ a*b", "scheme": "residual"},
            "invalid_design",
            "saturated",
        ),
        ("bootstrap", DATA, {"scheme": "cluster"}, "invalid_request", "clusters"),
        ("bootstrap", DATA, {"clusters": "hard"}, "unknown_column", "herd"),
        ("bootstrap", DATA.assign(pen=1), {"clusters": "pen"}, "insufficient_data", "pen"),
        ("bootstrap", DATA, {"by": "b"}, "invalid_request", "of"),
        ("bootstrap", DATA, {"family": "gamma", "scheme": "wild"}, "unsupported", "case"),
        (
            "bootstrap",
            DATA,
            {"family": "quasipoisson", "scheme": "parametric"},
            "unsupported",
            "quasi",
        ),
        (
            "bootstrap",
            DATA,
            {"formula": "y ~ (1|pen)", "scheme": "residual"},
            "unsupported",
            "model",
        ),
        (
            "bootstrap",
            DATA,
            {"formula": "y ~ pen", "of": "pen", "replicates": 10**6},
            "too_large",
            "replicates",
        ),
        ("bootstrap", SUMMARY, {}, "unsupported", "summary"),
        ("permutation", SUMMARY, {}, "unsupported", "summary"),
        ("permutation", DATA, {"formula": "y ~ a + (1|pen)"}, "unsupported", "linear"),
        ("permutation", DATA, {"vcov": "HC3"}, "unsupported", "vcov"),
        ("permutation", DATA, {"formula": "y ~ 1"}, "invalid_design", "term"),
        ("permutation", DATA, {"formula": "y ~ herd"}, "ambiguous_variable", "herd"),
        ("permutation", DATA, {"within": "x"}, "invalid_design", "within"),
        ("nonadditivity", DEGENERATE["empty cell"], TABLE, "invalid_design", "p:u"),
        ("nonadditivity", DATA.assign(b="u"), TABLE, "insufficient_data", "'b'"),
        ("nonadditivity", DATA, TABLE | {"columns": "a"}, "invalid_request", "different"),
        ("robust-design", DATA, {"goal": 1, "factors": ["a"]}, "invalid_request", "role"),
        ("robust-design", DATA, {"goal": 1, "factors": ROLES}, "invalid_request", "'b'"),
    ],
)
def test_refusals(name, data, fields, code, word):
    with pytest.raises(Refusal) as refusal:
        analyse(name, data, **({} if "rows" in fields else {"formula": "y ~ a"}) | fields)
    assert refusal.value.code == code
    assert word in refusal.value.detail


def test_permutations_count_ties_and_cannot_test_the_strata():
    answer = analyse("permutation", DATA.assign(y=DATA.y + 1e9), formula="y ~ a", within="a")
    assert answer["permutation"].p_value[0] == 1
    assert codes(answer) == {"not_permuted"}
    apart = analyse("permutation", groups([1, 2, 3], [101, 102, 103]), formula="y ~ g")
    assert apart["permutation"].p_value[0] == pytest.approx(2 / 20, abs=0.012)


def two_way(cells):
    rows, columns = np.indices(np.shape(cells)).reshape(2, -1)
    return pd.DataFrame({"a": rows, "b": columns, "y": np.ravel(cells)})


def test_exact_tables_have_no_tests_of_rounding_noise():
    u, v = np.array([0.1, 0.7, 0.3, 1.9]), np.array([1.1, 0.2, 2.3, 0.6, 0.9])
    additive = analyse("nonadditivity", two_way(1e6 + u[:, None] + v), **TABLE)
    assert (additive["tukey"].estimate[0], additive["bilinear"].sum_sq.sum()) == (0, 0)
    assert additive["bilinear"].p_value.isna().all()
    product = analyse("nonadditivity", two_way(np.outer(u, v)), **TABLE)
    assert product["tukey"].estimate[0] == pytest.approx(1 / u.mean() / v.mean())
    assert_allclose(product["bilinear"].p_value, [0.001, np.nan, np.nan])
    assert product["tukey"].p_value.isna().all()
    assert codes(additive) == codes(product) == {"perfect_fit"}


def test_components_only_limit_the_rows_and_summaries_serve():
    frame = two_way(np.random.default_rng(0).normal(size=(6, 5)))
    whole = analyse("nonadditivity", frame, **TABLE)["bilinear"]
    cells = frame.rename(columns={"y": "mean"}).assign(n=3, sd=1).to_dict("records")
    first = analyse("nonadditivity", Source(summary=cells), components=2, **TABLE)["bilinear"]
    pd.testing.assert_frame_equal(first, whole[:2])


def test_a_setting_with_an_unknown_cell_has_no_rank_and_equal_ones_share_theirs():
    cells = two_way([[5, 0.3], [0.1 + 0.2, 7], [9, np.nan], [0.1, 8]])
    answer = analyse("robust-design", cells, response="y", factors=ROLES, goal="maximize")
    assert_allclose(answer["settings"]["rank"].astype(float), [1, 1, np.nan, 3])
    assert answer["best_by_noise"].level.tolist() == ["2", "3"]
    assert "not_estimable" in codes(answer)


@pytest.mark.parametrize(
    "model", [{"formula": "y ~ t", "clusters": "g"}, {"formula": "y ~ t + (1|g)"}]
)
@pytest.mark.parametrize("treated", [1, 2])
def test_one_cluster_cannot_show_its_own_spread(model, treated):
    rng, g = np.random.default_rng(0), np.arange(25).repeat(4)
    y = rng.normal(size=25)[g] + rng.normal(size=100)
    data = pd.DataFrame({"g": g, "t": np.where(g < treated, "treated", "control"), "y": y})
    answer = analyse("bootstrap", data, **model, replicates=99)
    assert answer["bootstrap"].std_error.isna().tolist() == [False, treated == 1]
    assert ("single_cluster" in codes(answer)) == (treated == 1)


@pytest.mark.parametrize("scheme", ["parametric", "model"])
def test_new_random_slopes_do_not_depend_on_the_covariate_s_origin(scheme):
    fields = {"formula": "y ~ b + x + (x|herd)", "scheme": scheme, "replicates": 9}
    plain, dated = (
        analyse("bootstrap", DATA.assign(x=DATA.x + origin), **fields)["bootstrap"].std_error[1:]
        for origin in (0, 2_460_000)
    )
    assert_allclose(dated, plain, rtol=1e-4)


def test_firth_s_estimate_for_a_group_without_events_is_not_resampled():
    data = groups([1] * 6 + [0] * 14, [0] * 20)
    fields = {"formula": "y ~ g", "family": "binomial", "firth": True, "replicates": 9}
    answer = analyse("bootstrap", data, of="g", **fields)
    assert answer["bootstrap"].std_error.isna().tolist() == [False, True, True]
    assert "separation" in codes(answer)
    assert analyse("bootstrap", data, scheme="parametric", **fields)["bootstrap"].std_error[1] > 0


IN_ARMS = {"arm": {}, "cage": {"nested_in": "arm"}}


@pytest.mark.parametrize(
    ("analysis", "fields"),
    [
        ("bootstrap", {"factors": IN_ARMS, "terms": ["arm"], "clusters": "cage"}),
        ("bootstrap", {"factors": "arm", "subject": "cage", "within": "day", "clusters": "cage"}),
        ("regression", {"factors": IN_ARMS, "terms": ["arm"], "vcov": {"cluster": "cage"}}),
        ("permutation", {"factors": IN_ARMS | {"day": {}}, "terms": ["day"], "within": "cage"}),
        ("regression", {"factors": IN_ARMS, "terms": [], "vcov": {"cluster": "cage"}}),
    ],
)
def test_labels_of_nested_clusters_may_restart(analysis, fields):
    arm, cage, day = np.indices((3, 4, 5)).reshape(3, -1)
    data = pd.DataFrame({"y": DATA.y, "arm": arm, "day": day})
    fields = fields | {"response": "y"} | ({} if analysis == "regression" else {"replicates": 29})
    restarting, own = (
        analyse(analysis, data.assign(cage=labels), **fields) for labels in (cage, 4 * arm + cage)
    )
    for name, table in own.items():
        pd.testing.assert_frame_equal(restarting[name], table)
