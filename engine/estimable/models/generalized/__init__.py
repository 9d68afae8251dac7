"""Generalized linear models: families and links are values, and one loop fits them all."""
