# Reference cases for generalized models: Rscript tests/reference/generalized.R
source("tests/reference/cases.R")
set.seed(70)

n <- 90
plots <- data.frame(
  a = sample(c("a1", "a2", "a3"), n, TRUE), b = sample(c("b1", "b2"), n, TRUE),
  site = sample(sprintf("s%02d", 1:15), n, TRUE), x = round(runif(n, 0, 2), 2),
  w = sample(1:3, n, TRUE), area = round(runif(n, 1, 3), 1), sown = sample(4:15, n, TRUE)
)
signal <- with(plots, 0.6 * x + 0.5 * (a == "a2") - 0.4 * (b == "b2"))
plots <- transform(plots,
  twice = 2 * x, alive = rbinom(n, 1, plogis(signal - 0.5)), grown = rbinom(n, sown, plogis(signal - 1.5)),
  count = rpois(n, area * exp(1 + signal)), clumped = rnbinom(n, 2, mu = area * exp(signal)),
  time = round(rgamma(n, 8, 8 / exp(2 + signal)), 2), mass = round(rgamma(n, rpois(n, exp(signal))), 2),
  kind = paste0("k", max.col(outer(signal, c(0, 1, -0.5)) - log(matrix(rexp(3 * n), n))))
)
plots$never <- plots$alive * (plots$a != "a3")
plots <- data_set("plots", plots)
named <- bracketed(plots)

family_of <- function(request) {
  if (request$family == "tweedie") return(statmod::tweedie(request$variance_power, 0))
  name <- switch(request$family, gamma = "Gamma", inverse_gaussian = "inverse.gaussian", request$family)
  do.call(name, as.list(request$link))
}

# glm stops by the deviance and keeps the weights of the step before, so it is restarted until settled.
settled <- function(...) {
  fit <- do.call(glm, list(...))
  for (i in 1:40) fit <- do.call(glm, modifyList(list(...), list(start = replace(coef(fit), is.na(coef(fit)), 0))))
  fit
}

fit_glm <- function(formula, request, frame = named, ...) {
  weights <- if (is.null(request$weights)) rep(1, nrow(frame)) else frame[[request$weights]]
  if (!is.null(request$trials)) formula[[2]] <- bquote(cbind(.(formula[[2]]), sown - .(formula[[2]])))
  if (request$family == "negative_binomial") {
    return(do.call(MASS::glm.nb, list(formula, frame, weights = weights, control = glm.control(1e-13, 200), ...)))
  }
  settled(formula = formula, family = family_of(request), data = frame, weights = weights, ...)
}

is_fixed <- function(request) request$family %in% c("binomial", "poisson", "negative_binomial")
df_of <- function(fit, request) if (is_fixed(request)) Inf else fit$df.residual
finite <- function(table) replace(table, table == Inf | table == -Inf, NA)
case <- function(name, analysis, source, formula, request, tables) {
  if (!is.null(formula)) request$formula <- deparse1(formula)
  add_case(name, analysis, source, request, "plots", lapply(tables, finite), relative = 1e-6, absolute = 1e-9)
}

regression <- function(formula, ..., start = NULL) {
  request <- list(...)
  fit <- if (is.null(start)) fit_glm(formula, request) else fit_glm(formula, request, start = start)
  clustered <- is.list(request$vcov)
  covariance <- if (is.null(request$vcov)) {
    vcov(fit)
  } else if (clustered) {
    sandwich::vcovCL(fit, plots$site, type = "HC1")
  } else {
    sandwich::vcovHC(fit, request$vcov)
  }
  df <- if (clustered) nlevels(plots$site) - 1 else df_of(fit, request)
  case(toString(c(deparse1(formula), unlist(request))), "regression", "glm, MASS::glm.nb, sandwich", formula, request, list(
    coefficients = data.frame(term = names(coef(fit)), inference_columns(coef(fit), sqrt(diag(covariance)), df)),
    fit = data.frame(
      df_residual = fit$df.residual, deviance = deviance(fit), null_deviance = null_deviance(fit),
      aic = AIC(fit), bic = BIC(fit), dispersion = summary(fit)$dispersion, theta = fit$theta %||% NA
    )
  ))
}

# Beside an offset, glm's own is only as exact as its default tolerance.
null_deviance <- function(fit) {
  if (is.null(fit$offset)) return(fit$null.deviance)
  deviance(settled(formula = fit$y ~ 1, family = family(fit), weights = fit$prior.weights, offset = fit$offset))
}

for (link in c("logit", "probit", "cloglog")) regression(alive ~ a + x, family = "binomial", link = link, weights = "w")
regression(grown ~ b + x, family = "binomial", link = "log", trials = "sown", start = c(-1.5, 0, 0))
regression(grown ~ b + x, family = "binomial", link = "identity", trials = "sown", start = c(0.3, 0, 0))
regression(grown ~ a * b, family = "binomial", trials = "sown", weights = "w")
regression(grown ~ a * x, family = "quasibinomial", trials = "sown")
regression(alive ~ a + x, family = "binomial", vcov = list(cluster = "site"))
for (link in c("identity", "sqrt")) regression(count ~ a + x, family = "poisson", link = link)
regression(count ~ x + twice + b + offset(log(area)), family = "poisson", weights = "w")
regression(clumped ~ 0 + a + x, family = "quasipoisson")
regression(clumped ~ a + x, family = "poisson", vcov = "HC3", weights = "w")
regression(clumped ~ a + x + offset(log(area)), family = "negative_binomial", weights = "w")
for (link in c("inverse", "log", "identity")) regression(time ~ a + x, family = "gamma", link = link, weights = "w")
regression(time ~ b + x, family = "gamma", link = "log", vcov = "HC1")
regression(time ~ a + b, family = "inverse_gaussian")
regression(time ~ a + x, family = "inverse_gaussian", link = "log", weights = "w")
for (link in c("log", "inverse")) regression(time ~ b + x, family = "gaussian", link = link)
for (power in c(0, 1, 1.2, 1.9)) regression(mass ~ a + x, family = "tweedie", variance_power = power)
for (power in c(2, 3.5)) regression(time ~ a + x, family = "tweedie", variance_power = power)

# confint interpolates its profile, to about four digits. This finds the root.
profile_ends <- function(objective, estimate, error, rise) {
  sapply(c(-1, 1), function(side) {
    uniroot(function(value) objective(value) - rise, sort(estimate + c(0, 6 * side * error)), tol = 1e-12)$root
  })
}

for (request in list(list(family = "binomial", link = "probit"), list(family = "gamma", link = "log"))) {
  formula <- if (is_fixed(request)) alive ~ b + x else time ~ b + x
  fit <- fit_glm(formula, request)
  X <- model.matrix(fit)
  ends <- sapply(seq_len(ncol(X)), function(j) {
    held <- function(value) deviance(settled(formula = fit$y ~ 0 + X[, -j], family = family(fit), offset = value * X[, j]))
    rise <- summary(fit)$dispersion * qt(0.975, df_of(fit, request))^2
    profile_ends(held, coef(fit)[j], sqrt(vcov(fit)[j, j]), deviance(fit) + rise)
  })
  case(paste("profile intervals,", request$family), "regression", "glm, uniroot", formula, c(request, interval = "profile"), list(
    coefficients = data.frame(term = colnames(X), conf_low = ends[1, ], conf_high = ends[2, ])
  ))
}

# Firth's penalized deviance by its definition, minimised over the coefficients that are NA.
X <- model.matrix(~ a + x, named)
information <- function(beta) crossprod(X, X * dlogis(drop(X %*% beta)))
firth <- function(beta) {
  objective <- function(free) {
    beta[is.na(beta)] <- free
    -2 * sum(plogis((2 * plots$never - 1) * X %*% beta, log.p = TRUE)) - c(determinant(information(beta))$modulus)
  }
  free <- optim(numeric(sum(is.na(beta))), objective, method = "BFGS")$par
  for (i in 1:3) free <- free - solve(optimHess(free, objective), numDeriv::grad(objective, free))
  list(beta = free, objective = objective(free))
}
unknown <- rep(NA_real_, ncol(X))
best <- firth(unknown)
errors <- sqrt(diag(solve(information(best$beta))))
ends <- sapply(seq_along(unknown), function(j) {
  held <- function(value) firth(replace(unknown, j, value))$objective
  profile_ends(held, best$beta[j], errors[j], best$objective + qchisq(0.95, 1))
})
request <- list(family = "binomial", firth = TRUE)
case("Firth, with profile intervals", "regression", "optim", never ~ a + x, c(request, interval = "profile"), list(
  coefficients = data.frame(term = colnames(X), estimate = best$beta, std_error = errors, conf_low = ends[1, ], conf_high = ends[2, ])
))
case("Firth's likelihood-ratio tests", "anova", "optim", never ~ a + x, request, list(anova = data.frame(
  term = c("a", "x"), statistic = sapply(list(2:3, 4), function(j) firth(replace(unknown, j, 0))$objective) - best$objective
)))

request <- list(family = "binomial")
limit <- fit_glm(never ~ a + x, request, droplevels(subset(named, a != "[a3]")))
case("a level of only zeros", "regression", "glm without that level", never ~ a + x, request, list(coefficients = data.frame(
  term = colnames(X), estimate = unname(coef(limit)[colnames(X)]), std_error = unname(sqrt(diag(vcov(limit)))[colnames(X)])
)))
case("its likelihood-ratio test", "anova", "glm without that level", never ~ x + a, c(request, ss_type = 1), list(anova = data.frame(
  term = c("x", "a"), statistic = -diff(c(sapply(c(never ~ 1, never ~ x), \(f) deviance(fit_glm(f, request))), deviance(limit)))
)))

for (model in list(
  list(grown ~ a * b + x, family = "binomial", trials = "sown"),
  list(time ~ a * b + x, family = "gamma", weights = "w"),
  list(clumped ~ a * b + offset(log(area)), family = "negative_binomial")
)) {
  formula <- model[[1]]
  request <- model[-1]
  name <- function(what) paste0(what, ", ", request$family)
  fit <- fit_glm(formula, request, plots, contrasts = list(a = "contr.sum", b = "contr.sum"))
  fit$control <- glm.control(1e-14, 100)
  for (type in 2:3) {
    table <- car::Anova(fit, type = type, test.statistic = if (is_fixed(request)) "LR" else "F")
    table <- table[rownames(table) != "Residuals", ]
    case(name(paste("Type", type)), "anova", "car::Anova", formula, c(request, ss_type = type), list(
      anova = data.frame(term = rownames(table), sum_sq = table[[1]], df = table$Df, p_value = table[[ncol(table)]])
    ))
  }
  grid <- emmeans::emmeans(fit, "a", by = "b", data = plots, df = df_of(fit, request))
  if (is.null(fit$offset)) {
    case(name("means"), "means", "emmeans", formula, c(request, of = "a", by = "b"), list(means = with(summary(grid), data.frame(
      by = b, level = a, estimate = emmean, std_error = SE, mean = family(fit)$linkinv(emmean)
    ))))
  }
  case(name("Holm"), "posthoc", "emmeans", formula, c(request, of = "a", by = "b", methods = "holm"), list(
    comparisons = with(summary(pairs(grid, adjust = "holm")), data.frame(
      by = b, level_1 = substr(contrast, 1, 2), level_2 = substr(contrast, 6, 7), estimate, std_error = SE, p_value = p.value
    ))
  ))
}

fit <- fit_glm(time ~ a + b + x, list(family = "gamma", link = "log", weights = "w"))
case("influence", "diagnostics", "influence.measures, car::vif", time ~ a + b + x, list(family = "gamma", link = "log", weights = "w"), list(
  observations = data.frame(
    row = seq_len(n), standardized = rstandard(fit), studentized = rstudent(fit), leverage = hatvalues(fit),
    cooks_distance = cooks.distance(fit), dffits = dffits(fit)
  ),
  collinearity = data.frame(term = c("a", "b", "x"), gvif = car::vif(fit)[, "GVIF"])
))

request <- list(family = "negative_binomial")
formulas <- c(clumped ~ x, clumped ~ x + a, clumped ~ x + a * b)
fits <- lapply(formulas, fit_glm, request)
table <- do.call(anova, fits)
case("each model with its own theta", "compare", "anova.negbin", NULL, c(request, list(formulas = sapply(formulas, deparse1))), list(
  comparison = data.frame(model = 1:3, statistic = table$`LR stat.`, p_value = table$`Pr(Chi)`, aic = sapply(fits, AIC))
))

# multinom stops at about five digits. A Poisson model with a level for each row is the same model.
long <- merge(cbind(named, row = factor(seq_len(n))), data.frame(outcome = levels(plots$kind)))
X <- model.matrix(~ a + x, long)
X <- cbind(X * (long$outcome == "k2"), X * (long$outcome == "k3"))
fit <- settled(formula = as.numeric(kind == sprintf("[%s]", outcome)) ~ 0 + X + row, family = poisson, data = long, weights = long$w)
own <- seq_len(ncol(X))
multinom <- nnet::multinom(kind ~ a + x, plots, weights = w, trace = FALSE, reltol = 1e-15)
stopifnot(max(abs(t(coef(multinom)) - coef(fit)[own])) < 1e-4)
request <- list(family = "multinomial", weights = "w")
case("multinomial", "regression", "glm, nnet::multinom", kind ~ a + x, request, list(
  coefficients = data.frame(
    outcome = rep(c("k2", "k3"), each = 4), term = colnames(X),
    inference_columns(coef(fit)[own], sqrt(diag(vcov(fit)))[own], Inf)
  ),
  fit = data.frame(deviance = deviance(multinom), aic = AIC(multinom))
))
logits <- function(beta) {
  odds <- exp(cbind(0, cbind(1, diag(3)[, -1], mean(plots$x)) %*% matrix(beta, 4)))
  c(qlogis(odds / rowSums(odds)))
}
slopes <- numDeriv::jacobian(logits, coef(fit)[own])
case("multinomial means", "means", "glm, the delta method", kind ~ a + x, c(request, of = "a"), list(means = data.frame(
  by = rep(levels(plots$kind), each = 3), level = levels(plots$a), mean = plogis(logits(coef(fit)[own])),
  std_error = sqrt(diag(slopes %*% vcov(fit)[own, own] %*% t(slopes)))
)))

# Without an intercept, or with an offset, a least-squares start puts some means out of range.
set.seed(16)
skewed <- data.frame(x = round(rnorm(30), 2), u = round(runif(30, 0.02, 1), 2), z = round(rlnorm(30), 2))
mu <- 6 * exp(skewed$x)
skewed <- data_set("skewed", transform(skewed,
  count = 1 + rpois(30, mu), time = round(rgamma(30, 5, 5 / mu), 2), sown = 20, grown = 1 + rbinom(30, 18, mu / (10 + mu))
))

# glm's own steps may creep along the edge, so optim finds the least deviance. `start` is in range.
least_deviance <- function(X, y, family, start, weights = 1, offset = 0) {
  objective <- function(beta) {
    eta <- drop(X %*% beta) + offset
    inside <- family$valideta(eta) && family$validmu(family$linkinv(eta))
    if (inside) sum(family$dev.resids(y, family$linkinv(eta), weights)) else Inf
  }
  if (length(start) == 1) return(optimize(objective, c(-min(offset), start), tol = 1e-14)$objective)
  for (i in 1:20) start <- optim(start, objective, control = list(reltol = 1e-16, maxit = 5000))$par
  objective(start)
}

X <- as.matrix(skewed[c("x", "u", "z")])
for (request in list(
  list(formula = "count ~ 0 + x + u + z", family = "poisson", link = "identity"),
  list(formula = "count ~ 0 + x + u + z", family = "poisson", link = "sqrt"),
  list(formula = "time ~ 0 + x + u + z", family = "gamma", link = "inverse"),
  list(formula = "grown ~ 0 + x + u + z", family = "binomial", link = "log", trials = "sown")
)) {
  trials <- if (is.null(request$trials)) 1 else skewed$sown
  y <- skewed[[sub(" .*", "", request$formula)]] / trials
  start <- c(0, 1, 1) * if (request$link == "log") -1 else 1
  deviances <- sapply(list(1:3, -1, -2, -3), \(j) least_deviance(X[, j], y, family_of(request), start[j], trials))
  add_case(paste("starts out of range,", request$link), "anova", "optim", request, "skewed", list(anova = data.frame(
    term = colnames(X), sum_sq = deviances[-1] - deviances[1]
  )), relative = 1e-6)
}

X <- model.matrix(~ x + z, skewed)
deviances <- sapply(list(1:3, -2, -3, 1), \(j) least_deviance(X[, j, drop = FALSE], skewed$time, Gamma(), c(1, 0, 0)[j], offset = skewed$u))
request <- list(formula = "time ~ x + z + offset(u)", family = "gamma", p_remove = 0)
add_case("selection beside an offset", "select", "optim", request, "skewed", list(steps = data.frame(
  step = 0:2, deviance = c(deviances[1], min(deviances[2:3]), deviances[4])
)), relative = 1e-6)

write_topic("generalized", c("MASS", "nnet", "statmod", "car", "emmeans", "sandwich", "numDeriv"))
