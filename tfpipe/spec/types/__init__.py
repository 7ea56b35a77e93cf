"""A spec as frozen, typed values, with defaults applied and the place that each came from.

A spec with mistakes is still parsed as far as it goes, so that later checks can add theirs. What
could not be read becomes `Invalid`, `InvalidDecl` or `valid=False`, and checks skip it.
"""

# ruff: noqa: F401
# mypy: implicit-reexport
from tfpipe.spec.types.data import (
    Binding,
    DataRef,
    DataSource,
    Fold,
    PythonCall,
    ReadOptions,
    Split,
    Window,
)
from tfpipe.spec.types.graph import (
    ChainDecl,
    Decl,
    ExpressionDecl,
    GraphSpec,
    InputDecl,
    InvalidDecl,
    LayerDecl,
    Lora,
    MetricDecl,
    PlaceholderDecl,
    ReuseDecl,
    ScopeDecl,
    VariableDecl,
    Wiring,
)
from tfpipe.spec.types.selectors import Selector
from tfpipe.spec.types.spec import Runtime, Spec
from tfpipe.spec.types.stages import (
    CLASS_METRICS,
    AssignStage,
    ClassWeight,
    EvaluateStage,
    Exclusions,
    Expectation,
    ExportStage,
    LoadStage,
    MonitoredMetric,
    Plateau,
    PredictStage,
    Ramp,
    ScipyFitStage,
    ScopeRule,
    Stage,
    TrainStage,
    Update,
    Validation,
)
from tfpipe.spec.types.values import (
    Argument,
    Constant,
    Located,
    ObjectConfig,
    Plugin,
    Positioned,
    Scalar,
    SeedPolicy,
    Shape,
    shape_of,
)
