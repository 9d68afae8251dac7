# Reference cases for bootstrap, permutation, nonadditivity and robust-design:
# Rscript tests/reference/resampling.R
#
# The data are so small that every resample can be listed. A bootstrap distribution then has few
# values, and where a quantile lies well inside one of them, any long enough run finds it exactly.
source("tests/reference/cases.R")
suppressPackageStartupMessages({library(car); library(emmeans); library(sandwich)})
set.seed(9)
REPLICATES <- 99999

every_draw <- function(values, n) as.matrix(expand.grid(rep(list(values), n)))
exact_quantiles <- function(values, shares) apply(values, 2, quantile, shares, type = 1)

# The level whose quantiles are farthest from a jump, in Monte Carlo standard errors.
safe_confidence <- function(values) {
  margin <- function(confidence) {
    shares <- (1 + c(-1, 1) * confidence) / 2
    jumps <- unlist(apply(values, 2, function(v) which(diff(sort(v)) > 1e-7) / length(v)))
    min(abs(outer(c(0, jumps, 1), shares, "-"))) / sqrt(prod(shares) / REPLICATES)
  }
  levels <- seq(0.6, 0.995, 0.001)
  endless <- max(colMeans(abs(values) > 1e6))
  margins <- vapply(levels, margin, 0) * (1 - levels > 2 * endless)
  stopifnot(max(margins) > 4)
  levels[which.max(margins)]
}

# `refits` has a row for each equally likely resample; `errors` and `own` are for the bootstrap-t.
bootstrap_case <- function(name, request, data, source, estimate, refits, errors = NULL, own = NULL) {
  shifts <- sweep(refits, 2, estimate)
  pivots <- if (is.null(errors)) shifts else shifts / errors
  confidence <- safe_confidence(pivots)
  ends <- exact_quantiles(pivots, (1 + c(-1, 1) * confidence) / 2)
  if (request$interval != "percentile") ends <- -sweep(ends[2:1, , drop = FALSE], 2, own %||% 1, "*")
  term <- coefficient_names(names(estimate))
  request <- c(request, replicates = REPLICATES, confidence = confidence)
  table <- data.frame(term, estimate, conf_low = estimate + ends[1, ], conf_high = estimate + ends[2, ], failed = 0)
  add_case(name, "bootstrap", source, request, data, list(bootstrap = table), relative = 1e-7)
  if (request$interval == "percentile") {
    spread <- sqrt(colMeans(sweep(shifts, 2, colMeans(shifts))^2))
    add_case(paste0(name, ", standard errors"), "bootstrap", source, request, data,
             list(bootstrap = data.frame(term, std_error = spread)), relative = 0.015)
  }
}
hc2 <- function(fit) sqrt(diag(vcovHC(fit, "HC2")))
gather <- function(fits, what) do.call(rbind, lapply(fits, what))

six <- data_set("six", data.frame(x = c(1, 2, 4, 5, 8, 9), w = c(2, 1, 1, 3, 1, 2), y = c(3.1, 2.2, 6.9, 5.3, 13.8, 9.4)))
fit <- lm(y ~ x, six, weights = w)
fits <- apply(every_draw(c(-1, 1), 6), 1, function(signs) {
  lm(y ~ x, transform(six, y = fitted(fit) + signs * resid(fit) / sqrt(1 - hatvalues(fit))), weights = w)
})
for (interval in c("percentile", "basic", "studentized")) {
  t <- interval == "studentized"
  bootstrap_case(paste("wild,", interval), list(formula = "y ~ x", weights = "w", interval = interval), "six",
                 "lm and sandwich on all signs", coef(fit), gather(fits, coef), if (t) gather(fits, hc2), if (t) hc2(fit))
}

four <- data_set("four", data.frame(y = c(1.3, 2.1, 4.8, 11.5)))
draws <- every_draw(four$y, 4)
centre <- c("(Intercept)" = mean(four$y))
bootstrap_case("case", list(formula = "y ~ 1", scheme = "case", interval = "percentile"), "four",
               "all samples", centre, cbind(rowMeans(draws)))
bootstrap_case("residual", list(formula = "y ~ 1", scheme = "residual", interval = "percentile"), "four",
               "all samples", centre, cbind(centre + rowMeans(draws - centre) * sqrt(4 / 3)))

herds <- data.frame(herd = rep(c("h1", "h2", "h3"), c(5, 7, 9)), x = round(runif(21, 0, 3), 1))
herds$y <- rpois(21, exp(1 + herds$x / 2 + c(h1 = -0.3, h2 = 0, h3 = 0.4)[herds$herd]))
herds <- data_set("herds", herds)
samples <- apply(every_draw(levels(herds$herd), 3), 1, function(drawn) {
  do.call(rbind, Map(function(h, i) transform(subset(herds, herd == h), herd = i), drawn, 1:3))
})
for (family in c("gaussian", "poisson")) {
  fit_to <- function(rows) glm(y ~ x, family, rows, control = list(epsilon = 1e-14))
  request <- list(formula = "y ~ x", family = family, clusters = "herd", interval = "percentile")
  bootstrap_case(paste("cluster,", family), request, "herds", "glm on all samples",
                 coef(fit_to(herds)), gather(samples, function(rows) coef(fit_to(rows))))
}
clustered <- function(rows) sqrt(abs(diag(vcovCL(lm(y ~ x, rows), rows$herd, "HC0"))))
bootstrap_case("cluster, studentized", list(formula = "y ~ x", clusters = "herd", interval = "studentized"), "herds",
               "lm and sandwich on all samples", coef(lm(y ~ x, herds)),
               gather(samples, function(rows) coef(lm(y ~ x, rows))), pmax(gather(samples, clustered), 1e-12), clustered(herds))

marks <- expand.grid(rater = c("r1", "r2"), essay = c("e1", "e2", "e3"))
marks <- data_set("marks", transform(marks, y = c(52.1, 58.4, 61.7, 69.2, 47.3, 50.6)))
cells <- matrix(marks$y, 2)
means <- apply(every_draw(1:2, 2), 1, function(i) apply(every_draw(1:3, 3), 1, function(j) mean(cells[i, j])))
request <- list(formula = "y ~ 1", clusters = c("rater", "essay"), interval = "percentile")
bootstrap_case("pigeonhole", request, "marks", "all samples", c("(Intercept)" = mean(cells)), cbind(c(means)))
squares <- anova(lm(y ~ rater + essay, marks))[["Mean Sq"]]
add_case("variance check", "bootstrap", "sd, all samples, mean squares", c(request, replicates = REPLICATES), "marks", list(
  variance_check = data.frame(
    method = c("naive", "pigeonhole", "components"),
    std_error = sqrt(c(var(marks$y) / 6, mean((means - mean(means))^2), sum(squares * c(1, 1, -1)) / 6))
  )
), relative = 0.015)

trial <- expand.grid(flour = c("plain", "rye", "spelt"), egg = c("dried", "fresh"), oven = c("cool", "hot"))
trial <- trial[rep(1:12, sample(2:4, 12, TRUE)), ]
trial$x <- round(runif(nrow(trial), 2, 9), 1)
trial$y <- with(trial, round(rnorm(x, 40 + x / 2 + as.integer(flour) * (2 * as.integer(oven) - 2) + as.integer(egg)), 1))
trial$count <- rpois(nrow(trial), trial$y / 3)
trial <- data_set("trial", `rownames<-`(trial, NULL))
options(contrasts = c("contr.sum", "contr.poly"))
grid <- suppressMessages(emmeans(lm(y ~ flour * oven + x, trial), "flour"))
add_case("means and differences", "bootstrap", "emmeans", list(formula = "y ~ flour * oven + x", of = "flour"), "trial", list(
  bootstrap = data.frame(term = c(levels(trial$flour), as.character(summary(pairs(grid))$contrast)),
                         estimate = c(summary(grid)$emmean, summary(pairs(grid))$estimate))
))

type_3 <- function(fit) {
  table <- Anova(fit, type = 3)
  data.frame(term = rownames(table), statistic = table[["F value"]], df = table$Df)
}
add_case("Type III statistics", "permutation", "car::Anova", list(formula = "y ~ flour * oven + egg * x"), "trial", list(
  permutation = subset(type_3(lm(y ~ flour * oven + egg * x, transform(trial, x = x - mean(x)))), !term %in% c("(Intercept)", "Residuals"))
))

eight <- data_set("eight", data.frame(
  block = rep(c("b1", "b2"), each = 4), g = c("a", "b", "a", "b", "b", "a", "b", "b"),
  x = c(1.2, 3.4, 2.8, 5.1, 4.4, 0.7, 2.2, 6.3), y = c(4.1, 7.9, 3.3, 6.8, 12.5, 5.9, 6.6, 9.7)
))
orders <- function(v) if (length(v) == 1) cbind(v) else do.call(rbind, lapply(seq_along(v), function(i) cbind(v[i], orders(v[-i]))))
freedman_lane <- function(null, orders) {
  null <- lm(null, eight)
  y <- fitted(null) + matrix(resid(null)[t(orders)], 8)
  left <- function(formula) colSums(qr.resid(qr(model.matrix(formula, eight)), cbind(eight$y, y))^2)
  ratio <- left(formula(null)) / left(y ~ g + x)
  mean(ratio[-1] >= ratio[1] - 1e-10)
}
everywhere <- orders(1:8)
for (within in list(NULL, "block")) {
  allowed <- if (is.null(within)) everywhere else everywhere[rowSums(everywhere[, 1:4]) == 10, ]
  request <- c(list(formula = "y ~ g + x", replicates = REPLICATES), within = within)
  add_case(toString(c("all permutations", within)), "permutation", "qr on all orders", request, "eight", list(
    permutation = data.frame(term = c("g", "x"), p_value = c(freedman_lane(y ~ x, allowed), freedman_lane(y ~ g, allowed)))
  ), relative = 0, absolute = 0.007)
}

sites <- expand.grid(variety = paste0("v", 1:6), site = paste0("s", 1:5))[sample(c(1:30, 1:9)), ]
sites$y <- with(sites, round(rnorm(39, 5 + as.integer(variety) * (1 + as.integer(site) / 8), 0.6), 2))
sites <- data_set("sites", `rownames<-`(sites, NULL))
cells <- aggregate(y ~ variety + site, sites, mean)
additive <- lm(y ~ variety + site, cells)
cells$product <- with(cells, (ave(y, variety) - mean(y)) * (ave(y, site) - mean(y)))
tukey <- lm(y ~ variety + site + product, cells)
test <- anova(tukey)["product", ]
parts <- svd(matrix(resid(additive), 6), 4, 4)
squares <- parts$d[1:4]^2
signs <- apply(parts$u, 2, function(u) sign(u[which.max(abs(u))]))
request <- list(response = "y", rows = "variety", columns = "site")
add_case("Tukey and bilinear terms", "nonadditivity", "lm, svd", request, "sites", list(
  tukey = data.frame(estimate = coef(tukey)[["product"]], sum_sq = test[["Sum Sq"]], statistic = test[["F value"]],
                     df = 1, df_error = tukey$df.residual, p_value = test[["Pr(>F)"]]),
  bilinear = data.frame(component = 1:4, singular_value = sqrt(squares), sum_sq = squares, percent = 100 * squares / sum(squares)),
  scores = data.frame(component = rep(1:4, each = 11), factor = rep(c("variety", "site"), c(6, 5)),
                      level = c(levels(cells$variety), levels(cells$site)), score = c(sweep(rbind(parts$u, parts$v), 2, signs, "*")))
))
reached <- vapply(1:3, function(k) mean(replicate(REPLICATES, {
  simulated <- svd(matrix(rnorm((6 - k) * (5 - k)), 6 - k), 0, 0)$d^2
  simulated[1] / sum(simulated) >= squares[k] / sum(squares[k:4])
})), 0)
add_case("tests of components", "nonadditivity", "svd of simulated tables", c(request, replicates = REPLICATES), "sites",
         list(bilinear = data.frame(component = 1:4, p_value = c(reached, NA))), relative = 0, absolute = 0.009)

robust_case <- function(name, fit, goal, ..., anova = NULL) {
  means <- matrix(summary(suppressMessages(emmeans(fit, c("egg", "flour", "oven"), type = "response")))[[4]], 6)
  loss <- if (is.numeric(goal)) abs(means - goal) else if (goal == "maximize") -means else means
  level <- paste(rep(levels(trial$flour), each = 2), levels(trial$egg), sep = ":")
  best <- apply(loss, 2, which.min)
  roles <- list(flour = list(role = "control"), oven = list(role = "noise"), egg = list(role = "control"))
  request <- list(formula = deparse1(formula(fit)), factors = roles, goal = goal, ...)
  add_case(name, "robust-design", "emmeans, car::Anova", request, "trial", c(list(
    settings = data.frame(level, mean = rowMeans(means), noise_sd = sqrt(rowMeans((means - rowMeans(means))^2)),
                          worst = means[cbind(1:6, apply(loss, 1, which.max))], rank = rank(apply(loss, 1, max))),
    best_by_noise = data.frame(by = levels(trial$oven), level = level[best], mean = means[cbind(best, 1:2)])
  ), if (!is.null(anova)) list(anova = anova)), relative = 1e-8)
}
fit <- lm(y ~ flour * egg * oven + x, trial)
robust_case("maximize", fit, "maximize", anova = type_3(fit))
robust_case("a target", lm(y ~ (flour + egg) * oven, trial), 46.5)
robust_case("minimize a count", glm(count ~ (flour + egg) * oven, poisson, trial, control = list(epsilon = 1e-14)), "minimize", family = "poisson")

write_topic("resampling", c("car", "emmeans", "sandwich"))
