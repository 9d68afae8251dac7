"""Peers in vectorised numpy, for analyses that no package of conda-forge's R gives."""

import numpy as np
from scipy import stats

SUM_CODED = "C(a, contr.sum) * C(b, contr.sum)"
BLOCK = 1_000_000  # values drawn at a time, so that they stay near the cache


def _design(formula, frame):
    from formulaic import model_matrix

    return model_matrix(formula, frame, output="numpy")


def _bases(design):
    """For each term its df, and an orthonormal basis of the design that ends in the term."""
    x, every = np.asarray(design), np.arange(design.shape[1])
    for own in list(design.model_spec.term_slices.values())[1:]:
        yield len(every[own]), np.linalg.qr(x[:, [*np.delete(every, own), *every[own]]])[0]


def _f(rows, df, basis, total):
    """The Type III F of each row of responses, whose sum of squares is `total`."""
    squares = (rows @ basis) ** 2
    error = (total - squares.sum(axis=-1)) / (len(basis) - basis.shape[1])
    return squares[..., -df:].mean(axis=-1) / error


def _blocks(replicates, n):
    return np.diff([*range(0, replicates, max(1, BLOCK // n)), replicates])


def freedman_lane(frame, replicates):
    y, design = _design(f"y ~ {SUM_CODED} + x", frame)
    y, rng = np.ravel(y), np.random.default_rng(0)
    terms = [(df, q, y - q[:, :-df] @ (y @ q[:, :-df])) for df, q in _bases(design)]
    observed, counts = [_f(e, df, q, e @ e) for df, q, e in terms], np.ones(len(terms))
    for size in _blocks(replicates, len(y)):
        orders = rng.permuted(np.tile(np.arange(len(y)), (size, 1)), axis=1)
        for i, (df, q, e) in enumerate(terms):
            counts[i] += (_f(e.take(orders), df, q, e @ e) >= observed[i]).sum()
    return counts / (1 + replicates)


def simulated_power(cells, replicates):
    rows, rng = cells.loc[cells.index.repeat(cells.n)], np.random.default_rng(0)
    terms = list(_bases(_design(SUM_CODED, rows.reset_index())))
    critical = [stats.f.isf(0.05, df, len(q) - q.shape[1]) for df, q in terms]
    counts = np.zeros(len(terms))
    for size in _blocks(replicates, len(rows)):
        y = rows["mean"].to_numpy() + rows.sd.to_numpy() * rng.standard_normal((size, len(rows)))
        total = np.einsum("ij,ij->i", y, y)
        for i, (df, q) in enumerate(terms):
            counts[i] += (_f(y, df, q, total) > critical[i]).sum()
    return counts / replicates


def nonadditivity(frame, replicates):
    """The p-values of Tukey's test and of the first bilinear component."""
    table = frame.groupby(["a", "dose"]).y.mean().to_numpy().reshape(4, 3)
    table = table - table.mean()
    rows, columns = table.mean(axis=1, keepdims=True), table.mean(axis=0)
    left, product, shape = table - rows - columns, rows * columns, np.subtract(table.shape, 1)
    tukey, df = (left * product).sum() ** 2 / (product**2).sum(), shape.prod() - 1
    drawn = np.random.default_rng(1).standard_normal((replicates, *shape))
    own, null = (np.linalg.svd(m, compute_uv=False) ** 2 for m in (left, drawn))
    count = (null[:, 0] / null.sum(axis=1) >= own[0] / own.sum()).sum()
    return stats.f.sf(df * tukey / (own.sum() - tukey), 1, df), (1 + count) / (1 + replicates)
