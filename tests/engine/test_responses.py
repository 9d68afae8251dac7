"""`responses` share their work, and each must get the answer that it would get alone."""

import numpy as np
import pandas as pd
import pytest

from estimable import Refusal, analyse

QUESTIONS = [
    ("anova", {"formula": "~ a*b", "ss_type": 1}),
    ("anova", {"formula": "~ a*b + x", "ss_type": 2}),
    ("anova", {"formula": "~ a*x"}),
    ("anova", {"formula": "~ a*b", "vcov": "HC3", "weights": "w"}),
    ("anova", {"factors": ["a", "twin"], "ss_type": 2}),
    ("regression", {"formula": "~ 0 + a + x"}),
    ("regression", {"formula": "~ a + twin + gappy_x", "vcov": {"cluster": "b"}}),
    ("regression", {"formula": "~ x + plain"}),
    ("regression", {"formula": "~ x + offset(w)"}),
    ("regression", {"formula": "~ x + (1|a)"}),
    ("regression", {"formula": "~ time + I(time^2)"}),
    ("posthoc", {"formula": "~ a + b", "of": "a", "methods": ["tukey", "games_howell"]}),
    ("diagnostics", {"formula": "~ a + x"}),
    ("predict", {"formula": "~ a + x"}),
]


def make_frame(n):
    random = np.random.default_rng(3)
    a, x, noise = random.integers(3, size=n), random.normal(size=n), random.normal(size=(9, n))
    predictors = {
        "a": np.array(list("pqr"))[a],
        "twin": np.array(list("stu"))[a],
        "b": random.choice(list("fmn"), n),
        "x": x,
        "gappy_x": np.where(np.arange(n) == 4, np.nan, x),
        "time": 1e5 + random.normal(size=n),
        "w": random.uniform(1, 2, n),
    }
    responses = {
        "plain": a + x + noise[0],
        "copy": a + x + noise[0],
        "far": 1e12 + noise[1],
        "tiny": 1e-60 * noise[2],
        "huge": 1e60 * noise[3],
        "nearly_fitted": 1e9 * a + noise[4],
        "fitted": 0.1 * a,
        "constant": np.where(a == 1, 0.3, 0.1 + 0.2),
        "gappy": np.where(np.arange(n) == 2, np.nan, noise[5]),
        "text": ["n.d.", *map(str, noise[6, 1:])],
        "last": noise[7],
    }
    return pd.DataFrame(predictors | responses), list(responses)


def assert_as_alone(together, label, name, frame, **fields):
    notes = [(note.code, note.message) for note in together.notes if note.split == label]
    try:
        alone = analyse(name, frame, **fields)
    except Refusal as refusal:
        assert notes == [("split_failed", f"'{label}': {refusal.detail}")]
        return
    assert notes == [(note.code, note.message) for note in alone.notes]
    for table in set(alone) - {"splits"}:
        if len(expected := alone[table]):
            found = together[table].query("split == @label").drop(columns="split")
            if table == "residual_summary":  # their mean is 0, but for rounding
                found, expected = (own.drop(columns="mean") for own in (found, expected))
            size = expected.select_dtypes("float").abs().max().fillna(0).where(lambda s: s > 0, 1)
            found, expected = (own.reset_index(drop=True) for own in (found, expected))
            for own in found, expected:
                own[size.index] /= size
            pd.testing.assert_frame_equal(found, expected, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize(("name", "fields"), QUESTIONS)
def test_each_response_gets_its_own_answer(name, fields):
    frame, responses = make_frame(60)
    together = analyse(name, frame, responses=responses, **fields)
    for response in responses:
        assert_as_alone(together, response, name, frame, response=response, **fields)


def test_so_it_does_with_many_rows():
    frame, responses = make_frame(70_000)
    together = analyse("anova", frame, formula="~ a*b", responses=responses)
    for response in responses:
        assert_as_alone(together, response, "anova", frame, formula="~ a*b", response=response)


def test_batches_keep_to_their_cell():
    frame, _ = make_frame(90)
    names = [f"y{i}" for i in range(130)]
    frame = frame.join(pd.DataFrame(np.random.default_rng(4).normal(size=(90, 130)), columns=names))
    together = analyse("regression", frame, formula="~ x", responses=names, split_by="a")
    for level, name in [("p", "y0"), ("p", "y129"), ("q", "y63"), ("q", "y64"), ("r", "y128")]:
        rows = frame[frame.a == level]
        assert_as_alone(together, f"{level}:{name}", "regression", rows, formula=f"{name} ~ x")
