"""The triangle of a factor's cells, which comes by updates, against identities."""

from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from estimable import analyse
from estimable.numerics import triangle

LEVELS = 600


def cells(full, spare_rows=1):
    """Indicators in shuffled rows, with full columns of very different sizes at these places."""
    rng = np.random.default_rng(3)
    n_rows = LEVELS + spare_rows
    matrix = np.eye(n_rows, LEVELS)[rng.permutation(n_rows)] * rng.uniform(1, 9, LEVELS)
    for place in full:
        column = rng.normal(size=n_rows) * 10.0 ** rng.integers(-30, 30)
        matrix = np.insert(matrix, place, column, axis=1)
    return matrix


@pytest.mark.parametrize("full", [[0], [0, 1, 2, LEVELS + 3], [0, 300, 301], [LEVELS]], ids=str)
def test_updates_give_the_cross_product_to_each_columns_own_precision(full):
    matrix = cells(full)
    found, norms = triangle._from_diagonal(matrix), np.linalg.norm(matrix, axis=0)
    assert not np.tril(found, -1).any()
    found, matrix = found / norms, matrix / norms
    assert_allclose(found.T @ found, matrix.T @ matrix, rtol=0, atol=1e-14)


def test_indicators_alone_and_indicators_that_share_a_row():
    alone, sharing = cells([], spare_rows=0), cells([0])
    sharing[:, 2] = sharing[:, 1]
    for matrix in alone, sharing:
        found, scale = triangle.triangle_of(matrix), np.linalg.norm(matrix, axis=0)
        assert_allclose(
            (found / scale).T @ (found / scale), (matrix / scale).T @ (matrix / scale), atol=1e-14
        )


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ g + x", "y ~ 0 + g + x", "y ~ g + x + z"])
def test_a_slope_beside_many_levels_is_that_within_them(formula, monkeypatch):
    monkeypatch.setattr(triangle, "qr_update", update := Mock(wraps=triangle.qr_update))
    rng = np.random.default_rng(4)
    g = np.arange(20 * LEVELS) % LEVELS
    data = pd.DataFrame({"x": rng.normal(size=len(g)) + g, "y": rng.normal(size=len(g))})
    x, y = (data - data.groupby(g).transform("mean")).to_numpy().T
    data = data.assign(g=g, z=np.sin(g))  # z is constant within each level, and so aliased
    table = analyse("regression", data, formula=formula, factors="g")["coefficients"]
    found, slope = table.set_index("term").loc["x"], x @ y / (x @ x)
    variance = ((y - slope * x) ** 2).sum() / (len(g) - LEVELS - 1)
    assert_allclose([found.estimate, found.std_error], [slope, np.sqrt(variance / (x @ x))], 1e-9)
    assert list(table.term[table.estimate.isna()]) == ["z"] * ("z" in formula)
    assert update.called
