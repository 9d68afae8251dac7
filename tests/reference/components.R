# Reference cases for variance-components and precision: Rscript tests/reference/components.R
# Henderson's methods are taken from their definitions, as quadratic forms in dense n × n matrices.
source("tests/reference/cases.R")
library(lme4)
set.seed(31)

indicators <- function(term, data) {
  cells <- interaction(data[strsplit(term, ":")[[1]]], drop = TRUE, lex.order = TRUE, sep = ":")
  `colnames<-`(diag(nlevels(cells))[cells, ], levels(cells))
}
projector <- function(x) {
  parts <- qr(x)
  tcrossprod(qr.Q(parts)[, seq_len(parts$rank), drop = FALSE])
}
satterthwaite <- function(parts, df) sum(parts)^2 / sum(parts^2 / df)

# What all methods share. `kernels` are the ZZ' of each term, and then the residual's.
shared_tables <- function(raw, df, y, x, z, kernels, confidence = 0.95) {
  kept <- pmax(raw, 0)
  variance <- c(kept, sum(kept))
  df[variance == 0] <- NA
  v <- Reduce(`+`, Map(`*`, kernels, kept))
  left <- solve(v, y - x %*% solve(crossprod(x, solve(v, x)), crossprod(x, solve(v, y))))
  effects <- lapply(seq_along(z), function(t) {
    n <- colSums(z[[t]])
    last <- length(kept)
    error <- kept[last] * colSums(z[[t]] * diag(kernels[[last]])) / n
    shrinkage <- kept[t] / (kept[t] + (sum(kept[-c(t, last)]) + error) / n)
    data.frame(
      source = names(z)[t], level = names(n), n, estimate = kept[t] * drop(crossprod(z[[t]], left)),
      shrinkage, shrunken = shrinkage * (drop(crossprod(z[[t]], y)) / n - mean(y)), row.names = NULL
    )
  })
  list(
    components = data.frame(
      source = c(names(z), "Residual", "Total"), variance, raw_variance = c(raw, sum(raw)),
      sd = sqrt(variance), percent = 100 * variance / sum(kept), cv = 100 * sqrt(variance) / mean(y), df,
      conf_low = df * variance / qchisq((1 + confidence) / 2, df),
      conf_high = df * variance / qchisq((1 - confidence) / 2, df)
    ),
    mean = data.frame(estimate = mean(y), std_error = sqrt(sum(v)) / length(y)),
    effects = do.call(rbind, effects)
  )
}

tables_for <- function(method, data, fixed, random, weights = rep(1, nrow(data)), ...) {
  y <- data$y
  x <- model.matrix(reformulate(fixed), data)
  z <- sapply(random, indicators, data, simplify = FALSE)
  kernels <- c(lapply(z, tcrossprod), list(diag(1 / weights)))
  traces <- function(forms) t(sapply(forms, function(form) sapply(kernels, function(k) sum(form * k))))
  values <- function(forms) sapply(forms, function(form) drop(crossprod(y - mean(y), form %*% (y - mean(y)))))
  if (method == "moments") {
    forms <- lapply(c(z, list(diag(length(y)))), function(own) projector(own) - projector(x))
    return(shared_tables(solve(traces(forms), values(forms)), rep(NA, length(z) + 2), y, x, z, kernels))
  }
  if (method != "anova") {
    formula <- reformulate(c(fixed, sprintf("(1|%s)", random)), "y")
    environment(formula) <- environment()
    control <- lmerControl("bobyqa", optCtrl = list(rhoend = 1e-12))
    found <- as.data.frame(VarCorr(lmer(formula, data, method == "reml", control, weights = weights)))
    raw <- found$vcov[match(c(random, "Residual"), found$grp)]
    p <- solve(Reduce(`+`, Map(`*`, kernels, raw)))
    if (method == "reml") p <- p - p %*% x %*% solve(crossprod(x, p %*% x), crossprod(x, p))
    covariance <- solve(traces(lapply(kernels, function(k) p %*% k %*% p)) / 2)
    return(shared_tables(raw, 2 * c(raw, sum(raw))^2 / c(diag(covariance), sum(covariance)), y, x, z, kernels))
  }
  columns <- c(lapply(0:max(attr(x, "assign")), function(t) x[, attr(x, "assign") == t, drop = FALSE]), z)
  spaces <- lapply(Reduce(cbind, columns, accumulate = TRUE), function(own) projector(sqrt(weights) * own))
  steps <- Map(`-`, c(spaces[-1], list(diag(length(y)))), spaces)
  df <- round(sapply(steps, function(step) sum(diag(step))))
  forms <- Map(function(step, df) step * tcrossprod(sqrt(weights)) / df, steps, df)
  terms <- c(setdiff(fixed, "1"), random, "Residuals")
  expected <- round(traces(forms), 13)
  mean_sq <- values(forms)
  own <- tail(seq_along(terms), length(kernels))
  combinations <- solve(expected[own, ])
  raw <- drop(combinations %*% mean_sq[own])
  each <- rbind(combinations, colSums(combinations[raw > 0, , drop = FALSE]))
  tests <- lapply(head(seq_along(terms), -1), function(i) {
    parts <- drop(ifelse(own == i, 0, expected[i, ]) %*% combinations) * mean_sq[own]
    used <- abs(parts) > 1e-9
    statistic <- mean_sq[i] / sum(parts)
    df_error <- satterthwaite(parts, df[own])
    data.frame(
      statistic, df_error, p_value = pf(statistic, df[i], df_error, lower.tail = FALSE),
      error_term = if (sum(used) == 1) terms[own][used] else NA
    )
  })
  c(
    shared_tables(raw, apply(each, 1, function(w) satterthwaite(w * mean_sq[own], df[own])), y, x, z, kernels, ...),
    list(
      anova = data.frame(term = terms, sum_sq = mean_sq * df, df, mean_sq, rbind(do.call(rbind, tests), NA)),
      expected_mean_squares = data.frame(
        term = rep(terms, each = length(own)), source = c(random, "Residual"), coefficient = c(t(expected))
      )
    )
  )
}

simulated <- function(rows, sds) {
  effects <- Map(function(term, sd) {
    z <- indicators(term, rows)
    drop(z %*% rnorm(ncol(z), 0, sd))
  }, names(sds), sds)
  rows$x <- round(runif(nrow(rows), 1, 9), 1)
  rows$w <- round(runif(nrow(rows), 0.5, 2), 1)
  rows$y <- round(50 + Reduce(`+`, effects) + rnorm(nrow(rows)), 2)
  rows
}
grid <- expand.grid(a = paste0("a", 1:6), b = paste0("b", 1:4), c = paste0("c", 1:3))
sets <- list(
  balanced = simulated(rbind(grid, grid), c(a = 2, b = 2, "a:b" = 1, "a:c" = 1)),
  uneven = simulated(grid[sample(nrow(grid), 90, TRUE), ], c(a = 2, b = 2, c = 2, "a:b" = 1.5)),
  nested = simulated(grid[sample(nrow(grid), 120, TRUE), ], c(a = 2, "a:b" = 1.5, "a:b:c" = 1))
)
sets <- Map(data_set, names(sets), sets)

components <- function(name, method, data, random, fixed = "1", weights = NULL) {
  request <- list(formula = deparse1(reformulate(c(fixed, sprintf("(1|%s)", random)), "y")), method = method)
  request$weights <- weights
  rows <- sets[[data]]
  tables <- tables_for(method, rows, fixed, random, if (is.null(weights)) rep(1, nrow(rows)) else rows[[weights]])
  exact <- method %in% c("anova", "moments")
  source <- if (exact) "quadratic forms in R" else "lme4, with the information matrix in R"
  tolerance <- if (exact) c(1e-8, 1e-11) else c(1e-4, 1e-6)
  add_case(name, "variance-components", source, request, data, tables, tolerance[1], tolerance[2])
}
components("three crossed factors, with synthetic error terms", "anova", "balanced", c("a", "b", "c", "a:b", "a:c", "b:c"))
components("unbalanced and crossed", "anova", "uneven", c("a", "b", "c", "a:b"))
components("a covariate and a fixed factor", "anova", "uneven", c("a", "b", "a:b"), c("x", "c"))
components("weights", "anova", "uneven", c("a", "b", "a:b"), "c", "w")
components("three nested stages", "anova", "nested", c("a", "a:b", "a:b:c"))
components("moments of crossed factors", "moments", "uneven", c("a", "b", "c", "a:b"))
components("moments of overlapping interactions", "moments", "balanced", c("a", "a:b", "a:c", "a:b:c"))
components("REML", "reml", "uneven", c("a", "b", "a:b"), c("x", "c"))
components("REML with weights", "reml", "nested", c("a", "a:b", "a:b:c"), weights = "w")
components("ML", "ml", "uneven", c("a", "b", "c", "a:b"))

claim <- list(repeatability_sd = 1.1, within_lab_sd = 2.5)
found <- tables_for("anova", sets$nested, "1", c("a", "a:b"), confidence = 0.9)$components
precision <- with(tail(found, 2), data.frame(
  measure = c("repeatability", "within_lab"), sd, cv, df, conf_low = sqrt(conf_low), conf_high = sqrt(conf_high),
  p_value = pchisq(df * variance / unlist(claim)^2, df, lower.tail = FALSE)
))
request <- list(response = "y", nesting = c("a", "b"), claim = claim, confidence = 0.9)
add_case("precision against a claim", "precision", "quadratic forms in R", request, "nested", list(components = found, precision = precision))

write_topic("components", "lme4")
