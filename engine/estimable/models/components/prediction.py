"""BLUPs at given variances, by conjugate gradients on Henderson's mixed-model equations."""

from collections.abc import Callable, Sequence

import numpy as np

from estimable.core.arrays import Floats
from estimable.core.errors import Refusal
from estimable.models.components.rows import split

_TOLERANCE = 1e-14
# As the residual variance vanishes the effects reach a limit, but the equations become singular.
_LEAST_ERROR = 1e-7  # of the smallest other variance
_PASSES = 5_000


def predict_effects(
    variances: Floats,
    weights: Sequence[Floats],
    gram_times: Callable[[Floats], Floats],
    on_fixed: Floats,
    totals: Floats,
    has_mean: bool,
) -> list[Floats]:
    """Solve (Z'(I - QQ')Z + σ²G⁻¹)u = Z'r, for orthonormal fixed columns Q with residuals r.

    `weights` is each term's diagonal of Z'Z, `gram_times` multiplies by Z'Z, `on_fixed` is Z'Q and
    `totals` is Z'r. Without residual variance there is no unique solution, and the result is NaN.
    """
    from scipy.sparse.linalg import LinearOperator, cg  # slow to import

    sizes = [len(own) for own in weights]
    ratios = np.repeat(variances[:-1], sizes)
    if not (variances[-1] and ratios.any()):
        return split(np.where(ratios > 0, np.nan, 0), sizes)
    error = max(variances[-1], _LEAST_ERROR * ratios[ratios > 0].min())
    # Scaled to a unit diagonal, in a form that also holds for a variance of 0.
    ratios /= error
    prior = 1 / (1 + np.concatenate(weights) * ratios)
    scale, unit = np.sqrt(ratios * prior), np.sqrt(error)

    def times(scaled: Floats) -> Floats:
        u = scale * scaled
        product: Floats = scale * (gram_times(u) - on_fixed @ (u @ on_fixed)) + prior * scaled
        return product

    system = LinearOperator((len(scale),) * 2, times, dtype=np.float64)
    solved, failed = cg(system, scale * totals / unit, rtol=_TOLERANCE, maxiter=_PASSES)
    if failed:
        detail = "The predicted effects do not settle, as the residual variance is nearly 0."
        raise Refusal("not_converged", f"{detail} Leave `effects` out of `tables`.")
    effects = split(unit * scale * solved + 0.0, sizes)
    if has_mean:  # each term's effects then sum to 0, which the equations fix least well of all
        for own, weight in zip(effects, weights, strict=True):
            own[weight > 0] -= own[weight > 0].mean()
    return effects
