"""The ids of data sets and jobs: 32 hexadecimal digits, of which the first 14 are the time."""

import re
import secrets
import time
from math import inf

_ID = re.compile("[0-9a-f]{32}")


def new_id(ending: str = "") -> str:
    """Ids sort by age. What the time and the ending leave is random."""
    return f"{time.time_ns() // 1000:014x}{secrets.token_hex(9)[len(ending) :]}{ending}"


def is_id(name: str) -> bool:
    return _ID.fullmatch(name) is not None


def birth_of(id: str) -> float:
    """In seconds since 1970; never, for a name that is no id."""
    return int(id[:14], 16) / 1e6 if is_id(id) else inf
