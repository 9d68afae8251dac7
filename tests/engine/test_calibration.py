"""calibration: reading a curve backwards, and curves that cannot be read."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from estimable import Refusal, analyse

X = np.repeat([1.0, 2, 5, 10, 20], 2)
NOISE = np.random.default_rng(6).normal(0, 0.01, len(X))


def calibrate(y, *readings, x=X, **fields):
    unknowns = [{"name": f"u{i}", "readings": reading} for i, reading in enumerate(readings)]
    data = pd.DataFrame({"x": x, "y": y})
    return analyse(
        "calibration", data, response="y", concentration="x", unknowns=unknowns, **fields
    )


def codes(answer):
    return {note.code for note in answer.notes}


@pytest.mark.parametrize(
    "curve", [(1, 2, 0), (9, -0.3, 0), (0, 1, -0.02), (3, 0, 0.5), (1, -0.4, 0.5), (1, 1, 1e-13)]
)
def test_an_exact_curve_gives_its_standards_back(curve):
    answer = calibrate(np.polyval(curve[::-1], X), np.polyval(curve[::-1], 7.0), degree=2)
    assert_allclose(answer["standards"].recovery, 100, rtol=1e-10)
    assert answer["unknowns"].estimate[0] == pytest.approx(7, rel=1e-10)
    assert answer["unknowns"].std_error.isna().all()
    assert "perfect_fit" in codes(answer)


@pytest.mark.parametrize("weighting", ["none", "1/x", "1/x^2"])
@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize(("per_x", "per_y"), [(1e-12, 1e9), (1e9, -1e-12)])
def test_the_units_do_not_matter(weighting, degree, per_x, per_y):
    y, fields = X - X**2 / 90 + NOISE, {"weighting": weighting, "degree": degree}
    plain, scaled = (
        calibrate(y, 6, **fields),
        calibrate(y * per_y, 6 * per_y, x=X * per_x, **fields),
    )
    for table, columns in ("unknowns", ["estimate", "std_error"]), ("limits", ["lod", "loq"]):
        assert_allclose(scaled[table][columns], plain[table][columns] * per_x)


@pytest.mark.parametrize("y", [np.full(10, 0.1), np.resize([0.1, 0.7], 10)])
def test_a_slope_of_rounding_noise_is_not_divided_by(y):
    answer = calibrate(y, 0.5)
    assert answer["standards"].back_calculated.isna().all()
    assert answer["unknowns"].estimate.isna().all()
    assert answer["limits"].lod.isna().all()
    assert "not_estimable" in codes(answer)


def test_a_curve_that_turns_is_noted():
    assert "not_monotone" in codes(calibrate(X * (26 - X) + NOISE, degree=2))


def test_each_analyte_reads_its_own_unknowns():
    data = pd.DataFrame({"x": X, "lead": X + NOISE, "zinc": 2 * X + NOISE})
    fields = {"responses": ["lead", "zinc"], "concentration": "x"}
    unknowns = [{"name": "u0", "readings": 8}]
    found = analyse("calibration", data, unknowns={"zinc": unknowns}, **fields)["unknowns"]
    assert found.split.tolist() == ["zinc"]
    assert_allclose(found.conf_low, calibrate(data.zinc, 8)["unknowns"].conf_low)
    with pytest.raises(Refusal, match="keyed by split"):
        analyse("calibration", data, unknowns=unknowns, **fields)


@pytest.mark.parametrize(
    ("readings", "fields", "code"),
    [
        ([], {"x": X - 1, "weighting": "1/x"}, "invalid_data"),
        ([], {"x": np.minimum(X, 2), "degree": 2}, "insufficient_data"),
        ([[]], {}, "invalid_request"),
        ([1e300], {}, "invalid_request"),
    ],
)
def test_refusals(readings, fields, code):
    with pytest.raises(Refusal) as refusal:
        calibrate(X + NOISE, *readings, **fields)
    assert refusal.value.code == code
