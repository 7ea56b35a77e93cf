"""Text to `Expression`. Python's parser reads the text; nothing is ever evaluated."""

from __future__ import annotations

import ast
import keyword
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from tfpipe.errors import InputError, Position, input_error
from tfpipe.spec.expressions import (
    Call,
    Conditional,
    Ellipsis_,
    Expression,
    Index,
    Items,
    Literal,
    Name,
    Operation,
    Slice,
)

MAX_DEPTH = 100

_CONSTANTS = {
    "true": True,
    "false": False,
    "null": None,
    "True": True,
    "False": False,
    "None": None,
}
KEYWORDS = frozenset({"and", "or", "not", "if", "else", "in", *_CONSTANTS})

_OPERATORS: dict[type[ast.AST], str] = {
    ast.UAdd: "+", ast.USub: "-", ast.Not: "not", ast.And: "and", ast.Or: "or",
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%",
    ast.Pow: "**", ast.MatMult: "@", ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=",
    ast.Gt: ">", ast.GtE: ">=", ast.In: "in", ast.NotIn: "in",
}  # fmt: skip

_FOREIGN_SYMBOLS = {
    "^": "For a power, write **.",
    "&": "Write 'and'.",
    "|": "Write 'or'.",
    "~": "Write 'not'.",
    "!": "Write 'not'.",
    "<<": "Write left_shift(a, b).",
    ">>": "Write right_shift(a, b).",
    ":=": "To name a value, make it a node of its own.",
    "{": "For a list, write [a, b]. For a param, write $name or ${name * 2}.",
    "#": "A comment goes outside the quotes, after a space.",
    ";": "A node holds one expression.",
    "\\": "An expression can go on over several lines without it.",
    "$": "A param is written $name.",
    "?": "Write 'a if condition else b'.",
}

_TOKEN = re.compile(
    r"""(?P<text>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')|(?P<quoted>`[^`]+`)|(?P<word>\w+)"""
    r"""|(?P<space>\s)|(?P<foreign><<|>>|:=|!(?!=)|[\^&|~{#;\\$?`]|[^ -~])""",
    re.DOTALL,
)

# Tried on text that does not parse: what the writer probably meant, and what to do instead.
_UNSUPPORTED_PYTHON = (
    (r"\bfor\b.+\bin\b", "comprehensions are not supported", "Operations apply to whole tensors."),
    (r"\blambda\b[\w\s,]*:", "functions cannot be defined in an expression", ""),
    (r"(?<=\s)is(?=\s)", "'is' is not supported", "To compare, write ==."),
)


def parse_expression(text: str, at: Position) -> Expression:
    """`at` covers the YAML scalar that holds `text`, quotes included."""
    if not text.strip():
        raise input_error(at, "the expression is empty")
    indent = len(text) - len(text.lstrip())
    offsets = _offsets(text, at)
    return _Parser(text.strip(), at, offsets and offsets[indent:]).parse()


def _offsets(text: str, at: Position) -> Sequence[int] | None:
    """Where in the source each character of `text` stands, or None if a template made it."""
    raw = at.source.text[at.start : at.end]
    for quote in (0, 1):
        if raw[quote : len(raw) - quote] == text:
            return range(at.start + quote, at.end)
    if "$" in raw:
        return None
    # Folded over lines, or with escapes: the visible characters still come in order.
    cursor = raw.find("\n") if raw.startswith((">", "|")) else int(raw.startswith(("'", '"')))
    offsets = []
    for character in text:
        found = cursor if character.isspace() else raw.find(character, cursor)
        if found < 0:
            return None
        offsets.append(at.start + found)
        cursor = found + (not character.isspace())
    return offsets


@dataclass(frozen=True)
class _Parser:
    text: str
    at: Position
    offsets: Sequence[int] | None

    def parse(self) -> Expression:
        masked = _TOKEN.sub(self._mask, self.text)
        try:
            with warnings.catch_warnings(action="ignore"):
                return self._convert(ast.parse(masked, mode="eval").body, 0)
        except SyntaxError as error:
            raise self._explain(error, masked) from None
        except (RecursionError, MemoryError):
            raise self._too_deep() from None

    def _mask(self, match: re.Match[str]) -> str:
        """ASCII of the same length, so that Python's byte offsets count our characters."""
        token = match[0]
        match match.lastgroup:
            case "text":
                return token[0] + "_" * (len(token) - 2) + token[0]
            case "space":
                return " "
            case "foreign":
                message = f"{token!r} is not supported in an expression"
                raise input_error(
                    self._span(*match.span()), message, _FOREIGN_SYMBOLS.get(token, "")
                )
            case "word" if token in KEYWORDS or (token.isascii() and not keyword.iskeyword(token)):
                return token
        return "_" * len(token)

    def _explain(self, error: SyntaxError, masked: str) -> InputError:
        if "too many nested" in error.msg:
            return self._too_deep()
        for pattern, message, hint in _UNSUPPORTED_PYTHON:
            if found := re.search(pattern, self.text):
                return input_error(self._span(*found.span()), message, hint)
        start = min(error.offset or len(masked), len(masked)) - 1
        at = self._span(start, start + 1)
        if masked[start] == "=" or "cannot contain assignment" in error.msg:
            return input_error(at, "'=' cannot stand here", "To compare, write ==.")
        if error.msg == "invalid syntax":
            cause = "this is unexpected" if error.offset else "it ends too soon"
        else:
            cause = re.split(r"[.;] | \(detected", error.msg)[0]
        return input_error(at, f"cannot read the expression: {cause}")

    def _too_deep(self) -> InputError:
        message = f"the expression is more than {MAX_DEPTH} operations deep"
        return input_error(self.at, message, "Split it into several nodes.")

    def _span(self, start: int, end: int) -> Position:
        if self.offsets is None:
            return self.at
        return Position(self.at.source, self.offsets[start], self.offsets[end - 1] + 1)

    def _place(self, node: ast.expr | ast.keyword) -> Position:
        return self._span(node.col_offset, node.end_col_offset or len(self.text))

    def _written(self, node: ast.expr | ast.keyword) -> str:
        return self.text[node.col_offset : node.end_col_offset]

    def _convert(self, node: ast.expr, depth: int) -> Expression:
        if depth > MAX_DEPTH:
            raise self._too_deep()
        at = self._place(node)

        def each(*nodes: ast.expr | None, levels: int = 1) -> tuple[Expression, ...]:
            return tuple(
                self._convert(part, depth + levels) if part else Literal(None, at=at)
                for part in nodes
            )

        match node:
            case ast.Constant():
                return self._constant(node)
            case ast.Name() if self._written(node) in _CONSTANTS:
                return Literal(_CONSTANTS[self._written(node)], at=at)
            case ast.Name() | ast.Attribute():
                return self._name(node)
            case ast.UnaryOp(ast.USub(), ast.Constant(value)) if type(value) in (int, float):
                assert isinstance(value, int | float)
                return Literal(-value, at=at)
            case ast.UnaryOp(operator, operand):
                return Operation(each(operand), _OPERATORS[type(operator)], at=at)
            case ast.BinOp(left, operator, right):
                return Operation(each(left, right), _OPERATORS[type(operator)], at=at)
            case ast.BoolOp(operator, values):
                return _fold(_OPERATORS[type(operator)], each(*values, levels=len(values) - 1), at)
            case ast.Compare(left, operators, rest):
                self._refuse_nested_chains(node)
                return _compare(operators, each(left, *rest, levels=len(rest)), at)
            case ast.IfExp(test, body, orelse):
                return Conditional(each(test, body, orelse), at=at)
            case ast.List(items) | ast.Tuple(items):
                return Items(each(*items), at=at)
            case ast.Subscript(value, ast.Tuple(axes)):
                return Index(each(value, *axes), at=at)
            case ast.Subscript(value, axis):
                return Index(each(value, axis), at=at)
            case ast.Slice(start, stop, step):
                return Slice(each(start, stop, step), at=at)
            case ast.Call():
                return self._call(node, each(*node.args), each(*(k.value for k in node.keywords)))
        raise input_error(at, f"{self._written(node)!r} is not supported in an expression")

    def _constant(self, node: ast.Constant) -> Expression:
        at, value = self._place(node), node.value
        if value is Ellipsis:
            return Ellipsis_(at=at)
        if isinstance(value, str):
            try:
                return Literal(ast.literal_eval(self._written(node).replace("\n", " ")), at=at)
            except (SyntaxError, ValueError):
                raise input_error(at, "this text has an escape that cannot be read") from None
        if value is None or isinstance(value, int | float):
            return Literal(value, at=at)
        raise input_error(at, f"{self._written(node)!r} is not supported in an expression")

    def _name(self, node: ast.expr) -> Name:
        inner, segments = node, []
        while isinstance(inner, ast.Attribute):
            end = inner.end_col_offset or 0
            segments.append(self.text[end - len(inner.attr) : end])
            inner = inner.value
        if not isinstance(inner, ast.Name):
            hint = "There are no methods or attributes: write sum(x), not x.sum()."
            raise input_error(self._place(node), f"{self._written(node)!r} is not a name", hint)
        segments.append(self._written(inner))
        return Name(".".join(part.strip("`") for part in reversed(segments)), at=self._place(node))

    def _call(
        self, node: ast.Call, arguments: tuple[Expression, ...], values: tuple[Expression, ...]
    ) -> Call:
        keywords, keyword_at = {}, {}
        for given, value in zip(node.keywords, values, strict=True):
            if given.arg is None:
                raise input_error(self._place(given), "arguments cannot be unpacked with **")
            start, end = given.col_offset, given.col_offset + len(given.arg)
            name = self.text[start:end]
            if name in keywords:
                raise input_error(self._span(start, end), f"the argument {name!r} is given twice")
            keywords[name], keyword_at[name] = value, self._span(start, end)
        return Call(self._name(node.func), arguments, keywords, keyword_at, at=self._place(node))

    def _refuse_nested_chains(self, node: ast.Compare) -> None:
        # `a < b < c` holds `b` twice, so chains within chains would double at every level.
        for middle in node.comparators[:-1]:
            for part in ast.walk(middle):
                if isinstance(part, ast.Compare) and len(part.ops) > 1:
                    message = "a chain of comparisons cannot stand in the middle of another"
                    raise input_error(self._place(part), message, "Join them with 'and'.")


def _fold(operator: str, operands: Sequence[Expression], at: Position) -> Expression:
    return reduce(lambda left, right: Operation((left, right), operator, at=at), operands)


def _compare(
    operators: Sequence[ast.cmpop], operands: Sequence[Expression], at: Position
) -> Expression:
    tests = []
    for operator, left, right in zip(operators, operands, operands[1:], strict=False):
        test = Operation((left, right), _OPERATORS[type(operator)], at=at)
        tests.append(Operation((test,), "not", at=at) if isinstance(operator, ast.NotIn) else test)
    return _fold("and", tests, at)
