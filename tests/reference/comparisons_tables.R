# What emmeans, and the definitions written out with dense matrices, give for marginal means.
suppressMessages(library(emmeans))
emm_options(msg.interaction = FALSE, msg.nesting = FALSE, cov.keep = character(0))

fit_for <- function(formula, rows, request) {
  do.call(lm, list(formula, rows, weights = if (!is.null(request$weights)) rows[[request$weights]]))
}

joined <- function(frame, names) {
  if (length(names)) do.call(paste, c(frame[names], sep = ":")) else rep(NA, nrow(frame))
}

# One grid for each `by` cell, with the first factor slowest.
families_of <- function(fit, request, of = request$of) {
  covariance <- if (is.null(request$vcov)) vcov(fit, complete = FALSE) else sandwich::vcovHC(fit, request$vcov)
  grid <- ref_grid(fit, at = as.list(request$at), vcov. = covariance)
  weights <- if (is.null(request$weighting)) "equal" else request$weighting
  means <- emmeans(grid, c(request$by, of), weights = weights)
  shown <- if (is.null(means@misc$display)) TRUE else means@misc$display
  rows <- do.call(order, unname(means@grid[c(request$by, of)]))
  rows <- rows[rep_len(shown, length(rows))[rows]]
  by <- joined(means@grid, request$by)[rows]
  lapply(unique(by), function(cell) {
    own <- rows[by %in% cell]
    family <- means
    family@grid <- means@grid[own, , drop = FALSE]
    family@linfct <- means@linfct[own, , drop = FALSE]
    family@model.info$nesting <- family@misc$display <- family@misc$by.vars <- NULL
    levels <- joined(family@grid, of)
    family@grid <- data.frame(level = factor(levels, levels), family@grid[names(family@grid) == ".offset."])
    family@levels <- list(level = levels)
    family@roles$predictors <- family@misc$pri.vars <- "level"
    list(by = cell, levels = levels, grid = family)
  })
}

stack_rows <- function(items, table_of) do.call(rbind, lapply(items, table_of))

means_table <- function(families) {
  stack_rows(families, function(family) {
    found <- confint(family$grid)
    data.frame(
      by = family$by, level = family$levels, estimate = found$emmean, std_error = found$SE,
      conf_low = found$lower.CL, conf_high = found$upper.CL
    )
  })
}

# Rows of weights for earlier minus later, in the order of the comparisons.
pair_weights <- function(k) t(apply(combn(k, 2), 2, function(pair) replace(numeric(k), pair, c(1, -1))))

pair_keys <- function(method, family) {
  pairs <- combn(family$levels, 2)
  data.frame(method, by = family$by, level_1 = pairs[1, ], level_2 = pairs[2, ])
}

# R's ptukey and qtukey hold only about 8 and 4 digits, so the range is integrated here.
range_tail <- Vectorize(function(q, k, df) {
  normal <- Vectorize(function(w) {
    outside <- function(z) k * dnorm(z) * (pnorm(z)^(k - 1) - (pnorm(z) - pnorm(z - w))^(k - 1))
    sum(outside(seq(-9, 9 + w, by = 0.1))) * 0.1
  })
  integrate(function(s) normal(pmin(q * s, 40)) * dchisq(df * s^2, df) * 2 * df * s, 0, Inf, rel.tol = 1e-11)$value
})

range_columns <- function(estimate, std_error, df, k) {
  solve <- function(df) uniroot(function(q) range_tail(q, k, df) - 0.05, qtukey(0.95, k, df) * c(0.9, 1.1), tol = 1e-11)$root
  margin <- sapply(unique(df), solve)[match(df, unique(df))] * std_error / sqrt(2)
  data.frame(
    estimate, std_error, statistic = estimate / std_error, df,
    p_value = range_tail(abs(estimate / std_error) * sqrt(2), k, df),
    conf_low = estimate - margin, conf_high = estimate + margin
  )
}

adjusted_columns <- function(contrasts, adjust, ...) {
  found <- summary(contrasts, adjust = adjust, infer = TRUE, ...)
  stepwise <- adjust %in% c("holm", "fdr")
  open <- function(end) if (stepwise) NA else ifelse(is.finite(end), end, NA)
  data.frame(
    estimate = found$estimate, std_error = found$SE, statistic = found$t.ratio, p_value = found$p.value,
    conf_low = open(found$lower.CL), conf_high = open(found$upper.CL)
  )
}

# HC2 errors and Bell and McCaffrey's df of the functions `l`, with n by n matrices.
bell_mccaffrey <- function(fit, l) {
  root <- sqrt(if (is.null(weights(fit))) 1 else weights(fit))
  kept <- !is.na(coef(fit))
  x <- model.matrix(fit)[, kept] * root
  pulls <- l[, kept, drop = FALSE] %*% solve(crossprod(x), t(x))
  m <- diag(nrow(x)) - x %*% solve(crossprod(x), t(x))
  df <- apply(pulls, 1, function(a) {
    g <- m %*% diag(a^2 / diag(m))
    sum(diag(g))^2 / sum(diag(g %*% g))
  })
  data.frame(
    estimate = c(l[, kept, drop = FALSE] %*% coef(fit)[kept]),
    std_error = c(sqrt(pulls^2 %*% ((residuals(fit) * root)^2 / diag(m)))), df
  )
}
