"""Estimates and tests that any fitted model can answer."""
