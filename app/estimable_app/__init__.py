"""The HTTP service around the engine."""

from importlib.metadata import version

VERSION = version("estimable")
