"""One file per analysis: its request, its tables and the function between them."""
