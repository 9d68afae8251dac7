# Rscript tests/reference/lowess.R > tests/reference/lowess.json
set.seed(7)
case <- function(x, y, iter) {
  found <- lowess(x, y, iter = iter)
  list(x = x, y = y, iterations = iter, curve = found$y)
}
x <- round(runif(150, 0, 10), 3)
ties <- rep(c(1, 2, 4, 9), c(14, 2, 1, 3))
cases <- list(
  outliers = case(x, round(sin(x) + rt(150, 2) / 4, 3), 3),
  binary = case(x[1:40], rbinom(40, 1, x[1:40] / 10), 0),
  ties = case(ties, round(ties + rnorm(20), 3), 3),
  few = case(x[1:7], round(rnorm(7), 3), 3)
)
cat(jsonlite::toJSON(cases, digits = I(17), auto_unbox = TRUE), "\n", sep = "")
