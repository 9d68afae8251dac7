# Dunnett's tail for correlated means: Rscript tests/reference/dunnett.R
library(mvtnorm)
set.seed(1)

# The covariance of the treatments' differences from the control, the first group.
differences <- function(fit, covariance = vcov(fit)) {
  rows <- grep("^group", names(coef(fit)))
  unname(cov2cor(covariance[rows, rows]))
}
group <- factor(rep(1:7, c(5, 3, 4, 6, 3, 4, 5)))
x <- matrix(rnorm(60), 30) + as.integer(group) %% 3
block <- factor(sample(6, 30, replace = TRUE))
y <- rnorm(30) * as.integer(group)
covariates <- lm(y ~ group + x)
correlations <- list(
  covariates = differences(covariates),
  blocks = differences(lm(y ~ group + block)),
  robust = differences(covariates, sandwich::vcovHC(covariates, "HC3")),
  singular = differences(covariates, sandwich::vcovCL(covariates, rep(1:5, 6)))
)

points <- data.frame(
  t = c(1.2, 2.8, -0.3, 2.2), df = c(4, 21, 10, 60), two_sided = c(TRUE, TRUE, FALSE, FALSE)
)
cases <- lapply(correlations, function(correlation) {
  inside <- Map(function(t, df, two_sided) {
    pmvt(rep(if (two_sided) -t else -Inf, 6), rep(t, 6), df = df, corr = correlation,
         algorithm = GenzBretz(maxpts = 1e7, abseps = 5e-6))
  }, points$t, points$df, points$two_sided)
  tails <- cbind(points, p = 1 - unlist(inside), error = sapply(inside, attr, "error"))
  list(correlation = correlation, tails = tails)
})
jsonlite::write_json(cases, "tests/reference/dunnett.mvtnorm.json", digits = I(17), pretty = TRUE)
