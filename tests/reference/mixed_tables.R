# Estimable's tables for a mixed model, from lmerTest and its kin. `request` is the case's own.
suppressMessages(library(lmerTest))

# Converged far more tightly than by default.
fit_lmer <- function(formula, frame, request) {
  control <- lmerControl("bobyqa", optCtrl = list(rhoend = 1e-12, maxfun = 1e6))
  weights <- if (!is.null(request$weights)) frame[[request$weights]]
  suppressMessages(do.call(lmer, list(formula, frame, is.null(request$estimation), control, weights = weights)))
}

ddf_of <- function(request) if (identical(request$df_method, "kenward_roger")) "Kenward-Roger" else "Satterthwaite"

regression_tables <- function(formula, frame, request) {
  fit <- fit_lmer(formula, bracketed(frame), request)
  all <- names(fixef(fit, add.dropped = TRUE))
  table <- as.data.frame(coef(summary(fit, ddf = ddf_of(request))))[all, ]
  parts <- as.data.frame(VarCorr(fit))
  parts$grp <- sub("\\.[0-9]+$", "", parts$grp)
  parts <- parts[order(match(parts$grp, c("g", "h", "g:h"))), ]
  variances <- parts[is.na(parts$var2), ]
  correlations <- parts[!is.na(parts$var2), ]
  list(
    coefficients = data.frame(term = all, estimate = table[[1]], std_error = table[[2]], df = table$df),
    fit = data.frame(log_likelihood = c(logLik(fit)), aic = AIC(fit), bic = BIC(fit), sigma = sigma(fit)),
    random = with(variances, data.frame(group = grp, term = var1, variance = vcov)),
    random_correlations = with(correlations, data.frame(group = grp, term_1 = var1, term_2 = var2, correlation = sdcor))
  )
}

effect_tables <- function(formula, frame, request) {
  rows <- as.data.frame(ranef(fit_lmer(formula, frame, request)))
  rows <- rows[order(match(rows$grpvar, c("g", "h", "g:h")), rows$term, as.character(rows$grp)), ]
  list(effects = with(rows, data.frame(group = grpvar, level = grp, term, estimate = condval, std_error = condsd)))
}

influence_tables <- function(formula, frame, request) {
  fit <- fit_lmer(formula, frame, request)
  list(
    observations = data.frame(
      row = seq_len(nobs(fit)), fitted = fitted(fit), leverage = hatvalues(fit),
      studentized = rstudent(fit), cooks_distance = cooks.distance(fit)
    ),
    collinearity = data.frame(term = names(car::vif(fit)), gvif = car::vif(fit))
  )
}

# Satterthwaite's df of a joint test depend on the basis of its hypothesis, so only single ones count.
anova_tables <- function(formula, frame, request) {
  fit <- fit_lmer(formula, frame, request)
  table <- anova(fit, type = request$ss_type, ddf = ddf_of(request))
  tests <- data.frame(term = rownames(table), df = table$NumDF, statistic = table$`F value`)
  tests$sum_sq <- tests$statistic * tests$df * sigma(fit)^2
  list(anova = switch(request$df_method,
    satterthwaite = tests,
    kenward_roger = cbind(tests, df_error = table$DenDF, p_value = table$`Pr(>F)`),
    asymptotic = transform(tests, statistic = statistic * df, df_error = NA)
  ))
}

marginal_means <- function(formula, frame, request) {
  emmeans::emmeans(fit_lmer(formula, frame, request), request$of, request$by, lmer.df = tolower(ddf_of(request)), data = frame)
}

mean_tables <- function(formula, frame, request) {
  table <- summary(marginal_means(formula, frame, request))
  list(means = data.frame(
    by = table[[request$by]], level = table[[request$of]], estimate = table$emmean, std_error = table$SE, df = table$df
  ))
}

pair_tables <- function(formula, frame, request) {
  table <- summary(pairs(marginal_means(formula, frame, request)), infer = TRUE)
  levels <- do.call(rbind, strsplit(as.character(table$contrast), " - "))
  list(comparisons = with(table, data.frame(
    method = "tukey", by = table[[request$by]], level_1 = levels[, 1], level_2 = levels[, 2],
    estimate, std_error = SE, df, p_value = p.value, conf_low = lower.CL
  )))
}

strata_tables <- function(formula, frame) {
  tests <- lapply(summary(aov(formula, frame))[-1], function(stratum) {
    table <- stratum[[1]]
    head(data.frame(
      term = trimws(rownames(table)), df = table$Df, statistic = table$`F value`,
      df_error = tail(table$Df, 1), p_value = table$`Pr(>F)`
    ), -1)
  })
  list(anova = do.call(rbind, tests))
}

# For the within factors s and t of subjects id, in rows that run with t fastest.
sphericity_tables <- function(frame, between, type) {
  subjects <- frame[!duplicated(frame$id), ]
  subjects$wide <- matrix(frame$y, nrow(subjects), byrow = TRUE)
  fit <- lm(update(between, wide ~ .), subjects, contrasts = list(arm = "contr.sum"))
  cells <- frame[frame$id == frame$id[1], c("s", "t")]
  found <- suppressWarnings(summary(car::Anova(fit, idata = cells, idesign = ~ s * t, type = type), multivariate = FALSE))
  tests <- unclass(found$univariate.tests)
  tests <- data.frame(
    term = sub("I\\(age.*\\)", "age", rownames(tests)), df = tests[, "num Df"],
    statistic = tests[, "F value"], df_error = tests[, "den Df"]
  )
  tests <- tests[match(attr(terms(reformulate(sprintf("(%s) * s * t", paste(all.vars(between), collapse = "+")))), "term.labels"), tests$term), ]
  within <- tests[rownames(tests) %in% rownames(found$pval.adjustments), ]
  adjusted <- found$pval.adjustments[rownames(within), ]
  list(anova = tests, sphericity = cbind(within,
    mauchly_p = unclass(found$sphericity.tests)[rownames(within), "p-value"], epsilon_gg = adjusted[, "GG eps"],
    epsilon_hf = pmin(adjusted[, "HF eps"], 1), p_gg = adjusted[, 2], p_hf = adjusted[, 4]
  ))
}
