# The reference case for report: Rscript tests/reference/report.R
source("tests/reference/cases.R")
set.seed(12)

plots <- data.frame(a = sample(c("a1", "a2", "a3"), 40, TRUE), x = round(runif(40, 1, 9), 1))
plots$y <- round(with(plots, 5 + 2 * (a == "a2") + 0.7 * x + rnorm(40)), 2)
plots <- data_set("plots", plots)
fit <- lm(y ~ a + x, plots, contrasts = list(a = "contr.sum"))
terms <- car::Anova(fit, type = 3)
means <- summary(emmeans::emmeans(fit, "a"))

add_case(
  "two questions to one fit", "report", "car::Anova, emmeans",
  list(formula = "y ~ a + x", sections = list(list(analysis = "anova"), list(analysis = "means", of = "a"))),
  "plots",
  list(
    contents = data.frame(section = 1:2, status = "ok"),
    `1.anova` = data.frame(
      term = rownames(terms), sum_sq = terms$`Sum Sq`, df = terms$Df, statistic = terms$`F value`, p_value = terms$`Pr(>F)`
    ),
    `2.means` = with(means, data.frame(level = a, estimate = emmean, std_error = SE, df, conf_low = lower.CL, conf_high = upper.CL))
  )
)

write_topic("report", c("car", "emmeans"))
