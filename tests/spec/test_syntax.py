import random

import pytest

from tfpipe.errors import InputError, Position, Source
from tfpipe.spec.expressions import Call, Compound, Literal, Name
from tfpipe.spec.expressions.syntax import parse_expression


def parse(text, written=None):
    source = Source("spec.yaml", f"node: {written or text}")
    return parse_expression(text, Position(source, len("node: "), len(source.text)))


def marked(at):
    return at.source.text[at.start : at.end]


def show(part):
    match part:
        case Literal(value):
            return repr(value)
        case Name(text):
            return text
        case Call(function, arguments, keywords):
            given = [*map(show, arguments), *(f"{k}={show(v)}" for k, v in keywords.items())]
            return f"{function.text}({', '.join(given)})"
        case Compound(operands):
            head = getattr(part, "operator", type(part).__name__)
            return f"({' '.join([head, *map(show, operands)])})"
    return "..."


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a + b * -c", "(+ a (* b (- c)))"),
        ("-2 ** 2", "(- (** 2 2))"),
        ("-1e-3", "-0.001"),
        ("a < b <= c", "(and (< a b) (<= b c))"),
        ("a or b and not c", "(or a (and b (not c)))"),
        ("a not in [1, 2]", "(not (in a (Items 1 2)))"),
        ("a if c else b", "(Conditional c a b)"),
        ("x[..., 1:, null]", "(Index x ... (Slice 1 None None) None)"),
        ("losses.mse(a.b, axis=-1, on=true)", "losses.mse(a.b, axis=-1, on=True)"),
        ("lambda * class.from", "(* lambda class.from)"),
        ("`sepal length` > τ", "(> sepal length τ)"),
        ("c == 'é ^ #'", "(== c 'é ^ #')"),
        (" a +\n b\n", "(+ a b)"),
    ],
)
def test_trees(text, expected):
    assert show(parse(text)) == expected


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("τ + beta", None),
        ("τ + beta", '"τ + beta"'),
        ("τ + beta\n", ">\n  τ +\n  beta\n"),
        ("'a' + beta", "'''a'' + beta'"),
    ],
)
def test_a_name_keeps_its_place(text, written):
    assert marked(parse(text, written).operands[1].at) == "beta"


def test_text_from_a_template_points_at_the_template():
    assert marked(parse("a + b", "$formula").operands[1].at) == "$formula"


@pytest.mark.parametrize(
    ("text", "mark", "words"),
    [
        (" ", " ", "is empty"),
        ("a ^ 2", "^", "write **"),
        ("a = 2", "=", "write =="),
        ("a is b", "is", "write =="),
        ("a +", "+", "ends too soon"),
        ("f(a", "(", "never closed"),
        ("f(a).sum()", "f(a).sum", "no methods"),
        ("f(*a)", "*a", "not supported"),
        ("f(**a)", "**a", "cannot be unpacked"),
        ("f(a=1, a=2)", "a", "given twice"),
        ("[a for a in b]", "for a in", "comprehensions"),
        ("lambda a: a", "lambda a:", "cannot be defined"),
        ("2j", "2j", "not supported"),
        ("a < (b < c < d) < e", "b < c < d", "chain of comparisons"),
    ],
)
def test_mistakes(text, mark, words):
    with pytest.raises(InputError) as caught:
        parse(text)
    (found,) = caught.value.diagnostics
    assert marked(found.at) == mark
    assert words in str(found)


@pytest.mark.parametrize(
    "text",
    ["(" * 500 + "a" + ")" * 500, "-" * 20_000 + "a", "a+" * 20_000 + "a", "a or " * 200 + "a"],
    ids=["brackets", "signs", "sum", "or"],
)
def test_depth_is_limited(text):
    with pytest.raises(InputError, match="operations deep"):
        parse(text)


def test_any_text_is_read_or_refused():
    chance = random.Random(0)
    pieces = [*"ab1.,:()[]'\"`\\=<-*@ \n\0é", " if ", " else ", " in ", "not ", "f", "1e", "..."]
    for _ in range(5000):
        text = "".join(chance.choices(pieces, k=chance.randint(1, 8)))
        try:
            places = [part.at for part in parse(text).walk()]
        except InputError as error:
            places = [found.at for found in error.diagnostics]
        assert all(6 <= at.start < at.end <= 6 + len(text) for at in places), text
