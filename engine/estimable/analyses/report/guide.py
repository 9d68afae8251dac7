"""The guided analysis. The design alone chooses each method: pre-testing inflates the error."""

from dataclasses import replace

from estimable.analyses.report.figures import is_known
from estimable.analyses.report.sections import Writer
from estimable.analyses.report.sentences import deciding_tests
from estimable.design.design import Term
from estimable.design.predictors import Categorical
from estimable.models.fit import Fit
from estimable.models.paired import fit_paired
from estimable.models.repeated import RepeatedMeasures
from estimable.models.unequal import robust_if_unbalanced, with_unequal_variances

_MOST_FACTORS = 12


def guide(writer: Writer, fit: Fit) -> None:
    fit = robust_if_unbalanced(fit)
    # Type III averages over cells, which separation leaves without an estimate.
    kind = {"ss_type": 2} if fit.diverges and fit.design.interacting else {}
    anova = writer.ask(fit, {"analysis": "anova"} | kind).result
    if fit.design.covariates or not fit.design.factors:
        writer.ask(fit, {"analysis": "regression"})
    if not fit.model.frame.is_summary:
        writer.ask(fit, {"analysis": "diagnostics"})
    tests, alpha = deciding_tests(anova), 1 - writer.request.confidence
    real = [t for t in fit.design.terms if t.label in tests and tests[t.label].p_value < alpha]
    methods = {test.method for test in tests.values()}
    compared, usual, paired_df = fit, "tukey", dict[Categorical, int]()
    if "welch" in methods:
        compared = with_unequal_variances(fit, fit.design.predictors, "Welch's test")
        usual = "games_howell"
        if not any(is_known(test.p_value) for test in tests.values()):
            real = list(fit.design.terms)  # a constant group leaves the other pairs testable
    elif "greenhouse_geisser" in methods and (repeated := RepeatedMeasures.of(fit.model)):
        compared = fit_paired(repeated)
        paired_df = {factor: repeated.df([factor]) for factor in repeated.within}
    for factor in list(fit.design.factors.values())[:_MOST_FACTORS]:
        own = [term for term in real if _compares(term, factor)]
        others = (other for term in own for other in term.factors if other is not factor)
        question = {"of": [factor.name], "by": list(dict.fromkeys(other.name for other in others))}
        # The comparisons draw the same means, with letters.
        writer.ask(compared, {"analysis": "means"} | question, plots=not own)
        if own and factor in paired_df:
            named = replace(
                compared.covariance, df=paired_df[factor], method_phrase=" on paired t tests"
            )
            asked = {"analysis": "posthoc", "methods": ["bonferroni"]} | question
            writer.ask(replace(compared, covariance=named), asked)
        elif own:
            writer.ask(compared, {"analysis": "posthoc", "methods": [usual]} | question)


def _compares(term: Term, factor: Categorical) -> bool:
    """A parent is in its child's term only to say where the child belongs."""
    is_parent = any(factor in other.parents for other in term.factors)
    return factor in term.bases and not (term.has_covariate or is_parent)
