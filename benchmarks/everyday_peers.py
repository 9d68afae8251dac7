"""The everyday analyses as a practised user of scipy, statsmodels and pandas would write them."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats
from statsmodels.stats.diagnostic import het_breuschpagan, lilliefors, normal_ad
from statsmodels.stats.outliers_influence import variance_inflation_factor
from statsmodels.stats.stattools import durbin_watson

SLOPES = ["x1", "x2", "x3", "x4"]
GAPPY = [*SLOPES, "gappy", "y"]
MODEL = "y ~ site + x1 + x2"
MU, READING = 11.0, 7.0


def by_group(values: pd.Series, group: pd.Series) -> list[np.ndarray]:
    codes, numbers = group.cat.codes.to_numpy(), values.to_numpy()
    return [numbers.compress(codes == code) for code in range(len(group.cat.categories))]


def by_column(rows: Sequence[Sequence[float]]) -> np.ndarray:
    return np.transpose(rows).ravel()


def t_figures(*tests: Any) -> np.ndarray:
    return by_column([(t.statistic, t.pvalue, *t.confidence_interval()) for t in tests])


def describe(samples: Sequence[np.ndarray]) -> np.ndarray:
    rows = []
    for values in samples:
        found = stats.describe(values, bias=False)
        quartiles = np.quantile(values, [0.25, 0.5, 0.75], method="weibull")
        rows.append([*found.minmax, *found[2:], *quartiles])
    return by_column(rows)


def group_figures(*samples: np.ndarray) -> np.ndarray:
    n, mean, sd = np.transpose([(len(own), own.mean(), own.std(ddof=1)) for own in samples])
    return np.concatenate([mean, sd, *stats.t.interval(0.95, n - 1, mean, sd / np.sqrt(n))])


def one_sample(frame: pd.DataFrame, whole: bool = False) -> np.ndarray:
    values = frame.y.to_numpy()
    test = t_figures(stats.ttest_1samp(values, MU))
    return np.append(test, group_figures(values)) if whole else test


def paired(frame: pd.DataFrame, whole: bool = False) -> np.ndarray:
    samples = frame.y.to_numpy(), frame.later.to_numpy()
    test = t_figures(stats.ttest_rel(*samples))
    return np.append(test, group_figures(*samples)) if whole else test


def two_samples(frame: pd.DataFrame, whole: bool = False) -> np.ndarray:
    samples = by_group(frame.y, frame.arm)
    tests = t_figures(*(stats.ttest_ind(*samples, equal_var=same) for same in (False, True)))
    return np.append(tests, group_figures(*samples)) if whole else tests


def equal_variances(samples: Sequence[np.ndarray]) -> list[float]:
    bartlett = stats.bartlett(*samples).statistic
    residuals = np.concatenate([values - values.mean() for values in samples])
    levene = [stats.levene(*samples, center=centre).statistic for centre in ("mean", "median")]
    return [bartlett, bartlett * 2 / (stats.kurtosis(residuals) + 2), *levene]


def pearson(frame: pd.DataFrame, whole: bool = False) -> list[float]:
    columns = frame.x1.to_numpy(), frame.y.to_numpy()
    return [*_tested(*columns), np.cov(*columns)[0, 1]] if whole else _tested(*columns)


def spearman(frame: pd.DataFrame, whole: bool = False) -> list[float]:
    columns = frame.x1.to_numpy(), frame.y.to_numpy()
    return _tested(*map(stats.rankdata, columns)) if whole else [*stats.spearmanr(*columns)]


def pairwise(frame: pd.DataFrame, whole: bool = False) -> np.ndarray:
    if whole:
        pairs = combinations([frame[name].to_numpy() for name in GAPPY], 2)
        return by_column([_tested(x[both := ~np.isnan(x + y)], y[both]) for x, y in pairs])
    matrix = frame[GAPPY].corr().to_numpy()
    return np.array([matrix[pair] for pair in combinations(range(len(matrix)), 2)])


def _tested(x: np.ndarray, y: np.ndarray) -> list[float]:
    found = stats.pearsonr(x, y)
    return [*found, *found.confidence_interval()]


def diagnostics(frame: pd.DataFrame) -> list[float]:
    fit = smf.ols("y ~ arm + x1 + x2", frame).fit()
    residuals, design = fit.resid.to_numpy(), fit.model.exog
    return [
        *([stats.shapiro(residuals).statistic] if len(frame) <= 5_000 else []),
        normal_ad(residuals)[0],
        lilliefors(residuals, pvalmethod="approx")[0],
        *equal_variances(by_group(fit.resid, frame.arm)),
        het_breuschpagan(residuals, design)[0],
        durbin_watson(residuals),
        *(variance_inflation_factor(design, column) for column in (1, 2, 3)),
    ]


def influence(frame: pd.DataFrame) -> np.ndarray:
    found = smf.ols(MODEL, frame).fit().get_influence()
    # Its `cooks_distance` spends most of its time on p-values, which the engine does not give.
    leverage, standardized = found.hat_matrix_diag, found.resid_studentized_internal
    cooks = standardized**2 * leverage / (1 - leverage) / found.k_vars
    return np.concatenate([leverage, standardized, cooks])


def compare(frame: pd.DataFrame) -> list[float]:
    smaller, larger = (smf.ols(formula, frame).fit() for formula in (MODEL, f"{MODEL} + x3"))
    return [*larger.compare_f_test(smaller)[:2], smaller.ssr, larger.ssr]


def backward(frame: pd.DataFrame, whole: bool = False) -> np.ndarray:
    design, fits = sm.add_constant(frame[SLOPES].to_numpy()), []
    while not fits or fits[-1].pvalues[1:].max() > 0.1:
        design = np.delete(design, 1 + fits[-1].pvalues[1:].argmax(), axis=1) if fits else design
        fits.append(sm.OLS(frame.y.to_numpy(), design).fit())
    figures = [fits[-1].params, fits[-1].bse]
    if whole:  # statsmodels does not count the variance in AIC
        figures.append(by_column([(fit.rsquared, fit.aic + 2, fit.f_pvalue) for fit in fits]))
        figures.append(by_column(np.vstack([fit.conf_int() for fit in fits])))
    return np.concatenate(figures)


def predict(frame: pd.DataFrame) -> np.ndarray:
    found = smf.ols(MODEL, frame).fit().get_prediction()
    return np.concatenate([found.predicted_mean, *found.conf_int().T, *found.conf_int(obs=True).T])


def calibration(frame: pd.DataFrame, whole: bool = False) -> np.ndarray:
    dose, signal = frame.dose.to_numpy(), frame.signal.to_numpy()
    fit = sm.WLS(signal, sm.add_constant(dose), 1 / dose**2).fit()
    replicates, (intercept, slope) = frame.groupby("dose").signal, fit.params
    squares = replicates.var() * (replicates.size() - 1)
    pure, k = (squares / squares.index**2).sum(), len(squares)
    lack_of_fit = (fit.ssr - pure) / (k - 2) / (pure / (len(frame) - k))
    x = (READING - intercept) / slope
    error = np.sqrt([1, x] @ fit.cov_params() @ [1, x] + fit.scale * x**2) / slope
    figures = [fit.bse, [lack_of_fit, x, error], (signal - intercept) / slope]
    if whole:
        figures += [fit.pvalues, *fit.conf_int().T, [fit.rsquared, fit.f_pvalue, fit.aic + 2]]
        figures.append([stats.f.sf(lack_of_fit, k - 2, len(frame) - k)])
        figures.append(stats.t.interval(0.95, fit.df_resid, x, error))
    return np.concatenate(figures)
