"""The sizes past which the engine refuses, each checked before its cost is paid."""

from typing import NamedTuple

from estimable.core.errors import Refusal


class Limit(NamedTuple):
    most: int
    what: str
    fix: str

    def check(self, size: float, subject: str = "This request") -> None:
        if size > self.most:
            raise Refusal(
                "too_large", f"{subject} has more than {self.most:,} {self.what}. {self.fix}"
            )


FORMULA_LENGTH = Limit(50_000, "characters", "List the columns in `covariates` and `factors`.")
FORMULA_DEPTH = Limit(50, "levels of nesting", "Compute the inner parts as columns of the data.")
TERMS = Limit(2_000, "terms", "Leave out high-order interactions, as in (a + b + c)^2.")
POLYNOMIAL_DEGREE = Limit(30, "degrees", "Use a lower degree, or treat the column as a factor.")
POLYNOMIAL_CODING = Limit(200, "levels under polynomial coding", "Use another `coding`.")
DESIGN_COLUMNS = Limit(
    4_000,
    "design columns",
    "Leave out high-order interactions, or make a factor of many levels random. A nested factor "
    "counts its largest family once for every parent.",
)
TABLE_ROWS = Limit(20_000_000, "rows", "Ask for less at a time, or leave it out of `tables`.")
GRID = Limit(50_000_000, "means times design columns", "Name fewer factors in `of` and `by`.")
MEANS = Limit(100_000, "means", "Name fewer factors in `of` and `by`.")
FAMILY = Limit(1_000, "means in one family", "Move a factor from `of` to `by`.")
COMPARISONS = Limit(2_000_000, "comparisons", "Ask for fewer `methods` at a time, or use dunnett.")
CONTRASTS = Limit(1_000, "contrasts", "Send them in several requests.")
SANDWICH_WORK = Limit(
    10**12,
    "products to form for Bell-McCaffrey degrees of freedom",
    "Use `vcov` HC3 with a pooled method: with this much data they agree.",
)
MISSING_PATTERNS = Limit(20_000, "patterns of missing values", "Impute, or send fewer responses.")
RESPONSE_VALUES = Limit(500_000_000, "values", "Send the responses in several data sets.")
PROJECTION = Limit(1_000, "rows", "Leave `projection` out of `tables`.")
REPLICATES = Limit(1_000_000, "replicates", "Ask for fewer: their error is negligible long before.")
REPLICATE_WORK = Limit(
    10**14, "products to form over its replicates", "Ask for fewer `replicates`."
)
CURVE_POINTS = Limit(1_000, "points on its curve", "List fewer values in `n` or `power`.")
SIMULATED_CELLS = Limit(1_024, "`cells`", "Leave out a factor that does not bear on the question.")
SIMULATED_PAIRS = Limit(5_000, "pairs to simulate", "Name fewer factors in `of`, or use dunnett.")
SIMULATED_ROWS = Limit(1_000_000, "rows in random groups", "Simulate the groups' means instead.")
SIMULATION_SECONDS = Limit(20_000, "seconds of work, by estimate", "Ask for fewer `replicates`.")
REPLICATE_VALUES = Limit(
    50_000_000, "replicates times statistics", "Ask for fewer `replicates`, or fewer means."
)
RESAMPLED_VALUES = Limit(
    200_000_000,
    "rows times design columns to hold while resampling",
    "With this much data, a robust `vcov` in regression or anova gives the same answer.",
)
BILINEAR_LEVELS = Limit(2_000, "levels in both factors", "Ask for the table `tukey` alone.")
CORRELATED_COLUMNS = Limit(2_000, "columns", "Send them in several requests.")
FORMULAS = Limit(100, "formulas", "Compare fewer at a time.")
SELECTION_TERMS = Limit(
    500, "terms to select from", "Screen them first, or leave out interactions."
)
CLUSTER_SUMS = Limit(
    200_000_000, "clusters times design columns", "Use `vcov` HC1, or fewer terms."
)
_MOMENTS = "For variance components at any size, use `method` moments."
CROSSED_EFFECTS = Limit(6_000, "random effects outside its largest hierarchy", _MOMENTS)
MIXED_VALUES = Limit(200_000_000, "values to hold for a mixed model", _MOMENTS)
SWEPT_LEVELS = Limit(5_000, "levels and columns that cross its largest random term", _MOMENTS)
SWEEP_WORK = Limit(2 * 10**12, "products to form for its expected mean squares", _MOMENTS)
STREAMED_LEVELS = Limit(10_000_000, "levels", "Leave out a factor that only numbers the rows.")
CELL_KEYS = Limit(
    2**62,
    "possible cells in a pair of terms",
    "Write a nested factor whose labels never repeat alone: (1|run) for (1|day:run).",
)
PREDICTED_LEVELS = Limit(5_000_000, "levels to predict", "Leave `effects` out of `tables`.")
DF_VALUES = Limit(
    200_000_000, "values to hold for its degrees of freedom", "Use `df_method` asymptotic."
)
VARIANCE_PARAMETERS = Limit(100, "variances and covariances", "Use fewer random slopes, or ||.")
SECTIONS = Limit(100, "sections", "Ask for them in several reports.")
PLOTTED_SPLITS = 50
SPLITS = Limit(20_000, "splits", "Send the data in several requests.")
STACKED_ROWS = Limit(100_000_000, "rows after `stack`", "Stack fewer columns at a time.")

# Squares, and products of two squares' roots, must stay inside float64.
LARGEST_MAGNITUDE = 1e100
