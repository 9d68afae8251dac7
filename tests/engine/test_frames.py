"""The engine from Python: pandas columns of every sort in, typed frames out."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from estimable import Refusal, analyse, dataset_of

X = [1, 2, 4, 7, 8, 11]
Y = [2.0, 1.0, 5.0, 6.0, 11.0, 10.0]
NULLABLE = ["float32", "Float64", "Int16", "UInt8", "int64[pyarrow]", "double[pyarrow]", object]


def regress(x, **fields):
    return analyse("regression", pd.DataFrame({"y": Y, "x": x}), formula="y ~ x", **fields)


def levels(g):
    frame = pd.DataFrame({"y": Y, "g": g})
    return analyse("anova", frame, response="y", factors="g")["cells"].level.tolist()


@pytest.mark.parametrize(
    "x",
    [
        *(pd.Series(X, dtype=t) for t in ["int8", "uint64", "float16", ">f8", *NULLABLE]),
        pd.Series(X, dtype="Sparse[float]"),
        pd.Series(X).astype("str"),
        pd.Series(map(Decimal, X)),
        pd.Series([np.float32(1), np.int64(2), 4, 7.0, "8", 11]),
    ],
    ids=lambda x: str(x.dtype),
)
def test_numbers_of_any_type_are_a_slope(x):
    assert regress(x)["coefficients"].estimate.tolist() == pytest.approx(np.polyfit(X, Y, 1)[::-1])


@pytest.mark.parametrize("dtype", NULLABLE)
def test_a_missing_number_of_any_type_drops_its_row(dtype):
    found = regress(pd.Series([None, *X[1:]], dtype=dtype))["coefficients"].estimate
    assert found.tolist() == pytest.approx(np.polyfit(X[1:], Y[1:], 1)[::-1])


@pytest.mark.parametrize("dtype", [object, "str", "string[python]", "category"])
def test_text_of_any_type_is_a_factor(dtype):
    assert levels(pd.Series(["b", "a", None, "b", "", "a"], dtype=dtype)) == ["a", "b"]


@pytest.mark.parametrize("dtype", [bool, "boolean", "bool[pyarrow]", object, "category"])
def test_booleans_are_a_factor(dtype):
    x = pd.Series([True, False] * 3, dtype=dtype)
    assert regress(x)["coefficients"].term.tolist() == ["(Intercept)", "x[true]"]


def test_a_categorical_keeps_its_order_and_is_a_factor_even_of_numbers():
    answer = regress(pd.Categorical([1, 2, 3] * 2, categories=[3, 9, 1, 2]))
    assert answer["coefficients"].term.tolist() == ["(Intercept)", "x[1]", "x[2]"]
    assert [note.code for note in answer.notes] == ["unused_level"]


def test_bins_keep_their_order():
    assert levels(pd.cut(X, [0, 2, 10, 20])) == ["(0, 2]", "(2, 10]", "(10, 20]"]


def test_long_ids_stay_distinct():
    assert levels([2**60, 2**60 + 1] * 3) == [str(2**60), str(2**60 + 1)]


@pytest.mark.parametrize("convert", [pd.to_datetime, pd.to_timedelta])
def test_times_do_not_become_a_factor_unnoticed(convert):
    try:
        terms = regress(convert(X, unit="D"))["coefficients"].term.tolist()
    except Refusal as refusal:
        assert "'x'" in refusal.detail
    else:
        assert terms == ["(Intercept)", "x"]


@pytest.mark.parametrize("x", [[np.inf, *X[1:]], [[v] for v in X]], ids=["infinity", "lists"])
def test_what_is_no_cell_is_refused(x):
    with pytest.raises(Refusal, match=r"invalid_data.*'x', row 1"):
        regress(x)


def test_the_index_plays_no_part_and_the_frame_is_left_alone():
    frame = pd.DataFrame({"y": Y, "x": np.array(X, float)}, index=list("zzyyxx"))
    before = frame.copy(deep=True)
    found = analyse("regression", frame, formula="y ~ x", missing=[7])
    assert found["coefficients"].equals(regress(X, missing=[7])["coefficients"])
    assert frame.equals(before)


def test_names_need_not_be_text_and_may_repeat_where_unused():
    frame = pd.DataFrame(np.array([Y, X, X, X]).T, columns=[0, 1, "twin", "twin"])
    assert analyse("regression", frame, formula="`0` ~ `1`")["fit"].n[0] == 6
    with pytest.raises(Refusal, match=r"invalid_data.*'twin'"):
        analyse("regression", frame, formula="`0` ~ twin")


def test_a_dataset_serves_several_requests():
    data = dataset_of(pd.DataFrame({"y": Y, "x": [*map(str, X[:5]), "<4"]}))
    for rule, last in [("zero", 0), ("half_limit", 2), ("limit", 4)]:
        found = analyse("regression", data, formula="y ~ x", censored=rule)
        assert found["coefficients"].equals(regress([*X[:5], last])["coefficients"])


def test_a_table_has_the_same_columns_and_types_when_empty():
    full, empty = regress(X, tables="covariance")["covariance"], regress(X)["covariance"]
    assert (len(full), len(empty)) == (4, 0)
    assert full.dtypes.equals(empty.dtypes)
    assert "(Intercept)" in repr(regress(X))


def test_a_mistyped_analysis_or_field_is_named():
    with pytest.raises(Refusal, match=r"not_found.*'anova'"):
        analyse("anvoa", pd.DataFrame())
    with pytest.raises(Refusal, match=r"invalid_request.*/wieghts"):
        regress(X, wieghts="x")


def test_a_dataset_keeps_the_frame_as_it_was():
    frame = pd.DataFrame({"y": Y, "g": list("aabbcc")})
    expected, data = analyse("anova", frame, formula="y ~ g")["cells"], dataset_of(frame)
    analyse("describe", data, columns="y")
    frame.loc[0, "y"] = np.nan
    frame["g"] = list("abcabc")
    assert analyse("anova", data, formula="y ~ g")["cells"].equals(expected)


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float[pyarrow]"])
@pytest.mark.parametrize("mark", [-99.9, float(np.float32(-99.9)), -9999.999, 1e20])
def test_a_mark_is_found_in_single_precision(dtype, mark):
    x = pd.Series([mark, *X[1:]], dtype=dtype)
    assert regress(x, missing=[mark])["fit"].n[0] == 5
    stack = {"columns": ["x", "y"], "names_to": "side", "values_to": "v"}
    found = analyse(
        "describe", pd.DataFrame({"x": x, "y": Y}), columns="v", stack=stack, missing=mark
    )
    assert found["descriptives"].n[0] == 11


@pytest.mark.parametrize(
    "entries",
    [["well", None, "ill", "well"], [2.5, np.nan, 0.5, 2.5], [2**60 + 1, None, 2**60, 2**60]],
)
def test_an_arrow_dictionary_keeps_its_order(entries):
    coded = pa.DictionaryArray.from_arrays([2, 0, None, 1, 3, 2], entries)
    assert levels(pd.arrays.ArrowExtensionArray(coded)) == [str(entries[0]), str(entries[2])]


def test_a_streamed_factor_finds_its_mark_in_single_precision():
    frame = pd.DataFrame({"y": Y, "g": np.float32([1, 1, 2, 2, -99.9, -99.9])})
    fields = {"formula": "y ~ (1|g)", "method": "moments", "missing": -99.9}
    found, expected = (analyse("variance-components", own, **fields) for own in (frame, frame[:4]))
    assert found["components"].equals(expected["components"])


@pytest.mark.parametrize("data", [[], [{"y": Y}], [pd.Series(Y)]])
def test_data_that_are_no_frame_are_refused(data):
    with pytest.raises(Refusal, match="pandas frame"):
        analyse("describe", *data, columns="y")


def test_an_arrow_column_of_lists_is_refused():
    with pytest.raises(Refusal, match="row 1"):
        regress(pd.arrays.ArrowExtensionArray(pa.array([[1, 2]] * 6)))


def test_a_section_of_a_report_takes_a_frame():
    data, new = pd.DataFrame({"y": Y, "x": X}), {"new_data": pd.DataFrame({"x": [3, 5]})}
    report = analyse("report", data, formula="y ~ x", sections=[{"analysis": "predict"} | new])
    alone = analyse("predict", data, formula="y ~ x", **new)
    pd.testing.assert_frame_equal(report.sections[0]["predictions"], alone["predictions"])
