"""Measures a finished run on new labelled rows, as its last evaluate stage did on its own."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tfpipe.data import storage
from tfpipe.data.groups import group_rows
from tfpipe.data.new_rows import Batch
from tfpipe.data.rows import Rows, Stored
from tfpipe.data.split import SplitKey
from tfpipe.data.table.columns import Array, TypedColumn
from tfpipe.data.table.table import Table
from tfpipe.engine.finished.predictor import alike
from tfpipe.engine.finished.run import FinishedRun
from tfpipe.errors import Position, Source, input_error
from tfpipe.spec.types import EvaluateStage, Located


def evaluate(run: FinishedRun, data: Path, by: str | None = None) -> dict[str, Any]:
    """The stage's name, the number of rows, and the scores as the stage's record has them."""
    stages = (each for each in reversed(run.spec.stages) if isinstance(each, EvaluateStage))
    stage = next((each for each in stages if each.data), None)
    if not (stage and stage.data):
        message = f"the run {run.stored.path} has no evaluate stage that reads data"
        hint = "Add one with the metrics that you want, and run the spec again: training is reused."
        raise input_error(None, message, hint)
    column = None if by is None else Located(by, at=Position(Source("--by", by), 0, len(by)))
    model = run.model(replace(stage, by=column))
    key = column and SplitKey(column, run.spec.data[stage.data.source], may_miss=True)

    def inputs(batches: Iterator[Batch]) -> Iterator[dict[str, Array]]:
        for batch in batches:
            if key and column:
                key.add(_table(column, batch.kept[column.value]), np.ones(batch.count, bool))
            yield dict(batch.inputs)

    rows = _stored(inputs(model.read(data, [] if by is None else [by])))
    groups = group_rows(rows, key.values, key.codes(), column) if key and column else {}
    with model.built() as (bound, context):
        from tfpipe.stages.evaluate.evaluation import Evaluation  # TensorFlow has started now

        given = replace(context.data, rows={stage.name: rows}, groups={stage.name: groups})
        scores = Evaluation(bound, replace(context, data=given)).measure()
    return {"stage": stage.name, "rows": rows.count, "metrics": scores.metrics, **scores.details()}


def _stored(batches: Iterator[dict[str, Array]]) -> Rows:
    """The rows are gone through several times, and need not fit in memory."""
    stores: dict[str, storage.Store] = {}
    for batch in alike(batches):
        for name, values in batch.items():
            stores.setdefault(name, storage.Store(values)).append(values)
        if sum(store.bytes for store in stores.values()) > storage.MOST_BYTES_IN_MEMORY:
            for store in stores.values():
                store.move_to_disk()
    inputs = {name: Stored(store, store.dtype, np.array(0)) for name, store in stores.items()}
    return Rows(inputs, np.arange(next(iter(stores.values())).count))


def _table(column: Located[str], cells: Array) -> Table:
    absent = np.ma.getmaskarray(cells)
    numbers = np.arange(len(cells))
    return Table("", [TypedColumn(column.value, "", numbers, column.at, np.asarray(cells), absent)])
