# R's terms() of written and of random formulas: Rscript tests/reference/terms.R
set.seed(3)

random_terms <- function(depth) {
  if (depth == 0 || runif(1) < 0.15) return(sample(c(letters[1:5], "log(x)"), 1))
  operator <- sample(c(" + ", " - ", "*", ":", "/", "^"), 1, prob = c(5, 1, 3, 2, 2, 1))
  left <- random_terms(depth - 1)
  if (operator == "^") return(sprintf("(%s)^%d", left, sample(2:3, 1)))
  if (operator == " - ") return(sprintf("(f + %s - %s)", left, random_terms(depth - 1)))
  sprintf(sample(c("%s%s%s", "(%s%s%s)"), 1), left, operator, random_terms(depth - 1))
}

written <- c(
  "1", "0 + a", "a + 0", "a - 1", "-1 + a", "a - 1 + 1", "a - 0", "+a", "-a + b", "a - a + a",
  "b:a + a + b", "a:b + b:a", "a*b - a:b", "a*b - a", "a/b/c", "(a + b)/c", "a/(b + c)", "a*b/c",
  "a:b*c", "(a + b + c)^2 - 1", "(a + b)^5", "a^2", "a:a", "(a + b):(c + d)", "(a + b)*(c + d)",
  "a + offset(x)", "`my x`*a", "I(x^2):a + poly(x, 2)", "(a + 1)", "(a + b - 1)", "(0 + a) + b"
)
formulas <- paste("y ~", unique(c(written, replicate(150, random_terms(3)))))
expected <- lapply(setNames(nm = formulas), function(text) {
  parsed <- terms(as.formula(text))
  c(if (attr(parsed, "intercept")) "(Intercept)", gsub("`", "", attr(parsed, "term.labels")))
})
jsonlite::write_json(expected, "tests/reference/terms.json", pretty = TRUE)
