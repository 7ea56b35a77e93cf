"""Finds Python modules and follows their imports, by reading them and never by running them."""

from __future__ import annotations

import ast
import importlib.util
import sysconfig
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

LARGEST_MODULE = 2**21
_FRAMEWORKS = ("keras", "tensorflow", "tf_keras")
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
_TFPIPE = Path(__file__).resolve().parents[2]

Definition = ast.ClassDef | ast.FunctionDef


def find_module(name: str, beside: Path) -> Path | None:
    """The source of a dotted module: in this folder, or else among the installed ones."""
    top, *rest = name.split(".")
    if found := _source([beside], [top, *rest]):
        return found
    with suppress(ImportError, ValueError):
        # For a top-level name this asks the finders only. For a dotted one it would import.
        if top.isidentifier() and (spec := importlib.util.find_spec(top)):
            if spec.submodule_search_locations:
                return _source(list(map(Path, spec.submodule_search_locations)), rest)
            if not rest and spec.origin and spec.origin.endswith(".py"):
                return Path(spec.origin)
    return None


def _source(folders: Sequence[Path], segments: Sequence[str]) -> Path | None:
    stems = [folder.joinpath(*segments) for folder in folders]
    files = [stem / "__init__.py" for stem in stems]
    files += [stem.with_name(f"{stem.name}.py") for stem in stems if segments]
    return next((file for file in files if file.is_file()), None)


def import_root(file: Path) -> Path:
    """The folder from which the file is imported: the one above its outermost package."""
    return next(folder for folder in file.parents if not (folder / "__init__.py").is_file())


def is_users_own(file: Path) -> bool:
    """Whether the file is part of neither Python, tfpipe nor an installed library."""
    homes = (_TFPIPE, Path(sysconfig.get_path("stdlib")).resolve())
    file = file.resolve()
    return _LIBRARY_FOLDERS.isdisjoint(file.parts) and not any(map(file.is_relative_to, homes))


@dataclass(frozen=True)
class Module:
    path: Path
    roots: tuple[Path, ...] = ()  # the folders that its importers have put on `sys.path`

    @cached_property
    def search_path(self) -> tuple[Path, ...]:
        return tuple(dict.fromkeys([*self.roots, import_root(self.path), *self._added_folders()]))

    @cached_property
    def tree(self) -> ast.Module:
        """Raises `SyntaxError`, `ValueError` or `OSError`."""
        if self.path.stat().st_size > LARGEST_MODULE:
            raise ValueError(f"it is larger than {LARGEST_MODULE >> 20} MB")
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(self.path.read_bytes(), self.path.name)

    @cached_property
    def definitions(self) -> dict[str, Definition]:
        return {node.name: node for node in self.tree.body if isinstance(node, Definition)}

    @cached_property
    def imports(self) -> dict[str, str]:
        """What each imported name stands for. A relative import keeps its leading dots."""
        return dict(self._imports())

    @cached_property
    def public(self) -> list[str]:
        """The names in `__all__`; without it, what the module defines with no leading `_`."""
        for node in self.tree.body:
            match node:
                case ast.Assign(
                    targets=[ast.Name(id="__all__")], value=ast.List(names) | ast.Tuple(names)
                ):
                    return [str(name.value) for name in names if isinstance(name, ast.Constant)]
        return [name for name in self.definitions if not name.startswith("_")]

    def spelled_out(self, dotted: str) -> str:
        head, dot, rest = dotted.partition(".")
        return self.imports.get(head, head) + dot + rest

    def lookup(self, dotted: str, depth: int = 10) -> tuple[Module, Definition] | None:
        """Where a name is defined, unless that is in Keras or cannot be told."""
        if dotted in self.definitions:
            return self, self.definitions[dotted]
        full = self.spelled_out(dotted)
        name = full.rpartition(".")[2]
        if depth and not full.startswith(_FRAMEWORKS) and (home := self._find(full[: -len(name)])):
            with suppress(SyntaxError, ValueError, OSError):
                return Module(home, self.search_path).lookup(name, depth - 1)
        return None

    def neighbours(self) -> Iterator[Path]:
        """The files that it imports from its own folder or package, or from the user's others."""
        for full in [*(full for _, full in self._imports()), *self._imported_by_call()]:
            for name in self._starred(full) if full.endswith("*") else [full]:
                yield from self._files_behind(name)

    def _files_behind(self, full: str) -> Iterator[Path]:
        for prefix in (full[:end] for end, char in enumerate(f"{full}.") if char == "." and end):
            if prefix.startswith("."):
                yield from filter(None, [self._find(prefix)])
            elif near := [f for r in self.search_path if (f := _source([r], prefix.split(".")))]:
                yield from near
            elif (found := self._find(prefix)) and is_users_own(found):
                yield found.resolve()
        name = full.lstrip(".")
        if name != full and "." not in name and not self._find(full):  # `from . import CONSTANT`
            yield from filter(None, [self._find(full.removesuffix(name))])

    def _starred(self, full: str) -> list[str]:
        """`from package import *` also imports the submodules in its `__all__`."""
        home = full.removesuffix("*")
        with suppress(SyntaxError, ValueError, OSError):
            if (found := self._find(home)) and found.stem == "__init__" and is_users_own(found):
                return [full, *(home + name for name in Module(found).public)]
        return [full]

    def _imported_by_call(self) -> Iterator[str]:
        for node in ast.walk(self.tree):
            match node:
                case ast.Call(
                    func=ast.Name("import_module" | "__import__")
                    | ast.Attribute(attr="import_module"),
                    args=[ast.Constant(str(name)), *_],
                ):
                    yield name

    def _added_folders(self) -> Iterator[Path]:
        """If it uses `sys.path`: the folder above its own, and those that it names near either."""
        nodes = list(ast.walk(self.tree))
        if not any(isinstance(n, ast.Attribute) and ast.unparse(n) == "sys.path" for n in nodes):
            return
        texts = [n.value for n in nodes if isinstance(n, ast.Constant) and type(n.value) is str]
        for base in self.path.parents[:2]:
            for text in ["", *texts]:
                with suppress(OSError):  # a text too long for a name
                    if (base / text).is_dir():
                        yield (base / text).resolve()

    def _imports(self) -> Iterator[tuple[str, str]]:
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Import):
                yield from ((alias.asname or alias.name, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                home = "." * node.level + (f"{node.module}." if node.module else "")
                yield from ((alias.asname or alias.name, home + alias.name) for alias in node.names)

    def _find(self, module: str) -> Path | None:
        name = module.strip(".")
        if level := len(module) - len(module.lstrip(".")):
            return _source(self.path.parents[level - 1 : level], name.split(".") if name else [])
        if not name:
            return None
        near = (_source([root], name.split(".")) for root in self.search_path)
        return next(filter(None, near), None) or find_module(name, import_root(self.path))
