"""Reports Keras's and TensorFlow's exceptions as errors at a line of the spec."""

from __future__ import annotations

import re
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import tensorflow as tf

from tfpipe.errors import Position, TfpipeError, input_error, run_error
from tfpipe.graph.graph import Graph
from tfpipe.graph.nodes import Node, lineage

LONGEST_CAUSE = 500
_LIBRARIES = (
    "<",  # frozen modules and generated code
    sysconfig.get_path("stdlib"),
    str(Path(tf.__file__).parents[1]),
    str(Path(__file__).parents[2]),  # tfpipe itself
)
_BEFORE_THE_CAUSE = re.compile(
    r"Graph execution error:|Detected at node .*\n(( .*|<stack.*|Node: .*)?\n)*"
    r"|\d+ root error\(s\) found\.\s+\(0\) \w+:"
)
_AFTER_THE_CAUSE = re.compile(
    r"(?<=.)\n+Traceback \(most recent|Original stack trace for|Stack trace for op definition"
    r"|The op is created at|tf2xla conversion failed| in binary running on"
    r"|\n +\(1\) [A-Z_]+:|\d+ successful operations"
)
_CLUTTER = re.compile(
    r"\x1b\[[0-9;]*m| for '\{\{node .*?' (?=with input)|\{\{.*?\}\}|\[\[.*?\]\]|\[Op:.*"
    r"|Exception encountered when calling .*?\n|(Call a|A)rguments received.*"
    r"|Could not automatically infer the output .*?Error encountered:|Input \d+ with name .*?: "
    r"|(\s+Label values:.*)",
    re.DOTALL,
)


def cause_of(error: BaseException) -> str:
    """One readable line from a framework's error."""
    text = error.message if isinstance(error, tf.errors.OpError) else str(error)
    text = _AFTER_THE_CAUSE.split(_BEFORE_THE_CAUSE.sub("", text))[0]
    text = " ".join(_CLUTTER.sub(" ", text).split()) or type(error).__name__
    return text if len(text) <= LONGEST_CAUSE else f"{text[:LONGEST_CAUSE]}..."


@contextmanager
def errors_at(at: Position, what: str, hint: str = "") -> Iterator[None]:
    """Reports any exception as an input error. For code that takes only the spec's arguments."""
    try:
        yield
    except TfpipeError:
        raise
    except Exception as error:
        raise input_error(at, f"{what}: {cause_of(error)}", in_plugin(error) or hint) from error


def in_plugin(error: BaseException | None) -> str:
    """A hint that names the line of the user's own code that raised the error, if one did."""
    lines = []
    while error:
        # The frames lie below the handler, so any outside the libraries belong to a plugin.
        frames = traceback.extract_tb(error.__traceback__)
        lines += [frame for frame in frames if not frame.filename.startswith(_LIBRARIES)]
        error = error.__cause__ or error.__context__
    return f"It was raised at {lines[-1].filename}:{lines[-1].lineno}." if lines else ""


def op_scope(node: str) -> str:
    """The name scope of a node's ops."""
    return re.sub(r"[^A-Za-z0-9_/]+", "_", node.replace(".", "/")).strip("_/") or "node"


def node_finder(graph: Graph) -> Callable[[str], Node | None]:
    """From the name of an op to the node that made it."""
    by_scope = {op_scope(name).replace("/", "."): node for name, node in graph.nodes.items()}

    def node_of(op: str) -> Node | None:
        segments = op.split("/")
        # A loop or a gradient puts scopes of its own in front.
        scopes = (s for i in range(len(segments)) for s in lineage(".".join(segments[i:])))
        return next((by_scope[scope] for scope in scopes if scope in by_scope), None)

    return node_of


@contextmanager
def running(graph: Graph, stage_at: Position) -> Iterator[None]:
    """Traces an op that fails on real values back to its node."""
    try:
        yield
    except tf.errors.ResourceExhaustedError as error:
        message = f"out of memory: {cause_of(error)}"
        raise run_error(stage_at, message, "Lower `batch_size`.") from error
    except tf.errors.OpError as error:
        op = re.search(r"(?:\{\{node|Detected at node) '?([\w/]+)", error.message)
        node = node_finder(graph)(op[1]) if op else None
        where = f"{node.name!r} cannot be computed" if node else "the stage cannot be computed"
        fail = input_error if isinstance(error, tf.errors.InvalidArgumentError) else run_error
        at = node.at if node else stage_at
        raise fail(at, f"{where}: {cause_of(error)}", _hint(error.message)) from error


def _hint(message: str) -> str:
    if re.search(r"is not in \[|outside the valid range", message):
        return (
            "A label or an index lies outside its range: check `units`, `input_dim` and the data."
        )
    if re.search(r"[Dd]eterminism is|[Dd]eterministic (\w+ )?implementation", message):
        return "Set `seed.deterministic: false`. Two runs may then differ in their last bits."
    return "Check that the data's values and shapes are those that the graph expects."
