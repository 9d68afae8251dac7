"""Any text is a formula that can be fitted, or is refused."""

from hypothesis import given
from hypothesis import strategies as st

from fuzz.properties import answer_of, check_answer, examples

DATA = {
    "columns": {
        "y": [1.5, 2.25, 0.5, 4, 3, 7, 6.5, 2],
        "x": [-1, 0, 1, 2, 3, 5, 8, 13],
        "a": list("pqpqpqpq"),
        "g": list("uuvvwwuv"),
        "é b": [3, 1, 4, 1, 5, 9, 2, 6],
    }
}
ATOMS = [*["x", "a", "g", "`é b`"] * 3, "y", "1", "0", "2", ".5", "1e999", "1e-320", "300", "."]
FUNCTIONS = ["", "-", "log", "sqrt", "exp", "abs", "scale", "I", "poly", "factor", "offset"]
OPERATORS = ["+", "+", "-", "*", ":", "/", "^"]
TOKENS = [*ATOMS, *FUNCTIONS, *OPERATORS, *"~()|,` \n\0'٣²", "||"]


def compounds(parts):
    return st.one_of(
        st.tuples(parts, st.sampled_from(OPERATORS), parts).map(" ".join),
        st.builds("{}({})".format, st.sampled_from(FUNCTIONS), parts),
        st.builds("({} {} {})".format, parts, st.sampled_from(["|", "||"]), parts),
        st.builds("poly({}, {})".format, parts, st.sampled_from(["2", "7", "0", "1e999", "x"])),
    )


EXPRESSIONS = st.recursive(st.sampled_from(ATOMS), compounds, max_leaves=6)
GRAMMATICAL = st.builds("{} ~ {}".format, st.just("y") | EXPRESSIONS, EXPRESSIONS)
JUMBLED = st.lists(st.sampled_from(TOKENS), max_size=12).map("".join)
REPEATED = st.builds(
    lambda pair, times: f"y ~ {pair[0] * times}x{pair[1] * times}",
    st.sampled_from([("(", ")"), ("-", ""), ("abs(", ")"), ("x^", ""), ("x+", ""), ("a/", "")]),
    st.sampled_from([10, 45, 2000]),
)


@examples(200)
@given(st.one_of(GRAMMATICAL, JUMBLED.map("y ~ {}".format), st.text(), REPEATED))
def test_a_formula_is_fitted_or_refused(sources, validator_of, formula):
    if answer := answer_of("regression", {"data": DATA, "formula": formula}, sources):
        check_answer(answer, validator_of("regression"))
