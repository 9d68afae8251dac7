"""The cases that ship in the package, and the checker that judges them."""

import pytest

from estimable.validation import faults, load_topics

TOPICS = load_topics()
CASES = [
    pytest.param(topic, case, id=f"{name}: {case.name}")
    for name, topic in TOPICS.items()
    for case in topic.cases
]


@pytest.mark.parametrize(("topic", "case"), CASES)
def test_the_engine_agrees_with_the_reference(topic, case):
    assert [str(fault) for fault in faults(topic, case)] == []


@pytest.mark.parametrize(
    ("column", "spoil", "place"),
    [
        ("estimate", lambda v: [v[0], v[1] * (1 + 1e-8), v[2]], "coefficients['x'].estimate"),
        ("estimate", lambda v: [v[0], None, v[2]], "coefficients['x'].estimate"),
        ("standardized", lambda v: [0.0, *v[1:]], "coefficients['(Intercept)'].standardized"),
        ("term", lambda v: v[::-1], "rows of coefficients"),
    ],
)
def test_a_wrong_expectation_is_a_fault(column, spoil, place):
    topic = TOPICS["linear"]
    table = topic.cases[0].tables["coefficients"]
    spoiled = {"coefficients": table | {column: spoil(table[column])}}
    case = topic.cases[0].model_copy(update={"tables": spoiled})
    assert [fault.place for fault in faults(topic, case)] == [place]


def test_a_refusal_is_a_fault():
    topic = TOPICS["linear"]
    (fault,) = faults(topic, topic.cases[0].model_copy(update={"request": {"formula": "y ~ q"}}))
    assert "unknown_column" in str(fault)
