"""The compact letter display: a letter for each largest set of levels of which no two differ."""

from itertools import compress
from string import ascii_letters

import numpy as np

from estimable.core.arrays import Bools

_FEWEST_ALLOWED = 5 * len(ascii_letters)


def compact_letters(alike: Bools) -> list[str] | None:
    """For levels in falling order of their means. None if there would be too many to read."""
    # Each level's like ones, as a set of bits.
    packed, size = np.packbits(alike, axis=1, bitorder="little").tobytes(), -(-len(alike) // 8)
    near = [int.from_bytes(packed[i : i + size], "little") for i in range(0, len(packed), size)]
    sets = _maximal_cliques(near, most=max(2 * len(alike), _FEWEST_ALLOWED))
    if sets is None:
        return None
    rows = sorted((format(members, f"0{len(alike)}b")[::-1] for members in sets), reverse=True)
    names = [_letter(number) for number in range(len(rows))]
    return ["".join(compress(names, map("1".__eq__, holds))) for holds in zip(*rows, strict=True)]


def _letter(number: int) -> str:
    """a to z, A to Z, then a2, b2, ..."""
    lap, place = divmod(number, len(ascii_letters))
    return ascii_letters[place] + (str(lap + 1) if lap else "")


def _maximal_cliques(near: list[int], most: int) -> list[int] | None:
    """As bit sets, adding one level at a time. Their number never falls, and can explode."""
    cliques = [0]
    for level, neighbours in enumerate(near):
        joined: list[int] = []
        for part in sorted({c & neighbours for c in cliques}, key=int.bit_count, reverse=True):
            if all(part & ~larger for larger in joined):
                joined.append(part)
        cliques = [c for c in cliques if c & ~neighbours] + [part | 1 << level for part in joined]
        if len(cliques) > most:
            return None
    return cliques
