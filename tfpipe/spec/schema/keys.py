"""Finds a mapping's unknown, misspelt, missing and conflicting keys."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from tfpipe.errors import Position, Problems, listing, nearest
from tfpipe.spec.yaml.tree import Broken, Map, Tree

# Other tools' words for our keys, too far from them to pass for misspellings.
_SYNONYMS = {"input": "in", "inputs": "in", "lr": "learning_rate", "default": "value"}


@dataclass(frozen=True)
class Keys:
    """The keys that one kind of mapping takes."""

    owner: str  # what messages call the mapping
    known: Collection[str]
    needed: Sequence[Sequence[str]] = ()  # at least one of each
    exclusive: Sequence[str] = ()  # at most one
    closed: bool = True  # False: other keys are someone else's to check
    noun: str = "key"
    hints: Mapping[str, str] = field(default_factory=dict)  # for a key that is missing
    advice: Callable[[str], str] = lambda key: ""  # for a key that belongs elsewhere
    fits: Callable[[str, Tree], bool] = lambda key, value: True

    def repair(self, tree: Map, at: Position, problems: Problems) -> Map:
        """The mapping with misspelt keys corrected, and unknown or missing ones `Broken`."""
        entries, key_at = dict(tree.entries), dict(tree.key_at)
        for key in self._unknown_keys(tree):
            meant, value = self._meant(key, entries), entries[key]
            if not (meant or self.closed):
                continue
            problems.error(key_at[key], *self._unknown(key, meant))
            if meant and meant not in entries:
                # A value that does not fit suggests a wrong guess, which is no second mistake.
                entries[meant] = value if self.fits(meant, value) else Broken(value.at)
                key_at[meant] = key_at.pop(key)
                del entries[key]
            else:
                entries[key] = Broken(value.at)

        for options in self._unmet(entries):
            hint = self.hints.get(options[0], "") if len(options) == 1 else "Add one of them."
            problems.error(at, f"{self.owner} needs {either([f'`{k}`' for k in options])}", hint)
            entries[options[0]], key_at[options[0]] = Broken(at), at

        conflicting = [key for key in entries if key in self.exclusive]
        for key in conflicting[1:]:
            message = f"{self.owner} takes `{conflicting[0]}` or `{key}`, not both"
            first, hint = key_at[conflicting[0]], "Remove one of them."
            if first.source is not key_at[key].source:
                hint = f"`{conflicting[0]}` comes from {first}. Set it to null to delete it."
            problems.error(key_at[key], message, hint)
            entries[key] = Broken(entries[key].at)
        return Map(entries, key_at, tree.at)

    def _unknown_keys(self, tree: Map) -> list[str]:
        if not self.closed and not self._unmet(tree.entries):
            return []
        return sorted(key for key in tree.entries if key not in self.known)

    def _unmet(self, present: Collection[str]) -> list[Sequence[str]]:
        return [options for options in self.needed if not any(k in present for k in options)]

    def _meant(self, key: str, present: Collection[str]) -> str | None:
        if self.advice(key):
            return None
        wanted = [k for options in self._unmet(present) for k in options]
        candidates = self.known if self.closed else wanted
        if _SYNONYMS.get(key) in candidates:
            return _SYNONYMS[key]
        return next(iter(nearest(key, candidates)), None)

    def _unknown(self, key: str, meant: str | None) -> tuple[str, str]:
        message = f"{self.owner} has no {self.noun} {key!r}"
        if meant:
            return message, f"Did you mean {meant!r}?"
        if advice := self.advice(key):
            return message, advice
        return message, f"Its {self.noun}s are {listing(self.known, 16)}." if self.known else ""


def either(words: Sequence[str]) -> str:
    """`a, b or c`."""
    return " or ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
