"""The graph without TensorFlow: its nodes, their ancestors, and what each stage trains."""

from tfpipe.graph.plan import Plan, load_plan

__all__ = ["Plan", "load_plan"]
