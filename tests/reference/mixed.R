# Reference cases for mixed models: Rscript tests/reference/mixed.R
source("tests/reference/cases.R")
source("tests/reference/mixed_tables.R")
set.seed(8)

effect <- function(group, sd) rnorm(nlevels(factor(group)), 0, sd)[factor(group)]
named <- function(prefix, count) sprintf("%s%02d", prefix, seq_len(count))
thinned <- function(rows, count) `rownames<-`(rows[sort(sample(nrow(rows), count)), ], NULL)

panel <- thinned(expand.grid(turn = 1:2, h = named("h", 7), g = named("g", 10), stringsAsFactors = FALSE), 110)[-1]
panel <- within(panel, {
  a <- sample(c("a1", "a2", "a3"), 110, TRUE)
  b <- ifelse(g < "g05", "b1", "b2")
  x <- round(runif(110, 0, 6), 1)
  z <- round(rnorm(110), 1)
  w <- round(runif(110, 0.4, 2.5), 1)
  total <- x + z
  y <- 20 + (a == "a2") + x * (1 + effect(g, 0.8)) + z * effect(h, 1.5) + effect(g, 3) + effect(h, 2)
  y <- round(y + effect(paste(g, h), 1) + rnorm(110), 2)
  flat <- round(rnorm(110) + effect(g, 1) + x, 2)
  flat <- round(flat - 0.9 * ave(flat - x - ave(flat - x, g), h), 2)
  fan <- round(x + (2 + x) * effect(g, 1) + resid(lm(rnorm(110) ~ g * x)), 2)
})
visits <- expand.grid(t = paste0("t", 1:4), s = paste0("s", 1:3), id = named("p", 14), stringsAsFactors = FALSE)
visits <- within(visits, {
  arm <- c("A", "B", "C")[findInterval(as.integer(factor(id)), c(1, 4, 9))]
  age <- round(40 + effect(id, 9))
  y <- age / 10 + effect(id, 2) + effect(paste(id, s), 1) + effect(paste(id, t), 1) * (1 + (t == "t4"))
  y <- round(y + (t == "t2") * (arm == "B") + (s == "s3") + rnorm(168), 2)
})
plots <- expand.grid(b = paste0("b", 1:3), a = paste0("a", 1:3), block = named("k", 5), stringsAsFactors = FALSE)
plots$y <- with(plots, round(30 + 2 * (a == "a2") + (b == "b3") + effect(block, 3) + effect(paste(block, a), 2) + rnorm(45), 1))
sets <- list(panel = panel, visits = visits, plots = plots, lost = thinned(plots, 38))
sets <- Map(data_set, names(sets), sets)

mixed_case <- function(name, analysis, source, formula, tables_of, ..., data = "panel", relative = 2e-4) {
  request <- list(formula = deparse1(formula), ...)
  tables <- tables_of(formula, sets[[data]], request)
  add_case(name, analysis, source, request, data, tables, relative, absolute = 1e-5)
}
regression <- function(name, formula, ...) {
  source <- if (is.null(list(...)$df_method)) "lmerTest" else "lmerTest, pbkrtest"
  mixed_case(name, "regression", source, formula, regression_tables, ...)
}
structures <- list(
  nested = y ~ b + x + (1 | g) + (1 | g:h),
  `crossed, with their interaction` = y ~ b + x + (1 | g) + (1 | h) + (1 | g:h),
  `a slope` = y ~ b * x + (x | g),
  `a slope beside a crossed factor` = y ~ b + x + (x | g) + (1 | h),
  `slopes on both crossed factors` = y ~ b + x + z + (x | g) + (z | h),
  `uncorrelated slopes` = y ~ x + z + (x || g) + (z || h),
  `a correlation of one` = fan ~ b + x + (x | g)
)
for (name in names(structures)) {
  regression(name, structures[[name]])
  regression(paste0(name, ", Kenward-Roger"), structures[[name]], df_method = "kenward_roger")
}
regression("maximum likelihood", y ~ b + x + (x | g) + (z | h), estimation = "ml")
regression("weights and an offset", y ~ a + offset(x) + (x | g) + (1 | h), weights = "w")
regression("an aliased sum", y ~ x + z + total + a + (1 | g))
regression("a variance at zero", flat ~ b + x + (1 | g) + (1 | h))
regression("no intercept", y ~ 0 + b + x + (0 + x | g))

# The variance at zero counts as known, which is pbkrtest's answer for the model without it.
without <- function(formula, ...) regression_tables(flat ~ b + x + (1 | g), ...)["coefficients"]
mixed_case("a variance at zero, Kenward-Roger", "regression", "pbkrtest", flat ~ b + x + (1 | g) + (1 | h), without, df_method = "kenward_roger")

for (name in c("nested", "slopes on both crossed factors")) {
  mixed_case(paste("predicted effects,", name), "regression", "lme4::ranef", structures[[name]], effect_tables, weights = "w")
  mixed_case(paste("influence,", name), "diagnostics", "lme4", structures[[name]], influence_tables)
}
for (type in c(1, 2, 3)) {
  for (method in c("satterthwaite", "kenward_roger", "asymptotic")) {
    name <- sprintf("Type %d, %s", type, method)
    mixed_case(name, "anova", "lmerTest", y ~ a * b + (1 | block / a), anova_tables, ss_type = type, df_method = method, data = "lost")
  }
  mixed_case(sprintf("Type %d, a slope", type), "anova", "lmerTest", y ~ a * b + x + (x | g) + (1 | h), anova_tables, ss_type = type, df_method = "kenward_roger")
}
for (method in c("satterthwaite", "kenward_roger")) {
  formula <- y ~ a * b + (1 | block / a)
  mixed_case(paste("means,", method), "means", "emmeans", formula, mean_tables, of = "a", by = "b", df_method = method, data = "lost")
  mixed_case(paste("Tukey,", method), "posthoc", "emmeans", formula, pair_tables, of = "a", by = "b", df_method = method, data = "lost")
  mixed_case(paste("a split plot,", method), "anova", "aov", formula, function(...) strata_tables(y ~ a * b + Error(block / a), sets$plots), df_method = method, data = "plots", relative = 1e-8)
}

new <- data.frame(g = c("g03", "g03", "g99"), h = c("h02", "h99", "h05"), b = c("b1", "b1", "b2"), x = c(1, 2.5, 4), z = c(0, -1, 1))
mixed_case("new levels", "predict", "lme4", structures$`slopes on both crossed factors`, function(formula, frame, request) {
  fit <- fit_lmer(formula, frame, request)
  list(predictions = data.frame(
    row = 1:3, estimate = predict(fit, new, re.form = NA), conditional = predict(fit, new, allow.new.levels = TRUE)
  ))
}, new_data = list(records = new))

formulas <- c("y ~ x", "y ~ x + (1|g)", "y ~ x + (x||g)", "y ~ x + (x|g)", "y ~ a + x + (x|g) + (1|h)")
fits <- c(list(lm(y ~ x, sets$panel)), lapply(formulas[-1], function(f) fit_lmer(as.formula(f), sets$panel, list(estimation = "ml"))))
deviances <- -2 * vapply(fits, logLik, 0)
df <- c(NA, diff(vapply(fits, function(fit) attr(logLik(fit), "df"), 0)))
add_case("with and without random terms", "compare", "lm, lme4", list(formulas = formulas), "panel", list(comparison = data.frame(
  model = seq_along(fits), deviance = deviances, df, statistic = c(NA, -diff(deviances)),
  p_value = pchisq(c(NA, -diff(deviances)), df, lower.tail = FALSE), aic = vapply(fits, AIC, 0), bic = vapply(fits, BIC, 0)
)), 1e-6)

declared <- list(response = "y", subject = "id", within = c("s", "t"), factors = "arm")
written <- list(formula = "y ~ arm * s * t + (1|id) + (1|id:s) + (1|id:t)")
for (type in c(2, 3)) {
  tables <- sphericity_tables(sets$visits, ~arm, type)
  add_case(sprintf("two within factors, Type %d", type), "anova", "car::Anova", c(declared, ss_type = type), "visits", tables, 1e-7)
}
add_case("two within factors, by formula", "anova", "car::Anova", written, "visits", tables, 1e-7)
add_case(
  "repeated measures with a covariate", "anova", "car::Anova",
  list(formula = "y ~ (arm + age) * s * t + (1|id) + (1|id:s) + (1|id:t)"), "visits",
  sphericity_tables(sets$visits, ~ arm + I(age - mean(age)), 3), 1e-7
)

write_topic("mixed", c("lme4", "lmerTest", "pbkrtest", "emmeans", "car"))
