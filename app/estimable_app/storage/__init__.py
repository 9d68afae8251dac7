"""Data sets in their columnar form, on a folder or in a bucket."""
