"""The record that `estimable validate` prints."""

import platform
from collections.abc import Callable
from datetime import UTC, datetime
from importlib.metadata import version

from threadpoolctl import threadpool_info

from estimable.catalog import CATALOG
from estimable.validation import Case, Topic, compare, load_topics

_LIBRARIES = ("estimable", "numpy", "scipy", "lark", "pydantic")
_SHOWN_FAULTS = 5


def validate_installation(say: Callable[[str], None]) -> bool:
    """Whether every case passes, and every analysis has one."""
    say(f"Validation of Estimable, {datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC")
    say(f"Machine: {platform.node()}, {platform.platform()}, Python {platform.python_version()}")
    say("Libraries: " + ", ".join(f"{name} {version(name)}" for name in _LIBRARIES))
    for blas in threadpool_info():
        say(f"Linear algebra: {blas['internal_api']} {blas['version']} {blas.get('architecture')}")
    passes, covered = [], set()
    for name, topic in load_topics().items():
        say(f"\n{name}: expected values from {topic.made_with}")
        passes += [_passes(topic, case, say) for case in topic.cases]
        covered |= {case.analysis for case in topic.cases}
    if uncovered := [name for name in CATALOG if name not in covered]:
        say(f"\nFAIL  No case for {', '.join(uncovered)}")
    is_valid = all(passes) and not uncovered
    say(
        f"\n{'PASSED' if is_valid else 'FAILED'}: {sum(passes)} of {len(passes)} cases pass, "
        f"covering {len(covered)} of {len(CATALOG)} analyses"
    )
    return is_valid


def _passes(topic: Topic, case: Case, say: Callable[[str], None]) -> bool:
    tolerance, title = case.tolerance, f"{case.analysis}: {case.name}"
    try:
        values = list(compare(topic, case))
    except Exception as error:  # the record must reach its verdict
        say(f"FAIL  {title}\n      {error!r}")
        return False
    faults = [value for value in values if not tolerance.allows(value.expected, value.found)]
    within = f"{tolerance.relative:g} relative + {tolerance.absolute:g}"
    agreeing = f"{len(values) - len(faults)} of {len(values)} values within {within}"
    say(f"{'FAIL' if faults else 'pass'}  {title} ({agreeing})")
    for fault in faults[:_SHOWN_FAULTS]:
        say(f"      {fault}")
    return not faults
