"""Vega-Lite specifications. Field names are fixed, and users' text is only ever data or a title."""
