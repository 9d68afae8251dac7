"""Schemathesis: what the schema allows, and what it forbids, gets an answer that fits the schema.

TEST_FUZZ_EXAMPLES=200 makes a long run, with a new seed.
"""

import os

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_headers_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from estimable.catalog import CATALOG
from service.files import ROOT

CHECKS = [
    not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_headers_conformance,
    response_schema_conformance,
]
LONG = int(os.environ.get("TEST_FUZZ_EXAMPLES", 0))
SCHEMA = schemathesis.openapi.from_path(ROOT / "openapi/openapi.json")
OPERATIONS = {found.ok().label: found.ok() for found in SCHEMA.get_all_operations()}
MOST_REPLICATES = 200


def within(value):
    """Every key and value of a JSON document."""
    yield value
    if isinstance(value, dict):
        value = [*value, *value.values()]
    for part in value if isinstance(value, list) else ():
        yield from within(part)


WORDS = {part for part in within(SCHEMA.raw_schema["components"]) if isinstance(part, str)}


def renamed(value, names, chance):
    """With the data's own names in place of random text."""
    if isinstance(value, dict):
        return {renamed(k, names, chance): renamed(v, names, chance) for k, v in value.items()}
    if isinstance(value, list):
        return [renamed(part, names, chance) for part in value]
    return chance.choice(names) if isinstance(value, str) and value not in WORDS else value


def grafts(body, example, chance):
    """A random body is refused at the door, so each field also goes into a request that works."""
    names = list(example.get("data", {}).get("columns", ["a", "b"]))
    fields = sorted(body)
    for name in fields if LONG else chance.sample(fields, min(len(fields), 2)):
        graft = dict(example) | {name: renamed(body[name], names, chance)}
        if isinstance(graft.get("replicates"), int):
            graft["replicates"] = min(graft["replicates"], MOST_REPLICATES)
        yield graft


@pytest.mark.parametrize("label", OPERATIONS)
def test_every_answer_fits_the_schema(serve, label):
    operation, client = OPERATIONS[label], serve()
    analysis = CATALOG.get(operation.path.removeprefix("/v1/"))
    modes = list(GenerationMode) if LONG else [GenerationMode.POSITIVE]
    cases = [operation.as_strategy(generation_mode=mode) for mode in modes]

    def send(case):
        where = {"app": client.app, "base_url": "http://localhost"}
        case.call_and_validate(**where, checks=CHECKS, timeout=120)

    @settings(
        max_examples=LONG or 4,
        derandomize=not LONG,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.one_of(cases), st.randoms(use_true_random=True))
    def check(case, chance):
        if analysis:
            for name in ("Prefer", "Idempotency-Key"):  # no worker would take the job
                (case.headers or {}).pop(name, None)
        send(case)
        if analysis and case.media_type == "application/json" and isinstance(case.body, dict):
            for body in grafts(case.body, analysis.example, chance):
                send(operation.Case(body=body, media_type="application/json"))

    try:
        check()
    finally:
        client.app.state.jobs.close()
