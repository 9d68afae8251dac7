"""Records that never change once they are made, and what they derive on first use."""

import functools
import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar, dataclass_transform

_T = TypeVar("_T")

if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):
        """Python 3.11 has one lock for all instances: a small fit would wait for a large one."""

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            if instance is None:
                return self
            value = self.func(instance)
            object.__setattr__(instance, self.attrname, value)  # `vars` would slow every attribute
            return value


@dataclass_transform(frozen_default=True, eq_default=False)
def record(cls: type[_T]) -> type[_T]:
    """Frozen for the type checker alone: a frozen dataclass takes three times as long to make."""
    return dataclass(eq=False)(cls)
