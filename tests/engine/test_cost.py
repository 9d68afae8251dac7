"""The estimate that decides whether a request is queued."""

import numpy as np
import pytest

from estimable.analyses.predict import PredictRequest
from estimable.analyses.regression import RegressionRequest
from estimable.catalog import CATALOG
from estimable.core.columns import NumberColumn
from estimable.core.dataset import Dataset

ROWS = 500_000
LEVELS = {"a": 4, "b": 5, "c": 6, "site": 500, "rater": 5_000, "item": 5_500}
DATA = Dataset(
    {
        name: NumberColumn(np.random.default_rng(k).integers(k, size=ROWS) * 1.0)
        for name, k in LEVELS.items()
    },
    ROWS,
)


@pytest.mark.parametrize(
    ("formula", "is_long"),
    [
        ("y ~ a*b*c", False),
        ("y ~ a + (1|item/b)", False),
        ("y ~ a + (1|item) + (1|rater)", True),
        ("y ~ factor(item) + rater", True),
    ],
)
def test_cost_follows_the_work_and_not_the_rows(formula, is_long):
    cost = RegressionRequest(formula=formula, factors=["a", "b", "c"]).cost(DATA)
    assert cost > 15 if is_long else cost < 3


def test_a_wide_factor_beside_a_slope_is_long_only_if_every_row_is_encoded():
    fields = {"formula": "y ~ factor(site) + rater"}
    assert RegressionRequest(**fields).cost(DATA) < 3
    assert PredictRequest(**fields).cost(DATA) > 15


def test_counts_in_many_levels_are_long_only_with_profiles_or_leverages():
    def cost(**fields):
        formula = "y ~ factor(site) + rater"
        return RegressionRequest(formula=formula, family="poisson", **fields).cost(DATA)

    assert cost() < 15 < min(cost(interval="profile"), cost(vcov="HC3"))


def test_clustered_errors_are_long_only_with_many_clusters():
    data = Dataset({**DATA.columns, "row": NumberColumn(np.arange(ROWS) * 1.0)}, ROWS)

    def cost(cluster):
        request = RegressionRequest(formula="y ~ factor(site) + rater", vcov={"cluster": cluster})
        return request.cost(data)

    assert cost("site") < 3 < 15 < cost("row")


@pytest.mark.parametrize("name", ["posthoc", "report"])
def test_many_pairs_on_few_rows_are_not_short(name):
    data = Dataset({c: NumberColumn(np.arange(200.0) % k) for c, k in (("a", 30), ("b", 29))}, 200)

    def cost(*of):
        fields = (
            {"of": of} if name == "posthoc" else {"sections": {"analysis": "posthoc", "of": of}}
        )
        return CATALOG[name].request_type(formula="y ~ a + b", **fields).cost(data)

    assert cost("a") < 0.01 < 1 < cost("a", "b")
