# Reference cases for power and power-simulation: Rscript tests/reference/power.R
source("tests/reference/cases.R")

t_power <- function(df, shift, alpha = 0.05, sides = 2) {
  critical <- qt(alpha / sides, df, lower.tail = FALSE)
  pt(critical, df, shift, lower.tail = FALSE) + (sides == 2) * pt(-critical, df, shift)
}
f_power <- function(df, df_error, ncp, alpha = 0.05) {
  pf(qf(alpha, df, df_error, lower.tail = FALSE), df, df_error, ncp, lower.tail = FALSE)
}
smallest <- function(power_at, target, from = 2) {
  while (power_at(from) < target) from <- from + 1
  from
}
# R's noncentral F is exact to about 1e-9.
exact <- function(title, request, ..., method = "exact", source = "pt and pf, noncentral") {
  add_case(title, "power", source, request, NULL, list(result = data.frame(method, ...)), 2e-8)
}

sizes <- c(4, 15, 70)
exact("a curve for two samples", list(test = "two_sample_t", difference = 3, sd = 5, n = sizes),
  point = 1:3, n_total = 2 * sizes, power = power.t.test(sizes, 3, 5, strict = TRUE)$power, source = "power.t.test"
)
d <- -power.t.test(19, power = 0.85, type = "paired", alternative = "one.sided", tol = 1e-13)$delta
exact("the effect that pairs detect", list(test = "paired_t", n = 19, power = 0.85, sd = 4, alternative = "less"),
  effect_size = d, difference = 4 * d, source = "power.t.test"
)
exact("z", list(test = "z", effect_size = 0.2, n = 30), power = sum(pnorm(qnorm(0.025) + c(-1, 1) * 0.2 * sqrt(30))))

welch <- function(n, m, sds, difference, alpha = 0.05) {
  parts <- sds^2 / c(n, m)
  t_power(sum(parts)^2 / sum(parts^2 / (c(n, m) - 1)), difference / sqrt(sum(parts)), alpha)
}
at <- function(n) welch(n, n, c(3, 7), 9, 0.025)
normal <- (qnorm(1 - 0.0125) + qnorm(0.9))^2 * (3^2 + 7^2) / 9^2
n <- c(smallest(at, 0.9), ceiling(normal * c(1, 2 * (3^4 + 7^4) / (3^2 + 7^2)^2)))
exact("Welch, beside the shortcuts",
  list(test = "two_sample_t", difference = 9, range = c(18, 42), power = 0.9, comparisons = 2, dropout = 0.25),
  method = c("exact", "normal", "normal_welch"), n = n, n_enrol = ceiling(n / 0.75), power = sapply(n, at), alpha = 0.025
)
at <- function(n) t_power(n + ceiling(n / 4) - 2, 0.9 / sqrt(1 / n + 1 / ceiling(n / 4)))
n <- c(smallest(at, 0.8), ceiling((qnorm(0.975) + qnorm(0.8))^2 * 5 / 0.9^2))
exact("unequal allocation", list(test = "two_sample_t", effect_size = 0.9, ratio = 0.25, power = 0.8),
  method = c("exact", "normal"), n = n, n_total = n + ceiling(n / 4), power = sapply(n, at)
)

means <- c(31, 34, 34, 38)
exact("one factor", list(test = "anova", means = means, sd = 6, n = 11),
  power = power.anova.test(4, 11, var(means), 36)$power, source = "power.anova.test"
)
at <- function(n) f_power(3, 12 * (n - 1), 12 * n * mean((means - mean(means))^2) / 36)
n <- smallest(at, 0.95)
exact("one term, by its marginal means", list(test = "anova", means = means, sd = 6, groups = 12, df = 3, power = 0.95),
  n = n, n_total = 12 * n, power = at(n)
)
weights <- c(-3, -1, 1, 3)
exact("a contrast", list(test = "contrast", means = means, sd = 6, weights = weights, n = 7),
  effect_size = sum(weights * means) / 4 / 6, power = t_power(24, sum(weights * means) / 6 / sqrt(20 / 7))
)
at <- function(n) f_power(3, n - 9, 0.12 * n)
n <- smallest(at, 0.8, 10)
exact("regression", list(test = "regression", effect_size = 0.12, predictors = 8, tested = 3, power = 0.8), n = n, power = at(n))

# Five Monte Carlo standard errors at the worst, a power of one half.
simulated <- function(name, source, request, term, power) {
  table <- list(power = data.frame(term, power))
  add_case(name, "power-simulation", source, c(request, replicates = 62500), NULL, table, 0, 0.01)
}

cells <- data.frame(a = rep(c("a1", "a2"), each = 3), b = c("b1", "b2", "b3"), n = c(3, 9, 6, 11, 4, 7), mean = c(10, 12, 13, 11, 15, 12), sd = 2.5)
type_3 <- function(l) {
  value <- l %*% cells$mean
  f_power(nrow(l), sum(cells$n) - 6, drop(t(value) %*% solve(l %*% diag(2.5^2 / cells$n) %*% t(l), value)))
}
of_a <- t(contr.sum(2))
of_b <- t(contr.sum(3))
simulated("an unbalanced factorial", "pf, noncentral", list(formula = "y ~ a*b", cells = cells),
  c("a", "b", "a:b"), sapply(list(of_a %x% t(rep(1, 3)), t(rep(1, 2)) %x% of_b, of_a %x% of_b), type_3)
)

cells <- data.frame(a = c("a1", "a2", "a3"), n = 7, mean = c(0, 1, 1.8), sd = 1)
of_pair <- function(difference, df) {
  t_power(df, difference * sqrt(7 / 2), 2 * pt(qtukey(0.95, 3, df) / sqrt(2), df, lower.tail = FALSE))
}
simulated("random blocks, with Tukey's pairs", "pf and pt, noncentral; qtukey",
  list(formula = "y ~ a + (1|block)", cells = cells, random = list(block = list(count = 7, sd = 20)), posthoc = list(of = "a")),
  c("a", "a1 - a2", "a1 - a3", "a2 - a3"),
  c(f_power(2, 12, 7 * sum((cells$mean - mean(cells$mean))^2)), of_pair(c(1, 1.8, 0.8), 12))
)

outcomes <- expand.grid(first = 0:14, second = 0:18)
rejects <- apply(outcomes, 1, function(successes) {
  fit <- suppressWarnings(glm(cbind(successes, c(14, 18) - successes) ~ factor(1:2), binomial))
  fit$null.deviance - fit$deviance > qchisq(0.95, 1)
})
simulated("two proportions", "glm on every outcome, weighed by dbinom",
  list(formula = "y ~ a", family = "binomial", cells = data.frame(a = c("a1", "a2"), n = c(14, 18), mean = c(0.1, 0.4))),
  "a", with(outcomes, sum(rejects * dbinom(first, 14, 0.1) * dbinom(second, 18, 0.4)))
)

write_topic("power")
