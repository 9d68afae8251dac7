"""What must hold of any answer, whatever was asked."""

import json
import os

from hypothesis import HealthCheck, settings

from estimable.catalog import CATALOG
from estimable.core.errors import Refusal
from estimable_app.bodies import Body
from estimable_app.renderings import FORMATS
from estimable_app.submissions import prepare

SCALE = int(os.environ.get("TEST_FUZZ_SCALE", "1"))
"""Above 1, so many times the examples, and new ones on each run."""

PROBABILITIES = {"p_value", "p_adjusted", "p_lower", "p_upper", "p_gg", "p_hf", "mauchly_p"}
FIGURES = {"estimate", "std_error", "p_value", "conf_low", "mean", "mean_low", "mean_high"}
NOTES_THAT_EXPLAIN_NO_NULL = {
    "rows_dropped",
    "unused_level",
    "interaction_averaged",
    "post_selection",
    "adjusted_response",
    "extrapolation",
    "few_clusters",
    "overdispersion",
    "poisson_limit",
    "singular_fit",
    "split_failed",
}


def examples(count):
    return settings(
        max_examples=count * SCALE,
        derandomize=SCALE == 1,
        suppress_health_check=[HealthCheck.too_slow],
    )


def answer_of(name, fields, sources):
    """None for a refusal."""
    try:
        submission = prepare(CATALOG[name], Body(json.dumps(fields).encode()), sources)
        submission.cost()
        return submission.answer()
    except Refusal as refusal:
        assert refusal.detail
        return None


def check_answer(answer, validator, rendering="json"):
    document = json.loads(FORMATS["json"].whole(answer), parse_constant=_refuse_constant)
    validator.validate(document)
    has_intervals = document["provenance"]["request"].get("method") != "moments"
    for result in [document, *document.get("sections", [])]:
        notes = document["notes"] + result["notes"]
        explained = {note["split"] for note in notes if _explains_nulls(note)}
        for table, rows in result["tables"].items():
            for row in rows:
                if table == "components" and not has_intervals:
                    del row["conf_low"]
                splits = {None, result.get("split"), row["split"]}
                _check_row(f"{result['analysis']}.{table}", row, splits & explained)
    form = FORMATS[rendering]
    if form.whole:
        assert form.whole(answer)
    else:
        assert all(form.one_table(table) for table in answer.result.tables.values() if table)


def _explains_nulls(note):
    lacks_error = note["code"] == "singular_fit" and "residual variance is 0" in note["message"]
    return lacks_error or note["code"] not in NOTES_THAT_EXPLAIN_NO_NULL


def _refuse_constant(name):
    raise AssertionError(f"the JSON holds {name}")


def _check_row(table, row, is_explained):
    for column, cell in row.items():
        if cell is None:
            needs_note = column in FIGURES and _applies(table, row, column)
            assert is_explained or not needs_note, f"{table}.{column} is null without a note: {row}"
        elif column in PROBABILITIES:
            assert 0 <= cell <= 1, f"{table}.{column} is no probability: {row}"
        elif column.endswith("_low") and (high := row[column[:-3] + "high"]) is not None:
            assert cell <= high, f"{table}.{column} is above the upper limit: {row}"


def _applies(table, row, column):
    """These cells are null whatever the data."""
    match table.partition(".")[2], column:
        case "anova", "p_value":
            return row["term"] != "Residuals"
        case "fit", "p_value":
            return row["df"] is not None
        case _, "conf_low" if row["conf_high"] is not None:  # one-sided
            return False
        case "components", "conf_low":
            return row["variance"] != 0
        case "comparisons" | "contrasts", "conf_low":  # holm and fdr have no intervals
            return row["p_value"] is None
        case "test", "estimate" | "conf_low" if table.startswith("variance-test"):
            return row["method"] in ("chi_square", "f_ratio")
        case "comparison", "p_value":
            return row["model"] > 1
        case "steps", "p_value":
            return row["step"] > 0
        case "tests", "p_value" if table.startswith("diagnostics"):
            return row["method"] != "durbin_watson"
        case "fitted", "estimate":  # of a row that was dropped
            return False
        case "bilinear" | "precision", "p_value":
            return False
    return True
