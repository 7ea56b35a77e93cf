"""What a plan reads, as it was when it was hashed."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from tfpipe.backend.runtime.startup import threads_of
from tfpipe.data.fingerprint import fingerprints
from tfpipe.engine.python_sources import call_sources
from tfpipe.errors import InputError, input_error, listing
from tfpipe.graph import Plan
from tfpipe.runs.cache.digest import run_id
from tfpipe.runs.cache.input_hashes import InputHashes
from tfpipe.runs.cache.stage_keys import StageKeys
from tfpipe.runs.provenance import input_hashes
from tfpipe.wording import shown_path


@dataclass(frozen=True)
class HashedInputs:
    run_id: str
    keys: StageKeys

    @classmethod
    def of(cls, plan: Plan, earlier: HashedInputs | None = None) -> HashedInputs:
        call_sources(plan, for_hashing=True)
        hashes = InputHashes(earlier.keys.hashes if earlier else None)
        threads, contents = threads_of(plan.spec.seed), fingerprints(plan, hashes)
        return cls(
            run_id(plan, threads, contents, hashes), StageKeys(plan, threads, contents, hashes)
        )

    @property
    def files(self) -> list[Path]:
        """Data, images, models and plugins."""
        return self.keys.hashes.files

    def besides_data(self) -> object:
        """The hashes of plugins and models, on which the plan itself may depend."""
        return input_hashes(self.keys.plan, {}, self.keys.hashes)

    def changed(self) -> list[Path]:
        """Call it after reading: if none has changed, the hashes are of what was read."""
        return HashedInputs.of(self.keys.plan, self).keys.hashes.changed_since(self.keys.hashes)

    def check_unchanged(self) -> None:
        if changed := self.changed():
            raise changed_while_read(changed)


def changed_while_read(files: list[Path]) -> InputError:
    message = f"{listing(map(shown_path, files), 3)} changed while the run was reading its inputs"
    return input_error(None, message, "Run it again once nothing is writing there.")
