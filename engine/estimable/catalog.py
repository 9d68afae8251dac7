"""Every analysis. Routes, schemas, renderings and the Python functions all follow from this."""

from typing import Any

from estimable.analyses.anova import anova
from estimable.analyses.bootstrap import bootstrap
from estimable.analyses.calibration import calibration
from estimable.analyses.compare import compare
from estimable.analyses.contrasts import contrasts
from estimable.analyses.correlation import correlation
from estimable.analyses.describe import describe
from estimable.analyses.diagnostics import diagnostics
from estimable.analyses.matrix import matrix
from estimable.analyses.means import means
from estimable.analyses.nonadditivity import nonadditivity
from estimable.analyses.permutation import permutation
from estimable.analyses.posthoc import posthoc
from estimable.analyses.power import power
from estimable.analyses.power_simulation import power_simulation
from estimable.analyses.precision import precision
from estimable.analyses.predict import predict
from estimable.analyses.regression import regression
from estimable.analyses.report import report
from estimable.analyses.robust_design import robust_design
from estimable.analyses.select import select
from estimable.analyses.t_test import t_test
from estimable.analyses.trend import trend
from estimable.analyses.variance_components import variance_components
from estimable.analyses.variance_test import variance_test
from estimable.core.analysis import Analysis

_ANALYSES: list[Analysis[Any]] = [
    describe,
    t_test,
    variance_test,
    correlation,
    regression,
    anova,
    means,
    posthoc,
    contrasts,
    trend,
    compare,
    select,
    predict,
    diagnostics,
    report,
    matrix,
    variance_components,
    power,
    power_simulation,
    bootstrap,
    permutation,
    nonadditivity,
    robust_design,
    calibration,
    precision,
]

CATALOG = {analysis.name: analysis for analysis in _ANALYSES}
