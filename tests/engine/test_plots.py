import json
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import vl_convert
from jsonschema import Draft7Validator
from scipy import stats

from estimable.catalog import CATALOG
from estimable.core.analysis import NO_DATA
from estimable.core.errors import Refusal
from estimable.core.source import Source
from estimable.plots.lowess import lowess
from estimable.plots.thinning import thin_points

# Read from altair's folder, since importing it takes seconds.
SCHEMA = next(Path(find_spec("altair").origin).parent.glob("vegalite/v6/schema/vega-lite-s*.json"))
DEFINITIONS = json.loads(SCHEMA.read_text(encoding="utf-8"))["definitions"]
VALIDATOR = Draft7Validator({"$ref": "#/definitions/TopLevelLayerSpec", "definitions": DEFINITIONS})
LOWESS = json.loads((Path(__file__).parents[1] / "reference/lowess.json").read_text())
WITHOUT_PLOTS = {"variance-test", "compare", "select", "matrix", "permutation", "robust-design"}
UNKNOWN = {"name": "u", "readings": 2}
HOSTILE = ["<b>&\x01\x1b", "a'\"\\\u2028]+datum.x", "constructor", "é" * 5000 + "1", "é" * 5001]


def run(name, columns=None, /, **fields):
    analysis, source = CATALOG[name], fields.pop("data", columns and {"columns": columns})
    data = Source.model_validate(source).inline() if source else NO_DATA
    return analysis.run(analysis.request_type.model_validate({"plots": True} | fields), data)


def plots_of(result):
    results = [result, *(section.result for section in result.sections)]
    return [plot for own in results for plot in own.plots.values()]


def values(plot, mark, place=-1):
    return [own for own in plot["layer"] if own["mark"]["type"] == mark][place]["data"]["values"]


def column(rows, name):
    return [row[name] for row in rows]


def trial(n=60, seed=1):
    rng = np.random.default_rng(seed)
    a, x = np.arange(n) % 3, rng.uniform(1, 5, n)
    return {
        "a": [f"a{level}" for level in a],
        "b": rng.choice(["p", "q"], n).tolist(),
        "id": [f"s{i // 3}" for i in range(n)],
        "x": x.tolist(),
        "y": (9 + 2 * a + x + rng.normal(size=n) + rng.normal(size=n // 3).repeat(3)).tolist(),
        "count": rng.poisson(np.exp(0.4 * a + 0.3 * x)).tolist(),
        "event": (rng.random(n) < x / 6).tolist(),
        "outcome": rng.choice(["u", "v", "w"], n).tolist(),
    }


@pytest.mark.parametrize("name", CATALOG)
def test_every_example_gives_valid_plots_and_the_same_tables(name):
    example = CATALOG[name].example
    drawn, plain = run(name, **example), run(name, **example, plots=False)
    assert bool(plots_of(drawn)) != (name in WITHOUT_PLOTS)
    assert not plots_of(plain)
    assert drawn.notes == plain.notes
    for own, other in zip(drawn.tables.values(), plain.tables.values(), strict=True):
        assert repr(own and own.rows()) == repr(other and other.rows())
    for plot in drawn.plots.values():
        VALIDATOR.validate(json.loads(json.dumps(plot, allow_nan=False)))


@pytest.mark.parametrize("name", sorted(CATALOG.keys() - WITHOUT_PLOTS))
def test_plots_do_not_depend_on_the_tables_asked_for(name):
    example, first = CATALOG[name].example, next(iter(CATALOG[name].table_types))
    assert plots_of(run(name, **example | {"tables": [first]})) == plots_of(run(name, **example))


@pytest.mark.parametrize("case", LOWESS.values(), ids=LOWESS)
def test_lowess_is_rs(case):
    x, y = np.array(case["x"], float), np.array(case["y"], float)
    curve = np.interp(np.sort(x), *lowess(x, y, case["iterations"]))
    assert curve == pytest.approx(case["curve"], abs=1e-10)


def test_means_and_letters_are_those_of_the_tables():
    model = {"formula": "count ~ a + x", "family": "poisson", "of": "a"}
    means, compared = run("means", trial(), **model), run("posthoc", trial(), **model)
    drawn = values(compared.plots["means"], "point")
    for field, name in {"mean": "mean", "low": "mean_low", "high": "mean_high"}.items():
        assert column(drawn, field) == pytest.approx(means.tables["means"].cells(name), rel=1e-6)
    letters = column(values(compared.plots["means"], "text"), "letters")
    assert letters == compared.tables["letters"].cells("letters")
    ratios = column(values(compared.plots["comparisons"], "point"), "estimate")
    assert ratios == pytest.approx(compared.tables["comparisons"].cells("ratio"), rel=1e-6)


@pytest.mark.parametrize(
    "model",
    [
        {"formula": "y ~ log(x)"},
        {"formula": "event ~ x", "family": "binomial"},
        {"formula": "y ~ poly(x, 2) + (1|id)"},
    ],
)
def test_a_band_is_what_predict_answers(model):
    (band,) = values(run("regression", trial(), **model).plots["band: x"], "line")
    new = {"columns": {"x": band["x"]}}
    table = run("predict", trial(), **model, new_data=new).tables["predictions"]
    same = {"mean": "mean", "low": "mean_low", "high": "mean_high", "pred_low": "pred_low"}
    for field in band.keys() & same:
        assert band[field] == pytest.approx(table.cells(same[field]), rel=1e-5)


def test_residual_plots_hold_the_residuals():
    data = trial()
    result = run("diagnostics", data, formula="y ~ x", tables=["observations"])
    residuals = result.tables["observations"].numbers("residual")
    sigma, plots = np.sqrt(residuals @ residuals / 58), result.plots
    assert column(values(plots["residuals_fitted"], "point"), "y") == pytest.approx(residuals, 1e-5)
    bounds = column(values(plots["residuals_fitted"], "rule"), "at")
    assert bounds == pytest.approx([-2 * sigma, 2 * sigma])
    expected = stats.norm.ppf((np.arange(60) + 0.5) / 60)
    assert column(values(plots["qq"], "point"), "x") == pytest.approx(expected, rel=1e-5)
    assert sum(column(values(plots["histogram"], "rect"), "y")) == 60


def test_values_far_from_zero_keep_their_differences():
    data = {"g": list("aabb"), "y": [1e9 + own for own in (0.1, 0.2, 0.4, 0.5)]}
    drawn = values(run("anova", data, formula="y ~ g").plots["means"], "point")
    assert np.diff(column(drawn, "mean")) == pytest.approx(0.3, abs=1e-5)


def test_thinning_keeps_every_outlier():
    x, y = np.random.default_rng(0).normal(size=(2, 1_000_000))
    x[:3], y[:3] = [9, -7, 6], [0, 8, -6]
    kept, remark = thin_points(x, y)
    assert {0, 1, 2, x.argmin(), y.argmin()} <= set(kept.tolist())
    assert len(kept) < 1_800 and "of 1,000,000 points" in remark


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("diagnostics", {"formula": "y ~ x", "of": "many"}),
        ("regression", {"formula": "y ~ x * few"}),
        ("anova", {"formula": "y ~ some * few"}),
        ("posthoc", {"formula": "y ~ some", "of": "some", "methods": ["holm"]}),
        ("describe", {"columns": ["y"], "by": "many"}),
        ("variance-components", {"formula": "y ~ (1|many)", "method": "moments"}),
    ],
)
def test_large_data_stay_under_200_kb(name, fields):
    rng, n = np.random.default_rng(0), 30_000
    columns = {own: rng.uniform(size=n).tolist() for own in "xy"}
    for own, count in {"many": 1_000, "some": 45, "few": 6}.items():
        columns[own] = [f"{'長' * 50}{level}" for level in rng.integers(count, size=n)]
    plots = plots_of(run(name, data={"columns": columns}, **fields))
    sizes = [len(json.dumps(plot, ensure_ascii=False).encode()) for plot in plots]
    assert 0 < max(sizes) < 200_000
    assert any(" of " in line for plot in plots for line in plot["title"]["subtitle"])


def test_names_stay_text():
    data = trial()
    response, factor, covariate = "y'\"\\\u2028<i>", "g.h[0]\x02", 'x\\" + 1'
    columns = {response: data["y"], factor: HOSTILE * 12, covariate: data["x"], "b": data["b"]}
    sections = [{"analysis": name} for name in ("anova", "regression")]
    sections += [{"analysis": "posthoc", "of": factor}]
    model = {"response": response, "factors": [factor, "b"], "covariates": [covariate]}
    result = run("report", columns, **model, sections=sections)
    assert len(set(column(values(result.sections[2].result.plots["means"], "point"), "level"))) == 5
    for plot in plots_of(result):
        drawing = ElementTree.fromstring(vl_convert.vegalite_to_svg(plot, allowed_base_urls=[]))
        tags = {element.tag.partition("}")[2] for element in drawing.iter()}
        assert tags <= {"svg", "g", "rect", "path", "line", "text", "tspan"}
        assert "y'\"\\ <i>" in "".join(drawing.itertext())


@pytest.mark.parametrize(
    ("change", "model"),
    [
        ({"y": [5.0] * 60}, {"formula": "y ~ a + x"}),
        ({"b": ["p"] * 3 + ["p", "q", "p"] * 19}, {"formula": "y ~ a * b"}),
        ({"event": [False, True, True] * 20}, {"formula": "event ~ a + x", "family": "binomial"}),
        ({"b": [f"b{i}" for i in range(60)]}, {"formula": "y ~ b"}),
        ({}, {"formula": "outcome ~ b + x", "family": "multinomial"}),
        ({}, {"formula": "y ~ 1"}),
    ],
    ids=["constant", "empty cell", "separated", "saturated", "multinomial", "no terms"],
)
def test_undefined_figures_are_null(change, model):
    plots = plots_of(run("report", trial() | change, **model))
    assert plots
    for plot in plots:
        json.dumps(plot, allow_nan=False)
        assert "NaN" not in vl_convert.vegalite_to_svg(plot, allowed_base_urls=[])


@pytest.mark.parametrize(
    "y", [[3, 3, 3, 3, 3, 3], [1, None, 4, None, None, 2], [1e-95, 0] * 3, [1e99, -1e99, 0] * 2]
)
@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("describe", {"columns": ["y"]}),
        ("describe", {"columns": ["y"], "by": "g"}),
        ("correlation", {"columns": ["x", "y"]}),
        ("correlation", {"columns": ["x", "y", "z"]}),
        ("t-test", {"response": "y", "group": "h", "alternative": "less"}),
        (
            "calibration",
            {"response": "y", "concentration": "x", "unknowns": [{"name": "u", "readings": 2}]},
        ),
        ("trend", {"formula": "y ~ z", "of": "z"}),
        ("bootstrap", {"formula": "y ~ x", "replicates": 50}),
        ("nonadditivity", {"response": "y", "rows": "g", "columns": "h", "replicates": 9}),
        ("variance-components", {"formula": "y ~ (1|g)", "method": "anova"}),
    ],
)
def test_plots_answer_whenever_the_tables_do(name, fields, y):
    data = {
        "y": y,
        "x": [0, 1, 2, 3, 4, 5],
        "z": [1, 2, 4] * 2,
        "g": list("aabbcc"),
        "h": list("pq") * 3,
    }

    def outcome(plots):
        try:
            result = run(name, data, **fields, plots=plots)
        except Refusal as refusal:
            return refusal.code
        json.dumps(result.plots, allow_nan=False)
        return result.notes

    assert outcome(plots=True) == outcome(plots=False)


def blocked():
    """Three blocks of a 4 × 2 factorial, less one plot."""
    cells = list(product(["I", "II", "III"], "pqrs", [0, 60]))[1:]
    columns = dict(zip(["block", "variety", "n"], map(list, zip(*cells, strict=True)), strict=True))
    return columns | {"y": np.random.default_rng(2).normal(9, 1, len(cells)).tolist()}


def test_the_interaction_is_averaged_over_blocks():
    model = {"formula": "y ~ block + variety*n", "factors": ["n"]}
    ((name, plot),) = run("anova", blocked(), **model).plots.items()
    means = run("means", blocked(), **model, of=["variety", "n"]).tables["means"]
    drawn = values(plot, "point")
    assert name == "interaction"
    assert [f"{row['level']}:{row['group']}" for row in drawn] == means.cells("level")
    assert column(drawn, "low") == pytest.approx(means.cells("mean_low"), rel=1e-6)
    assert plot["title"]["subtitle"] == ["95% intervals, adjusted for block"]


@pytest.mark.parametrize(
    ("terms", "names"),
    [
        ("variety + block", ["means", "means: block"]),
        ("block*variety + variety*factor(n)", ["interaction", "interaction: variety:n"]),
        ("block/variety + factor(n)", ["interaction"]),
        ("variety*factor(n) + (1|block)", ["interaction"]),
    ],
)
def test_the_plots_of_anova_follow_its_terms(terms, names):
    assert list(run("anova", blocked(), formula=f"y ~ {terms}").plots) == names


def test_single_plots_promise_no_intervals_and_no_line_crosses_blocks():
    plot = run("anova", blocked(), formula="y ~ block*variety*factor(n)").plots["interaction"]
    assert plot["title"]["subtitle"] == []
    assert plot["layer"][0]["encoding"]["detail"] == {"field": "outer"}
    assert all(row["level"].startswith(f"{row['outer']}:") for row in values(plot, "line"))


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("means", {"formula": "y ~ g", "of": "g"}),
        ("trend", {"formula": "y ~ x", "of": "x"}),
        ("predict", {"formula": "y ~ x"}),
        ("calibration", {"response": "y", "concentration": "x", "unknowns": [UNKNOWN]}),
    ],
)
def test_an_exact_fit_promises_no_intervals(name, fields):
    plots = plots_of(run(name, {"g": ["a", "b"], "x": [1, 2], "y": [1, 3]}, **fields))
    remarks = " ".join(line for plot in plots for line in plot["title"]["subtitle"])
    assert plots and "95%" not in remarks and "interval" not in remarks


@pytest.mark.parametrize(
    ("lowest", "background", "scales"),
    [(0.05, 0, ["log", "log"]), (0.05, -1, ["log", None]), (0, 0, [None] * 2), (2, 0, [None] * 2)],
)
def test_standards_over_orders_of_magnitude_get_log_axes(lowest, background, scales):
    x = np.repeat([lowest, 3, 10, 50], 2)
    data = {"x": x.tolist(), "y": (background + x * np.resize([0.9, 1.1], 8)).tolist()}
    unknowns = [UNKNOWN, {"name": "negative", "readings": -5}]
    plots = run("calibration", data, response="y", concentration="x", unknowns=unknowns).plots

    def scale(plot, axis):
        channels = [own["encoding"].get(axis, {}) for own in plots[plot]["layer"]]
        (kind,) = {own["scale"].get("type") for own in channels if "scale" in own}
        return kind

    assert [scale("curve", "x"), scale("curve", "y"), scale("recovery", "x")] == [
        *scales,
        scales[0],
    ]
    assert len(values(plots["curve"], "point")) == (1 if scales[0] else 2)
    assert ("off the log scale: 1" in plots["curve"]["title"]["subtitle"][-1]) == bool(scales[0])
    VALIDATOR.validate(plots["curve"])
    assert "NaN" not in vl_convert.vegalite_to_svg(plots["curve"], allowed_base_urls=[])


def test_a_band_says_which_curves_it_lacks_and_is_left_out_without_any():
    rng = np.random.default_rng(0)
    columns = {"a": list("pppqq") * 6, "b": list("uvvuu") * 6, "site": list("stsww") * 6}
    columns |= {"x": rng.normal(size=30).tolist(), "y": rng.normal(size=30).tolist()}
    band = run("regression", columns, formula="y ~ a*b + x").plots["band: x"]
    assert "No curve can be estimated for 'q'" in band["title"]["subtitle"]
    assert "band: x" not in run("regression", columns, formula="y ~ a + site + x").plots


def test_fixed_effects_do_not_pass_for_shrinkage():
    columns = {"g": list("stuvwxyz") * 3, "a": list("ppppqqqq") * 3}
    columns["y"] = [50.0 * (i % 8 > 3) + i % 8 % 3 + i % 5 / 9 for i in range(24)]
    plot = run("variance-components", columns, formula="y ~ a + (1|g)").plots["shrinkage: g"]
    assert max(abs(row["observed"] - row["blup"]) for row in values(plot, "point")) < 2
