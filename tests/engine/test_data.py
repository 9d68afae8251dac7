"""How cells become numbers and levels: missing marks, limits, order, stacking and splits."""

import pandas as pd
import pytest

from estimable import Refusal, analyse
from estimable.core.request import Stack
from estimable.core.source import Source, from_columns
from estimable.core.stack import stacked as make_long

GROUPS = ["a", "a", "a", "b", "b", "b"]


def one_way(columns, from_file=False, **fields):
    fields = {"response": "y", "factors": "g"} | fields
    return analyse("anova", from_columns(columns, from_file), **fields)


def with_cell(cell):
    """Group a holds 1, the cell and 3."""
    return {"y": [1, cell, 3, 4, 6, 8], "g": GROUPS}


def with_levels(levels):
    return {"y": [float(i * i) for i in range(2 * len(levels))], "g": levels * 2}


def messages(answer):
    return {note.code: note.message for note in answer.notes}


def assert_refused(code, named, run, *args, **fields):
    with pytest.raises(Refusal) as caught:
        run(*args, **fields)
    assert caught.value.code == code
    assert [word for word in named if word not in caught.value.detail] == []


@pytest.mark.parametrize(
    ("cell", "fields"),
    [
        (None, {}),
        ("", {}),
        *((mark, {"from_file": True}) for mark in ["NA", "N/A", "#N/A", "NaN", "null", "."]),
        ("n.d.", {"missing": "n.d."}),
        (-999, {"missing": [-999]}),
        (-999, {"missing": ["-999"]}),
        ("-999.0", {"missing": [-999]}),
        ("<5", {"missing": ["<5"]}),
    ],
)
def test_a_missing_cell_drops_its_row(cell, fields):
    answer = one_way(with_cell(cell), **fields)
    assert answer["cells"][["n", "mean"]].to_numpy().tolist() == [[2, 2], [3, 6]]
    assert "1 of 6 rows" in messages(answer)["rows_dropped"]


@pytest.mark.parametrize("cell", ["5", " 5.0 ", "+5", "5e0", "50E-1", "5."])
def test_numbers_sent_as_text_are_numbers(cell):
    assert one_way(with_cell(cell))["cells"]["mean"][0] == 3


@pytest.mark.parametrize("cell", ["oops", "NA", "1,5", "1_0", "0x10", "inf", "1e999", True, [1]])
def test_other_text_among_numbers_is_refused(cell):
    assert_refused("invalid_data", ["'y'", "row 2"], one_way, with_cell(cell))


def test_a_typing_slip_does_not_make_a_covariate_a_factor():
    data = from_columns({"y": [1, 2, 4, 3], "x": [0.5, "1.5.", 2.5, 3.5]})
    named = ["'x'", "row 2", "1.5."]
    assert_refused("invalid_data", named, analyse, "regression", data, formula="y ~ x")


def test_only_the_columns_in_use_can_fail():
    columns = with_cell(2) | {"short": [1], "odd": [{}] * 6, "gaps": [None] * 6}
    assert one_way(columns)["fit"].n[0] == 6
    assert_refused("invalid_data", ["'short'"], one_way, columns, covariates="short")


def test_an_absent_key_of_a_record_is_missing():
    records = [{"x": 1}, {"y": 1, "x": 2}, {"x": 3, "y": 2}, {"y": 5}, {"y": 4, "x": 4}]
    assert analyse("regression", Source(records=records), formula="y ~ x")["fit"].n[0] == 3


@pytest.mark.parametrize("mark", ["NA", "#N/A"])
def test_na_in_a_files_text_column_must_be_explained(mark):
    columns = with_levels(["EU", mark, "SA"])
    assert_refused("ambiguous_missing", ["'g'", "row 2", mark], one_way, columns, from_file=True)
    dropped = one_way(columns, from_file=True, missing=[mark])
    kept = one_way(columns, from_file=True, factors={"g": {"levels": [mark, "EU", "SA"]}})
    assert dropped["cells"].level.tolist() == ["EU", "SA"]
    assert kept["cells"].level.tolist() == [mark, "EU", "SA"]


@pytest.mark.parametrize(
    ("rule", "below", "above"), [("limit", 8, 8), ("half_limit", 4, 8), ("zero", 0, 8)]
)
def test_censored_values_are_replaced_by_the_rule(rule, below, above):
    for cell, value in [("<8", below), ("< 8", below), (">8", above)]:
        answer = one_way(with_cell(cell), censored=rule)
        assert answer["cells"]["mean"][0] == pytest.approx((4 + value) / 3)
        assert set(messages(answer)) == {"censored_replaced"}


@pytest.mark.parametrize("rule", ["half_limit", "zero"])
def test_no_rule_moves_a_value_above_its_limit(rule):
    with pytest.raises(Refusal, match="limit or drop"):
        one_way(with_cell("<-2"), censored=rule)


def test_censored_values_need_a_rule_and_are_counted_when_dropped():
    assert_refused("censored_values", ["'y'", "row 2", "<8"], one_way, with_cell("<8"))
    answer = one_way(with_cell("<8"), censored="drop")
    assert answer["cells"].n.tolist() == [2, 3]
    assert "1 in a" in messages(answer)["censored_dropped"]


def test_a_covariate_that_is_mostly_below_its_limit_is_no_factor():
    data = from_columns({"y": [1, 2, 4, 3, 7], "x": ["<1", "<1", "<1", 2, 3]})
    assert_refused("censored_values", ["'x'"], analyse, "regression", data, formula="y ~ x")


@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        (["d10", "D2", "d1"], ["d1", "D2", "d10"]),
        ([10, 0.5, -1, 2.0], ["-1", "0.5", "2", "10"]),
        (["10", "9.5", "-1"], ["-1", "9.5", "10"]),
        ([1, "1.0", 2], ["1", "2"]),
        ([0.0, -0.0, 1], ["0", "1"]),
        ([1e-20, 2e-20, 1 / 3], ["1e-20", "2e-20", "0.3333333333333333"]),
        ([1e-8, 10**-7.5, 1e8], ["1e-08", "3.162277660168379e-08", "100000000"]),
        ([2.0**50 + 0.5, 2.0**50 + 0.25], ["1125899906842624.2", "1125899906842624.5"]),
        ([True, False], ["false", "true"]),
        (["null", "None", "nan"], ["nan", "None", "null"]),
        ([2**60 + 1, 2**60], [str(2**60), str(2**60 + 1)]),
    ],
)
def test_levels_are_named_and_ordered(cells, levels):
    assert one_way(with_levels(cells))["cells"].level.tolist() == levels


def test_declared_levels_order_the_factor_and_must_cover_it():
    columns = with_levels([1, 2, 3])
    answer = one_way(columns, factors={"g": {"levels": [3, "1.0", 4, 2]}})
    assert answer["cells"].level.tolist() == ["3", "1", "2"]
    assert "'4'" in messages(answer)["unused_level"]
    factors = {"g": {"levels": [1, 2]}}
    assert_refused("unknown_level", ["'3'", "'g'", "row 3"], one_way, columns, factors=factors)


def test_joined_labels_are_decoded():
    columns = with_levels(["8:00", "8:00", "9:30", "9:30"]) | {"h": ["p", "q"] * 4}
    answer = one_way(columns, factors=["g", "h"])
    assert answer["cells"].level.tolist() == ["8:00:p", "8:00:q", "9:30:p", "9:30:q"]
    decoded = answer["levels"].set_index(["level", "factor"]).value
    assert decoded["9:30:p"].to_dict() == {"g": "9:30", "h": "p"}


WIDE = {"pre": [1, 2, 6], "mid": [2, None, 5], "end": [4, 9, 8]}
STACK = {"columns": ["pre", "mid", "end"], "names_to": "g", "values_to": "y", "id_to": "id"}


def test_stacked_data_answer_as_long_data():
    long = {"y": [1, 2, 4, 2, 9, 6, 5, 8], "g": list("01202012"), "id": list("11122333")}
    model = {"factors": ["g", "id"], "terms": ["g", "id"]}
    stacked = one_way(WIDE, stack=STACK, **model)
    assert stacked["anova"].equals(one_way(long, **model)["anova"])
    assert one_way(WIDE, stack=STACK)["cells"].level.tolist() == STACK["columns"]


def test_a_fault_in_stacked_data_cites_the_input():
    wide = WIDE | {"end": [4, 9, "oops"]}
    assert_refused("invalid_data", ["'end'", "row 3"], one_way, wide, stack=STACK)
    assert_refused("invalid_request", ["'y'"], one_way, WIDE | {"y": [1, 2, 3]}, stack=STACK)


SITES = {
    "site": [10] * 6 + [2] * 6 + [None],
    "g": [*GROUPS, *GROUPS, "a"],
    "y": [1, 2, 3, 4, 6, 8, 5, 3, 1, 2, 2, 9, 100],
    "u": [None, 7, 1, 8, 2, 8, 1, 8, 2, 8, 4, 5, 100],
}


def test_each_split_answers_as_its_rows_alone():
    answer = one_way(SITES, response=None, responses=["y", "u"], split_by="site")
    assert answer["splits"].split.tolist() == ["2:y", "2:u", "10:y", "10:u"]
    assert answer["fit"].n.tolist() == [6, 6, 6, 5]
    alone = one_way({name: cells[:6] for name, cells in SITES.items()}, response="u")
    table = answer["anova"].query("split == '10:u'").drop(columns="split")
    assert table.reset_index(drop=True).equals(alone["anova"])
    assert [note.split for note in answer.notes if note.code == "rows_dropped"] == [None, "10:u"]


def test_a_failed_split_leaves_the_others_and_cites_the_input():
    answer = one_way(SITES | {"y": [*SITES["y"][:7], "oops", *SITES["y"][8:]]}, split_by="site")
    assert answer["splits"].status.tolist() == ["failed", "ok"]
    assert answer["splits"].code[0] == "invalid_data"
    assert set(answer["anova"].split) == {"10"}
    assert "row 8" in messages(answer)["split_failed"]


def test_if_every_split_fails_the_request_is_refused():
    assert_refused("insufficient_data", ["'g'"], one_way, SITES, split_by="g")


def test_a_split_full_of_text_does_not_make_a_covariate_a_factor():
    x = [1, 2, 3, 4, 5, 6, "n.d.", "n.d.", "n.d.", "n.d.", 7, 8, 9]
    answer = analyse("regression", from_columns(SITES | {"x": x}), formula="y ~ x", split_by="site")
    assert answer["splits"].status.tolist() == ["failed", "ok"]


def test_missing_marks_leave_the_counts_of_summary_data_alone():
    cells = [{"g": g, "n": n, "mean": n / 2, "sd": 1} for g, n in [("a", 99), ("b", 5), ("c", 6)]]
    answer = analyse("anova", Source(summary=cells), formula="y ~ g", missing=[99])
    assert answer["cells"].n.tolist() == [99, 5, 6]


def test_levels_that_differ_only_in_case_stay_apart_with_a_note():
    answer = one_way({"g": ["spring", "Spring", "fall"] * 2, "y": [1, 2, 3, 5, 4, 7]})
    assert len(answer["cells"]) == 3
    assert [note.code for note in answer.notes] == ["similar_levels"]


def test_stacking_looks_at_each_name_a_few_times():
    hashed = []

    class Name(str):
        def __hash__(self):
            hashed.append(self)
            return super().__hash__()

    names = [Name(f"c{i}") for i in range(200)]
    stack = Stack.model_construct(columns=names, names_to="name", values_to="y")
    assert make_long(from_columns({name: [1.0] for name in names}), stack).n_rows == len(names)
    assert len(hashed) < 30 * len(names)


@pytest.mark.parametrize("dtype", [float, str, "category"])
@pytest.mark.parametrize("twins", [(0.6, 0.1 * 6), (0, 0.1 * 3 - 0.3), (0.1, 10.1 - 10)])
def test_rounding_makes_no_level_unasked(dtype, twins):
    doses = [*twins, 0.9]
    data = pd.DataFrame({"dose": doses * 2, "y": [1, 5, 9, 2, 6, 8]}).astype({"dose": dtype})
    with pytest.raises(Refusal, match=r"ambiguous_variable.*rounding"):
        analyse("anova", data, response="y", factors="dose")
    with pytest.raises(Refusal, match=r"ambiguous_variable.*rounding"):
        analyse("anova", data, formula="y ~ factor(2*dose)")
    levels = {"dose": {"levels": data.dose[:3].tolist()}}
    assert analyse("anova", data, response="y", factors=levels)["anova"].df[1] == 2
