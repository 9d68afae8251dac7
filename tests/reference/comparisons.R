# Reference cases for means, posthoc, contrasts, trend and matrix: Rscript tests/reference/comparisons.R
source("tests/reference/cases.R")
source("tests/reference/comparisons_tables.R")
set.seed(3)

n <- 66
plots <- data.frame(
  a = sample(paste0("a", 1:4), n, TRUE, c(4, 3, 3, 3)), b = sample(paste0("b", 1:3), n, TRUE),
  c = sample(c("c1", "c2"), n, TRUE, c(3, 2)), x = round(runif(n, 1, 9), 2), w = round(runif(n, 0.4, 3), 1)
)
rank_of_a <- as.integer(factor(plots$a))
plots$dose <- c(0, 1, 3, 10)[rank_of_a]
plots$y <- with(plots, round(20 + rank_of_a + (b == "b2") + x / 3 + rnorm(n, 0, rank_of_a), 2))
sets <- Map(data_set, c("plots", "gaps"), list(plots, subset(plots, a != "a2" | b != "b1")))
cells <- with(sets$plots, data.frame(a = levels(a), n = c(table(a)), mean = c(tapply(y, a, mean)), sd = c(tapply(y, a, sd))))
invisible(data_set("cells", `rownames<-`(cells, NULL), "summary"))

# `tables_of` gets the fit, the families of means, and the request.
model_case <- function(analysis, source, tables_of, relative = 1e-9) {
  function(name, formula, ..., data = "plots", model = list(formula = deparse1(formula))) {
    request <- c(model, list(...))
    fit <- fit_for(formula, sets[[if (data == "cells") "plots" else data]], request)
    tables <- suppressMessages(tables_of(fit, families_of(fit, request), request))
    add_case(name, analysis, source, request, data, tables, relative, 1e-11)
  }
}

means <- model_case("means", "emmeans", function(fit, families, request) list(means = means_table(families)))
declared <- list(response = "y", factors = list(a = list(coding = "sum"), b = list(nested_in = "a")))
for (weighting in c("equal", "proportional", "cells")) {
  named <- function(what) sprintf("%s, weighting %s", what, weighting)
  means(named("three factors"), y ~ a * b + c, of = "a", weighting = weighting)
  means(named("weights and `by`"), y ~ a * c + b, of = "a", by = "c", weighting = weighting, weights = "w")
  means(named("an empty cell"), y ~ a * b, of = "a", weighting = weighting, data = "gaps")
  means(named("nested and crossed"), y ~ a / b + c, of = "a", weighting = weighting, data = "gaps")
  means(named("declared nesting"), y ~ a / b, of = "a", weighting = weighting, data = "gaps", model = declared)
}
means("a nested factor named first", y ~ a / b, of = c("b", "a"), data = "gaps")
means("a transformed covariate and an offset", y ~ a * log(x) + offset(w / 2), of = "a")
means("a polynomial at a value, with HC3", y ~ a + b + poly(x, 2), of = c("b", "a"), at = list(x = 3), vcov = "HC3")
means("from cells", y ~ a, of = "a", data = "cells")

joint_columns <- function(grid, weights) {
  l <- weights %*% grid@linfct[, !is.na(grid@bhat)]
  distance <- l %*% na.omit(grid@bhat)
  f <- c(t(distance) %*% solve(l %*% grid@V %*% t(l), distance)) / nrow(l)
  df_error <- grid@dfargs$df
  data.frame(statistic = f, df = nrow(l), df_error, p_value = pf(f, nrow(l), df_error, lower.tail = FALSE))
}
model_case("means", "emmeans; Wald's F by its formula", function(fit, families, request) {
  list(tests = stack_rows(families, function(family) cbind(by = family$by, joint_columns(family$grid, diff(diag(4))))))
})("simple effects", y ~ a * c + x, of = "a", by = "c")

posthoc <- model_case("posthoc", "emmeans; the studentized range by quadrature", function(fit, families, request) {
  list(comparisons = stack_rows(request$methods, function(method) {
    stack_rows(families, function(family) {
      k <- length(family$levels)
      columns <- adjusted_columns(pairs(family$grid), if (method %in% c("lsd", "tukey")) "none" else method)
      if (method == "tukey") {
        columns <- with(columns, range_columns(estimate, std_error, rep(df.residual(fit), length(estimate)), k))[names(columns)]
      }
      cbind(pair_keys(method, family), columns)
    })
  }))
}, 1e-8)
pooled <- c("tukey", "lsd", "bonferroni", "sidak", "holm", "fdr", "scheffe")
posthoc("each pooled method", y ~ a + b + x, of = "a", methods = pooled)
posthoc("families by cell, with weights and HC1", y ~ a * c, of = "a", by = "c", methods = c("tukey", "holm"), weights = "w", vcov = "HC1")
posthoc("Tukey from cells", y ~ a, of = "a", methods = "tukey", data = "cells")

games_howell <- model_case("posthoc", "HC2 and Bell-McCaffrey df by their definitions", function(fit, families, request) {
  family <- families[[1]]
  found <- bell_mccaffrey(fit, pair_weights(4) %*% family$grid@linfct)
  list(comparisons = cbind(pair_keys("games_howell", family), with(found, range_columns(estimate, std_error, df, 4))))
}, 1e-8)
games_howell("Games-Howell in blocks", y ~ a + b, of = "a", methods = "games_howell")
games_howell("Games-Howell, averaged over a factor", y ~ a * c, of = "a", methods = "games_howell")
games_howell("Games-Howell with weights and a covariate", y ~ a + b + x, of = "a", methods = "games_howell", weights = "w")

welch_pairs <- model_case("posthoc", "t.test; the studentized range by quadrature", function(fit, families, request) {
  family <- families[[1]]
  groups <- split(predict(family$grid)[sets$plots$a] + residuals(fit), sets$plots$a)
  found <- stack_rows(combn(groups, 2, simplify = FALSE), function(pair) {
    with(t.test(pair[[1]], pair[[2]]), data.frame(estimate = -diff(estimate), stderr, parameter))
  })
  list(comparisons = cbind(pair_keys(request$methods, family), with(found, range_columns(estimate, stderr, parameter, 4))))
}, 1e-8)
welch_pairs("Games-Howell", y ~ a, of = "a", methods = "games_howell")
welch_pairs("Games-Howell from cells", y ~ a, of = "a", methods = "games_howell", data = "cells")
welch_pairs("Games-Howell on residuals", y ~ a + b, of = "a", methods = "games_howell_residual")

dunnett <- function(formula) {
  model_case("posthoc", "emmeans, mvtnorm::pmvt", function(fit, families, request) {
    against <- contrast(families[[1]]$grid, "trt.vs.ctrl", ref = 2)
    found <- summary(against)
    below <- function(t) mvtnorm::pmvt(upper = rep(t, 3), df = df.residual(fit), corr = cov2cor(vcov(against)), algorithm = mvtnorm::TVPACK(1e-13))
    list(comparisons = data.frame(
      level_1 = c("a1", "a3", "a4"), level_2 = "a2", estimate = found$estimate, p_value = 1 - sapply(found$t.ratio, below),
      conf_low = found$estimate - found$SE * uniroot(function(t) below(t) - 0.95, c(1, 4), tol = 1e-12)$root, conf_high = NA
    ))
  }, 1e-8)(paste("Dunnett,", deparse1(formula)), formula, of = "a", methods = "dunnett", control = "a2", alternative = "greater")
}
dunnett(y ~ a)
dunnett(y ~ a + b + x)

weights <- list(first = c(3, -1, -1, -1), ends = c(1, 0, 0, -1), middle = c(0, 1, -1, 0))
asked <- unname(Map(function(name, weights) list(name = name, weights = weights), names(weights), weights))
all_equal <- list(list(name = "all", weights = diff(diag(4))))
contrasts <- model_case("contrasts", "emmeans", function(fit, families, request) {
  found <- contrast(families[[1]]$grid, weights)
  columns <- adjusted_columns(found, request$adjust, scheffe.rank = 3)
  list(
    contrasts = data.frame(name = names(weights), columns, sum_sq = columns$statistic^2 * sigma(fit)^2),
    orthogonality = data.frame(
      name_1 = c("first", "first", "ends"), name_2 = c("ends", "middle", "middle"),
      correlation = cov2cor(vcov(found))[c(2, 3, 6)]
    ),
    joint = cbind(name = "all", joint_columns(families[[1]]$grid, diff(diag(4))))
  )
})
for (adjust in c("none", "sidak", "holm", "scheffe")) {
  contrasts(paste("contrasts, adjust", adjust), y ~ a + b + x, of = "a", adjust = adjust, contrasts = c(asked, all_equal))
}
model_case("contrasts", "HC2 and Bell-McCaffrey df by their definitions", function(fit, families, request) {
  found <- bell_mccaffrey(fit, do.call(rbind, weights) %*% families[[1]]$grid@linfct)
  list(contrasts = cbind(name = names(weights), with(found, inference_columns(estimate, std_error, df))))
})("unequal variances in blocks", y ~ a + b, of = "a", unequal_variances = TRUE, contrasts = asked)
model_case("contrasts", "oneway.test", function(fit, families, request) {
  list(joint = with(oneway.test(y ~ a, sets$plots), data.frame(name = "all", statistic, df_error = parameter[2], p_value = p.value)))
})("Welch's joint test", y ~ a, of = "a", unequal_variances = TRUE, contrasts = all_equal, data = "cells")

doses <- c(0, 1, 3, 10)
trend <- model_case("trend", "emmeans with contr.poly; anova", function(fit, families, request) {
  f <- summary(contrast(families[[1]]$grid, as.data.frame(contr.poly(4, scores = doses))))$t.ratio^2
  rows <- data.frame(degree = 1:3, kind = "unweighted", sum_sq = f * sigma(fit)^2, df = 1)
  if (fit$rank == 4) {
    sequential <- anova(fit_for(y ~ dose + I(dose^2) + I(dose^3), sets$plots, request))$`Sum Sq`[1:3]
    rows <- rbind(
      rows, data.frame(degree = 1:3, kind = "weighted", sum_sq = sequential, df = 1),
      data.frame(degree = 1:2, kind = "deviation", sum_sq = (sum(sequential) - cumsum(sequential))[1:2], df = 2:1)
    )
  }
  rows$statistic <- rows$sum_sq / rows$df / sigma(fit)^2
  rows$p_value <- pf(rows$statistic, rows$df, df.residual(fit), lower.tail = FALSE)
  list(trend = rows[order(rows$degree), ])
})
scored <- list(a = list(scores = doses))
trend("unequal spacing", y ~ a, of = "a", factors = scored)
trend("unequal spacing with weights", y ~ a, of = "a", factors = scored, weights = "w")
trend("a trend from cells", y ~ a, of = "a", factors = scored, data = "cells")
trend("a trend in blocks", y ~ a + b + x, of = "a", factors = scored)

x <- cbind(1, rep(1:0, 6), rep(0:1, 6), round(rnorm(12), 1))
y <- round(matrix(rnorm(48), 12) + outer(x[, 2], 0:3), 2)
y[3, 2] <- y[c(1, 8), 4] <- NA
fits <- apply(y, 2, function(response) lm(response ~ x[, 2] + x[, 4]))
single <- stack_rows(fits, function(fit) inference_columns(coef(fit)[2], sqrt(vcov(fit)[2, 2]), df.residual(fit)))
f <- t(sapply(fits, function(fit) summary(fit)$fstatistic))
p <- pf(f[, 1], 2, f[, 3], lower.tail = FALSE)
shortest <- apply(y, 2, function(response) MASS::ginv(x[!is.na(response), ]) %*% na.omit(response))
request <- list(
  x = x, y = toJSON(y, na = "null", digits = NA), adjust = "fdr",
  contrasts = list(list(name = "groups", weights = c(0, 1, -1, 0)), list(name = "both", weights = rbind(c(0, 1, -1, 0), c(0, 0, 0, 1))))
)
response <- as.character(1:4)
add_case("a singular design, and responses with gaps", "matrix", "lm, p.adjust, MASS::ginv", request, NULL, list(
  contrasts = data.frame(response, single, p_adjusted = p.adjust(single$p_value, "fdr")),
  joint = data.frame(response, statistic = f[, 1], df_error = f[, 3], p_value = p, p_adjusted = p.adjust(p, "fdr")),
  fit = data.frame(response, rank = 3, sigma = sapply(fits, sigma)),
  coefficients = data.frame(response = rep(response, each = 4), column = response, estimate = c(shortest))
))

write_topic("comparisons", c("emmeans", "sandwich", "mvtnorm", "MASS"))
