"""Write studentized_range.json with mpmath: python tests/reference/studentized_range.py"""

import json
from bisect import bisect
from functools import cache
from pathlib import Path

from mpmath import mp, mpf

mp.dps = 24
EDGES = [0, 1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 20, 26, 34]
CASES = {  # df: values of q, from p near 1 to below 1e-15
    0.5: [1, 1e3, 1e32],
    1: [0.3, 5, 100, 1e16],
    1.5: [3, 40, 1e11],
    2: [4, 20, 3e8],
    5: [2, 7, 60, 8e3],
    12.7: [5, 12, 100],
    38: [1, 6, 12, 30],
    200: [4, 7, 16, 28],
    1900: [3, 6.5, 14],
    1e6: [5, 13],
    mp.inf: [0.5, 4, 6.5, 9, 13, 30],
}


def interpolated(tail, edges, nodes=22):
    """A costly tail as Chebyshev interpolants of its logarithm; zero beyond the last edge."""
    angles = [mp.pi * (i + mpf(0.5)) / nodes for i in range(nodes)]
    weights = [(-1) ** i * mp.sin(angle) for i, angle in enumerate(angles)]

    @cache
    def panel(i):
        points = [edges[i - 1] + (edges[i] - edges[i - 1]) * mp.cos(a / 2) ** 2 for a in angles]
        return points, [mp.log(tail(w)) for w in points]

    def value(w):
        if not edges[0] <= w < edges[-1]:
            return mpf(w < 0)
        points, logs = panel(bisect(edges, w))
        terms = [weight / (w - point) for weight, point in zip(weights, points, strict=True)]
        return mp.exp(mp.fdot(terms, logs) / mp.fsum(terms))

    return value


def studentized(tail, q, df, edges):
    """The mean of tail(q·S), where df·S² is χ² on df, by adaptive quadrature over S."""
    if df == mp.inf:
        return tail(mpf(q))
    q, shape = mpf(q), mpf(df) / 2
    constant = mp.log(2) + shape * mp.log(shape) - mp.loggamma(shape)

    def integrand(s):
        return tail(q * s) * mp.exp(constant + (df - 1) * mp.log(s) - shape * s * s)

    spread = [1 + n / mp.sqrt(df) for n in (-8, -4, -2, 0, 2, 4, 8, 16)]
    end = min(spread[-1], max(edge / q for edge in edges))
    points = sorted({s for s in [*spread, *(edge / q for edge in edges)] if 0 <= s <= end})
    # quad's tolerance is absolute, so the integrand is scaled to the size of the answer.
    size = max(s * integrand(s) for s in points[1:]) * mpf(1e9)
    return size * mp.quad(lambda s: integrand(s) / size, points)


normal_cdf = cache(mp.ncdf)


def range_tail(k, w):
    """1 - P(all lie within w above the smallest), with the subtraction inside the integral."""
    step, total = mpf(1) / 16, 0
    for i in range(int(-8 * w) - 144, int(-8 * w) + 128):
        above, far_above = normal_cdf(-i * step), normal_cdf(-i * step - w)
        any_far = -mp.expm1((k - 1) * mp.log1p(-far_above / above)) if far_above < above else 1
        total += mp.npdf(i * step) * above ** (k - 1) * any_far
    return k * step * total


if __name__ == "__main__":
    rows = []
    for k in (3, 10, 100, 1000):
        tail = interpolated(lambda w, k=k: range_tail(k, w), EDGES)
        for df, values in CASES.items():
            for q in values:
                p = studentized(tail, q, df, EDGES)
                rows.append(json.dumps({"k": k, "df": str(float(df)), "q": q, "p": float(p)}))
    Path(__file__).with_suffix(".json").write_text("[\n" + ",\n".join(rows) + "\n]\n")
