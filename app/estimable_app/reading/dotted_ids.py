"""Ids such as the plots 1.1 to 1.12, which pass for numbers until 1.10 turns into 1.1.

The engine says what a counted id is. Here are the quick tests that spare most columns the question.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from estimable.core.arrays import Floats
from estimable.core.columns import Vocabulary, companions_of

_PROBED_CELLS, _MOST_STRAYS = 1_024, 20
_IS_DIGIT = np.array([bytes([byte]).isdigit() for byte in range(256)])


def may_be_ids(values: Floats) -> bool:
    """False if all are whole, or if many have a first decimal of 0 (2.05), as no count has."""
    top = values[:_PROBED_CELLS]
    strays = top[(np.floor(top) < top) & (np.floor(top * 10) == np.floor(top) * 10)]
    return len(set(strays.tolist())) <= _MOST_STRAYS and bool((np.floor(values) < values).any())


def columns_with_tens(lines: pa.Buffer, delimiter: str) -> set[int]:
    """Those that hold a fraction among .10, .20, … .90, if no cell holds the delimiter."""
    text = np.frombuffer(lines, np.uint8)
    zeros = np.flatnonzero((text[:-2] == ord(".")) & (text[2:] == ord("0"))) + 2
    goes_on = _IS_DIGIT[text.take(zeros + 1, mode="clip")] & (zeros + 1 < len(text))
    tens = text[zeros - 1]
    zeros = zeros[_IS_DIGIT[tens] & (tens != ord("0")) & ~goes_on]
    if not len(zeros):
        return set()
    breaks = np.append(0, np.flatnonzero((text == ord("\n")) | (text == ord("\r"))))
    line_starts = breaks[breaks.searchsorted(zeros) - 1]
    delimiters = np.flatnonzero(text == ord(delimiter))
    places = delimiters.searchsorted(zeros) - delimiters.searchsorted(line_starts)
    return set(np.unique(places).tolist())


def padded_among(texts: pa.Array, values: Floats) -> pa.Array:
    """The distinct texts of those fractions that end in 0."""
    ends_in_zero = pc.ends_with(texts, "0").fill_null(False).to_numpy(zero_copy_only=False)
    return pc.unique(texts.filter(ends_in_zero & (np.floor(values) < values)))


def are_counted(padded: Sequence[str], column: Iterable[pa.Array]) -> bool:
    if not (wanted := [own for text in padded for own in companions_of(text)]):
        return False
    sought, found = pa.array(wanted), set(padded)
    for texts in column:
        found.update(pc.unique(texts.filter(pc.is_in(texts, sought))).to_pylist())
    return Vocabulary(list(found)).counted_id is not None
