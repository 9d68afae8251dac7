"""Data, tables, errors and the shape of an analysis."""
