import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from estimable.numerics.noncentral import f_power, t_power

REFERENCE = json.loads((Path(__file__).parents[1] / "reference/noncentral.json").read_text())


@pytest.mark.parametrize(
    ("name", "function"), [("t", lambda *case: t_power(*case, "greater")), ("f", f_power)]
)
def test_power_agrees_with_mpmath(name, function):
    for *case, expected in REFERENCE[name]:
        assert function(*case) == pytest.approx(expected, rel=2e-12, abs=1e-307), case


@pytest.mark.parametrize("alpha", [1e-300, 1e-155, 0.01, 0.5])
def test_power_rises_from_alpha_and_two_methods_agree(alpha):
    for df in [1, 3, 100, 1400, 1e6, 1e15]:
        shifts = [0, 1e-8, 1, 38, 101, 1e10, 1e100]
        both = [t_power(alpha, df, shift, "two_sided") for shift in shifts]
        tails = [
            t_power(alpha / 2, df, s, side) for s, side in product(shifts, ["less", "greater"])
        ]
        assert both == pytest.approx(np.reshape(tails, (-1, 2)).sum(axis=1), rel=1e-10, abs=0)
        assert both[0] == pytest.approx(alpha, rel=1e-10, abs=0)
        assert (np.diff(np.log(both)) > -1e-10).all()
