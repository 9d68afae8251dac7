"""Ids such as the plots 1.1 to 1.12, which pass for numbers until 1.10 turns into 1.1."""

from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from estimable.core.arrays import Floats

_COUNTER_DIGITS = 4
_PROBED_CELLS = 256


class Evidence:
    """What a column's values tell. It rules out most columns without a look at their texts."""

    def __init__(self, chunks: Iterable[Floats] = ()) -> None:
        self._has_fractions = self._is_measured = False
        for values in chunks:
            self.add(values)

    def add(self, values: Floats) -> None:
        if len(values) > _PROBED_CELLS:
            self.add(values[:_PROBED_CELLS])
        if self._is_measured or not len(dotted := values[np.floor(values) < values]):
            return
        self._has_fractions = True
        # A counter is short, and starts with no zero.
        is_counter = np.floor(dotted * 10) > np.floor(dotted) * 10
        self._is_measured = not (is_counter & (dotted.round(_COUNTER_DIGITS) == dotted)).all()

    @property
    def allows_ids(self) -> bool:
        return self._has_fractions and not self._is_measured


def would_merge(texts: Callable[[], Iterable[pa.Array]]) -> bool:
    """Whether a fraction is written both with and without closing zeros."""
    padded = [own.filter(pc.match_substring_regex(own, r"\.\d*[1-9]0+$")) for own in texts()]
    shortened = pc.utf8_rtrim(pc.unique(pa.chunked_array(padded)), "0")
    return len(shortened) > 0 and any(pc.is_in(own, shortened).true_count for own in texts())
