"""The examples in README.md and docs/ work, and their links lead somewhere.

A page's code blocks are taken in order, in a folder of its own that holds a copy of `pipelines/`.
A block whose first line is `# NAME.ext` is saved under that name first. Then, by language:

yaml    With `version`, it is a spec, and is run (a saved one, only if it has stages or a parent).
        Without, it is an excerpt of a spec or of its stages. The editors' schema must accept both.
        The exception is pre-commit's settings (`repos`), whose hooks must exist.
python  It is run, unless it was saved. A page's blocks share their variables.
sh      The `tfpipe` lines are run in the tutorial. Elsewhere their commands and flags must exist.
text    It is output, so it must not look like any of the above. The same goes for no language.

Any other language is an error unless it is in `ONLY_SHOWN`, and so is a fence that is not closed.
"""

import argparse
import itertools
import re
import shlex
import shutil
import textwrap
from importlib import import_module
from pathlib import Path
from urllib.parse import unquote

import pytest
import yaml
from jsonschema import Draft202012Validator

import tfpipe
from tfpipe.cli import main
from tfpipe.cli.dispatch import COMMANDS
from tfpipe.errors import Problems
from tfpipe.resources import PIPELINES
from tfpipe.spec.editor import editor_schema
from tfpipe.spec.yaml.reader import read_file
from tfpipe.spec.yaml.tree import plain
from tools.reference import reference

CHECKOUT = Path(__file__).resolve().parents[1]
PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").rglob("*.md"))]
ONLY_SHOWN = {"csv", "json", "mermaid", "toml"}
FENCE = re.compile(r"^( *)(```+|~~~+)([^\n`]*)\n(.*?)^\1\2 *$", re.MULTILINE | re.DOTALL)
EDITOR = Draft202012Validator(editor_schema())

# What a page's examples take for granted.
GIVEN = {
    "export.md": """
        from pathlib import Path
        import numpy as np, tensorflow as tf, tfpipe
        short = {"stages.pretrain.epochs": 1, "stages.test.expect": None}
        short["stages.serve.formats"] = ["saved_model", "graph_def", "tflite", "onnx"]
        tfpipe.run("pipelines/digits.yaml", short, out="given")
        Path("given/serve").rename("serve")
        rows = np.zeros((2, 64), "float32")
    """,
}


def prose(text):
    return FENCE.sub("", text)


def try_examples(name, text):
    assert not re.search(r"(?m)^[ >]*(```|~~~)", prose(text)), "a fence is quoted or not closed"
    variables = {}
    exec(textwrap.dedent(GIVEN.get(name, "")), variables)
    for number, block in enumerate(FENCE.finditer(text)):
        language, code = block[3].strip(), textwrap.dedent(block[4])
        saved = save(language, code)
        if language == "yaml":
            try_yaml(code, saved, number)
        elif language == "python":
            if not saved:
                exec(compile(code, f"block {number} of {name}", "exec"), variables)
        elif language == "sh":
            for words in commands(code):
                (run_command if name == "tutorial.md" else parse_command)(words)
        elif language in ("", "text"):
            assert not re.search(r"(?m)^(version: 1$|import \w|stages:$)|\Atfpipe [a-z]", code)
        else:
            assert language in ONLY_SHOWN, f"no rule for a {language} block"


def save(language, code):
    named = re.match(r"# ([\w./-]+\.\w+)\n", code)
    if not named:
        return None
    path = Path(named[1])
    assert path.resolve().is_relative_to(Path.cwd().resolve())
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(code[named.end() :] if language == "csv" else code, "utf-8")
    return path


def try_yaml(code, saved, number):
    path = saved or Path(f"example{number}.yaml")
    is_list = re.match(r"(#.*\n)*- ", code)
    path.write_text(f"stages:\n{code}" if is_list else code, "utf-8")
    problems = Problems()
    values = plain(read_file(path, problems))
    problems.raise_errors()
    if values.keys() == {"repos"}:
        offered = yaml.safe_load((CHECKOUT / ".pre-commit-hooks.yaml").read_text())
        used = {hook["id"] for repo in values["repos"] for hook in repo["hooks"]}
        assert used <= {hook["id"] for hook in offered}
        return
    if "version" not in values:
        assert not {"graph", "stages"} <= values.keys(), "a whole spec needs `version`"
        EDITOR.validate({"extends": "rest.yaml", **values})
        return
    EDITOR.validate(values)
    if not saved or values.keys() & {"stages", "extends"}:
        assert tfpipe.run(path).record["status"] == "succeeded"


def commands(code):
    for line in code.replace("\\\n", " ").splitlines():
        words = shlex.split(line.removeprefix("$ "), comments=True)
        if words[:1] == ["tfpipe"]:
            yield words[1:]


def run_command(words):
    assert main(words) == 0, words


def parse_command(words):
    name, *rest = itertools.takewhile(lambda word: word not in (">", "|", "&&"), words)
    if name not in ("--help", "--version"):
        assert name in COMMANDS
        if rest != ["--help"]:
            parser_of(name).parse_intermixed_args(rest)


def parser_of(command):
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    import_module(f"tfpipe.cli.commands.{command}").add_arguments(parser)
    return parser


def broken_links(page):
    text = re.sub(r"`[^`]*`", "", prose(page.read_text("utf-8")))
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)", text):
        file, _, anchor = unquote(link).partition("#")
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page.read_text("utf-8")))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_work(lab, page):
    shutil.copytree(PIPELINES, "pipelines")
    try_examples(page.name, page.read_text("utf-8"))


@pytest.mark.parametrize(
    "page",
    [*PAGES, *sorted(CHECKOUT.glob("pipelines/*/README.md"))],
    ids=lambda page: page.relative_to(CHECKOUT).as_posix(),
)
def test_the_links_lead_somewhere(page):
    assert list(broken_links(page)) == []


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/([\w-]+\.md)\)", PAGES[0].read_text("utf-8")))
    assert listed == {page.name for page in PAGES[1:]}


@pytest.mark.parametrize("command", COMMANDS)
def test_the_commands_page_has_one_row_for_each_flag(command):
    shared, *sections = (CHECKOUT / "docs/commands.md").read_text("utf-8").split("\n## ")
    [own] = [section for section in sections if section.startswith(f"tfpipe {command}\n")]
    flags = re.findall(r"(?m)^  (--[\w-]+)", parser_of(command).format_help())
    assert sorted(tabled_flags(own)) == sorted(set(flags) - set(tabled_flags(shared)))


def tabled_flags(text):
    return re.findall(r"`(--[\w-]+)", " ".join(re.findall(r"(?m)^\| (.*?) \|", text)))


def test_the_architecture_page_names_only_what_exists():
    text = prose((CHECKOUT / "docs/architecture.md").read_text("utf-8"))
    places = {
        path: [root / path for root in (CHECKOUT / "tfpipe", CHECKOUT) if (root / path).exists()]
        for path in re.findall(r"`([\w.-]+/[\w./-]*|\w+\.(?:py|toml))`", text)
    }
    assert "stages/train/frozen_check.py" in places
    assert [path for path, found in places.items() if not found] == []
    for name, path in re.findall(r"`(\w+)`\s+(?:in|of)\s+`([\w/]+\.py)`", text):
        assert re.search(rf"(?m)^(def |class )?{name}\b", places[path][0].read_text("utf-8")), name


def test_the_reference_is_up_to_date():
    assert (CHECKOUT / "docs/reference.md").read_text("utf-8") == reference(), "run `make docs`"


def test_the_reference_has_a_row_for_every_key():
    schema = (CHECKOUT / "schemas/pipeline.schema.json").read_text()
    described = set(re.findall(r'"(\w+)": \{\s*"description"', schema))
    assert "stop_gradient" in described
    rows = set(re.findall(r"(?m)^\| \**`(\w+)`", reference()))
    assert described - rows <= {"additionalProperties", "items"}


FAILING_SPEC = """\
graph: {nodes: {w: {type: Variable, value: 1}}}
stages: [{type: evaluate, expect: {w: "> 1"}}]
"""


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (f"```yaml\n# A comment.\n{FAILING_SPEC}version: 1\n```", "> 1"),
        (f"```yaml\n# saved.yaml\nversion: 1\n{FAILING_SPEC}```", "> 1"),
        (f"```yaml\n{FAILING_SPEC}```", "needs `version`"),
        ("```yaml\n- {type: train, epoch: 1}\n```", "epoch"),
        ("```yml\nversion: 1\n```", "no rule"),
        ("```\nversion: 1\n```", "version: 1"),
        ("```yaml\nversion: 1\n", "not closed"),
        ("- In a list:\n  ~~~python\n  1 / 0\n  ~~~", "division"),
        ("```sh\ntfpipe validate absent.yaml\n```", "absent.yaml"),
    ],
)
def test_no_wrong_example_slips_through(lab, text, complaint):
    with pytest.raises(Exception, match=complaint):
        try_examples("tutorial.md", text)


def test_a_broken_link_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `b`\n[x](page.md#a-b) [x](#c) [x](gone.md) [x](https://example.org)")
    assert list(broken_links(page)) == ["#c", "gone.md"]
