"""precision: data without variation, and claims."""

import numpy as np
import pandas as pd
import pytest

from estimable import Refusal, analyse
from estimable.analyses.precision import PrecisionRequest
from estimable.analyses.variance_components import VarianceComponentsRequest
from estimable.frames import dataset_of

RUNS = pd.DataFrame(
    {"day": np.repeat(list("abcd"), 4), "zinc": np.random.default_rng(0).normal(9, 1, 16)}
)


@pytest.mark.parametrize("method", ["anova", "reml"])
def test_an_analyte_that_is_censored_throughout_fails_its_split(method):
    fields = {"responses": ["zinc", "lead"], "censored": "half_limit", "method": method}
    answer = analyse("precision", RUNS.assign(lead="<0.05"), nesting="day", **fields)
    assert answer["splits"].status.tolist() == ["ok", "failed"]
    assert set(answer["precision"].split) == {"zinc"}
    (note,) = (note for note in answer.notes if note.code == "split_failed")
    assert "Every value of 'lead' is the same" in note.message


def test_replicates_that_agree_leave_the_variation_between_days():
    data = RUNS.assign(zinc=np.repeat([1.0, 2, 4, 7], 4))
    answer = analyse("precision", data, response="zinc", nesting="day")
    assert answer["precision"].sd.tolist() == pytest.approx([0, np.std([1, 2, 4, 7], ddof=1)])
    assert "zero_variance" in {note.code for note in answer.notes}


@pytest.mark.parametrize("fields", [{"response": ""}, {"responses": ["", "zinc"]}])
def test_an_empty_name_is_refused(fields):
    with pytest.raises(Refusal, match="needs a name"):
        analyse("precision", RUNS, nesting="day", **fields)


@pytest.mark.parametrize(
    ("kind", "fields"),
    [(PrecisionRequest, {"nesting": "day"}), (VarianceComponentsRequest, {"formula": "~ (1|day)"})],
)
def test_the_cost_is_that_of_one_split(kind, fields):
    data = dataset_of(RUNS.assign(lead=1.0))
    one, two = kind(response="zinc", **fields), kind(responses=["zinc", "lead"], **fields)
    assert one.cost(data) == two.cost(data)
