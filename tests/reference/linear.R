# Reference cases for regression and anova: Rscript tests/reference/linear.R
source("tests/reference/cases.R")
source("tests/reference/linear_tables.R")
set.seed(20)

n <- 72
field <- data.frame(
  a = sample(c("a1", "a2", "a3"), n, TRUE, c(3, 2, 2)), b = sample(c("b1", "b2"), n, TRUE),
  c = sample(c("c1", "c2", "c3", "c4"), n, TRUE), farm = sample(sprintf("f%02d", 1:14), n, TRUE),
  x = round(runif(n, 2, 9), 2), z = round(rnorm(n, 20, 4), 1), w = round(runif(n, 0.3, 3), 1)
)
field$y <- with(field, round(12 + x * (1 + (a == "a2")) + 2 * (b == "b2") + 0.2 * z + rnorm(n, 0, x / 3), 2))
field$total <- field$x + field$z
field$y[5] <- field$z[11] <- field$a[30] <- NA
field$w[40] <- 0

filled <- function(cells, most) cells[rep(seq_len(nrow(cells)), sample(2:most, nrow(cells), TRUE)), ]
measured <- function(rows) {
  rows$x <- round(rnorm(nrow(rows), 5, 2), 1)
  rows$w <- round(runif(nrow(rows), 0.5, 2), 1)
  rows$y <- round(rnorm(nrow(rows), 10 + as.integer(rows$a) * (1 + rows$x / 4) + as.integer(rows$b) %% 3), 2)
  `rownames<-`(rows, NULL)
}
crossed <- expand.grid(a = paste0("a", 1:3), b = paste0("b", 1:4), c = paste0("c", 1:2))
gaps <- measured(filled(subset(crossed, !paste(a, b) %in% c("a1 b1", "a3 b2") & paste(a, b, c) != "a2 b4 c2"), 4))
families <- data.frame(a = factor(rep(paste0("a", 1:3), c(2, 4, 3))), b = factor(paste0("b", c(1:2, 1:4, 1:3))))
nested <- measured(filled(merge(families, data.frame(c = c("c1", "c2"))), 4))
sets <- Map(data_set, c("field", "gaps", "nested"), list(field, gaps, nested))

regression <- function(name, formula, ..., data = "field") {
  request <- list(formula = deparse1(formula), ...)
  source <- if (is.null(request$vcov)) "lm" else "lm, sandwich"
  add_case(name, "regression", source, request, data, regression_tables(formula, sets[[data]], request))
}
regression("two slopes, with missing values", y ~ x + z)
regression("90% intervals", y ~ x + a, confidence = 0.9)
regression("interactions", y ~ a * b + a * x)
regression("no intercept", y ~ 0 + a + x)
regression("through the origin", y ~ x + z - 1)
regression("a slope within each level", y ~ a / x)
regression("transformations", log(y) ~ sqrt(x) + I(z^2 / 100) + log2(x + 1) + scale(z))
regression("orthogonal polynomials", y ~ poly(x, 3) * b)
regression("weights, one of them zero", y ~ a + x, weights = "w")
regression("an offset", y ~ a + x + offset(z / 5))
regression("an aliased sum", y ~ x + z + total + b)
regression("empty cells", y ~ a * b, data = "gaps")
regression("a reference level", y ~ a * b, factors = list(a = list(reference = "a3")))
regression("sum and Helmert coding", y ~ a * b + c, factors = list(a = list(coding = "sum"), c = list(coding = "helmert")))
regression("polynomial coding", y ~ c + x, factors = list(c = list(coding = "polynomial", scores = c(0, 1, 3, 10))))
for (kind in paste0("HC", 0:3)) {
  regression(kind, y ~ a + x, vcov = kind)
  regression(paste(kind, "with weights"), y ~ b * x, vcov = kind, weights = "w")
}
regression("HC3 with factors alone", y ~ a + c, vcov = "HC3")
regression("clusters", y ~ a + x, vcov = list(cluster = "farm"))
regression("clusters with weights and an aliased sum", y ~ x + z + total, vcov = list(cluster = "farm"), weights = "w")

covariance <- vcov(fit_lm(y ~ a + x, sets$field, list()))
add_case("covariance of the estimates", "regression", "vcov", list(formula = "y ~ a + x"), "field", list(
  covariance = data.frame(
    term_1 = rep(colnames(covariance), each = 4), term_2 = colnames(covariance),
    covariance = c(covariance), correlation = c(cov2cor(covariance))
  )
))

anova_case <- function(name, formula, ..., data = "field", sas = FALSE, model = list(formula = deparse1(formula))) {
  request <- c(model, list(...))
  source <- if (sas) "SAS's Type III by its definition, in R" else if (identical(request$ss_type, 1)) "anova" else "car::Anova"
  tables <- anova_tables(formula, sets[[data]], request, if (sas) sas_tests else car_tests)
  add_case(name, "anova", source, request, data, tables)
}
for (type in c(1, 2, 3)) {
  named <- function(what) sprintf("Type %d, %s", type, what)
  anova_case(named("unbalanced"), y ~ a * b + c, ss_type = type)
  anova_case(named("unequal slopes"), y ~ a * b * x, ss_type = type)
  anova_case(named("interacting covariates with weights"), y ~ b + x * z, ss_type = type, weights = "w")
  anova_case(named("an offset"), y ~ a * b + offset(log(x)), ss_type = type)
  anova_case(named("empty cells"), y ~ a * b * c, ss_type = type, data = "gaps", sas = type == 3)
  anova_case(named("unequal nesting"), y ~ a / b, ss_type = type, data = "nested", sas = type == 3)
  if (type > 1) {
    anova_case(named("HC3"), y ~ a * b + x, ss_type = type, vcov = "HC3")
    anova_case(named("clusters with weights"), y ~ a * x + b, ss_type = type, vcov = list(cluster = "farm"), weights = "w")
  }
}
anova_case("slopes compared at zero", y ~ a * x, at = list(x = 0))
anova_case("slopes compared at a value", y ~ a * x + b * z, at = list(x = 7.5))
anova_case("empty cells with unequal slopes", y ~ a * b + a * x, data = "gaps", sas = TRUE)
anova_case("empty cells with weights and HC1", y ~ a * b + c, data = "gaps", sas = TRUE, weights = "w", vcov = "HC1")
anova_case("unequal nesting, crossed", y ~ a / b * c + x, data = "nested", sas = TRUE)
anova_case("declared nesting", y ~ a / b,
  data = "nested", sas = TRUE,
  model = list(response = "y", factors = list(a = list(coding = "sum"), b = list(nested_in = "a")))
)

rows <- droplevels(na.omit(sets$field[c("y", "c")]))
fit <- lm(y ~ c, rows)
cells <- do.call(rbind, lapply(split(rows, rows$c), function(group) {
  test <- t.test(group$y)
  data.frame(
    level = group$c[1], n = nrow(group), mean = mean(group$y), sd = sd(group$y),
    std_error = test$stderr, conf_low = test$conf.int[1], conf_high = test$conf.int[2]
  )
}))
welch <- oneway.test(y ~ c, rows)
parts <- (1 - cells$n / nrow(rows)) * cells$sd^2
f <- c(welch$statistic, anova(fit)$`Sum Sq`[1] / sum(parts))
df_error <- c(welch$parameter[2], sum(parts)^2 / sum(parts^2 / (cells$n - 1)))
sums <- c(anova(fit)$`Sum Sq`, scatter(rows$y, rep(1, nrow(rows))), sum(rows$y^2))
dfs <- c(anova(fit)$Df, nrow(rows) - 1:0)
one_way <- c(anova_tables(y ~ c, rows, list()), list(
  cells = cells,
  totals = data.frame(source = c("Model", "Residuals", "Corrected total", "Total"), sum_sq = sums, df = dfs, mean_sq = sums / dfs),
  robust = data.frame(
    method = c("welch", "brown_forsythe"), statistic = f, df = 3, df_error, p_value = pf(f, 3, df_error, lower.tail = FALSE)
  )
))
invisible(data_set("cells", with(cells, data.frame(c = level, n, mean, sd)), "summary"))
source <- "car::Anova, t.test, oneway.test; Brown and Forsythe's F* by its formula"
add_case("one factor", "anova", source, list(response = "y", factors = "c"), "field", one_way)
add_case("one factor, from its cells", "anova", source, list(response = "y", factors = "c"), "cells", one_way)

write_topic("linear", c("car", "sandwich"))
