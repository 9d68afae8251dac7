# Reference cases for the everyday analyses: Rscript tests/reference/everyday.R
source("tests/reference/cases.R")
source("tests/reference/linear_tables.R")
set.seed(4)

n <- 46
plots <- data.frame(
  a = sample(c("a1", "a2", "a3"), n, TRUE), b = sample(c("b1", "b2"), n, TRUE),
  x = round(runif(n, 2, 9), 2), z = round(rnorm(n, 20, 4)), u = round(rexp(n), 3),
  dose = sample(c(1, 2, 4, 8), n, TRUE), w = round(runif(n, 0.3, 3), 1), farm = sprintf("f%02d", 1:n %% 12)
)
plots$y <- with(plots, round(12 + x * (1 + (a == "a2") / 2) + 2 * (b == "b2") + sqrt(dose) + rnorm(n, 0, x / 3), 2))
plots$total <- plots$x + plots$z
plots$line <- paste0(plots$a, "-", ifelse(plots$a == "a1", 1:n %% 2, 1:n %% 3))
plots$y[5] <- plots$u[c(11, 17)] <- plots$a[30] <- NA
plots <- data_set("plots", plots)
rows_of <- function(parts, build) do.call(rbind, Map(build, parts, names(parts)))

# describe
descriptives <- function(all) {
  x <- sort(all)
  n <- length(x)
  z <- (x - mean(x)) / sd(x)
  inside <- pmax(0, pmin(1:n, 0.95 * n) - pmax(1:n - 1, 0.05 * n))
  q <- quantile(x, 1:3 / 4, type = 6, names = FALSE)
  interval <- t.test(x)$conf.int
  data.frame(
    n, missing = sum(is.na(all)), mean = mean(x), std_error = sd(x) / sqrt(n), conf_low = interval[1],
    conf_high = interval[2], trimmed_mean = weighted.mean(x, inside), median = q[2], variance = var(x),
    sd = sd(x), min = x[1], max = x[n], range = x[n] - x[1], q1 = q[1], q3 = q[3], iqr = q[3] - q[1],
    skewness = n * sum(z^3) / ((n - 1) * (n - 2)),
    skewness_se = sqrt(6 * n * (n - 1) / ((n - 2) * (n + 1) * (n + 3))),
    kurtosis = ((n + 1) * (mean(z^4) / mean(z^2)^2 - 3) + 6) * (n - 1) / ((n - 2) * (n - 3)),
    kurtosis_se = sqrt(24 * n * (n - 1)^2 / ((n - 3) * (n - 2) * (n + 3) * (n + 5)))
  )
}
source <- "quantile, t.test; the trimmed mean, G1 and G2 by their formulas"
add_case("whole columns", "describe", source, list(columns = c("y", "u", "z")), "plots", list(
  descriptives = rows_of(plots[c("y", "u", "z")], function(x, variable) cbind(variable, descriptives(x)))
))
cells <- split(plots$u, interaction(plots$a, plots$b, sep = ":", lex.order = TRUE))
add_case("by two factors", "describe", source, list(columns = "u", by = c("a", "b")), "plots", list(
  descriptives = rows_of(cells, function(x, level) cbind(level, descriptives(x)))
))

# t-test
t_case <- function(name, request, first, second = NULL, paired = FALSE, data = "plots") {
  level <- request$confidence %||% 0.95
  mu <- request$mu %||% 0
  if (paired) first <- first - second
  two <- !paired && !is.null(second)
  methods <- if (two) c("welch", "student") else if (paired) "paired" else "one_sample"
  run <- function(method, ...) t.test(first, if (two) second, var.equal = method == "student", ...)
  tables <- list(test = rows_of(setNames(nm = methods), function(method, ...) {
    test <- run(method, mu = mu, conf.level = level, alternative = request$alternative %||% "two.sided")
    sizes <- c(sum(!is.na(first)), if (two) sum(!is.na(second)))
    variances <- c(var(first, na.rm = TRUE), if (two) var(second, na.rm = TRUE))
    estimate <- sum(test$estimate * c(1, if (two) -1))
    d <- (estimate - mu) / sqrt(if (method == "welch") mean(variances) else weighted.mean(variances, sizes - 1))
    df <- test$parameter
    data.frame(
      method, estimate, std_error = test$stderr, statistic = test$statistic, df, p_value = test$p.value,
      conf_low = test$conf.int[1], conf_high = test$conf.int[2], cohens_d = d,
      hedges_g = d * gamma(df / 2) / gamma((df - 1) / 2) / sqrt(df / 2)
    )
  }))
  if (length(bounds <- request$equivalence)) {
    tables$equivalence <- rows_of(setNames(nm = methods), function(method, ...) {
      p <- mapply(function(mu, side) run(method, mu = mu, alternative = side)$p.value, bounds, c("greater", "less"))
      ends <- run(method, conf.level = 2 * level - 1)$conf.int
      data.frame(method, p_lower = p[1], p_upper = p[2], p_value = max(p), conf_low = ends[1], conf_high = ends[2])
    })
  }
  add_case(name, "t-test", "t.test; d and g by their formulas", request, data, tables)
}
by_b <- lapply(split(plots$y, plots$b), na.omit)
invisible(data_set("two cells", rows_of(by_b, function(y, b) data.frame(b, n = length(y), mean = mean(y), sd = sd(y))), "summary"))
visits <- data.frame(id = c(1:9, 10:2), visit = rep(c("v1", "v2"), each = 9), y = round(rnorm(18, 70, 3), 1))
visits <- data_set("visits", visits)
wide <- merge(visits[1:9, ], visits[10:18, ], by = "id")
t_case("one sample, one-sided", list(response = "y", mu = 20, alternative = "greater"), plots$y)
for (data in c("plots", "two cells")) {
  request <- list(response = "y", group = "b", mu = -1, confidence = 0.9, equivalence = c(-5, 2))
  t_case(paste("two samples from", data), request, by_b$b1, by_b$b2, data = data)
}
t_case("paired columns", list(response = "y", paired_with = "z", alternative = "less", equivalence = c(-1, 4)), plots$y, plots$z, TRUE)
t_case("paired by id", list(response = "y", group = "visit", subject = "id"), wide$y.x, wide$y.y, TRUE, "visits")
add_case("known SDs", "t-test", "pnorm, qnorm", list(response = "y", group = "b", sigma = c(3, 4)), "plots", list(
  test = cbind(method = "z", inference_columns(mean(by_b$b1) - mean(by_b$b2), sqrt(sum(c(9, 16) / lengths(by_b))), Inf))
))

# variance-test
test_row <- function(method, statistic, df = NA, p_value = NA, df_error = NA) data.frame(method, statistic, df, df_error, p_value)
homogeneity <- function(y, group) {
  bartlett <- bartlett.test(y, group)
  r <- residuals(lm(y ~ group))
  box <- bartlett$statistic * 2 / (mean(r^4) / mean(r^2)^2 - 1)
  rbind(
    test_row("bartlett", bartlett$statistic, bartlett$parameter, bartlett$p.value),
    test_row("box", box, bartlett$parameter, pchisq(box, bartlett$parameter, lower.tail = FALSE)),
    rows_of(list(levene = mean, brown_forsythe = median), function(centre, method) {
      test <- car::leveneTest(y, group, center = centre)
      test_row(method, test$`F value`[1], test$Df[1], test$`Pr(>F)`[1], test$Df[2])
    })
  )
}
source <- "var.test, bartlett.test, car::leveneTest; Box's and the chi-square test by their formulas"
known <- na.omit(plots[c("y", "a")])
add_case("three groups", "variance-test", source, list(response = "y", group = "a"), "plots", list(test = homogeneity(known$y, known$a)))
for (side in c("two_sided", "less", "greater")) {
  f <- var.test(by_b$b1, by_b$b2, alternative = sub("_", ".", side))
  ends <- replace(f$conf.int, f$conf.int == 0, NA)
  tests <- rbind(test_row("f_ratio", f$statistic, f$parameter[1], f$p.value, f$parameter[2]), with(subset(plots, y > 0), homogeneity(y, b)))
  tests[c("estimate", "conf_low", "conf_high")] <- NA
  tests[1, c("estimate", "conf_low", "conf_high")] <- c(f$estimate, ends)
  add_case(paste("two groups,", side), "variance-test", source, list(response = "y", group = "b", alternative = side), "plots", list(test = tests))
}
for (known_mean in c(FALSE, TRUE)) {
  squares <- sum((plots$z - if (known_mean) 21 else mean(plots$z))^2)
  df <- n - !known_mean
  below <- pchisq(squares / 9, df)
  request <- c(list(response = "z", variance = 9), if (known_mean) list(mean = 21))
  add_case(paste("one sample on", df, "df"), "variance-test", source, request, "plots", list(test = cbind(
    test_row("chi_square", squares / 9, df, 2 * min(below, 1 - below)), estimate = squares / df,
    conf_low = squares / qchisq(0.975, df), conf_high = squares / qchisq(0.025, df)
  )))
}

# correlation
for (method in c("pearson", "spearman")) for (given in list(NULL, c("x", "dose"))) {
  columns <- c("y", "z", "u", "w")
  pairs <- do.call(rbind, combn(columns, 2, simplify = FALSE, function(pair) {
    rows <- na.omit(plots[c(pair, given)])
    if (method == "spearman") rows[] <- lapply(rows, rank)
    left <- lm.fit(cbind(rep(1, nrow(rows)), as.matrix(rows[given])), as.matrix(rows[pair]))$residuals
    slope <- coef(summary(lm(reformulate(c(pair[2], given), pair[1]), rows)))[2, ]
    df <- nrow(rows) - 2 - length(given)
    ends <- tanh(atanh(cor(left)[2]) + qnorm(c(0.025, 0.975)) / sqrt(df - 1))
    data.frame(
      x = pair[1], y = pair[2], n = nrow(rows), estimate = cor(left)[2], statistic = slope[3], df, p_value = slope[4],
      covariance = if (method == "pearson" && is.null(given)) cov(rows)[2] else NA, conf_low = ends[1], conf_high = ends[2]
    )
  }))
  request <- list(columns = columns, method = method, given = as.list(given))
  add_case(paste(method, "given", length(given), "columns"), "correlation", "cor, cov, lm", request, "plots", list(pairs = pairs))
}

# diagnostics
normality <- function(r) {
  tests <- list(shapiro_wilk = shapiro.test, anderson_darling = nortest::ad.test, lilliefors = nortest::lillie.test)
  rows_of(tests[length(r) >= c(3, 8, 5)], function(test, method) test_row(method, test(r)$statistic, NA, test(r)$p.value))
}
durbin_watson <- function(r) test_row("durbin_watson", sum(diff(r)^2) / sum(r^2))
source <- "stats, nortest, lmtest, car"
for (size in c(3, 4, 5, 6, 11, 12, 120)) {
  y <- data_set(name <- paste(size, "values"), data.frame(y = round(rgamma(size, 3), 2)))$y
  tests <- rbind(normality(y), durbin_watson(y - mean(y)))
  add_case(paste("normality of", name), "diagnostics", source, list(formula = "y ~ 1"), name, list(tests = tests))
}
for (formula in c(y ~ a + b, y ~ b + log(dose))) {
  fit <- fit_lm(formula, plots, list())
  r <- residuals(fit)
  predictors <- fit$frame[all.vars(formula)[-1]]
  cell_means <- lm(y ~ cell, cbind(fit$frame, cell = interaction(predictors, drop = TRUE)))
  pure <- anova(fit, cell_means)[2, ]
  tests <- rbind(
    normality(r), homogeneity(r, interaction(Filter(is.factor, predictors), drop = TRUE)),
    with(lmtest::bptest(fit), test_row("breusch_pagan", statistic, parameter, p.value)),
    test_row("lack_of_fit", pure$F, pure$Df, pure$`Pr(>F)`, pure$Res.Df), durbin_watson(r)
  )
  tables <- list(tests = tests, residual_summary = descriptives(r))
  add_case(paste("assumptions of", deparse1(formula)), "diagnostics", source, list(formula = deparse1(formula)), "plots", tables, absolute = 1e-12)
}
influence_case <- function(name, formula, ..., vif = TRUE) {
  request <- list(formula = deparse1(formula), ...)
  fit <- fit_lm(formula, plots, request)
  tables <- list(observations = data.frame(
    row = as.integer(rownames(fit$frame)), fitted = fitted(fit), residual = residuals(fit), standardized = rstandard(fit),
    studentized = rstudent(fit), leverage = hatvalues(fit), cooks_distance = cooks.distance(fit), dffits = dffits(fit)
  ))
  if (vif) {
    found <- suppressMessages(suppressWarnings(car::vif(fit)))
    tables$collinearity <- data.frame(term = rownames(found), gvif = found[, 1], df = found[, 2])
  }
  add_case(name, "diagnostics", source, request, "plots", tables)
}
influence_case("influence with weights and an offset", y ~ a * x + poly(z, 2) + offset(u), weights = "w")
influence_case("influence without an intercept", y ~ 0 + a + x)
influence_case("influence with an aliased sum", y ~ x + z + total, vif = FALSE)

# compare
compare_case <- function(name, formulas, ...) {
  request <- list(formulas = sapply(formulas, deparse1), ...)
  fits <- lapply(formulas, fit_lm, plots[complete.cases(plots[unlist(lapply(formulas, all.vars))]), ], request)
  table <- do.call(anova, fits)
  expected <- data.frame(
    model = seq_along(fits), df_residual = table$Res.Df, deviance = table$RSS, df = table$Df, sum_sq = table$`Sum of Sq`,
    statistic = table$F, p_value = table$`Pr(>F)`, log_likelihood = sapply(fits, logLik), aic = sapply(fits, AIC), bic = sapply(fits, BIC)
  )
  if (!is.null(request$vcov)) {
    wald <- lmtest::waldtest(fits[[1]], fits[[2]], vcov = function(fit) sandwich::vcovHC(fit, request$vcov))
    expected[c("sum_sq", "statistic", "p_value")] <- list(NA, wald$F, wald$`Pr(>F)`)
  }
  add_case(name, "compare", if (is.null(request$vcov)) "anova" else "lmtest::waldtest", request, "plots", list(comparison = expected))
}
compare_case("a sequence on common rows, with weights", c(y ~ 1, y ~ x, y ~ x * a, y ~ a * x + u), weights = "w")
compare_case("nested by column space", c(y ~ 0 + dose, y ~ dose, y ~ poly(dose, 2), y ~ factor(dose)))
compare_case("equal slopes", c(y ~ total, y ~ x + z, y ~ x + z + total + b))
compare_case("a slope of one", c(y ~ b + offset(x), y ~ b + x))
compare_case("a factor and its lines", c(y ~ a, y ~ line, y ~ a / line + x))
compare_case("HC3", c(y ~ x, y ~ x + a + z), vcov = "HC3")

# select
select_case <- function(name, formula, direction, criterion, ...) {
  request <- list(formula = deparse1(formula), direction = direction, criterion = criterion, ...)
  rows <- fit_lm(formula, plots, request)$frame
  fit_of <- function(formula) do.call(lm, list(formula, rows, weights = rows$.weights))
  fits <- list(fit_of(if (direction == "backward") formula else y ~ 1))
  moves <- data.frame(action = "start", term = NA, p_value = NA)
  k <- if (criterion == "bic") log(nrow(rows)) else 2
  repeat {
    fit <- fits[[length(fits)]]
    found <- function(action, table) data.frame(action, term = rownames(table), p_value = table$`Pr(>F)`, gain = table$AIC[1] - table$AIC)[-1, ]
    options <- rbind(
      if (direction != "forward") found("remove", drop1(fit, test = "F", k = k)),
      if (direction != "backward" && length(add.scope(fit, formula))) found("add", add1(fit, formula, test = "F", k = k))
    )
    if (criterion == "p") options$gain <- with(options, ifelse(action == "remove", (p_value > 0.1) * (1 + p_value), 0.05 - p_value))
    if (!any(options$gain > 0)) break
    move <- options[which.max(options$gain), ]
    moves <- rbind(moves, move[1:3])
    fits <- c(fits, list(fit_of(update(formula(fit), paste(". ~ .", if (move$action == "add") "+" else "-", move$term)))))
  }
  steps <- cbind(step = seq_along(fits) - 1, moves, aic = sapply(fits, AIC), deviance = sapply(fits, deviance), df_residual = sapply(fits, df.residual))
  add_case(name, "select", "drop1, add1", request, "plots", list(steps = steps))
}
for (direction in c("backward", "forward", "both")) for (criterion in c("p", "aic", "bic")) {
  select_case(paste(direction, "by", criterion), y ~ x * a + b + z + dose + u + b:u, direction, criterion)
}
select_case("both, with weights", y ~ x * a + b + poly(z, 2) + dose, "both", "p", weights = "w")
select_case("forward, with a sum among the terms", y ~ x + total + z + a, "forward", "p")

# predict
predict_case <- function(name, formula, ..., undo = identity, reference = formula) {
  new <- data.frame(a = c("a3", "a1", "a2"), line = c("a3-2", "a1-0", "a2-1"), x = c(3, 5.5, 12), z = c(15, 22, 19), w = c(1, 0.5, 4))
  new$total <- new$x + new$z
  request <- list(formula = deparse1(formula), new_data = list(columns = as.list(new)), ...)
  fit <- fit_lm(reference, plots[complete.cases(plots[all.vars(formula)]), ], request)
  new <- bracketed(as.data.frame(unclass(new), stringsAsFactors = TRUE))
  mean <- predict(fit, new, se.fit = TRUE, interval = "confidence")
  one <- predict(fit, new, interval = "prediction", weights = if (is.null(request$weights)) 1 else new$w)
  add_case(name, "predict", "predict.lm", request, "plots", list(predictions = data.frame(
    row = 1:3, estimate = one[, 1], std_error = mean$se.fit, df = mean$df, conf_low = mean$fit[, 2], conf_high = mean$fit[, 3],
    mean = undo(one[, 1]), mean_low = undo(mean$fit[, 2]), mean_high = undo(mean$fit[, 3]), pred_low = one[, 2], pred_high = one[, 3]
  )))
}
predict_case("weights and an offset", y ~ a * x + offset(z / 5), weights = "w")
predict_case("a log response", log(y) ~ 0 + a + log(x), undo = exp)
predict_case("an aliased sum", y ~ x + z + total, reference = y ~ x + z)
predict_case("a nested factor", y ~ a / line + poly(x, 2), reference = y ~ line + x + I(x^2))

# calibration
standards <- data.frame(x = rep(c(0.5, 1, 2, 5, 10, 20), each = 2))
standards$y <- with(standards, round(0.02 + 0.11 * x - 0.001 * x^2 + rnorm(12, 0, 0.004 * sqrt(x)), 4))
standards <- data_set("standards", standards)
for (degree in 1:2) for (power in 0:2) for (intercept in c(TRUE, FALSE)) {
  readings <- list(low = c(0.13, 0.14, 0.15), high = 1.4)
  request <- list(
    response = "y", concentration = "x", degree = degree, intercept = intercept, weighting = c("none", "1/x", "1/x^2")[power + 1],
    unknowns = unname(Map(function(name, y) list(name = name, readings = y), names(readings), readings))
  )
  fit <- lm(reformulate(c("x", "I(x^2)")[1:degree], "y", intercept), standards, weights = x^-power)
  b <- c(if (!intercept) 0, coef(fit), 0)
  invert <- function(y) {
    roots <- polyroot(c(b[1] - y, b[2:3]))
    if (abs(Im(roots[1])) < 1e-6) min(Re(roots)) else NA
  }
  pure <- anova(fit, lm(y ~ factor(x), standards, weights = x^-power))[2, ]
  noise <- if (power == 0) sigma(fit) else if (intercept) sqrt(vcov(fit)[1]) else NA
  back <- sapply(standards$y, invert)
  name <- sprintf("degree %d, weights %s, %s intercept", degree, request$weighting, if (intercept) "an" else "no")
  add_case(name, "calibration", "lm, anova, polyroot; the delta method by its formula", request, "standards", list(
    coefficients = cbind(term = names(coef(fit)), inference_columns(coef(fit), sqrt(diag(vcov(fit))), fit$df.residual)),
    tests = test_row("lack_of_fit", pure$F, pure$Df, pure$`Pr(>F)`, pure$Res.Df),
    standards = data.frame(row = 1:12, back_calculated = back, recovery = 100 * back / standards$x),
    limits = data.frame(lod = 3.3 * noise / b[2], loq = 10 * noise / b[2]),
    unknowns = rows_of(readings, function(y, name) {
      x <- invert(mean(y))
      variance <- predict(fit, data.frame(x), se.fit = TRUE)$se.fit^2 + sigma(fit)^2 * x^power / length(y)
      cbind(name, inference_columns(x, sqrt(variance) / abs(b[2] + 2 * b[3] * x), fit$df.residual))
    })
  ))
}

write_topic("everyday", c("car", "lmtest", "nortest", "sandwich"))
