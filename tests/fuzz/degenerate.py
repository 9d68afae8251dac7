"""Small, awkward data: few rows, empty cells, constants, ties, exact fits and extreme scales."""

import numpy as np
from hypothesis import strategies as st

one_of = st.sampled_from

_SHAPES = {
    "noise": lambda rng, group: rng.normal(size=len(group)) + group,
    "ties": lambda rng, group: rng.integers(0, 3, len(group)),
    "constant": lambda rng, group: np.ones(len(group)),
    "zero": lambda rng, group: np.zeros(len(group)),
    "by group": lambda rng, group: group,
    "one constant group": lambda rng, group: rng.normal(size=len(group)) * group,
    "line": lambda rng, group: np.arange(len(group)),
    "outlier": lambda rng, group: rng.normal(size=len(group)) + 1e8 * (np.arange(len(group)) == 0),
    "skewed": lambda rng, group: np.exp(5 * rng.normal(size=len(group))),
}
_SCALES = [(1, 0)] * 6 + [(1e-9, 0), (1e9, 0), (1, 1e9), (300, 0), (1e-90, 0), (1e90, 0)]
_SCALES += [(1e-300, 0), (1e-15, 1)]
_RANGES = {
    "real": lambda values: values,
    "positive": lambda values: np.abs(values) + (values == 0),
    "not negative": np.abs,
    "count": lambda values: np.round(np.abs(values)),
    "binary": lambda values: 1.0 * (values > np.median(values)),
    "category": lambda values: np.round(np.abs(values)) % 3,
}


@st.composite
def tables(draw, response="real"):
    """Factors a, b and s; groups g and h; numbers y, z and x; weights w; and totals n."""
    rows = draw(one_of([12, 24, 18, 8, 6, 36, 4, 3, 2, 1]))
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    is_balanced, stride, codes = draw(st.booleans()), 1, {}
    for name, counts in [("a", [2, 3, 2, 3, 4, 1]), ("b", [2, 3, 2, 1]), ("g", [3, 2, 6, 40, 1])]:
        count = draw(one_of(counts))
        in_turn = np.arange(rows) // stride % count
        codes[name] = in_turn if is_balanced and stride < rows else rng.integers(0, count, rows)
        stride *= count
    codes |= {"h": rng.integers(0, 3, rows), "s": rng.integers(0, 2, rows)}
    if draw(one_of([False] * 9 + [True])):
        codes["b"] = codes["a"]
    columns = {name: [f"{name}{code}" for code in found] for name, found in codes.items()}
    for name, kind in [("y", response), ("z", response), ("x", "real")]:
        shape = _SHAPES[draw(one_of(["noise"] * 4 + list(_SHAPES)))]
        scale, shift = draw(one_of(_SCALES))
        columns[name] = _RANGES[kind](1.0 * shape(rng, codes["a"]) * scale + shift).tolist()
    weights = draw(one_of([[1, 2, 3], [0, 1, 1], [0.5, 1.5], [1e-8, 1, 1e8], [1e-90, 1e90]]))
    columns["w"] = rng.choice(weights, rows).tolist()
    columns["n"] = (np.abs(columns["y"]) + rng.integers(0, 3, rows)).tolist()
    for name in draw(st.lists(one_of("yzxag"), max_size=2)):
        columns[name][rng.integers(rows)] = None
    return columns
