"""Where a prescribed method cannot be trusted, a note says so, and only there."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from estimable import Refusal, analyse


def blocks():
    rng, b = np.random.default_rng(0), np.arange(24).repeat(4)
    data = pd.DataFrame(rng.normal(size=(96, 2)), columns=["x", "y"])
    t = np.tile([0, 0, 1, 1], 24)
    return data.assign(b=b, t=t, w=rng.uniform(1, 4, 96), period=t ^ (b < 12))


def codes(answer):
    return {note.code for note in answer.notes}


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ({"formula": "y ~ t"}, set()),
        ({"formula": "y ~ t", "weights": "w"}, {"strata_not_in_model"}),
        ({"formula": "y ~ t + x"}, {"strata_not_in_model"}),
        ({"formula": "y ~ t + x + b", "weights": "w"}, {"not_permuted"}),
        ({"formula": "y ~ t*factor(period)"}, {"not_permuted"}),
    ],
)
def test_permuting_within_strata(model, expected):
    answer = analyse("permutation", blocks(), factors="t", within="b", replicates=9, **model)
    assert codes(answer) == expected


@pytest.mark.parametrize("formula", ["y ~ treated + x", "y ~ factor(treated) + x"])
@pytest.mark.parametrize("count", [1, 4, 5])
def test_a_treatment_of_few_clusters(formula, count):
    data = blocks().assign(treated=lambda rows: 1 * (rows.b < count))
    answer = analyse("regression", data, formula=formula, vcov={"cluster": "b"})
    assert ("rare_in_clusters" in codes(answer)) == (count < 5)


@pytest.mark.parametrize(("response", "noted"), [("w", False), ("log(w)", False), ("I(1/w)", True)])
def test_a_goal_on_a_scale_that_is_not_undone(response, noted):
    roles = {"t": {"role": "control"}, "period": {"role": "noise"}}
    formula = f"{response} ~ t*period"
    answer = analyse("robust-design", blocks(), formula=formula, factors=roles, goal=2)
    assert ("transformed_response" in codes(answer)) == noted


def test_a_trend_keeps_the_place_of_a_level_without_rows():
    data = blocks().assign(dose=list("abde") * 24)
    declared, scored = (
        analyse("trend", data, formula="y ~ dose", of="dose", factors={"dose": own})
        for own in ({"levels": list("abcde")}, {"scores": [1, 2, 4, 5]})
    )
    assert_allclose(declared["trend"].statistic, scored["trend"].statistic)
    assert codes(scored) == {"scores_by_order"}


@pytest.mark.parametrize("method", ["reml", "ml"])
def test_a_variance_that_the_fixed_terms_absorb(method):
    with pytest.raises(Refusal, match="from the fixed terms"):
        analyse("variance-components", blocks(), formula="y ~ factor(b) + (1|b)", method=method)


def test_a_residual_variance_of_zero_has_no_interval():
    data = pd.DataFrame({"a": [0, 0, 1, 1, 2, 2, 3], "b": [0, 1, 1, 2, 2, 3, 3]})
    data["y"] = np.array([1, 7, 3, 12.0])[data.a] + np.array([5, -4, 9, 0.5])[data.b]
    answer = analyse("variance-components", data, formula="y ~ (1|a) + (1|b)")
    residual = answer["components"].set_index("source").loc["Residual"]
    assert residual.variance == 0 and np.isnan([residual.df, residual.conf_high]).all()
