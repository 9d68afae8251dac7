"""What a page says of itself at the top: the analysis, its response, and the source."""

from collections.abc import Mapping
from typing import Any

from estimable.design.formula import read_formula

_NAMES = {"anova": "ANOVA", "t-test": "t-test", "posthoc": "Post-hoc tests"}
_MOST_NAMED = 4


def title(analysis: str, request: Mapping[str, Any]) -> str:
    name = _NAMES.get(analysis) or analysis.replace("-", " ").capitalize()
    subject = _responses(request) or _listed(request.get("test"))
    if len(subject) > _MOST_NAMED:
        subject = [f"{subject[0]} and {len(subject) - 1:,} more"]
    return f"{name}: {', '.join(subject)}" if subject else name


def facts(request: Mapping[str, Any], file_name: str | None) -> dict[str, str]:
    """The model, and whatever is known of how the file was read."""
    found = {
        "Model": "; ".join(_formulas(request)).replace("`", ""),
        "Split by": ", ".join(request.get("split_by") or ()),
        "File": file_name or "",
    }
    for name, value in (request.get("read") or {}).items():
        if value is not None:
            is_mark = name in ("delimiter", "decimal")
            found[name.replace("_", " ").capitalize()] = repr(value) if is_mark else str(value)
    return {name: text for name, text in found.items() if text}


def _responses(request: Mapping[str, Any]) -> list[str]:
    if named := _listed(request.get("response")) or _listed(request.get("responses")):
        return named
    if formulas := _formulas(request):
        response = read_formula(formulas[0]).response
        return [response.label] if response else []
    return _listed(request.get("columns"))


def _formulas(request: Mapping[str, Any]) -> list[str]:
    return _listed(request.get("formula") or request.get("formulas"))


def _listed(value: str | list[str] | None) -> list[str]:
    return [value] if isinstance(value, str) else value or []
