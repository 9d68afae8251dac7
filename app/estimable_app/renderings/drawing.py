"""Plots as SVG, drawn in processes of their own, which rest a while in case more plots follow.

vl-convert keeps Python's lock while it draws, so in any thread it would halt the whole server.
"""

import json
import re
import subprocess
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import chain
from threading import Timer
from typing import Any

import orjson

from estimable_app.children import Child, from_parent

_DRAWERS = 2  # each holds a JavaScript engine
_MOST_SECONDS, _REST_SECONDS = 120, 60
_RESTING_BYTES = 2**29
# Text is measured in Helvetica's widths. A reader who lacks it may get a font a sixth wider.
_PADDING = {"left": 28, "right": 28, "top": 5, "bottom": 14}
_DEFINITION = re.compile(r'<(?:linearGradient|radialGradient|clipPath) id="(\w+)"')

_turns = ThreadPoolExecutor(_DRAWERS)
_resting: dict[Child, Timer] = {}
"""A drawer belongs to the thread that pops it."""


def draw(plots: Sequence[dict[str, Any]]) -> list[str]:
    """Nothing at all, if they take too long. Up to two plots do not repay a second drawer."""
    padded, each = [plot | {"padding": _PADDING} for plot in plots], len(plots) // _DRAWERS + 1
    shares = (padded[start : start + each] for start in range(0, len(plots), each))
    of_share = partial(_draw_share, deadline=time.monotonic() + _MOST_SECONDS)
    try:
        drawings = chain.from_iterable(_turns.map(of_share, shares, timeout=_MOST_SECONDS))
        return [_with_own_ids(svg, number) for number, svg in enumerate(drawings)]
    except TimeoutError:
        return []


def dismiss_drawers() -> None:
    for drawer in list(_resting):
        _dismiss(drawer)


def _draw_share(plots: list[dict[str, Any]], deadline: float) -> list[str]:
    drawer = _take_drawer()
    limit = _timer(deadline - time.monotonic(), drawer.kill)
    limit.start()
    drawer.send(orjson.loads(orjson.dumps(plots)))  # with null for NaN
    assert drawer.stdout
    line = drawer.stdout.readline()
    limit.cancel()
    if not line.endswith(b"\n"):
        _end(drawer)
        if time.monotonic() >= deadline:
            raise TimeoutError
        raise subprocess.CalledProcessError(drawer.returncode, drawer.args)
    _rest(drawer)
    drawings: list[str] = orjson.loads(line)
    return drawings


def _take_drawer() -> Child:
    with suppress(KeyError):
        while True:
            drawer, rest = _resting.popitem()
            rest.cancel()
            if drawer.poll() is None:
                return drawer
            _end(drawer)
    # Its messages quote the data, which the log must not hold.
    return Child([__file__], answers=True, is_quiet=True)


def _rest(drawer: Child) -> None:
    if drawer.weight() > _RESTING_BYTES:
        _end(drawer)
    else:
        _resting[drawer] = rest = _timer(_REST_SECONDS, lambda: _dismiss(drawer))
        rest.start()


def _dismiss(drawer: Child) -> None:
    if rest := _resting.pop(drawer, None):
        rest.cancel()
        _end(drawer)


def _end(drawer: Child) -> None:
    with drawer:  # which closes its output too
        drawer.end()


def _timer(seconds: float, act: Callable[[], None]) -> Timer:
    timer = Timer(seconds, act)
    timer.daemon = True
    return timer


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
