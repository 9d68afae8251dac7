"""Fitted models, all behind the one `Fit` interface."""
