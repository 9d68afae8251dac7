"""Write dunnett.json, for correlations λᵢλⱼ, with mpmath: python tests/reference/dunnett.py"""

import json
from functools import partial
from pathlib import Path

from mpmath import mp, mpf
from studentized_range import interpolated, studentized

EDGES = [-8, -4, -2, 0, 0.25, 1, 2, 3, 4.5, 7, 10, 15]
FAMILIES = [  # distinct loadings, how many of each, two-sided
    ([0.5**0.5], [999], True),
    ([0.3, 0.6, 0.85], [1, 2, 3], True),
    ([-0.7, 0, 0.8], [2, 1, 2], False),
    ([0.99], [20], False),
]
CASES = [
    (0.5, 1),
    (1e15, 1),
    (3, 2.5),
    (2, 9),
    (150, 9),
    (3.5, 40),
    (14, 40),
    (4, 3000),
    (9, mp.inf),
]
NEGATIVE_CASES = [(-30, 1), (-0.4, 7), (-1.5, mp.inf)]


def normal_tail(loadings, repeats, two_sided, w):
    """P(max Zⱼ > w), by the trapezoid rule over the factor that the Zⱼ share."""
    spreads = [mp.sqrt(1 - mpf(loading) ** 2) for loading in loadings]
    step, total = min(spreads) / (2 + mp.log10(sum(repeats))), 0
    reach = int(mp.hypot(w, 9) / step)
    for i in range(0 if two_sided else -reach, reach):
        z, log_none = i * step, 0
        for loading, spread, times in zip(loadings, spreads, repeats, strict=True):
            exceeds = mp.ncdf((loading * z - w) / spread)
            if two_sided:
                exceeds += mp.ncdf((-loading * z - w) / spread)
            log_none += times * mp.log1p(-min(exceeds, 1 - mp.eps))
        total -= mp.npdf(z) * mp.expm1(log_none) * (2 if two_sided and i else 1)
    return step * total


rows = []
for loadings, repeats, two_sided in FAMILIES:
    tail = interpolated(partial(normal_tail, loadings, repeats, two_sided), EDGES, nodes=18)
    family = {"loadings": loadings, "repeats": repeats, "two_sided": two_sided}
    for t, df in CASES if two_sided else CASES + NEGATIVE_CASES:
        if t > 0:
            p = studentized(tail, t, df, EDGES)
        else:
            p = 1 - studentized(lambda w, tail=tail: 1 - tail(w), t, df, EDGES)
        rows.append(json.dumps({**family, "t": t, "df": str(float(df)), "p": float(p)}))
Path(__file__).with_suffix(".json").write_text("[\n" + ",\n".join(rows) + "\n]\n")
