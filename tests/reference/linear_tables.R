# Estimable's tables for a linear model, from lm, car and sandwich. `request` is the case's own.

# lm on the rows that Estimable fits, with the request's weights and codings.
fit_lm <- function(formula, frame, request, coding = NULL) {
  frame$.weights <- if (is.null(request$weights)) 1 else frame[[request$weights]]
  used <- c(all.vars(formula), ".weights", if (is.list(request$vcov)) request$vcov$cluster)
  frame <- bracketed(frame[complete.cases(frame[used]) & frame$.weights > 0, ])
  factors <- Filter(function(name) is.factor(frame[[name]]), all.vars(formula))
  contrasts <- lapply(setNames(nm = factors), function(name) {
    options <- if (!is.null(coding)) list(coding = coding) else if (is.list(request$factors)) request$factors[[name]]
    contrast_matrix(levels(frame[[name]]), options)
  })
  fit <- do.call(lm, list(formula, frame, weights = frame$.weights, contrasts = if (length(factors)) contrasts))
  fit$frame <- frame
  fit
}

contrast_matrix <- function(levels, options) {
  k <- length(levels)
  named <- function(matrix, names = sprintf("[%d]", seq_len(k - 1))) `colnames<-`(matrix, names)
  switch(options$coding %||% "treatment",
    treatment = contr.treatment(levels, max(1, match(sprintf("[%s]", options$reference), levels))),
    sum = named(contr.sum(k), levels[-k]),
    helmert = named(contr.helmert(k)),
    polynomial = named(contr.poly(k, options$scores %||% seq_len(k)))
  )
}

# The covariance of the coefficients that are not aliased, and the df of its tests.
covariance_of <- function(fit, vcov = NULL) {
  if (is.null(vcov)) return(list(matrix = vcov(fit, complete = FALSE), df = fit$df.residual))
  if (!is.list(vcov)) return(list(matrix = sandwich::vcovHC(fit, vcov), df = fit$df.residual))
  clusters <- fit$frame[[vcov$cluster]]
  list(matrix = sandwich::vcovCL(fit, clusters, type = "HC1"), df = length(unique(clusters)) - 1)
}

wald_f <- function(L, estimates, covariance) {
  distance <- L %*% estimates
  drop(crossprod(distance, solve(L %*% covariance %*% t(L), distance))) / nrow(L)
}

target_of <- function(fit) model.response(fit$model) - (model.offset(fit$model) %||% 0)

scatter <- function(values, weights) sum(weights * (values - weighted.mean(values, weights))^2)

regression_tables <- function(formula, frame, request) {
  fit <- fit_lm(formula, frame, request)
  X <- model.matrix(fit)
  y <- target_of(fit)
  w <- weights(fit)
  b <- coef(fit)
  kept <- !is.na(b)
  covariance <- covariance_of(fit, request$vcov)
  errors <- replace(b, kept, sqrt(diag(covariance$matrix)))
  spreads <- sqrt(apply(X, 2, scatter, w) / scatter(y, w))
  slopes <- attr(X, "assign") > 0
  tested <- diag(sum(kept))[slopes[kept], , drop = FALSE]
  f <- if (nrow(tested) %in% seq_len(if (is.list(request$vcov)) covariance$df else ncol(X))) {
    wald_f(tested, b[kept], covariance$matrix)
  } else {
    NA
  }
  without_offset <- summary(if (all(slopes)) lm(y ~ 0 + X, weights = w) else lm(y ~ X, weights = w))
  list(
    coefficients = data.frame(
      term = coefficient_names(names(b)),
      inference_columns(b, errors, covariance$df, request$confidence %||% 0.95),
      standardized = ifelse(slopes, b * spreads, NA)
    ),
    fit = data.frame(
      n = nobs(fit), rank = fit$rank, df_residual = fit$df.residual, sigma = sigma(fit),
      r_squared = without_offset$r.squared, adj_r_squared = without_offset$adj.r.squared,
      statistic = f, df = nrow(tested), p_value = pf(f, nrow(tested), covariance$df, lower.tail = FALSE),
      log_likelihood = c(logLik(fit)), aic = AIC(fit), bic = BIC(fit), deviance = deviance(fit),
      null_deviance = if (all(slopes)) sum(w * y^2) else scatter(y, w), dispersion = sigma(fit)^2
    )
  )
}

# Type III tests at a covariate's mean or `at`, which is R's test after moving its origin there.
recentred <- function(formula, frame, request) {
  fitted_rows <- fit_lm(formula, frame, request)$frame
  for (name in Filter(is.name, as.list(attr(delete.response(terms(formula)), "variables"))[-1])) {
    name <- as.character(name)
    if (is.numeric(frame[[name]])) frame[[name]] <- frame[[name]] - (request$at[[name]] %||% mean(fitted_rows[[name]]))
  }
  frame
}

car_tests <- function(fit, request) {
  type <- request$ss_type %||% 3
  if (!is.null(request$vcov)) {
    table <- car::Anova(fit, type = type, vcov. = covariance_of(fit, request$vcov)$matrix)
    table$`Sum Sq` <- NA
  } else {
    table <- if (type == 1) anova(fit) else car::Anova(fit, type = type)
  }
  f <- table[[grep("^F", names(table))]]
  head(data.frame(term = rownames(table), sum_sq = table$`Sum Sq`, df = table$Df, statistic = f), -1)
}

null_basis <- function(matrix) {
  if (!nrow(matrix) || !ncol(matrix)) return(diag(ncol(matrix)))
  parts <- svd(matrix, nu = 0, nv = ncol(matrix))
  parts$v[, seq_len(ncol(matrix)) > sum(parts$d > 1e-9), drop = FALSE]
}

# SAS's Type III by its definition, in the model with a parameter for every observed cell of every term.
sas_tests <- function(fit, request) {
  incidence <- attr(terms(fit), "factors") > 0
  members <- lapply(setNames(nm = colnames(incidence)), function(term) names(which(incidence[, term])))
  if (attr(terms(fit), "intercept")) members <- c(list(`(Intercept)` = character()), members)
  slope <- lapply(members, Filter, f = function(name) !is.factor(fit$model[[name]]))
  blocks <- Map(function(names, covariates) {
    cell <- do.call(paste, c(list(rep("", nobs(fit))), fit$model[setdiff(names, covariates)]))
    outer(cell, unique(cell), "==") * Reduce(`*`, fit$model[covariates], 1)
  }, members, slope)
  X <- do.call(cbind, blocks)
  owner <- rep(names(members), vapply(blocks, ncol, 0))
  inestimable <- null_basis(X)
  involving <- function(terms) {
    allowed <- owner %in% terms
    diag(ncol(X))[, allowed, drop = FALSE] %*% null_basis(t(inestimable[allowed, , drop = FALSE]))
  }
  kept <- !is.na(coef(fit))
  to_parameters <- MASS::ginv(X) %*% model.matrix(fit)[, kept]
  covariance <- covariance_of(fit, request$vcov)$matrix
  do.call(rbind, lapply(names(members), function(term) {
    contains <- function(other) all(members[[term]] %in% members[[other]]) && setequal(slope[[term]], slope[[other]])
    family <- Filter(contains, names(members))
    both <- involving(family)
    L <- t(both %*% null_basis(crossprod(involving(setdiff(family, term)), both)))
    f <- if (nrow(L)) wald_f(L %*% to_parameters, coef(fit)[kept], covariance) else NA
    sum_sq <- if (is.null(request$vcov)) f * nrow(L) * sigma(fit)^2 else NA
    data.frame(term, sum_sq, df = nrow(L), statistic = f)
  }))
}

anova_tables <- function(formula, frame, request, tests_of = car_tests) {
  fit <- fit_lm(formula, frame, request, "sum")
  tests <- tests_of(fit, request)
  slopes <- tests$term != "(Intercept)"
  if ((request$ss_type %||% 3) == 3) {
    moved <- fit_lm(formula, recentred(formula, frame, request), request, "sum")
    tests[slopes, ] <- tests_of(moved, request)[slopes, ]
  }
  total <- scatter(target_of(fit), weights(fit))
  mse <- sigma(fit)^2
  df_error <- covariance_of(fit, request$vcov)$df
  effect <- ifelse(slopes, tests$sum_sq, NA)
  table <- with(tests, data.frame(
    term = gsub("`", "", term), sum_sq, df, mean_sq = sum_sq / df, statistic, df_error,
    p_value = pf(statistic, df, df_error, lower.tail = FALSE), eta_sq = effect / total,
    partial_eta_sq = effect / (effect + deviance(fit)), omega_sq = (effect - df * mse) / (total + mse)
  ))
  last <- nrow(table) + 1
  table[last, c("term", "df")] <- list("Residuals", fit$df.residual)
  if (is.null(request$vcov)) table[last, c("sum_sq", "mean_sq")] <- list(deviance(fit), mse)
  list(anova = table)
}
