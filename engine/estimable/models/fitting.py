"""From a request to a fit of the kind that it describes."""

from dataclasses import replace
from math import isclose

from estimable.core.context import Context
from estimable.core.dataset import Dataset
from estimable.core.errors import Refusal, listing, quote
from estimable.models.batch import fit_in_batch
from estimable.models.binding import bind
from estimable.models.clusters import note_few_clusters
from estimable.models.fit import Fit
from estimable.models.generalized.multinomial import fit_multinomial
from estimable.models.generalized.univariate import fit_generalized
from estimable.models.linear import fit_linear
from estimable.models.mixed.fit import fit_mixed
from estimable.models.model import Model
from estimable.models.request import ModelRequest

_SAFE_POLYNOMIAL = 8  # levels


def fit_request(request: ModelRequest, data: Dataset, context: Context) -> Fit:
    if isinstance(context.fitted, Fit):  # a report has fitted this request's model already
        return context.fitted
    fit = context.batch and fit_in_batch(request, data, context.batch, context)
    if fit and fit.rank:
        return remarked(fit, context)
    (model,) = bind(request, request.formulas_to_fit(), data, context)
    return remarked(fit_model(model), context)


def fit_model(model: Model) -> Fit:
    options = model.options
    fit: Fit
    if model.random:
        _refuse(options.is_generalized, "A random term", "a `family` other than gaussian")
        _refuse(options.vcov != "classical", "A random term", "a robust `vcov`")
        # If the fixed terms leave nothing, every variance is 0 and that perfect fit is the answer.
        ordinary = fit_linear(replace(model, random=()))
        fit = fit_mixed(model, ordinary) if ordinary.deviance else ordinary
    elif options.family == "multinomial":
        _refuse(options.vcov != "classical", "The multinomial family", "a robust `vcov`")
        _refuse(bool(model.design.offsets), "The multinomial family", "an offset")
        fit = fit_multinomial(model)
    else:
        fit = fit_generalized(model) if options.is_generalized else fit_linear(model)
    if not fit.rank:
        raise Refusal("insufficient_data", "Every column of the model is zero. Add an intercept.")
    _refuse_high_degrees(fit)
    return fit


def _refuse_high_degrees(fit: Fit) -> None:
    """Without one of many levels, their polynomials are dependent to within rounding."""
    for name, factor in fit.design.factors.items():
        is_high = factor.options.coding == "polynomial" and factor.size > _SAFE_POLYNOMIAL
        if is_high and factor in fit.design.interacting and fit.structure.has_doubtful_rank:
            raise Refusal(
                "invalid_design",
                f"With polynomial coding of the {factor.size} levels of {quote(name)}, the model's "
                "columns are too nearly dependent to be told apart. Choose another `coding`, and "
                "test the trends with `trend`.",
                "/factors",
            )


def _refuse(combined: bool, one: str, other: str) -> None:
    if combined:
        raise Refusal("unsupported", f"{one} cannot be combined with {other}. Leave out one.")


def remarked(fit: Fit, context: Context) -> Fit:
    """The fit, once all that its reader must know is noted."""
    fit.remark(context)
    if len(outcomes := fit.model.outcomes) == 1:
        context.note("event", f"The model is of the probability of {quote(outcomes[0])}.")
    note_aliased(fit, context)
    note_few_clusters(fit, context)
    return fit


def note_aliased(fit: Fit, context: Context) -> None:
    if fit.structure.is_full_rank:
        return
    columns = zip(fit.design.column_labels(), fit.structure.kept, strict=True)
    if aliased := [label for label, kept in columns if label and not kept]:
        context.note(
            "aliased",
            f"The data cannot tell {listing(aliased)} from earlier columns of the model. These "
            "coefficients are null, and the others are those of the model without them.",
        )


def note_weight_unit(fit: Fit, consequence: str, context: Context) -> None:
    """For answers in which models are set side by side."""
    if not isclose(fit.weight_unit, 1, rel_tol=1e-3):
        context.note(
            "weighted_likelihood",
            "As in R, this family's log-likelihood, AIC and BIC count a row as often as its weight "
            f"says, here {fit.weight_unit:.6g} times on average. {consequence}",
        )
