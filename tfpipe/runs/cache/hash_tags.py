"""The names under which the spec's types and their fields are hashed.

Run IDs and stage keys are made of these strings, so they never change. To rename a field, write
`tag=attribute`. A new field goes under `added`, where it counts only if it is not at its default.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cache
from typing import Any

from tfpipe.graph import graph, nodes
from tfpipe.spec import expressions, types
from tfpipe.spec.types import imports


@dataclass(frozen=True)
class Tag:
    name: str
    fields: str
    added: str = ""


_NODE = "name scope copy_of training seed"
_STAGE = "name data feed skip sound=valid"
_TRAIN = (
    f"{_STAGE} loss optimizer epochs steps batch_size shuffle exclusions metrics updates scheduled "
    "warmup per_scope no_decay sample_weight class_weight validation early_stopping plateau turns "
    "every"
)

TAGS: dict[type, Tag] = {
    types.Binding: Tag("Binding", "columns classes spellings ahead", added="tokenizer pad pixels"),
    types.ReadOptions: Tag("Reading", "columns missing delimiter decimal encoding skip sheet"),
    types.Window: Tag("Window", "length stride"),
    types.Split: Tag("Split", "fractions consecutive"),
    types.Fold: Tag("Fold", "part count index"),
    types.DataSource: Tag(
        "DataSource",
        "name path files values inputs split stratify group fold where window stream reading "
        "sound=valid",
        added="paired read_as sample_rate skip_broken python",
    ),
    types.PythonCall: Tag("PythonCall", "function arguments depends_on"),
    types.DataRef: Tag("DataRef", "source part"),
    types.InputDecl: Tag("InputDecl", "shape dtype"),
    types.VariableDecl: Tag(
        "VariableDecl", "training seed value initializer shape dtype trainable bounds"
    ),
    types.Lora: Tag("Lora", "rank alpha layers"),
    types.Update: Tag("Update", "variable value"),
    types.Expectation: Tag("Expectation", "metric comparison bound"),
    types.Exclusions: Tag("Exclusions", "freeze only hold stop_gradient"),
    types.EvaluateStage: Tag(
        "EvaluateStage", f"{_STAGE} metrics expect confusion batch_size", added="by"
    ),
    types.PredictStage: Tag("PredictStage", f"{_STAGE} outputs batch_size"),
    types.AssignStage: Tag("AssignStage", f"{_STAGE} updates", added="batch_size"),
    types.LoadStage: Tag("LoadStage", f"{_STAGE} file only exclude rename"),
    types.ExportStage: Tag("ExportStage", f"{_STAGE} outputs formats quantize tolerance"),
    types.Validation: Tag("Validation", "data every batch_size"),
    types.MonitoredMetric: Tag("Watch", "metric patience higher_is_better min_delta"),
    types.Plateau: Tag("Plateau", "metric patience higher_is_better min_delta factor min_scale"),
    types.ScopeRule: Tag("ScopeRule", "selector scale learning_rate optimizer"),
    types.ClassWeight: Tag("ClassWeight", "labels weights"),
    types.Ramp: Tag("Ramp", "start end steps curve"),
    types.TrainStage: Tag("TrainStage", _TRAIN, added="has_own_data"),
    types.ScipyFitStage: Tag("FitStage", _TRAIN, added="has_own_data"),
    types.Located: Tag("Located", "value"),
    types.Selector: Tag("Located", "value"),
    types.ObjectConfig: Tag("Thing", "type arguments"),
    types.Runtime: Tag(
        "Runtime", "jit cache precision distribute replicas", added="fused_update special_kernels"
    ),
    imports.ImportDecl: Tag(
        "ImportDecl",
        "training seed wiring path signature application arguments",
        added="trainable constants outputs checkpoint lora preset function",
    ),
    expressions.Literal: Tag("Literal", "value"),
    expressions.Name: Tag("Name", "text"),
    expressions.Ellipsis_: Tag("Ellipsis_", ""),
    expressions.Items: Tag("Items", "operands"),
    expressions.Dictionary: Tag("Dictionary", "operands keys"),
    expressions.Operation: Tag("Operation", "operands operator"),
    expressions.Conditional: Tag("Conditional", "operands"),
    expressions.Index: Tag("Index", "operands"),
    expressions.Slice: Tag("Slice", "operands"),
    expressions.Call: Tag("Call", "function arguments keywords"),
    nodes.Ref: Tag("Ref", "node"),
    nodes.ImportRef: Tag("Inside", "node part"),
    nodes.Weight: Tag("Weight", "layer variable"),
    nodes.Vocabulary: Tag("Vocabulary", "layer"),
    nodes.Classes: Tag("Classes", "input"),
    nodes.InputNode: Tag("InputNode", f"{_NODE} decl"),
    nodes.PlaceholderNode: Tag("PlaceholderNode", f"{_NODE} default dtype"),
    nodes.ExpressionNode: Tag("ExpressionNode", f"{_NODE} expression inline"),
    nodes.LayerNode: Tag("LayerNode", f"{_NODE} thing=config argument keywords", added="vectors"),
    nodes.MetricNode: Tag("MetricNode", f"{_NODE} thing=config argument keywords"),
    nodes.ImportNode: Tag("ImportNode", f"{_NODE} thing=config argument keywords decl reused_as"),
    nodes.ImportedConfig: Tag("Loaded", "type arguments"),
    nodes.StoredValue: Tag("StoredValue", "type arguments"),
    nodes.VariableNode: Tag("VariableNode", f"{_NODE} decl initial"),
    nodes.ScopeNode: Tag("ScopeNode", f"{_NODE} output first", added="lora"),
    graph.Graph: Tag("Graph", "nodes dtype sound=valid"),
}


def tagged(value: Any) -> tuple[str, dict[str, Any]]:
    """A dataclass's tag, and the values that count by their fields' tags."""
    kind: type = type(value)
    found = ((tag, getattr(value, name), default) for tag, name, default in _fields_of(kind))
    return TAGS[kind].name, {tag: item for tag, item, default in found if item != default}


@cache
def _fields_of(kind: Any) -> list[tuple[str, str, object]]:
    """Each field's tag, its attribute, and the value at which it is left out."""
    tag, defaults = TAGS[kind], {f.name: f.default for f in fields(kind) if f.compare}
    always = [(name, attribute, object()) for name, attribute in _pairs(tag.fields)]
    added = [(name, attribute, defaults[attribute]) for name, attribute in _pairs(tag.added)]
    if missing := defaults.keys() - {attribute for _, attribute, _ in always + added}:
        raise TypeError(f"{kind.__name__} has fields with no hash tag: {sorted(missing)}")
    return always + added


def _pairs(text: str) -> Iterator[tuple[str, str]]:
    return ((word.partition("=")[0], word.rpartition("=")[2]) for word in text.split())
