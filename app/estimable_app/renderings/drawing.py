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


def draw(plots: Sequence[dict[str, Any]]) -> list[str]:
    if not plots:
        return []
    with _AT_ONCE:
        done = subprocess.run(
            [sys.executable, "-P", __file__],
            input=orjson.dumps(plots),
            stdout=subprocess.PIPE,
            check=True,
        )
    drawings: list[str] = orjson.loads(done.stdout)
    return drawings


if __name__ == "__main__":
    from vl_convert import vegalite_to_svg

    asked = orjson.loads(sys.stdin.buffer.read())
    sys.stdout.buffer.write(orjson.dumps([vegalite_to_svg(p, allowed_base_urls=[]) for p in asked]))
