"""A model's structure in names alone, and R's algebra of terms that produces it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal, NamedTuple

from estimable.core import limits
from estimable.core.errors import Refusal, quote
from estimable.design.expressions import Expression, columns_in, read_argument, read_expression
from estimable.design.syntax import Node, Syntax, branches, parse, tokens


class Variable(NamedTuple):
    expression: Expression
    label: str
    role: Literal["plain", "factor", "poly", "offset"] = "plain"
    degree: int = 1

    @classmethod
    def named(cls, column: str) -> "Variable":
        return cls(column, column)

    @property
    def column(self) -> str | None:
        """The column that it is, if it is one untransformed."""
        bare = isinstance(self.expression, str) and self.role in ("plain", "factor")
        return str(self.expression) if bare else None


WrittenTerm = tuple[Variable, ...]
"""The intercept is the empty term."""


class RandomClause(NamedTuple):
    """(effects | group), as written. Bound to rows, it becomes a `RandomTerm`."""

    effects: tuple[WrittenTerm, ...]
    group: WrittenTerm


@dataclass(frozen=True)
class Formula:
    response: Variable | None
    terms: tuple[WrittenTerm, ...]
    offsets: tuple[Variable, ...] = ()
    random: tuple[RandomClause, ...] = ()
    variables: tuple[Variable, ...] = ()
    """Those of the fixed terms, in the order that they take within every term."""
    residual_is_implied: bool = False
    """Whether a random term with one row per level just names the residual."""

    def explaining(self, response: str) -> "Formula":
        if any(variable.column == response for variable in self.variables):
            detail = f"{quote(response)} is the response, so it cannot also be a predictor."
            raise Refusal("invalid_request", detail, "/response")
        return replace(self, response=Variable.named(response))


def term_label(term: Iterable[Variable]) -> str:
    return ":".join(variable.label for variable in term) or "(Intercept)"


@lru_cache(maxsize=256)
def read_formula(text: str) -> Formula:
    syntax = parse(text)
    response = None
    if syntax.left is not None:
        response = Variable(read_expression(syntax, syntax.left), syntax.written(syntax.left))
        if not columns_in(response.expression):
            raise syntax.refuse(syntax.left, "names no column, so it cannot be the response.")
    algebra = _Algebra(syntax, response)
    terms = algebra.model(syntax.right)
    used = {variable for term in terms for variable in term}
    variables = tuple(variable for variable in algebra.variables.values() if variable in used)
    return Formula(response, terms, tuple(algebra.offsets), tuple(algebra.random), variables)


_Terms = dict[frozenset[int], None]
"""An ordered set of terms, each a set of variables by their order of appearance."""
_INTERCEPT: frozenset[int] = frozenset()


class _Algebra:
    def __init__(self, syntax: Syntax, response: Variable | None = None) -> None:
        self.syntax = syntax
        self.response = response
        self.variables: dict[tuple[object, ...], Variable] = {}
        self.offsets: dict[Variable, None] = {}
        self.random: dict[RandomClause, None] = {}
        self._places: dict[Variable, int] = {}

    def model(self, node: Node, intercept: bool = True) -> tuple[WrittenTerm, ...]:
        """The terms by order of interaction, then as written."""
        terms = self._sum(node, {_INTERCEPT: None}) if intercept else self._plain_sum(node)
        order = list(self.variables.values())
        return tuple(tuple(order[i] for i in sorted(term)) for term in sorted(terms, key=len))

    def _sum(self, node: Node, terms: _Terms) -> _Terms:
        """One that may speak of the whole model: its intercept, offsets and random terms."""
        for adding, part in _summands(node, adding=True):
            if part.data == "number" and float(tokens(part)[0]) in (0, 1):
                _update(terms, {_INTERCEPT: None}, adding == bool(float(tokens(part)[0])))
            elif part.data == "random" and adding:
                self.random.update(dict.fromkeys(self._random(part)))
            elif part.data == "call" and tokens(part)[0] == "offset" and adding:
                self.offsets[self._variable(part)] = None
            elif part.data == "group" and adding:  # it can remove the intercept, and no other term
                lent = {_INTERCEPT: terms.pop(_INTERCEPT)} if _INTERCEPT in terms else {}
                _update(terms, self._sum(branches(part)[0], lent), adding)
            else:
                _update(terms, self._expand(part), adding)
        return terms

    def _plain_sum(self, node: Node) -> _Terms:
        terms: _Terms = {}
        for adding, part in _summands(node, adding=True):
            _update(terms, self._expand(part), adding)
        return terms

    def _expand(self, node: Node) -> _Terms:
        parts = branches(node)
        match node.data:
            case "name" | "call":
                variable = self._variable(node)
                if variable.role == "offset":
                    raise self.syntax.refuse(node, "can only be added to the model, with +.")
                return {frozenset([self._places[variable]]): None}
            case "group" | "sum" | "sign":
                return self._plain_sum(parts[0] if node.data == "group" else node)
            case "power":
                return self._power(self._expand(parts[0]), parts[1])
            case "product" | "interaction":
                terms = self._expand(parts[0])
                for operator, part in zip(tokens(node), parts[1:], strict=True):
                    terms = _operate(operator, terms, self._expand(part))
                return terms
            case "random":
                raise self.syntax.refuse(node, "can only be added to the model, with +.")
        raise self.syntax.refuse(node, "is not a term. Put arithmetic inside I(), as in I(2*x).")

    def _power(self, base: _Terms, exponent: Node) -> _Terms:
        terms = base
        for _ in range(min(self._whole_number(exponent), len(base)) - 1):
            terms = _operate(":", base, terms)
        return terms

    def _whole_number(self, node: Node) -> int:
        value = float(tokens(node)[0]) if node.data == "number" else 0.0
        if value < 1 or not value.is_integer():
            raise self.syntax.refuse(node, "must be a whole number, 1 or more.")
        return int(value)

    def _variable(self, node: Node) -> Variable:
        syntax, label = self.syntax, self.syntax.written(node)
        match tokens(node)[0] if node.data == "call" else None, branches(node):
            case "poly", [argument, degree]:
                inner = read_expression(syntax, argument)
                variable = Variable(inner, label, "poly", self._whole_number(degree))
                limits.POLYNOMIAL_DEGREE.check(variable.degree, label)
            case "poly", _:
                raise syntax.refuse(node, "needs a column and a degree, as in poly(x, 2).")
            case "factor", _:
                variable = Variable(read_argument(syntax, node), label, "factor")
            case "offset", _:
                variable = Variable(read_argument(syntax, node), label, "offset")
            case _:
                variable = Variable(read_expression(syntax, node), label)
        if not columns_in(variable.expression):
            raise syntax.refuse(node, "names no column.")
        is_response = self.response and variable.expression == self.response.expression
        if is_response and variable.role == "plain":
            raise syntax.refuse(node, "is the response, so it cannot also be a predictor.")
        # log(x+1) and log(x + 1) are one variable, under the label that came first.
        key = (variable.expression, variable.role, variable.degree)
        variable = self.variables.setdefault(key, variable)
        self._places.setdefault(variable, len(self._places))
        return variable

    def _random(self, node: Node) -> Iterator[RandomClause]:
        left, right = _Algebra(self.syntax, self.response), _Algebra(self.syntax, self.response)
        effects = left.model(branches(node)[0])
        groups = right.model(branches(node)[1], intercept=False)
        plain = all(variable.column for variable in right.variables.values())
        if not (effects and groups and plain) or left.random or left.offsets:
            raise self.syntax.refuse(node, "needs effects, a bar, and columns, as in (1 + x | g).")
        for group in groups:
            if tokens(node) == ["||"]:
                yield from (RandomClause((effect,), group) for effect in effects)
            else:
                yield RandomClause(effects, group)


def _summands(node: Node, adding: bool) -> Iterator[tuple[bool, Node]]:
    """The parts of a sum, each with whether it is added or removed."""
    if node.data not in ("sum", "sign"):
        yield adding, node
        return
    signs = tokens(node) if node.data == "sign" else ["+", *tokens(node)]
    for sign, part in zip(signs, branches(node), strict=True):
        yield from _summands(part, adding == (sign == "+"))


def _update(terms: _Terms, others: _Terms, adding: bool) -> None:
    if adding:
        terms.update(others)
        limits.TERMS.check(len(terms), "The model")
    else:
        for term in others:
            terms.pop(term, None)


def _operate(operator: str, left: _Terms, right: _Terms) -> _Terms:
    terms = {"*": left | right, "/": dict(left), ":": {}}[operator]
    for outer in [_INTERCEPT.union(*left)] if operator == "/" else left:
        _update(terms, {outer | inner: None for inner in right}, adding=True)
    return terms
