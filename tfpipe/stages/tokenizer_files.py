"""The tokenizers that go beside an export, set up to give just the ids that it takes."""

from __future__ import annotations

from collections.abc import Collection

from tfpipe.data.binding.tokens import open_tokenizer
from tfpipe.graph import Plan
from tfpipe.graph.nodes import InputNode
from tfpipe.spec.hub import TOKENIZER


def tokenizer_files(plan: Plan, inputs: Collection[str]) -> dict[str, bytes]:
    """By file name: one for all the inputs or, where they differ, one for each."""
    contents = {
        name: open_tokenizer(tokenizer, node.decl.shape[-1] or 0).to_str().encode()
        for name, tokenizer in plan.spec.tokenizers.items()
        if name in inputs and isinstance(node := plan.graph.nodes[name], InputNode)
    }
    if len(distinct := set(contents.values())) == 1:
        return {TOKENIZER: distinct.pop()}
    return {f"{name}.{TOKENIZER}": content for name, content in contents.items()}
