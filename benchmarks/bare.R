# The least that an R server does, as bare.py is for Python. httpuv is the server under plumber.
carry <- function(req) {
  req$rook.input$read()
  size <- as.integer(sub("?size=", "", req$QUERY_STRING, fixed = TRUE))
  list(status = 200L, headers = list("Content-Type" = "application/octet-stream"), body = raw(size))
}
httpuv::runServer("127.0.0.1", as.integer(commandArgs(TRUE)[1]), list(call = carry))
