"""A design as the text of a spec."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tfpipe.errors import listing
from tfpipe.runs.artifacts.class_scores import MOST_CLASSES
from tfpipe.starters.starter import entry_line, flow
from tfpipe.starters.tabular.design import Design
from tfpipe.starters.tabular.names import Names, in_where
from tfpipe.starters.tabular.roles import Role

OWN_NAMES = (
    "y", "numbers", "measures", "hidden", "logits", "probabilities", "score", "loss", "accuracy",
    "rmse",
)  # fmt: skip
_WIDTH = 100
_MOST_SEPARATE_NUMBERS = 24  # more of them share one input
_MOST_CATEGORIES = 1000
_STEPS = 1000  # about as many as a small table needs; a large one gets at least `_FEWEST_EPOCHS`
_FEWEST_EPOCHS, _MOST_EPOCHS = 10, 100
_LEAST_PATIENCE = 3


def spec_text(
    name_line: str, source: Mapping[str, Any], writer: Writer, notes: Iterable[str]
) -> str:
    sections = (
        [*(line for note in notes for line in _comment(note)), "version: 1", name_line],
        ["data:", f"  {writer.source_name}:", *_indented(writer.source(source))],
        [
            "graph:",
            "  inputs:",
            *_indented(writer.inputs()),
            "  nodes:",
            *_indented(writer.nodes()),
        ],
        ["stages:", *_indented(writer.stages(), 2)],
    )
    return "\n\n".join("\n".join(lines) for lines in sections) + "\n"


class Writer:
    """A small network on the columns' own values."""

    source_name = "table"

    def __init__(self, design: Design) -> None:
        self.design = design
        names = Names(OWN_NAMES)
        self.answer = names.claim(design.target.name)
        self.numbers = [column.name for column in design.features[Role.NUMBER]]
        self.wide = len(self.numbers) > _MOST_SEPARATE_NUMBERS
        strings = [*design.features[Role.CATEGORY], *design.features[Role.TEXT]]
        separate = [*(() if self.wide else self.numbers), *(column.name for column in strings)]
        self.input_of = {column: names.claim(column) for column in separate}
        self.node_of = {c.name: names.claim(f"{self.input_of[c.name]}_hot") for c in strings}

    def notes(self) -> Iterator[str]:
        """On how the export's inputs and outputs match the table."""
        if changed := [f"{old!r} as {new}" for old, new in self.input_of.items() if old != new]:
            yield f"The export takes {', '.join(changed)}."
        if self.wide:
            yield f"The export takes the {len(self.numbers)} numbers as one input, measures."
        if self.answer != self.design.target.name:
            yield f"The export returns {self.design.target.name!r} as {self.answer}."
        if classes := self.design.classes:
            yield f"The probabilities are in the order {listing(map(repr, classes))}."

    def source(self, keys: Mapping[str, Any]) -> Iterator[str]:
        target = self.design.target
        for key, value in keys.items():
            yield from _list(key, value) if isinstance(value, list) else [f"{key}: {flow(value)}"]
        yield "inputs:  # one that is not listed takes the column of its own name"
        yield from _indented(self.bindings(), 2)
        if spellings := self.design.spellings:
            yield from ("  y:", f"    column: {flow(target.name)}", "    classes: auto")
            yield "    spellings:"
            yield from (f"      {flow(odd)}: {flow(usual)}" for odd, usual in spellings.items())
        elif self.design.classifies:
            yield f"  y: {{column: {flow(target.name)}, classes: auto}}"
        else:
            yield f"  {entry_line('y', target.name)}"
        if target.missing:
            yield entry_line("where", f"not isnan({in_where(target.name)})")
        split = ", ".join(f"{part}: {fraction}" for part, fraction in self.design.split.items())
        why = "" if "val" in self.design.split else "  # too few rows to validate on"
        yield f"split: {{{split}}}{why}"
        if self.design.classifies:
            yield entry_line("stratify", target.name)

    def bindings(self) -> Iterator[str]:
        if self.wide:
            yield from _list("measures", self.numbers)
        yield from (entry_line(new, old) for old, new in self.input_of.items() if new != old)

    def inputs(self) -> Iterator[str]:
        yield from self.feature_inputs()
        yield "y: {dtype: int32}" if self.design.classifies else "y: {}"

    def feature_inputs(self) -> Iterator[str]:
        if self.wide:
            yield f"measures: {{shape: [{len(self.numbers)}]}}"
        for column, name in self.input_of.items():
            yield f"{name}: {{dtype: string}}" if column in self.node_of else f"{name}: {{}}"

    def nodes(self) -> Iterator[str]:
        yield "# These are adapted to the training rows, and travel inside the export."
        yield from self._numbers()
        yield from self._strings()
        parts = [*(["numbers"] if self.numbers else []), *self.node_of.values()]
        yield "hidden:"
        yield from _indented(_list("in", parts) if len(parts) > 1 else [f"in: {parts[0]}"], 2)
        yield "  layers:"
        if len(parts) > 1:
            yield "    - Concatenate"
        yield from ["    - {type: Dense, units: 64, activation: relu}"] * 2
        yield "    - {type: Dropout, rate: 0.2}"
        yield from self.head()

    def head(self) -> Iterator[str]:
        return self._classifier() if self.design.classifies else self._regressor()

    def _numbers(self) -> Iterator[str]:
        if not self.numbers:
            return
        yield "numbers:"
        if self.wide:
            yield "  in: measures"
        else:
            stack = f"in: stack([{', '.join(self.input_of[c] for c in self.numbers)}], axis=-1)"
            yield from textwrap.wrap(
                stack,
                _WIDTH - 4,
                initial_indent="  ",
                subsequent_indent=" " * 13,
                break_long_words=False,
            )
        yield "  layers: [Impute, Normalization]"

    def _strings(self) -> Iterator[str]:
        for column in self.design.features[Role.CATEGORY]:
            cap = f", max_tokens: {_MOST_CATEGORIES}" * (len(column.counts) > _MOST_CATEGORIES)
            yield self._layer(column.name, "StringLookup", f"output_mode: one_hot{cap}")
        for column in self.design.features[Role.TEXT]:
            arguments = "output_mode: multi_hot, max_tokens: 5000"
            yield self._layer(column.name, "TextVectorization", arguments)

    def _layer(self, column: str, kind: str, arguments: str) -> str:
        return f"{self.node_of[column]}: {{type: {kind}, in: {self.input_of[column]}, {arguments}}}"

    def _classifier(self) -> Iterator[str]:
        yield f"logits: {{type: Dense, in: hidden, units: {len(self.design.classes)}}}"
        yield "probabilities: softmax(logits)"
        yield f"{self.answer}: classes(y)[argmax(logits, axis=-1)]"
        yield "loss: sparse_categorical_crossentropy(y, logits, from_logits=true)"
        yield "accuracy: argmax(logits, axis=-1) == y"

    def _regressor(self) -> Iterator[str]:
        mean, spread = self.design.target_scale()
        shift = f"{'-' if mean < 0 else '+'} {abs(mean)}"
        yield "score: {type: Dense, in: hidden, units: 1}"
        yield "# The network works near 0 and 1. The target's rough spread and mean give its units."
        yield f"{self.answer}: score[:, 0] * {spread} {shift}"
        yield f"loss: square(({self.answer} - y) / {spread})"
        yield f"rmse: {{type: RootMeanSquaredError, in: [y, {self.answer}]}}"

    def stages(self) -> Iterator[str]:
        rows = self.design.training_rows
        batch_size = 32 if rows < 10_000 else 128
        epochs = min(
            max(round(_STEPS / math.ceil(rows / batch_size)), _FEWEST_EPOCHS), _MOST_EPOCHS
        )
        yield from ("- type: train", f"  data: {self.source_name}.train", "  loss: loss")
        yield "  optimizer: {type: Adam, learning_rate: 1.0e-3}"
        yield from (f"  epochs: {epochs}", f"  batch_size: {batch_size}")
        yield from self.validation(epochs)
        yield from self.evaluate()
        yield from self.export("takes the raw values, with NaN for a missing number")

    def validation(self, epochs: int) -> Iterator[str]:
        if "val" in self.design.split:
            yield f"  validation: {self.source_name}.val"
            patience = max(epochs // 4, _LEAST_PATIENCE)
            yield f"  early_stopping: {{patience: {patience}}}  # ends on the best weights"

    def evaluate(self, name: str = "") -> Iterator[str]:
        yield "- type: evaluate"
        if name:
            yield f"  name: {name}"
        yield f"  data: {self.source_name}.test"
        yield f"  metrics: [loss, {'accuracy' if self.design.classifies else 'rmse'}]"
        if 0 < len(self.design.classes) <= MOST_CLASSES:
            yield "  confusion: {labels: y, predictions: logits}"

    def export(self, comment: str) -> Iterator[str]:
        yield f"- type: export  # {comment}"
        yield f"  outputs: [{self.answer}{', probabilities' * self.design.classifies}]"


def _list(key: str, items: Iterable[str]) -> list[str]:
    """`key: [a, b]`, broken between items where it is too long."""
    first, *others = map(flow, items)
    lines = [f"{key}: [{first}"]
    for item in others:
        if len(lines[-1]) + len(item) > _WIDTH - 10:
            lines[-1] += ","
            lines.append(" " * (len(key) + 3) + item)
        else:
            lines[-1] += f", {item}"
    return [*lines[:-1], f"{lines[-1]}]"]


def _comment(text: str) -> list[str]:
    return textwrap.wrap(text, _WIDTH, initial_indent="# ", subsequent_indent="#   ")


def _indented(lines: Iterable[str], depth: int = 4) -> Iterator[str]:
    return (" " * depth + line for line in lines)
