"""Plots as SVG, drawn in processes of their own.

vl-convert keeps Python's lock while it draws, so in any thread it would halt the whole server.
"""

import json
import re
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from typing import Any

import orjson

from estimable_app.children import from_parent
from estimable_app.warm_processes import WarmProcesses

_AT_ONCE = 2  # each holds a JavaScript engine
_MOST_SECONDS = 120
# Text is measured in Helvetica's widths. A reader who lacks it may get a font a sixth wider.
_PADDING = {"left": 28, "right": 28, "top": 5, "bottom": 14}
_DEFINITION = re.compile(r'<(?:linearGradient|radialGradient|clipPath) id="(\w+)"')

_turns = ThreadPoolExecutor(_AT_ONCE)
DRAWERS = WarmProcesses(__file__)


def draw(plots: Sequence[dict[str, Any]]) -> list[str]:
    """Nothing at all, if they take too long. Up to two plots do not repay a second drawer."""
    padded, each = [plot | {"padding": _PADDING} for plot in plots], len(plots) // _AT_ONCE + 1
    shares = (padded[start : start + each] for start in range(0, len(plots), each))
    of_share = partial(_draw_share, deadline=time.monotonic() + _MOST_SECONDS)
    try:
        drawings = chain.from_iterable(_turns.map(of_share, shares, timeout=_MOST_SECONDS))
        return [_with_own_ids(svg, number) for number, svg in enumerate(drawings)]
    except TimeoutError:
        return []


def _draw_share(plots: list[dict[str, Any]], deadline: float) -> list[str]:
    order = orjson.loads(orjson.dumps(plots))  # with null for NaN
    with DRAWERS.answering(order, deadline - time.monotonic()) as answer:
        if not (line := answer.readline()).endswith(b"\n"):
            raise EOFError
    drawings: list[str] = orjson.loads(line)
    return drawings


def _with_own_ids(svg: str, plot: int) -> str:
    """Vega counts them through a drawer's life, so they would clash in a page and vary."""
    for number, id in enumerate(_DEFINITION.findall(svg)):
        for use in (' id="{}"', '="url(#{})"'):
            svg = svg.replace(use.format(id), use.format(f"plot{plot}-{number}"))
    return svg


if __name__ == "__main__":
    from vl_convert import vegalite_to_svg

    while asked := from_parent():
        print(json.dumps([vegalite_to_svg(p, allowed_base_urls=[]) for p in asked]), flush=True)
