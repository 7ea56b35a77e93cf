"""How quickly `tfpipe validate` answers: `python benchmarks/validate.py [--rounds N] [PART...]`.

Exits with 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from measure import Command, Measurement, interleaved, print_table

from tfpipe.spec.yaml import limits

ROOT = Path(__file__).resolve().parent.parent
START_SECONDS = 0.5
GROWTH = 15  # the most that ten times the nodes may cost
REFUSAL_SECONDS, REFUSAL_MEGABYTES = 2, 200

Verdicts = Iterator[tuple[str, bool]]


def validate(spec: Path) -> Command:
    return [Path(sys.executable).with_name("tfpipe"), "validate", spec]


def written(folder: Path, specs: dict[str, str]) -> dict[str, Command]:
    paths = {name: folder / f"{index}.yaml" for index, name in enumerate(specs)}
    for name, path in paths.items():
        path.write_text(f"version: 1\n{specs[name]}\n", encoding="utf-8")
    return {name: validate(path) for name, path in paths.items()}


def errors(result: Measurement) -> int:
    return result.output.count(": error: ")


def start(folder: Path, rounds: int) -> Verdicts:
    commands = {
        "python -c pass": [sys.executable, "-c", "pass"],
        "digits.yaml": validate(ROOT / "pipelines/digits.yaml"),
        "eight mistakes": validate(ROOT / "tests/cli/mistakes/eight.yaml"),
        "import tensorflow": [sys.executable, "-c", "import tensorflow"],
    }
    results = interleaved(commands, rounds)
    print_table("Start to answer", results, "import tensorflow")
    valid, faulty = results["digits.yaml"], results["eight mistakes"]
    if results["import tensorflow"].status:
        raise RuntimeError(results["import tensorflow"].output)
    yield f"eight mistakes give {errors(faulty)} errors", errors(faulty) == 8 and not valid.status
    yield f"both take under {START_SECONDS} s", max(valid.seconds, faulty.seconds) < START_SECONDS


def chain(size: int, faulty: bool) -> str:
    """Each node reads the last. If `faulty`, every tenth has one of three mistakes."""
    nodes = []
    for n in range(1, size + 1):
        valid = (f"{{type: Dense, units: 4, in: n{n - 1}}}", f"relu(n{n - 1}) * 2")
        wrong = (f"n{n - 1} + m{n}", f"n{n - 1} + n{n}", f"{{type: Dens, units: 4, in: n{n - 1}}}")
        nodes.append(f"    n{n}: {wrong[n % 3] if faulty and n % 10 == 0 else valid[n % 2]}")
    train = f"type: train, data: d, loss: n{size}, optimizer: Adam, steps: 1"
    return "\n".join(
        [
            "data: {d: {values: {n0: [[1], [2]]}}}",
            "graph:\n  inputs: {n0: {shape: [1]}}\n  nodes:",
            *nodes,
            "stages:",
            f"  - {{name: a, {train}, freeze: ['n1*', '**.bias']}}",
            f"  - {{name: b, {train}, hold: [n{size // 2}]}}",
            f"  - {{name: c, {train}, only: ['n*2'], stop_gradient: [n1]}}",
            f"  - {{type: evaluate, data: d, metrics: [n{size}]}}",
            f"  - {{type: export, outputs: [n{size}]}}",
        ]
    )


def scaling(folder: Path, rounds: int) -> Verdicts:
    for faulty, title in ((False, "A chain"), (True, "A chain with mistakes")):
        sizes = {f"{size:,} nodes": size for size in (4, 1_000, 2_000, 10_000)}
        specs = {name: chain(size, faulty) for name, size in sizes.items()}
        results = interleaved(written(folder, specs), rounds)
        print_table(title, results, "4 nodes")
        expected = {name: size // 10 if faulty else 0 for name, size in sizes.items()}
        found = {name: errors(result) for name, result in results.items()}
        crashed = any(result.status not in (0, 2) for result in results.values())
        yield "one error for each mistake, and no other", found == expected and not crashed
        idle, small, _, large = (result.seconds for result in results.values())
        growth = (large - idle) / (small - idle)
        yield f"without start-up, ten times the nodes cost {growth:.1f} times", growth < GROWTH


def past_limits(folder: Path) -> dict[str, tuple[str, str]]:
    """A spec past each limit, with words that its refusal must hold."""

    def multiplying(entry: str, use: str) -> str:
        levels = (entry.format(n) + str([use.format(n - 1)] * 9) for n in range(1, 12))
        return "\n".join(["params:", entry.format(0) + "1", *levels]).replace("'", "")

    def entry(text: str) -> str:
        return f"graph: {{inputs: {{x: {{}}}}, nodes: {{a: {{in: x, layers: [{text}]}}}}}}"

    doubling = "  b0: {layers: [ReLU]}" + "".join(
        f"\n  b{n + 1}: {{layers: [{{block: b{n}}}, {{block: b{n}}}]}}" for n in range(20)
    )
    for n in range(200):
        (folder / f"base{n}.yaml").write_text(f"extends: base{n + 1}.yaml\n", encoding="utf-8")
    return {
        "file size": ("#" * 10 * limits.MAX_BYTES, "larger than"),
        "values": (f"params: {{a: [{'1,' * 900_000}]}}", "grows past"),
        "nesting": ("params: " + "[" * 500_000 + "]" * 500_000, "nested"),
        "aliases": (multiplying("  p{0}: &p{0} ", "*p{0}"), "grows past"),
        "params": (multiplying("  p{0}: ", "$p{0}") + "\nname: $p11", "grows past"),
        "computed value": ('seed: "${9**9**9}"', "digits"),
        "formula": (f'seed: "${{{"1+" * 400_000}1}}"', "characters"),
        "expression": (f"graph: {{nodes: {{a: {'(' * 400_000}1{')' * 400_000}}}}}", "expression"),
        "repeat": (entry("{type: ReLU, repeat: 1000000000}"), "grows past"),
        "blocks": (f"blocks:\n{doubling}\n" + entry("{block: b20}"), "grows past"),
        "extends": ("extends: base0.yaml", "deep"),
    }


def refusals(folder: Path, rounds: int) -> Verdicts:
    cases = past_limits(folder)
    specs = {"a small spec": chain(4, False)} | {name: text for name, (text, _) in cases.items()}
    commands, words = written(folder, specs), {name: case[1] for name, case in cases.items()}
    results = interleaved(commands, rounds)
    print_table("Past a limit", results, "a small spec")
    for name, wanted in words.items():
        result = results[name]
        refused = result.status == 2 and wanted in result.output
        cheap = result.seconds < REFUSAL_SECONDS and result.megabytes < REFUSAL_MEGABYTES
        yield (
            f"{name}: refused in {REFUSAL_SECONDS} s and {REFUSAL_MEGABYTES} MB",
            refused and cheap,
        )


def main() -> int:
    parts = {part.__name__: part for part in (start, scaling, refusals)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    if arguments.rounds < 1 or not parts.keys() >= set(arguments.parts):
        parser.error(f"give at least one round, and parts among {', '.join(parts)}")
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.parts or parts:
            for claim, holds in parts[name](Path(folder), arguments.rounds):
                print(f"  {'ok' if holds else 'MISSED'}: {claim}")
                missed |= not holds
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
