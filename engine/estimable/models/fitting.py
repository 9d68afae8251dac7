"""From a request to a fit of the kind that it describes."""

from estimable.core.context import Context
from estimable.core.dataset import Dataset
from estimable.core.errors import Refusal, listing, quote
from estimable.models.binding import bind
from estimable.models.fit import Fit
from estimable.models.linear import fit_linear
from estimable.models.model import Model
from estimable.models.request import Clustered, ModelRequest

_FEW_CLUSTERS = 20


def fit_request(request: ModelRequest, data: Dataset, context: Context) -> Fit:
    (model,) = bind(request, request.formulas_to_fit(), data, context)
    return remarked(fit_model(model), context)


def fit_model(model: Model) -> Fit:
    fit = fit_linear(model)
    if not fit.solution.rank:
        raise Refusal("insufficient_data", "Every column of the model is zero. Add an intercept.")
    return fit


def remarked(fit: Fit, context: Context) -> Fit:
    """The fit, once all that its reader must know is noted."""
    fit.remark(context)
    _note_aliased(fit, context)
    _note_few_clusters(fit.model, context)
    return fit


def _note_aliased(fit: Fit, context: Context) -> None:
    if fit.solution.kept.all():
        return
    columns = zip(fit.design.column_labels(), fit.solution.kept, strict=True)
    if aliased := [label for label, kept in columns if label and not kept]:
        context.note(
            "aliased",
            f"The data cannot tell {listing(aliased)} from earlier columns of the model. These "
            "coefficients are null, and the others are those of the model without them.",
        )


def _note_few_clusters(model: Model, context: Context) -> None:
    if isinstance(vcov := model.options.vcov, Clustered):
        count = len(model.frame.factors[vcov.cluster].levels)
        if count < _FEW_CLUSTERS:
            context.note(
                "few_clusters",
                f"{quote(vcov.cluster)} has only {count} clusters. With fewer than about "
                f"{_FEW_CLUSTERS}, clustered standard errors tend to be too small.",
            )
