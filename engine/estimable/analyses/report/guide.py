"""The guided analysis. The design alone chooses each method: pre-testing inflates the error."""

from dataclasses import replace

import numpy as np

from estimable.analyses.report.figures import is_known
from estimable.analyses.report.sections import Writer
from estimable.analyses.report.sentences import deciding_tests
from estimable.design.design import Term
from estimable.design.predictors import Categorical
from estimable.models.covariance import robust_covariance
from estimable.models.fit import Fit
from estimable.models.linear import LinearFit
from estimable.models.paired import fit_paired
from estimable.models.unequal import with_unequal_variances

_MOST_FACTORS = 12


def guide(writer: Writer, fit: Fit) -> None:
    fit = _robust_if_unbalanced(fit)
    anova = writer.ask(fit, {"analysis": "anova"}).result
    if fit.design.covariates or not fit.design.factors:
        writer.ask(fit, {"analysis": "regression"})
    if not fit.model.frame.is_summary:
        writer.ask(fit, {"analysis": "diagnostics"})
    tests, alpha = deciding_tests(anova), 1 - writer.request.confidence
    real = [t for t in fit.design.terms if t.label in tests and tests[t.label].p_value < alpha]
    methods = {test.method for test in tests.values()}
    compared, repeated = fit, set[Categorical]()
    if "welch" in methods:
        compared = with_unequal_variances(fit, fit.design.predictors, "Welch's test")
        if not any(is_known(test.p_value) for test in tests.values()):
            real = list(fit.design.terms)  # a constant group leaves the other pairs testable
    elif "greenhouse_geisser" in methods:
        compared = fit_paired(fit.model)
        between = {
            f
            for t in fit.design.terms
            if t.factors and tests[t.label].method == "f"
            for f in t.factors
        }
        repeated = set(fit.design.factors.values()) - between
    for factor in list(fit.design.factors.values())[:_MOST_FACTORS]:
        own = [term for term in real if _compares(term, factor)]
        others = (other for term in own for other in term.factors if other is not factor)
        question = {"of": [factor.name], "by": list(dict.fromkeys(other.name for other in others))}
        # The comparisons draw the same means, with letters.
        writer.ask(compared, {"analysis": "means"} | question, plots=not own)
        if own:
            method = (
                "games_howell"
                if "welch" in methods
                else "bonferroni"
                if factor in repeated
                else "tukey"
            )
            writer.ask(compared, {"analysis": "posthoc", "methods": [method]} | question)


def _compares(term: Term, factor: Categorical) -> bool:
    """A parent is in its child's term only to say where the child belongs."""
    is_parent = any(factor in other.parents for other in term.factors)
    return factor in term.bases and not (term.has_covariate or is_parent)


def _robust_if_unbalanced(fit: Fit) -> Fit:
    """Unequal cells make the F test sensitive to unequal variances; HC3 is not."""
    if not isinstance(fit, LinearFit) or fit.covariance.robust or not fit.deviance:
        return fit
    groups = fit.model.groups
    if len(fit.design.factors) < 2 or np.ptp(groups.count) == 0:
        return fit
    covariance = robust_covariance(fit.model, fit.solution, fit.units(), fit.covariance, "HC3")
    if covariance.blind is not None:  # a cell of one row has no variance of its own
        return fit
    options = fit.model.options.model_copy(update={"vcov": "HC3"})
    return replace(fit, model=replace(fit.model, options=options), covariance=covariance)
