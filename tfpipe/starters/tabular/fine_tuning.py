"""The text of a spec that fine-tunes a pretrained model, on text or on photos."""

from __future__ import annotations

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from tfpipe.starters.starter import flow
from tfpipe.starters.tabular.design import Design
from tfpipe.starters.tabular.names import Names
from tfpipe.starters.tabular.roles import Role
from tfpipe.starters.tabular.survey import Profile
from tfpipe.starters.tabular.writing import OWN_NAMES, Writer

_IMAGE_SIZE = 224  # what most image models were trained on, and a ViT insists on
_LENGTHS = (16, 32, 48, 64, 96, 128, 192, 256)
_PIECE = re.compile(r"[a-zA-Z]{1,8}|\d{1,3}|\S")  # about one token each, or less
_MARKS = 3  # such as [CLS] and [SEP]
_HEAD_STEPS, _ADAPTER_STEPS = 500, 200


class _FineTuning(Writer, ABC):
    """First a new head on the frozen model, then LoRA adapters with it."""

    input: str
    features: str

    def __init__(self, design: Design, preset: str) -> None:
        super().__init__(design)
        self.preset = flow(preset)
        self.answer = Names((*OWN_NAMES, "base", self.input)).claim(design.target.name)
        self.input_of = {}

    @abstractmethod
    def export_note(self) -> str: ...

    def notes(self) -> Iterator[str]:
        yield self.export_note()
        yield from super().notes()

    def nodes(self) -> Iterator[str]:
        yield from ("base:", "  type: Import", f"  preset: {self.preset}", f"  in: {self.input}")
        yield "  lora: {rank: 8}"
        yield f"hidden: {self.features}"
        yield from self.head()

    def stages(self) -> Iterator[str]:
        yield from self._train("head", "1.0e-2", _HEAD_STEPS, most_epochs=30)
        yield "  freeze: [base]"
        yield from self.evaluate("frozen")
        yield from self._train("adapters", "5.0e-4", _ADAPTER_STEPS, most_epochs=3)
        yield from self.evaluate("tuned")
        yield from self.export("merges the adapters into the model")

    def _train(self, name: str, rate: str, steps: int, most_epochs: int) -> Iterator[str]:
        epochs = min(math.ceil(steps / math.ceil(self.design.training_rows / 16)), most_epochs)
        yield from ("- type: train", f"  name: {name}", f"  data: {self.source_name}.train")
        yield from ("  loss: loss", f"  optimizer: {{type: Adam, learning_rate: {rate}}}")
        yield from (f"  epochs: {epochs}", "  batch_size: 16")
        yield from self.validation(epochs)


class TextWriter(_FineTuning):
    input, features = "ids", "base.sequence_output[:, 0]"

    def __init__(self, design: Design, preset: str) -> None:
        super().__init__(design, preset)
        self._columns = design.features[Role.TEXT]
        needed = sum(map(_usual_length, self._columns)) + _MARKS
        self._length = next((each for each in _LENGTHS if each >= needed), _LENGTHS[-1])

    def export_note(self) -> str:
        what = "the pair of texts" if len(self._columns) == 2 else "the text"
        return f"The export takes {what} as {self._length} ids, from the tokenizer.json beside it."

    def bindings(self) -> Iterator[str]:
        names = ", ".join(flow(column.name) for column in self._columns)
        yield from ("ids:", f"  column: {f'[{names}]' if len(self._columns) == 2 else names}")
        yield f"  tokenizer: {self.preset}"

    def feature_inputs(self) -> Iterator[str]:
        yield f"ids: {{shape: [{self._length}], dtype: int32}}  # longer text is cut"


class PhotoWriter(_FineTuning):
    source_name, input, features = "photos", "image", "base.pooled_output"

    def export_note(self) -> str:
        return f"The export takes photos of {_IMAGE_SIZE} by {_IMAGE_SIZE} pixels, from 0 to 255."

    def feature_inputs(self) -> Iterator[str]:
        yield f"image: {{shape: [{_IMAGE_SIZE}, {_IMAGE_SIZE}, 3]}}  # each is resized to this"


def _usual_length(column: Profile) -> float:
    """In tokens, for 19 rows in 20. It is a guess, so that `init` downloads nothing."""
    return float(np.quantile([len(_PIECE.findall(str(text))) for text in column.counts], 0.95))
