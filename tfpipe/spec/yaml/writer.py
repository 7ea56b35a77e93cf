"""A tree as YAML text that depends on its values alone, and reads back to the same values."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator

from tfpipe.spec.yaml.tree import Map, Seq, Tree, plain

_WIDTH = 100
_LONGEST_SIMPLE_KEY = 250  # YAML wants `? ` before a key of over 1024 bytes

_TOP_KEYS = ("version", "name", "plugins", "seed", "runtime", "data", "graph", "stages")
_INNER_KEYS = (
    "name", "type", "skip", "reuse", "in", "path", "files", "values", "from", "column", "value",
    "shape", "dtype", "data", "inputs", "placeholders", "nodes", "layers", "output", "where",
    "split", "loss", "residuals", "optimizer", "epochs", "steps", "batch_size", "shuffle", "freeze",
    "only", "hold", "stop_gradient", "feed", "outputs", "metrics", "expect", "updates", "constants",
    "formats",
)  # fmt: skip
_NAME_HOLDERS = {"data", "inputs", "placeholders", "nodes", "values", "metrics", "outputs"}

_SAFE_IN_BLOCK = re.compile(r"(?!.*(?:: | #|[: ]$))[\w$/(][ -~\w]*")
_SAFE_IN_FLOW = re.compile(r"[\w$/][\w$/.*+\-<>=%@ ]*(?<! )")
# Also what YAML 1.1 takes for a boolean, a number or a date, so that other tools agree.
_NOT_TEXT = re.compile(r"(?i)true|false|null|yes|no|on|off|\d\S*|\d+-\d+-\d+ .*")


def write_yaml(tree: Map) -> str:
    lines: list[str] = []
    after_block = False
    for key, value in _ordered(tree, _TOP_KEYS):
        entry = list(_entry(key, value, 0))
        if lines and (after_block or len(entry) > 1):
            lines.append("")
        lines += entry
        after_block = len(entry) > 1
    return "\n".join(lines) + "\n"


def _ordered(tree: Map, known: tuple[str, ...]) -> list[tuple[str, Tree]]:
    keys = [key for key in known if key in tree.entries] + sorted(tree.entries.keys() - set(known))
    return [(key, tree.entries[key]) for key in keys]


def _known_keys(parent: str) -> tuple[str, ...]:
    return () if parent in _NAME_HOLDERS else _INNER_KEYS


def _entry(key: str, value: Tree, indent: int) -> Iterator[str]:
    margin, written = " " * indent, _text(key, _SAFE_IN_BLOCK)
    if len(written) > _LONGEST_SIMPLE_KEY:
        yield f"{margin}? {written}"
        written = ""
    head = f"{margin}{written}:"
    if line := _one_line(value, key, _WIDTH - len(head) - 1):
        yield f"{head} {line}"
    else:
        yield head
        yield from _block(value, key, indent + 2)


def _block(tree: Tree, parent: str, indent: int) -> Iterator[str]:
    if isinstance(tree, Map):
        for key, value in _ordered(tree, _known_keys(parent)):
            yield from _entry(key, value, indent)
        return
    assert isinstance(tree, Seq)
    for item in tree.items:
        line = _one_line(item, "stage" if parent == "stages" else "", _WIDTH - indent - 2)
        first, *rest = [line] if line else _block(item, "", indent + 2)
        yield f"{' ' * indent}- {first.lstrip(' ')}"
        yield from rest


def _one_line(tree: Tree, parent: str, room: int) -> str | None:
    """None for what reads better as a block."""
    if not isinstance(tree, Map | Seq):
        return _scalar(plain(tree), _SAFE_IN_BLOCK)
    parts = list(tree.entries.values() if isinstance(tree, Map) else tree.items)
    if parts and (parent in ("nodes", "stage") or any(isinstance(part, Map) for part in parts)):
        return None
    line = _flow(tree, parent)
    is_row = isinstance(tree, Seq) and not any(isinstance(part, Seq) for part in parts)
    return line if len(line) <= room or is_row or not parts else None


def _flow(tree: Tree, parent: str = "") -> str:
    match tree:
        case Seq(items):
            return f"[{', '.join(map(_flow, items))}]"
        case Map():
            entries = _ordered(tree, _known_keys(parent))
            pairs = (f"{_text(key, _SAFE_IN_FLOW)}: {_flow(value, key)}" for key, value in entries)
            return f"{{{', '.join(pairs)}}}"
    return _scalar(plain(tree), _SAFE_IN_FLOW)


def _scalar(value: object, safe: re.Pattern[str]) -> str:
    if isinstance(value, str):
        return _text(value, safe)
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value).replace("inf", ".inf").replace("nan", ".nan")
    written = json.dumps(value)
    return written.replace("e", ".0e") if type(value) is float and "." not in written else written


def _text(text: str, safe: re.Pattern[str]) -> str:
    text = text.replace("$", "$$")
    if safe.fullmatch(text) and not _NOT_TEXT.fullmatch(text):
        return text
    quoted = json.dumps(text, ensure_ascii=False)
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in quoted)
