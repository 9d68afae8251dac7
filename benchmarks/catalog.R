# The R peers of the wider workloads. `d` is the study, and `s` the same in sum coding.
set.seed(1)
emmeans::emm_options(msg.interaction = FALSE)
model <- y ~ a * b + x
lean <- lme4::lmerControl(calc.derivs = FALSE)

sum_coded <- function(d) {
  for (f in c("a", "b")) contrasts(d[[f]]) <- contr.sum(nlevels(d[[f]]))
  transform(d, dose = factor(dose))
}

# A second thread only slows a small fit.
threads <- function(d) 1 + (nrow(d) > 10000)
feols <- function(formula, d) fixest::feols(formula, d, nthreads = threads(d), notes = FALSE)

# Type III tests need no refit under sum coding.
wald_tests <- function(fit) {
  terms <- c("a", "b", intersect("x", names(coef(fit))), "a.:b")
  sapply(terms, function(term) fixest::wald(fit, paste0("^", term, ".?$"), print = FALSE)$stat)
}

ratio_tests <- function(formula, s) {
  frame <- model.frame(formula, s)
  x <- model.matrix(formula, frame)
  without <- function(term) {
    kept <- x[, attr(x, "assign") != term]
    fixest::feglm.fit(frame[[1]], kept, family = binomial(), nthreads = threads(x))$deviance
  }
  sapply(1:4, without) - without(-1)
}

# Under sum coding, weights on the means of `a` are easily turned into weights on coefficients.
on_means <- function(fit, weights, x = 0) {
  k <- cbind(rowSums(weights), weights %*% contr.sum(4), 0, rowSums(weights) * x, 0, 0, 0)
  multcomp::glht(fit, k, df = df.residual(fit))
}

one_at_a_time <- function(tested) {
  confint(tested, calpha = multcomp::univariate_calpha())$confint[, "upr"]
}

marginal_means <- function(fit) one_at_a_time(on_means(fit, diag(4), mean(s$x[!is.na(s$y)])))

tukey <- function(fit) {
  tested <- on_means(fit, -multcomp::contrMat(rep(1, 4), "Tukey"))
  error <- sqrt(diag(vcov(tested)) / 2)
  ptukey(abs(coef(tested)) / error, 4, tested$df, lower.tail = FALSE)
  coef(tested) + qtukey(0.95, 4, tested$df) * error
}

dunnett <- function(fit) confint(summary(on_means(fit, cbind(-1, diag(3)))))$confint[, "upr"]

emmeans_upper <- function(grid) summary(grid, infer = TRUE)$upper.CL

trend <- function(fit) {
  k <- cbind(0, t(contr.poly(3, scores = c(1, 2, 5))[-1, ]), 0)
  tested <- multcomp::glht(fit, k, df = df.residual(fit))
  summary(tested, multcomp::univariate())$test$tstat^2
}

# The main parts of what a report chooses for an unbalanced factorial.
report <- function(s) {
  fit <- lm(model, s)
  robust <- sandwich::vcovHC(fit, "HC3")
  tests <- car::Anova(fit, type = 3, vcov. = robust)
  e <- residuals(fit)
  if (length(e) <= 5000) shapiro.test(e)
  car::leveneTest(e, interaction(fit$model$a, fit$model$b))
  grid <- emmeans::emmeans(fit, "a", vcov. = robust)
  summary(grid)
  emmeans_upper(pairs(grid))
  tests$F[2:5]
}

components <- function(d) {
  found <- as.data.frame(lme4::VarCorr(lme4::lmer(y ~ (1 | day / run), d, control = lean)))
  found$vcov[c(2, 1, 3)]
}

with_intervals <- function(d) {
  found <- nlme::intervals(nlme::lme(y ~ 1, d, ~ 1 | day / run, na.action = na.omit), which = "var-cov")
  c(found$reStruct$day$est., found$reStruct$run$est., found$sigma[2])^2
}

# Searle's nested ANOVA: each row of `weights` turns the mean squares into one component.
nested <- function(d) {
  d <- d[!is.na(d$y), c("y", "day", "run")]
  sums <- rowsum(cbind(1, d$y), 2L * as.integer(d$day) + as.integer(d$run) - 1L)
  day <- as.integer(rownames(sums)) %/% 2L
  days <- rowsum(cbind(sums, sums[, 1]^2), day)
  n <- nrow(d)
  raw <- c(sum(d$y)^2 / n, sum(days[, 2]^2 / days[, 1]), sum(sums[, 2]^2 / sums[, 1]), sum(d$y^2))
  df <- diff(c(1, nrow(days), nrow(sums), n))
  within <- sum(days[, 3] / days[, 1])
  of_day <- c(n - sum(days[, 1]^2) / n, within - sum(days[, 3]) / n, df[1])
  weights <- solve(rbind(of_day, c(0, n - within, df[2]), c(0, 0, df[3])) / df)
  parts <- t(rbind(weights, colSums(weights))) * diff(raw) / df
  variance <- colSums(parts)
  df <- variance^2 / colSums(parts^2 / df)
  list(variance = variance, high = variance * df / qchisq(0.025, df))
}

wild <- function(d, replicates, cores = NULL) {
  fit <- lm(model, d)
  sqrt(diag(sandwich::vcovBS(fit, R = replicates, type = "wild", qrjoint = TRUE, cores = cores)))
}

by_cluster <- function(d, replicates) {
  refit <- function(days, drawn) {
    rows <- unlist(days[drawn], use.names = FALSE)
    day <- rep(seq_along(drawn), lengths(days[drawn]))
    again <- data.frame(y = d$y[rows], x = d$x[rows], day)
    lme4::fixef(lme4::lmer(y ~ x + (1 | day), again, control = lean))
  }
  days <- split(seq_len(nrow(d)), d$day)
  apply(boot::boot(days, refit, replicates, parallel = "multicore", ncpus = 2)$t, 2, sd)
}

worst <- function(fit) {
  grid <- expand.grid(a = levels(s$a), b = levels(s$b))
  x <- model.matrix(~ a * b, grid, list(a = contr.sum, b = contr.sum))
  apply(matrix(x %*% coef(fit), 4), 1, min)
}

adjusted <- function(x, y) {
  fit <- .lm.fit(x, y)
  df <- nrow(x) - ncol(x)
  error <- sqrt(colSums(fit$residuals^2) / df * solve(crossprod(x))[2, 2])
  p.adjust(2 * pt(-abs(fit$coefficients[2, ] / error), df), "fdr")
}

# Many two-way tables as one.
with_effect_sizes <- function(tables) {
  all <- data.table::rbindlist(tables, idcol = "split")
  ss <- all$`Sum Sq`
  total <- rep(colSums(matrix(ss, 4)), each = 4)
  residual <- rep(matrix(ss, 4)[4, ], each = 4)
  error <- residual / all$Df[4]
  all$eta <- ss / total
  all$partial <- ss / (ss + residual)
  all$omega <- (ss - all$Df * error) / (total + error)
  matrix(all$`F value`, 4)[1, ]
}

# The filled columns of our table.
predictions <- function(d) {
  fit <- lm(model, d)
  found <- predict(fit, se.fit = TRUE)
  mean <- unname(found$fit)
  t <- qt(0.975, found$df)
  half <- t * found$se.fit
  new <- t * sqrt(found$se.fit^2 + found$residual.scale^2)
  data.table::data.table(
    row = which(!is.na(d$y)), estimate = mean, std_error = found$se.fit, df = found$df,
    conf_low = mean - half, conf_high = mean + half,
    mean = mean, mean_low = mean - half, mean_high = mean + half,
    pred_low = mean - new, pred_high = mean + new
  )
}
