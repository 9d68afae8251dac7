"""The power of t and F tests in 100 digits. From the root: python tests/reference/noncentral.py

t comes from its Poisson series of incomplete beta functions, with enough digits for the
cancellation against the effect's direction. F sums every term of its series. A huge
noncentrality has closed forms on 2 df.
"""

import json
from itertools import product
from pathlib import Path

import mpmath as mp

ALPHAS = [1e-300, 1e-30, 0.05, 0.9]
DFS = [1, 2.5, 30, 1000, 1e12]


def beta(x, a, b):
    """I_x(a, b)."""
    if a > 1e6:  # the complement's series is short, given digits to lose
        with mp.workdps(mp.mp.dps + 400):
            y = 1 - x
            front = mp.exp(a * mp.log(x) + b * mp.log(y)) / (b * mp.beta(a, b))
            return 1 - front * mp.hyp2f1(a + b, 1, b + 1, y, maxterms=10**6)
    return mp.betainc(a, b, 0, x, regularized=True)


def critical(alpha, a, b):
    """The x = b/(b + aF) at the critical F, by a search on its log odds."""

    def excess(odds):
        return mp.log(beta(1 / (1 + mp.exp(odds)), b, a) / alpha)

    low = high = mp.log(a / b)
    while excess(low) < 0:
        low, high = low - 1, low
    while excess(high) > 0:
        low, high = high, high + (0.1 if b > 1e6 else 5)
    return 1 / (1 + mp.exp(mp.findroot(excess, (low, high), solver="anderson", tol=1e-80)))


def rising(x, a, b):
    """I_x(b, a), I_x(b, a + 1), ..., each from the one before."""
    tail, step = beta(x, b, a), x**b * (1 - x) ** a / (a * mp.beta(a, b))
    while True:
        yield tail
        tail, step, a = tail + step, step * (1 - x) * (a + b) / (a + 1), a + 1


def mixture(x, a, b, mean, offset=0):
    total, weight = 0, mp.exp(-mean) * mean**offset / mp.gamma(1 + offset)
    for j, tail in enumerate(rising(x, a + offset, b), 1):
        total, weight = total + weight * tail, weight * mean / (j + offset)
        if j > mean and weight < total * mp.eps:
            break
    return total


def f_power(alpha, df, df_error, noncentrality):
    a, b = mp.mpf(df) / 2, mp.mpf(df_error) / 2
    x, mean = critical(mp.mpf(alpha), a, b), mp.mpf(noncentrality) / 2
    return -mp.expm1(a * mp.log1p(-x) - mean * x) if df_error == 2 else mixture(x, a, b, mean)


def t_power(alpha, df, shift):
    if alpha > 0.5:
        return 1 - t_power(1 - mp.mpf(alpha), df, -shift)
    if df == 2:  # with a shift so large that the other tail is nothing
        return f_power(2 * mp.mpf(alpha), 1, 2, mp.mpf(shift) ** 2)
    half, b, mean = mp.mpf(0.5), mp.mpf(df) / 2, mp.mpf(shift) ** 2 / 2
    x = critical(2 * mp.mpf(alpha), half, b)
    return (mixture(x, half, b, mean) + mp.sign(shift) * mixture(x, half, b, mean, half)) / 2


def main():
    mp.mp.dps = 100
    huge = [(1e-8, 1e4), (1e-30, 1e15), (1e-100, 1e49), (1e-200, 1e100), (1e-300, 1e100)]
    t = [*product(ALPHAS, DFS, [-3, 1e-8, 2.5, 40]), *((alpha, 2, shift) for alpha, shift in huge)]
    f = [*product(ALPHAS, [1, 70], DFS, [1e-8, 30, 2500])]
    f += [(alpha, 3, 2, shift**2) for alpha, shift in huge]
    lines = {
        name: ",\n".join(json.dumps([*case, float(function(*case))]) for case in cases)
        for name, function, cases in [("t", t_power, t), ("f", f_power, f)]
    }
    text = '{{"t": [\n{t}],\n"f": [\n{f}]}}\n'.format(**lines)
    Path(__file__).with_suffix(".json").write_text(text)


if __name__ == "__main__":
    main()
