"""The interleaved race between a request and its peers."""

import time
from dataclasses import dataclass, field
from functools import partial
from statistics import median
from typing import NamedTuple

import numpy as np

_BYTES = "application/octet-stream"


@dataclass
class Race:
    """Each runner returns figures that must agree, or a `Timed` if it keeps its own time."""

    name: str
    ours: object
    peers: dict
    target: float
    """How many times faster than the fastest peer we must be."""
    rounds: int = 5
    tolerance: float | tuple = 1e-6
    """As a share of the largest figure: one for all, or one for each."""
    also: dict = field(default_factory=dict)
    """Further targets against single peers."""
    turn: float = 0
    """Seconds for which a turn repeats its runner: a call is slow just after a pause, in which
    the processor has idled and a virtual machine may have taken its memory back."""
    whole: dict = field(default_factory=dict)
    """Peers that also work out the rest of our table, where the others leave much of it out."""
    floor: object = None
    """Runs the library calls that our answer cannot do without. It gives no figures."""


@dataclass
class Timed:
    seconds: float
    figures: object
    language: str = "Python"


class Row(NamedTuple):
    name: str
    ours: float
    peer: str
    theirs: float
    target: float
    alike: float = 0
    """The time of the fastest peer (of `whole`, if any), plus a bare exchange of our bytes."""
    least: float = 0
    """Our time, if nothing but `floor` and the bare exchange of our bytes were left."""


def run(race, service, bare=None):
    """Its rows. With `bare` servers, they are joined by the times `alike` and `least`."""
    service.last_exchange = None
    runners, extras = {"ours": race.ours} | race.peers | race.whole, {}
    if bare:
        race.ours()
        extras = {"floor": race.floor} if race.floor else {}
        if service.last_exchange:
            body, size = service.last_exchange
            for language, server in bare.items():
                extras[language] = partial(server.send, f"/carry?size={size}", body, _BYTES)

    def check(outcomes):
        expected = _figures(outcomes["ours"])
        for name in runners:
            gap = np.abs(_figures(outcomes[name]) - expected) / np.abs(expected).max()
            assert (gap <= race.tolerance).all(), f"{race.name}: {name} differs by {gap.max():.2g}"

    found = in_turns(runners | extras, race.rounds, race.turn, check)
    seconds = {name: outcome.seconds for name, outcome in found.items()}
    targets = [(min(race.peers, key=seconds.get), race.target), *race.also.items()]
    rows = [Row(race.name, seconds["ours"], peer, seconds[peer], goal) for peer, goal in targets]
    if not bare:
        return rows
    alike = min(seconds[p] + seconds.get(found[p].language, 0) for p in race.whole or race.peers)
    least = seconds.get("floor", 0) + seconds.get("Python", 0)
    return [row._replace(alike=alike, least=least) for row in rows]


def in_turns(runners, rounds, turn, check=lambda outcomes: None):
    """Each runner's median time, after one round that is not counted."""
    seconds, outcomes = {name: [] for name in runners}, {}
    for _ in range(rounds + 1):
        for name, runner in runners.items():
            time.sleep(0.15)  # lets the last runner's threads stop spinning
            outcomes[name] = timed(runner)
            times = [outcomes[name].seconds]
            while sum(times) < turn:
                times.append(timed(runner).seconds)
            seconds[name].append(median(times))
        check(outcomes)
    return {
        name: Timed(median(seconds[name][1:]), None, outcomes[name].language) for name in runners
    }


def timed(runner):
    start = time.perf_counter()
    outcome = runner()
    return outcome if isinstance(outcome, Timed) else Timed(time.perf_counter() - start, outcome)


def then(work, read):
    """A runner, for which reading the answer is not timed."""
    return lambda: partial(read, work())


def _figures(outcome):
    return np.ravel(outcome.figures() if callable(outcome.figures) else outcome.figures)
