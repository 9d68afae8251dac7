# lme4's criterion for each model in a folder that reml_against_lme4.py has written.
folder <- commandArgs(TRUE)[1]
models <- read.csv(file.path(folder, "models.csv"))

# The lower of two optimisers' results, or NA where lme4 refuses.
criterion <- function(seed, formula, estimation) {
  rows <- read.csv(file.path(folder, paste0(seed, ".csv")), stringsAsFactors = TRUE)
  found <- vapply(c("nloptwrap", "bobyqa"), function(optimizer) {
    control <- lme4::lmerControl(optimizer, calc.derivs = FALSE)
    arguments <- list(as.formula(formula), rows, estimation == "reml", control, weights = rows$w)
    tryCatch(-2 * c(logLik(do.call(lme4::lmer, arguments))), error = function(error) Inf)
  }, 0)
  if (any(is.finite(found))) min(found, na.rm = TRUE) else NA
}

models$lme4 <- suppressMessages(suppressWarnings(with(models, mapply(criterion, seed, formula, estimation))))
write.csv(models, file.path(folder, "models.csv"), row.names = FALSE)
