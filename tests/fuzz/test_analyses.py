"""Degenerate data get an answer that can be trusted, or a refusal."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from estimable.catalog import CATALOG
from estimable_app.renderings import FORMATS
from fuzz.properties import answer_of, check_answer, examples
from fuzz.questions import QUESTIONS

RENDERINGS = st.sampled_from([name for name in FORMATS if name != "html"])


def test_every_analysis_has_a_strategy():
    assert set(QUESTIONS) == set(CATALOG)


@pytest.mark.parametrize("name", QUESTIONS)
def test_degenerate_data_are_answered_or_refused(name, sources, validator_of):
    answered = []

    @examples(20)
    @given(QUESTIONS[name], RENDERINGS)
    def check(body, rendering):
        if answer := answer_of(name, body, sources):
            check_answer(answer, validator_of(name), rendering)
            answered.append(body)

    check()
    assert answered, "the strategy reaches only refusals"
