"""The formula grammar. Text becomes a tree; nothing in it is ever run."""

from dataclasses import dataclass
from functools import cache

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken

from estimable.core import limits
from estimable.core.errors import Refusal, quote

Node = Tree[Token]

# One grammar serves terms and arithmetic, with R's precedence.
_GRAMMAR = r"""
    start: [sum] "~" sum
    ?sum: product (ADD product)*
    ?product: interaction (MULTIPLY interaction)*
    ?interaction: signed (COLON signed)*
    ?signed: ADD signed -> sign
           | power
    ?power: atom (RAISE signed)?
    ?atom: NUMBER -> number
         | (NAME | QUOTED) -> name
         | NAME "(" [sum ("," sum)*] ")" -> call
         | "(" sum ")" -> group
         | "(" sum BAR sum ")" -> random

    ADD: "+" | "-"
    MULTIPLY: "*" | "/"
    COLON: ":"
    RAISE: "^"
    BAR: "||" | "|"
    NUMBER.2: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?/
    NAME: /(?![0-9])[\w.]+/
    QUOTED: /`[^`]+`/
    %ignore /\s+/
"""
_FORM = "A formula reads `y ~ a*b + x`; put backticks around a name with spaces or symbols."


@dataclass(frozen=True)
class Syntax:
    text: str
    left: Node | None
    right: Node

    def written(self, node: Node) -> str:
        return self.text[node.meta.start_pos : node.meta.end_pos].replace("`", "")

    def refuse(self, node: Node, reason: str) -> Refusal:
        return _invalid(node.meta.start_pos, f"{quote(self.written(node))} {reason}")


def parse(text: str) -> Syntax:
    limits.FORMULA_LENGTH.check(len(text), "The formula")
    try:
        tree = _parser().parse(text)
    except UnexpectedCharacters as error:
        raise _invalid(
            error.pos_in_stream, f"{quote(error.char)} is not allowed. {_FORM}"
        ) from None
    except UnexpectedToken as error:
        if error.token.type != "$END":
            found = f"{quote(error.token.value)} is not expected here."
            raise _invalid(error.token.start_pos, f"{found} {_FORM}") from None
        lacking = (
            "a ')'" if text.count("(") > text.count(")") else "a term" if "~" in text else "a '~'"
        )
        raise _invalid(len(text), f"it ends, but lacks {lacking}. {_FORM}") from None
    level, depth = [tree], 0
    while level := [child for node in level for child in branches(node)]:
        depth += 1
        limits.FORMULA_DEPTH.check(depth, "The formula")
    *left, right = branches(tree)
    return Syntax(text, left[0] if left else None, right)


def branches(node: Node) -> list[Node]:
    return [child for child in node.children if isinstance(child, Tree)]


def tokens(node: Node) -> list[str]:
    return [str(child) for child in node.children if isinstance(child, Token)]


def _invalid(position: int | None, reason: str) -> Refusal:
    detail = f"The formula fails at position {(position or 0) + 1}: {reason}"
    return Refusal("invalid_formula", detail, "/formula")


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", lexer="basic", propagate_positions=True)
