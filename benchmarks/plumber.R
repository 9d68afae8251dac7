# The small request's peer: a two-way ANOVA and Tukey's test of one factor, behind plumber.
answer <- function(req) {
  d <- as.data.frame(req$body$data$columns, stringsAsFactors = TRUE)
  fit <- aov(y ~ a * b, d)
  list(anova = summary(fit)[[1]], tukey = as.data.frame(TukeyHSD(fit, "a")$a))
}
api <- plumber::pr_post(plumber::pr(), "/v1/report", answer, serializer = plumber::serializer_json(digits = NA))
plumber::pr_run(api, port = as.integer(commandArgs(TRUE)[1]), docs = FALSE, quiet = TRUE)
