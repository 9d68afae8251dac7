from typing import Literal

from estimable.analyses.examples import TRIAL
from estimable.core.analysis import analysis
from estimable.core.context import Context
from estimable.core.dataset import Dataset
from estimable.core.errors import Refusal
from estimable.core.request import Names, Replicates, Seed
from estimable.core.table import Count, Key, Number, Table, Tables, Text
from estimable.inference.marginal import MeansOrCoefficientsRequest, families
from estimable.inference.resampling.counts import JACKKNIFE_GROUPS
from estimable.inference.resampling.intervals import Interval
from estimable.inference.resampling.plain_mean import PlainMean
from estimable.inference.resampling.resamplers import seconds_each
from estimable.inference.resampling.run import RunOptions, run
from estimable.inference.resampling.schemes import Scheme, default_interval, plan_for
from estimable.inference.resampling.statistics import of_coefficients, of_means
from estimable.inference.resampling.summary import summarize
from estimable.models.fitting import fit_request
from estimable.plots.replicates import bootstrap_plots


class BootstrapRequest(MeansOrCoefficientsRequest):
    of: Names = []
    """Bootstrap the marginal means of these factors and their differences, not the coefficients."""
    scheme: Scheme | Literal["auto"] = "auto"
    """What is resampled. `auto` follows the design."""
    clusters: Names = []
    """The factors whose levels are sampled. Default: the random factors, or that of `vcov`."""
    interval: Interval | None = None
    """Default: studentized for a fixed linear model under wild, residual and parametric; else
    percentile."""
    replicates: Replicates = 1_999
    seed: Seed = 0

    def cluster_columns(self) -> list[str]:
        return self.clusters or super().grouping_columns()

    def named_factors(self) -> list[str]:
        return [*super().named_factors(), *self.clusters]

    def grouping_columns(self) -> list[str]:
        return [*super().grouping_columns(), *self.clusters]

    def refuses_group_codes(self) -> bool:
        return False

    def encodes_rows(self) -> bool:
        return True

    def cost(self, data: Dataset) -> float:
        once = super().cost(data)
        is_wild = self.scheme in ("auto", "wild") and not self.cluster_columns()
        each = seconds_each(self, is_wild, self.interval in (None, "studentized"), once)
        refits = min(data.n_rows, JACKKNIFE_GROUPS) * (self.interval == "bca")
        return once + self.replicates * each + refits * seconds_each(self, False, False, once)


class Bootstrap(Table):
    """Each coefficient, or each mean and each difference of two, over the replicates."""

    by: Key
    term: Key
    scheme: Text
    interval: Text
    estimate: Number
    bias: Number
    std_error: Number
    conf_low: Number
    conf_high: Number
    replicates: Count
    failed: Count


class VarianceCheck(Table):
    """The error of the response's plain mean, without and with regard to the crossed factors."""

    method: Key
    std_error: Number


class BootstrapTables(Tables):
    bootstrap: Bootstrap
    variance_check: VarianceCheck | None


@analysis("bootstrap", example={"formula": "yield ~ variety + nitrogen", "data": TRIAL})
def bootstrap(request: BootstrapRequest, data: Dataset, context: Context) -> BootstrapTables:
    """Find errors and intervals by resampling in the way that the design was sampled."""
    data.require_rows("The bootstrap")
    if request.of and request.family == "multinomial":
        detail = "The means of a multinomial model are not bootstrapped. Leave out `of`."
        raise Refusal("unsupported", detail, "/of")
    fit = fit_request(request, data, context)
    statistics = (
        of_means(fit, families(fit, request.margins, context), context)
        if request.of
        else of_coefficients(fit)
    )
    plan = plan_for(fit.model, request.scheme, request.cluster_columns(), context)
    interval = request.interval or default_interval(fit.model, plan.scheme)
    mean = PlainMean.of(fit.model, plan) if context.wants("variance_check") else None
    drawn = run(
        statistics, plan, mean, RunOptions(interval, request.replicates, request.seed), context
    )
    errors = mean.std_errors(drawn.of_mean, context) if mean else None
    tables = BootstrapTables(
        bootstrap=Bootstrap(
            by=statistics.by,
            term=statistics.labels,
            scheme=plan.scheme,
            interval=interval,
            estimate=statistics.estimate,
            replicates=request.replicates,
            **summarize(statistics, plan, drawn, interval, request.confidence, context),
        ),
        variance_check=VarianceCheck.of_rows(errors.items()) if errors else None,
    )
    if request.plots:
        context.plots |= bootstrap_plots(
            tables.bootstrap, drawn.replicates[:, 0], request.confidence
        )
    return tables
