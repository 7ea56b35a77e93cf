"""A listing of ops as text."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import groupby

from tfpipe.cli.terminal import Line, Span
from tfpipe.drawing.labels import Json, tensors_text
from tfpipe.errors import listing
from tfpipe.wording import counted


def op_lines(found: Json) -> Iterator[Line]:
    shown, total = len(found["ops"]), counted(found["total"], "op")
    count = total if shown == found["total"] else f"{shown:,} of {total}"
    yield [Span(found["target"], "bold"), Span(f": {found['format']}, {count}")]
    for name, signature in found["signatures"].items():
        yield []
        yield [Span(f"signature {name}", "bold")]
        for side in ("input", "output"):
            for key, each in signature[f"{side}s"].items():
                yield _fact(side, f"{key}: {tensors_text([each])}, the tensor {each['tensor']}")
    for function, ops in groupby(found["ops"], lambda op: op["function"]):
        yield []
        if function:
            yield [Span(f"function {function}", "bold")]
        for op in ops:
            yield from ([Span("  " if function else ""), *line] for line in _op(op))


def _op(op: Json) -> Iterator[Line]:
    yield [Span(op["name"], "bold"), Span(f"  {op['op']}", "cyan")]
    for label in ("inputs", "after", "calls"):
        if op[label]:
            yield _fact(label, listing(op[label]))
    for index, output in enumerate(op["outputs"]):
        consumers = f" -> {listing(output['consumers'])}" if output["consumers"] else ""
        yield _fact(f":{index}", tensors_text([output]) + consumers)
    if (value := op["value"]) and value["size"]:
        words = [json.dumps(element, ensure_ascii=False) for element in value["first"]]
        rest = [f"... ({value['size']:,} values)"] if value["size"] > len(words) else []
        yield _fact("value", ", ".join([*words, *rest]))


def _fact(label: str, text: str) -> Line:
    return [Span(f"  {label:<8}", "dim"), Span(text)]
