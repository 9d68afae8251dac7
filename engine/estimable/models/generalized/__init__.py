"""Generalized linear models: one loop fits a model of any family and link."""
