# Runs each line of its input, and answers with the time taken and the figures.
input <- file("stdin", "r")
while (length(line <- readLines(input, 1))) {
  code <- parse(text = line)
  start <- Sys.time()
  figures <- suppressMessages(eval(code, globalenv()))
  seconds <- as.numeric(Sys.time() - start, units = "secs")
  cat(jsonlite::toJSON(list(seconds = seconds, figures = as.numeric(figures)), auto_unbox = TRUE, digits = NA), "\n")
  flush(stdout())
}
