import pytest

from tfpipe.errors import InputError, Problems, Source
from tfpipe.spec.templates.expansion import apply_templates
from tfpipe.spec.yaml.reader import read_tree
from tfpipe.spec.yaml.tree import Broken, plain

PARAMS = """\
params: {width: 64, low: -3, flag: true, word: relu, sizes: [8, 4], opt: {type: SGD}, none: null}
"""


def apply(text):
    problems = Problems()
    tree = read_tree(Source("s.yaml", text), problems)
    return apply_templates(tree, problems), problems.diagnostics


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("$width", 64), ("$flag", True), ("$none", None), ("$opt", {"type": "SGD"}),
        ("${width * 2}", 128), ("${width / 128}", 0.5), ("${2 ** -1}", 0.5),
        ("${opt.type}", "SGD"), ("${sizes[-1]}", 4), ("${sizes[:1] * 2 + [1]}", [8, 8, 1]),
        ("${max(1, width // 100)}", 1), ("${'}' if word in ['relu'] and flag else 0}", "}"),
        ("${flag or 1 / 0}", True), ("run-${width}", "run-64"), ("$word.csv", "relu.csv"),
        ("x / $width", "x / 64"), ("f($sizes, $flag, $none)", "f([8, 4], true, null)"),
        ("$low ** 2", "(-3) ** 2"), ("run$low", "run-3"), ("$$width", "$width"), ("' $$'", " $"),
        ("$$$width", "$64"), ("5$ or $5", "5$ or $5"), ("{$word: 1}", {"relu": 1}),
    ],
)  # fmt: skip
def test_substitution(written, value):
    tree, errors = apply(f"{PARAMS}a: {written}")
    found = plain(tree)["a"]
    assert (found, type(found), errors) == (value, type(value), [])


def test_an_expression_given_as_a_param_stays_one_operand():
    tree, _ = apply("params: {t: a - b, n: c}\nx: [2 * $t, $t / $n, not $t, f($t), data/$t.csv]")
    assert plain(tree)["x"] == [
        "2 * (a - b)", "(a - b) / c", "not (a - b)", "f(a - b)", "data/a - b.csv"
    ]  # fmt: skip


def test_a_value_is_substituted_only_once():
    tree, _ = apply("params: {a: $$b, b: 1}\nx: [$a, $a-$a]")
    assert plain(tree)["x"] == ["$b", "$b-$b"]


def test_a_whole_param_keeps_the_place_that_gave_it():
    tree, _ = apply(PARAMS + "a: $width\nb: ${width + 1}")
    assert [str(tree.entries[key].at) for key in "ab"] == ["s.yaml:1:17", "s.yaml:3:4"]


def test_params_use_each_other_in_any_order():
    chain = "".join(f"  p{n}: ${{p{n + 1} + 1}}\n" for n in range(1500))
    tree, _ = apply(f"params:\n{chain}  p1500: 0\na: $p0")
    assert plain(tree)["a"] == 1500


@pytest.mark.parametrize(
    ("written", "column", "words"),
    [
        ("x / $widht", 8, "Did you mean 'width'?"),
        ('"${2 * widht}"', 11, "Did you mean 'width'?"),
        ("${opt.tpye}", 6, "Did you mean 'type'?"),
        ("${1 + width / 0}", 10, "division by zero"),
        ("${word + 1}", 6, "cannot compute"),
        ("${'%9d' % 1}", 6, "takes numbers"),
        ("${low ** 0.5}", 6, "no fractional power"),
        ("${sizes[2]}", 6, "no item"),
        ("${9**9**9}", 6, "too large"),
        ("${10**60 * 10**60}", 6, "too large"),
        ("${round(1, -1000)}", 6, "too large"),
        ("${open('f')}", 6, "unknown function 'open'"),
        ("${width @ 2}", 6, "not supported"),
        ("${width", 4, "never closed"),
        pytest.param("${[" + "1, " * 400 + "]}", 4, "longer than 1000", id="long"),
        ("${$width}", 4, "has no '$'"),
        ("a-$opt", 4, "is a mapping"),
    ],
)
def test_a_mistake_is_reported_once_and_leaves_a_broken_value(written, column, words):
    tree, (error,) = apply(f"{PARAMS}a: {written}")
    assert (error.at.line, error.at.column) == (2, column)
    assert words in str(error)
    assert isinstance(tree.entries["a"], Broken)


def test_a_cycle_is_shown_and_its_users_stay_quiet():
    tree, (error,) = apply("params: {a: $b, b: [$c], c: '${a + 1}', d: 1}\nx: ['${a * 2}', $d]")
    assert "a -> b -> c -> a" in error.message
    assert plain(tree)["x"] == [None, 1]


def test_keys_that_become_equal_are_duplicates():
    _, (error,) = apply(PARAMS + "a: {relu: 1, $word: 2}")
    assert "duplicate key 'relu'" in error.message


@pytest.mark.parametrize(
    ("step", "count", "cause"),
    [("[$p, $p]", 18, "grows past"), ("$p$p", 24, "grows past"), ("[$p]", 100, "nested")],
)
def test_growth_is_bounded(step, count, cause):
    steps = "".join(f"  p{n + 1}: {step.replace('$p', f'$p{n}')}\n" for n in range(count))
    with pytest.raises(InputError, match=cause):
        apply(f"params:\n  p0: x\n{steps}")


def test_every_dollar_is_counted():
    with pytest.raises(InputError, match="grows past"):
        apply("a: " + "$$" * 20_000)


def test_repeats_are_paid_for_before_they_are_made():
    with pytest.raises(InputError, match="grows past"):
        apply("a: ${len([[0] * 1000] * 1000)}")
