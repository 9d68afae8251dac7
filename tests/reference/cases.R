# Shared by the scripts that write engine/estimable/validation/cases/. Run them from the root.
library(jsonlite)

topic <- new.env()
topic$data <- list()
topic$cases <- list()

# Records a data set, and returns it as read back, so that R sees the very numbers that ship.
# Text becomes a factor in sorted order: choose names that sort alike in natural order.
data_set <- function(name, frame, form = c("columns", "summary")) {
  form <- match.arg(form)
  text <- toJSON(frame, dataframe = if (form == "columns") "columns" else "rows", digits = NA, na = "null")
  topic$data[[name]] <- toJSON(setNames(list(text), form), json_verbatim = TRUE)
  frame <- as.data.frame(fromJSON(text), check.names = FALSE)
  frame[] <- lapply(frame, function(column) if (is.character(column)) factor(column) else column)
  frame
}

# `tables` is a list of data frames, each with its key columns and all its rows in order. NA is null.
add_case <- function(name, analysis, source, request, data, tables, relative = 1e-9, absolute = 0) {
  columns <- function(table) {
    rownames(table) <- NULL
    toJSON(table, dataframe = "columns", digits = I(17), na = "null")
  }
  case <- list(
    name = name, analysis = analysis, source = source, request = request, data = data,
    tolerance = list(relative = relative, absolute = absolute), tables = lapply(tables, columns)
  )
  topic$cases[[length(topic$cases) + 1]] <-
    toJSON(case, auto_unbox = TRUE, digits = NA, null = "null", json_verbatim = TRUE)
}

write_topic <- function(name, packages = c(), folder = "engine/estimable/validation/cases") {
  versions <- vapply(packages, function(package) packageDescription(package)$Version, "")
  lines <- function(entries) paste(entries, collapse = ",\n")
  writeLines(c(
    sprintf('{"made_with":"%s",', toString(c(paste("R", getRversion()), paste(packages, versions)))),
    '"data":{', lines(sprintf('"%s":%s', names(topic$data), unlist(topic$data))), "},",
    '"cases":[', lines(unlist(topic$cases)), "]}"
  ), file.path(folder, paste0(name, ".json")))
}

# Levels in brackets make R name its coefficients as Estimable does: a[high]:x.
bracketed <- function(frame) {
  frame[] <- lapply(frame, function(column) {
    if (is.factor(column)) factor(column, labels = sprintf("[%s]", levels(droplevels(column)))) else column
  })
  frame
}

coefficient_names <- function(names) gsub("`", "", gsub("\\)([0-9]+)", ")[\\1]", names))

inference_columns <- function(estimate, std_error, df, confidence = 0.95) {
  margin <- qt((1 + confidence) / 2, df) * std_error
  data.frame(
    estimate, std_error, statistic = estimate / std_error, df,
    p_value = 2 * pt(-abs(estimate / std_error), df),
    conf_low = estimate - margin, conf_high = estimate + margin
  )
}
