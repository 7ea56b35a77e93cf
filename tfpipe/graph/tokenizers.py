"""Whether the inputs that a tokenizer fills can hold its ids."""

from __future__ import annotations

from tfpipe.errors import Problems
from tfpipe.graph.graph import Graph
from tfpipe.graph.nodes import InputNode
from tfpipe.spec.types import Spec


def check_tokenizers(spec: Spec, graph: Graph, problems: Problems) -> None:
    for source in spec.data.values():
        for name, binding in source.inputs.items():
            node = graph.nodes.get(name)
            if not (binding.tokenizer and isinstance(node, InputNode)):
                continue
            shape, dtype = node.decl.shape, node.decl.dtype
            axes = 2 if source.window and not isinstance(binding.ahead, int) else 1
            if dtype not in ("int32", "int64"):
                message = f"a tokenizer gives ids, but the input {name!r} is {dtype}"
                problems.error(node.decl.at, message, "Declare it with dtype: int32.")
            if len(shape) != axes or not shape[-1]:
                message = f"the input {name!r} needs a length for its tokenizer to pad and cut to"
                example = "[64]" if axes == 1 else "[null, 64]"
                problems.error(node.decl.at, message, f"Give it one, such as shape: {example}.")
            if binding.tokenizer != (first := spec.tokenizers[name]):
                message = f"another source fills {name!r} with the ids of {first}"
                problems.error(
                    binding.tokenizer.at, message, "Give both the same tokenizer and revision."
                )
