"""Every analysis. Routes, schemas, renderings and the Python functions all follow from this."""

from typing import Any

from estimable.analyses.anova import anova
from estimable.analyses.regression import regression
from estimable.core.analysis import Analysis

_ANALYSES: list[Analysis[Any]] = [
    regression,
    anova,
]

CATALOG = {analysis.name: analysis for analysis in _ANALYSES}
