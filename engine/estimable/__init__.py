"""Linear-model statistics. `analyse("anova", frame, formula="y ~ a*b")["anova"]` is a table."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from estimable.core.errors import Refusal

if TYPE_CHECKING:
    from estimable.frames import analyse, dataset_of

__all__ = ["Refusal", "analyse", "dataset_of"]


def __getattr__(name: str) -> Any:
    """pandas takes long to import, and the service starts without it."""
    if name in __all__:
        return getattr(import_module("estimable.frames"), name)
    raise AttributeError(f"module 'estimable' has no attribute {name!r}")
