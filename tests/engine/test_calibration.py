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


def test_each_unknown_is_flagged_and_advised_by_its_own_side():
    lod, loq = calibrate(X + NOISE)["limits"].loc[0, ["lod", "loq"]]
    answer = calibrate(X + NOISE, -1, (lod + loq) / 2, 0.7, 8, 25)
    flags = ["below_lod", "below_loq", "below_range", "in_range", "above_range"]
    assert answer["unknowns"].flag.tolist() == flags
    below, above = (note.message for note in answer.notes if note.code == "extrapolation")
    assert "'u0', 'u1', 'u2'." in below and "Dilute" not in below
    assert ": 'u4'. Dilute" in above


def test_without_limits_the_range_still_flags():
    answer = calibrate(X + NOISE, 0.001, 8, weighting="1/x", intercept=False)
    assert answer["unknowns"].flag.tolist() == ["below_range", "in_range"]


def test_a_null_reading_affects_its_unknown_alone():
    answer = calibrate(X + NOISE, [8, None], 8, [None], None, plots=True)
    found = answer["unknowns"].set_index("name")
    assert found.loc["u0"].equals(found.loc["u1"])
    assert found.readings.tolist() == [1, 1, 0, 0]
    assert found.loc[["u2", "u3"], ["estimate", "std_error", "flag"]].isna().all(axis=None)
    assert {note.code: note.message for note in answer.notes} == {
        "rows_dropped": "The null readings of 'u0' are left out.",
        "not_estimable": "There is no reading of 'u2', 'u3'.",
    }


def test_the_advice_on_weighted_blanks_can_be_followed():
    x, y = np.r_[0, X], np.r_[0.002, X + NOISE]
    with pytest.raises(Refusal, match="List 0 in `missing`"):
        calibrate(y, x=x, weighting="1/x")
    found = calibrate(y, x=x, weighting="1/x", missing=[0])
    assert found["limits"].equals(calibrate(X + NOISE, weighting="1/x")["limits"])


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


@pytest.mark.parametrize("replicates", [10_000, 50_000])
def test_rounding_is_no_lack_of_fit(replicates):
    errors = np.random.default_rng(0).normal(size=(6, replicates))
    errors -= errors.mean(axis=1, keepdims=True)
    x = np.arange(1.0, 7).repeat(replicates)
    frame = pd.DataFrame({"x": x, "y": 100 + 1.5 * x + 1e-11 * errors.ravel()})
    answer = analyse("calibration", frame, response="y", concentration="x")
    assert answer["tests"].p_value[0] > 0.99


@pytest.mark.parametrize("sign", [1, -1])
def test_a_curve_without_a_slope_at_zero_is_flagged_by_its_signal(sign):
    x = np.repeat([10.0, 15, 20, 25, 30], 2)
    noise = np.tile([0.02, -0.02], 5)
    readings = sign * np.array([4, 0.15, 0.03])  # 3.3 and 10 times s are 0.079 and 0.24
    answer = calibrate(sign * (0.01 * x**2 + 1e-3 * x + noise), *readings, x=x, degree=2)
    assert answer["limits"].lod.item() > 20
    assert answer["unknowns"].flag.tolist() == ["in_range", "below_loq", "below_lod"]
    assert "curved_at_limits" in codes(answer)
