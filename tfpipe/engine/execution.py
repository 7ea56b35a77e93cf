"""One run: takes each stage from an earlier run or computes it, and keeps the record."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from tfpipe import events
from tfpipe.engine.data_facts import build_facts, stage_facts
from tfpipe.engine.inputs import HashedInputs, changed_while_read
from tfpipe.engine.prepare import built, with_local_replicas
from tfpipe.engine.workers import start_stage
from tfpipe.errors import Diagnostic, input_error, run_error
from tfpipe.files import sha256_of
from tfpipe.graph import Plan
from tfpipe.graph.stages import StagePlan
from tfpipe.runs.cache.digest import ID_LENGTH, digest
from tfpipe.runs.cache.lookup import Finished, StageCache
from tfpipe.runs.cache.stage_keys import CAUSES, Key
from tfpipe.runs.checkpoints import Checkpoints, latest_step
from tfpipe.runs.folder import BUILD, RECORD, RUNS, WEIGHTS, RunFolder, read_json
from tfpipe.runs.ownership import adopt, check_free
from tfpipe.runs.provenance import provenance
from tfpipe.runs.record import RESULTS_REVISION, RunRecord, StageRecord, StageStatus, revision_of
from tfpipe.runs.tensorboard import TensorBoardLog, is_logged
from tfpipe.spec.types import Stage

if TYPE_CHECKING:
    from tfpipe.backend.distribute.strategy import WorkerGroup
    from tfpipe.stages import Outcome, Pipeline

_MAX_READ_ATTEMPTS = 3


class Execution:
    def __init__(
        self,
        plan: Plan,
        listener: events.Listener,
        *,
        out: Path | None = None,
        fresh: bool = False,
        group: WorkerGroup | None = None,
    ) -> None:
        how = plan.spec.runtime.distribute
        if how and how.value == "multi_worker" and not group:
            hint = "Use `tfpipe run` on every worker, or set `runtime.distribute` to `none`."
            raise input_error(how.at, "this command cannot run on several workers", hint)
        self.plan = plan = with_local_replicas(plan)
        self._out, self._fresh, self._group = out, fresh, group
        self._listeners: list[events.Listener] = [listener]
        self._open = ExitStack()
        self._pipeline: Pipeline | None = None
        self._weights = ""  # the hash of the weights that the next stage starts from
        self._weights_file = Path()
        self._loaded = ""  # the hash of the weights in the variables
        self._identify(HashedInputs.of(plan))
        self.stage_cache = StageCache(
            [] if fresh else [out] if out else self.folder.family(), self._note
        )

    def _identify(self, inputs: HashedInputs) -> None:
        """The folder and the record follow from the hashes of the inputs."""
        spec, keys = self.plan.spec, inputs.keys
        self.inputs, self.keys = inputs, keys
        self.folder = RunFolder(self._out or RUNS / spec.name / inputs.run_id, self._note)
        self.record = RunRecord(
            spec.name,
            {
                "id": inputs.run_id,
                "seed": {**vars(spec.seed), "threads": keys.threads},
                **provenance(self.plan, keys.fingerprints, keys.hashes),
            },
            {
                stage.name: StageRecord(stage.name, stage.type, "skipped")
                for stage in spec.all_stages
            },
        )
        earlier = {} if self._fresh else read_json(self.folder.path / RECORD)
        self._is_upgrade = bool(earlier) and revision_of(earlier) != RESULTS_REVISION

    def emit(self, event: events.Event) -> None:
        for listener in self._listeners:
            listener(event)

    def _note(self, diagnostic: Diagnostic) -> None:
        self.emit(events.Noted(diagnostic))

    @property
    def pipeline(self) -> Pipeline:
        if self._pipeline is None:  # a stage that was to be reused has gone meanwhile
            self._pipeline = self._open.enter_context(built(self.plan, self.emit))
            self.inputs.check_unchanged()
        return self._pipeline

    def check(self, stages: Sequence[StagePlan[Stage]]) -> bool:
        """Refuses a folder in which the run would do harm. Returns whether there is work to do."""
        found = self._reusable(stages)
        has_work = len(found) <= len(stages)
        staying = {each.folder.name for each in found if each.folder.parent == self.folder.path}
        check_free(
            self.folder.path,
            self._spec_text,
            [bound.stage for bound in stages],
            self.inputs.files,
            staying - {BUILD} if has_work else staying,
        )
        self.folder.check_unlocked()
        return has_work

    @property
    def _spec_text(self) -> str:
        return self.plan.loaded.resolved(self.folder.path)

    def _prepare(self, stages: Sequence[StagePlan[Stage]]) -> bool:
        """Builds the graph if there is work, to find every mistake before the folder is touched.

        All inputs are read by then. If data was saved since it was hashed, both are done again.
        """
        for _ in range(_MAX_READ_ATTEMPTS):
            if not self.check(stages):
                return False
            self._pipeline = self._open.enter_context(built(self.plan, self.emit))
            if not (changed := self.inputs.changed()):
                return True
            anew = HashedInputs.of(self.plan, self.inputs)
            if self._group or anew.besides_data() != self.inputs.besides_data():
                break
            self._open.close()
            self._pipeline = None
            self._identify(anew)
        raise changed_while_read(changed)

    def run(self, stages: Sequence[StagePlan[Stage]]) -> None:
        names = tuple(bound.stage.name for bound in stages)
        with self._open:
            has_work = self._prepare(stages)
            self._open.enter_context(self.folder.claimed())
            with self._writing():
                adopt(self.folder.path)
            if has_work or not is_logged(self.folder.path, self.inputs.run_id, names):
                self._listeners.insert(0, TensorBoardLog(self.plan))
            try:
                self.emit(events.RunStarted(self.record.name, self.folder.path, names))
                self._run_stages(stages, has_work)
                self.record.status = "succeeded"
            except KeyboardInterrupt:
                self.record.status = "interrupted"
                raise
            except BaseException as error:
                self.record.fail(error)
                raise
            finally:
                self._finish()

    def _run_stages(self, stages: Sequence[StagePlan[Stage]], has_work: bool) -> None:
        with self._writing():
            self.folder.write_record(self.record.to_json())
            self.folder.write_spec(self._spec_text)
            self._build(anew=has_work)
            for bound in stages:
                self._stage(bound)
                self.folder.write_record(self.record.to_json())
            self._keep_on_record(self.plan.stages[len(stages) :])

    def _keep_on_record(self, later: Sequence[StagePlan[Stage]]) -> None:
        """The stages after `--until` that this folder has finished still belong to its run."""
        own = StageCache(
            [run for run in self.stage_cache.runs if run == self.folder.path], self._note
        )
        for bound, found in self._finished(own, later, self._weights):
            self.record.stages[bound.stage.name] = _as_reused(found, seconds=0.0)

    def _reusable(self, stages: Sequence[StagePlan[Stage]]) -> list[Finished]:
        """The build, and the stages up to the first that has to run."""
        if not (build := self.stage_cache.find(BUILD, self.keys.build())):
            return []
        finished = self._finished(self.stage_cache, stages, _weights_after(build))
        return [build, *(found for _, found in finished)]

    def _finished(
        self, stage_cache: StageCache, stages: Sequence[StagePlan[Stage]], weights: str
    ) -> Iterator[tuple[StagePlan[Stage], Finished]]:
        """From these weights on, and up to the first stage that the stage cache lacks."""
        for bound in stages:
            if not (found := stage_cache.find(bound.stage.name, self.keys.stage(bound, weights))):
                return
            yield bound, found
            weights = _weights_after(found)

    def _finish(self) -> None:
        try:
            with self._writing():
                self.folder.write_record(self.record.to_json())
        finally:
            self.emit(events.RunFinished(self.folder.path, self.record.to_json()))

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise run_error(
                None,
                f"the run folder {self.folder.path} cannot be written: {error.strerror or error}",
                "Make room and run it again: the finished stages and the last checkpoint are kept.",
            ) from error

    def _build(self, anew: bool) -> None:
        key = self.keys.build()
        if anew or not self._reuse(BUILD, key):
            with self.folder.draft(BUILD) as draft:
                self.pipeline.save_graph(draft)
                record = {"weights_sha256": self._save_weights(draft)}
                facts = build_facts(self.pipeline.context.plan, self.pipeline.context.data)
                self.folder.publish(draft, {"key": key, "record": record, "data": facts})
            self._set_current_weights(BUILD, self._loaded)

    def _save_weights(self, draft: Path) -> str:
        self.pipeline.save_weights(draft)
        self._loaded = sha256_of(draft / WEIGHTS)
        return self._loaded

    def _set_current_weights(self, stage: str, weights: str) -> None:
        self._weights, self._weights_file = weights, self.folder.path / stage / WEIGHTS

    def _reuse(self, stage: str, key: Key) -> Finished | None:
        """Copies a finished stage into this run, if the stage cache has one."""
        if not (found := self.stage_cache.find(stage, key)):
            return None
        if found.folder != self.folder.path / stage:
            with self.folder.draft(stage) as draft:
                if not found.copy_to(draft):
                    return None
                self.folder.publish(draft, found.manifest)
        if WEIGHTS in found.files:
            self._set_current_weights(stage, found.files[WEIGHTS])
        return found

    def _stage(self, bound: StagePlan[Stage]) -> None:
        stage, key = bound.stage, self.keys.stage(bound, self._weights)
        label = digest(key)[:ID_LENGTH]
        checkpoints = Checkpoints(
            self.folder.path, stage.name, label, self.stage_cache.runs, self._note
        )
        began = time.perf_counter()
        if found := self._reuse(stage.name, key):
            self._reused(stage, found, time.perf_counter() - began)
        else:
            self._compute(stage, key, checkpoints)
        checkpoints.clear()

    def _reused(self, stage: Stage, found: Finished, seconds: float) -> None:
        record = self.record.stages[stage.name] = _as_reused(found, seconds)
        self._started(stage, found.manifest.get("description", {}).get("rows"))
        entries = sorted({name.partition("/")[0] for name in found.files})
        files = tuple(self.folder.path / stage.name / entry for entry in entries)
        self.emit(
            events.StageFinished(record.to_json(), tuple(found.manifest.get("proofs", ())), files)
        )

    def _started(self, stage: Stage, rows: int | None, reason: str = "") -> None:
        data = str(stage.data) if stage.data else None
        self.emit(events.StageStarted(stage.name, stage.type, data, rows, reason))

    def _compute(self, stage: Stage, key: Key, checkpoints: Checkpoints) -> None:
        """Whatever happens, the record and the listeners learn how far the stage got."""
        reason = self.stage_cache.why_not(stage.name, key)
        if not reason and self._is_upgrade and latest_step(self.folder.path, stage.name):
            reason = CAUSES["revision"]
        self._started(stage, self.pipeline.stages[stage.name].description["rows"], reason)
        began = time.perf_counter()
        record = StageRecord(stage.name, stage.type, "failed")
        proofs: tuple[str, ...] = ()
        files: tuple[Path, ...] = ()
        try:
            with self.folder.draft(stage.name) as draft:
                outcome = self._outcome(stage, key, checkpoints, draft)
                record = replace(record, metrics=outcome.metrics, details=outcome.details)
                proofs = outcome.proofs
                if outcome.keep or not outcome.failure:
                    record, files = self._publish(stage, key, outcome, record, draft)
            if outcome.failure:
                raise outcome.failure
        finally:
            details = {**record.details, **({"ran_because": reason} if reason else {})}
            record = replace(record, seconds=time.perf_counter() - began, details=details)
            self.record.stages[stage.name] = record
            self.emit(events.StageFinished(record.to_json(), proofs, files))

    def _outcome(self, stage: Stage, key: Key, checkpoints: Checkpoints, draft: Path) -> Outcome:
        if self._loaded != self._weights:
            self.pipeline.load_weights(self._weights_file)
            if sha256_of(self._weights_file) != self._weights:
                raise changed_while_read([self._weights_file])
            self._loaded = self._weights
        if self._group and stage.type == "train":
            checkpoints = start_stage(self._group, key, self._weights_file, checkpoints)
        return self.pipeline.run(stage, draft, checkpoints)

    def _publish(
        self, stage: Stage, key: Key, outcome: Outcome, record: StageRecord, draft: Path
    ) -> tuple[StageRecord, tuple[Path, ...]]:
        weights = self._save_weights(draft) if stage.changes_weights else self._weights
        status: StageStatus = "failed" if outcome.failure else "ran"
        record = replace(record, weights_sha256=weights, status=status)
        context = self.pipeline.context
        bound = next(each for each in context.plan.stages if each.stage.name == stage.name)
        manifest = {
            "record": record.to_json(),
            "proofs": outcome.proofs,
            "description": self.pipeline.stages[stage.name].description,
            "data": stage_facts(bound, context.plan, context.data),
            "key": None if outcome.failure else key,  # without one, it is never reused
        }
        files = self.folder.publish(draft, manifest)
        if stage.changes_weights:
            self._set_current_weights(stage.name, weights)
        return record, files


def _as_reused(found: Finished, seconds: float) -> StageRecord:
    earlier = StageRecord.from_json(found.manifest["record"])
    return replace(earlier, status="reused", seconds=seconds)


def _weights_after(found: Finished) -> str:
    return found.manifest["record"].get("weights_sha256", "")
