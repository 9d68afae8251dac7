"""Plots as SVG, drawn in a process of their own.

vl-convert keeps Python's lock while it draws, so in any thread it would halt the whole server.
"""

import subprocess
import sys
from collections.abc import Sequence
from threading import Semaphore
from typing import Any

import orjson

_AT_ONCE = Semaphore(2)  # each holds a JavaScript engine
_MOST_SECONDS = 120
# Text is measured in Helvetica's widths. A reader who lacks it may get a font a sixth wider.
_PADDING = {"left": 28, "right": 28, "top": 5, "bottom": 14}


def draw(plots: Sequence[dict[str, Any]]) -> list[str]:
    """Nothing at all, if they take too long."""
    if not plots:
        return []
    try:
        with _AT_ONCE:
            done = subprocess.run(
                [sys.executable, "-P", __file__],
                input=orjson.dumps([plot | {"padding": _PADDING} for plot in plots]),
                capture_output=True,  # its messages quote the data, which the log must not hold
                timeout=_MOST_SECONDS,
                check=True,
            )
    except subprocess.TimeoutExpired:
        return []
    drawings: list[str] = orjson.loads(done.stdout)
    return drawings


if __name__ == "__main__":
    from vl_convert import vegalite_to_svg

    asked = orjson.loads(sys.stdin.buffer.read())
    sys.stdout.buffer.write(orjson.dumps([vegalite_to_svg(p, allowed_base_urls=[]) for p in asked]))
