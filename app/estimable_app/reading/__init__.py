"""Files of every format, read into columns. `formats.read_file` is the way in."""
