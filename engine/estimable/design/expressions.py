"""Arithmetic on columns: a closed set of operations, read from a formula's tree."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from estimable.core.arrays import Floats
from estimable.core.errors import Refusal, quote
from estimable.core.frame import Frame
from estimable.design.syntax import Node, Syntax, branches, tokens


class Call(NamedTuple):
    function: str
    argument: "Expression"


class Chain(NamedTuple):
    """Operations of equal precedence, applied from the left."""

    first: "Expression"
    rest: tuple[tuple[str, "Expression"], ...]


Expression: TypeAlias = str | float | Call | Chain
"""A string is a column's name."""

Scalings = dict[Call, tuple[float, float]]
"""The centre and SD that each `scale()` took from the fitted rows."""

_OPERATORS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power}
_FUNCTIONS: dict[str, Callable[[Floats], Floats]] = {
    "I": lambda values: values,
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "abs": np.abs,
}
WHOLE_TERM_FUNCTIONS = ("factor", "offset", "poly")
_KNOWN = ", ".join([*_FUNCTIONS, "scale", *WHOLE_TERM_FUNCTIONS])


def read_expression(syntax: Syntax, node: Node) -> Expression:
    symbols = tokens(node)
    if node.data in ("interaction", "random"):
        raise syntax.refuse(node, "is not arithmetic. Write it outside the function.")
    if node.data == "name":
        if symbols[0] == ".":
            raise syntax.refuse(node, "does not stand for all columns. Name them.")
        return symbols[0].strip("`")
    if node.data == "number":
        return float(symbols[0])
    if node.data == "call":
        if symbols[0] in WHOLE_TERM_FUNCTIONS:
            raise syntax.refuse(node, "can stand only as a term of its own, right of the ~.")
        if symbols[0] == "Error":
            raise syntax.refuse(node, "is written as a random term here, such as (1|block/plot).")
        if symbols[0] not in (*_FUNCTIONS, "scale"):
            raise syntax.refuse(node, f"calls an unknown function. The functions are {_KNOWN}.")
        return Call(symbols[0], read_argument(syntax, node))
    operands = [read_expression(syntax, branch) for branch in branches(node)]
    if node.data == "group":
        return operands[0]
    if node.data == "sign":
        operands.insert(0, 0.0)
    return Chain(operands[0], tuple(zip(symbols, operands[1:], strict=True)))


def read_argument(syntax: Syntax, call: Node) -> Expression:
    if len(arguments := branches(call)) != 1:
        raise syntax.refuse(call, "must have exactly one argument.")
    return read_expression(syntax, arguments[0])


def columns_in(expression: Expression) -> list[str]:
    match expression:
        case str():
            return [expression]
        case Call(_, argument):
            return columns_in(argument)
        case Chain(first, rest):
            return [name for part in (first, *(e for _, e in rest)) for name in columns_in(part)]
    return []


def evaluate(expression: Expression, label: str, frame: Frame, scalings: Scalings) -> Floats:
    """The value on each row. A `scale()` that is not yet in `scalings` learns from these rows."""
    values: Floats = _Evaluation(label, frame, scalings).value_of(expression)
    return values


class _Evaluation(NamedTuple):
    label: str
    frame: Frame
    scalings: Scalings

    def value_of(self, part: Expression) -> Any:
        match part:
            case str():
                return self.frame.numbers(part)
            case Call("scale", argument):
                values = np.broadcast_to(self.value_of(argument), self.frame.n_rows)
                if part not in self.scalings:
                    self.scalings[part] = _scaling(values, self.label)
                centre, sd = self.scalings[part]
                return (values - centre) / sd
            case Call(function, argument):
                return self._finite(part, _FUNCTIONS[function](self.value_of(argument)))
            case Chain(first, rest):
                values = self.value_of(first)
                for operator, operand in rest:
                    values = self._finite(
                        part, _OPERATORS[operator](values, self.value_of(operand))
                    )
                return values
        return self._finite(part, np.float64(part))

    def _finite(self, part: Expression, values: Any) -> Any:
        if (defined := np.isfinite(values)).all():
            return values
        row, names = int(np.argmin(defined)), dict.fromkeys(columns_in(part))
        cells = " and ".join(self.frame.cite(name, row) for name in names) or "its constants"
        fix = "Correct the value, leave out the row, or change the function, as in log(x + 1)."
        raise Refusal(
            "invalid_data",
            f"{quote(self.label)} is undefined or infinite for {cells}. "
            f"{fix if self.frame.source else 'Set another value with `at`.'}",
        )


def _scaling(values: Floats, label: str) -> tuple[float, float]:
    if values.min() == values.max():
        raise Refusal(
            "invalid_data", f"{quote(label)} scales something constant. Remove it from the model."
        )
    return float(values.mean()), float(values.std(ddof=1))
