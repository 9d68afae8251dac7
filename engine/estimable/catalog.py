"""Every analysis. Routes, schemas, renderings and the Python functions all follow from this."""

from typing import Any

from estimable.analyses.anova import anova
from estimable.analyses.contrasts import contrasts
from estimable.analyses.matrix import matrix
from estimable.analyses.means import means
from estimable.analyses.posthoc import posthoc
from estimable.analyses.regression import regression
from estimable.analyses.trend import trend
from estimable.core.analysis import Analysis

_ANALYSES: list[Analysis[Any]] = [
    regression,
    anova,
    means,
    posthoc,
    contrasts,
    trend,
    matrix,
]

CATALOG = {analysis.name: analysis for analysis in _ANALYSES}
