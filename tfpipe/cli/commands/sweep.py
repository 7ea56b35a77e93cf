"""`tfpipe sweep`: runs a spec over a grid or a search, and ranks the results."""

from __future__ import annotations

import argparse
import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfpipe import events
from tfpipe.cli import options
from tfpipe.cli.display.sweep import SweepProgress, ranking_lines, trial_label
from tfpipe.cli.display.tables import metric_text, value_text
from tfpipe.cli.terminal import Span, Terminal
from tfpipe.engine.sweep.best import best_spec, check_target
from tfpipe.engine.sweep.cutoffs import Cutoffs
from tfpipe.engine.sweep.grid import Trial, read_axis
from tfpipe.engine.sweep.ranking import SEED, goal_of, summary, winner
from tfpipe.engine.sweep.schedule import Schedule
from tfpipe.engine.sweep.search import Limits, Search, Space
from tfpipe.engine.sweep.space import read_dimension
from tfpipe.engine.sweep.worker import Ended
from tfpipe.errors import RunError, TfpipeError, input_error, run_error, system_error
from tfpipe.extras import require_extra
from tfpipe.spec import Override, SpecSnapshot
from tfpipe.tracking import Tracker
from tfpipe.wording import counted, duration


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("spec", type=options.path, metavar="SPEC", help="a YAML file")
    parser.add_argument(
        "--over",
        action="append",
        default=[],
        metavar="PATH=A,B",
        help="the values to try, as in seed.value=0,1,2; repeatable",
    )
    parser.add_argument(
        "--search",
        action="append",
        default=[],
        metavar="PATH=RANGE",
        help="where to search: log(A,B), uniform(A,B), int(A,B) or choice(A,B,...); repeatable",
    )
    parser.add_argument("--trials", type=int, metavar="N", help="how many settings to search")
    parser.add_argument("--minutes", type=float, metavar="M", help="draw no setting after this")
    parser.add_argument(
        "--stop-hopeless", action="store_true", help="end trials whose validation is far behind"
    )
    parser.add_argument(
        "--best", type=options.path, metavar="FILE", help="write the winner as a spec"
    )
    options.add_set(parser)
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="trials at once")
    parser.add_argument("--until", metavar="STAGE", help="stop each trial after this stage")
    parser.add_argument("--fresh", action="store_true", help="reuse nothing from before the sweep")
    parser.add_argument(
        "--metric",
        metavar="STAGE.METRIC",
        help="what to rank by (default: a metric of the last evaluate stage)",
    )
    parser.add_argument(
        "--mode", choices=("min", "max"), help="which is better (default: told by the metric)"
    )
    options.add_track(parser)
    options.add_json(parser, "the trials and their ranking")


def execute(arguments: argparse.Namespace, terminal: Terminal) -> None:
    _check_flags(arguments)
    fixed, axes = options.overrides(arguments), [read_axis(text) for text in arguments.over]
    dimensions = [read_dimension(text) for text in arguments.search]
    space = Space(SpecSnapshot.of(arguments.spec), fixed, dimensions, axes, arguments.until)
    known = space.probes() if dimensions else space.trials([])
    goal = goal_of(known, arguments.metric, arguments.mode)
    if not goal and (dimensions or arguments.stop_hopeless or arguments.best):
        message = "no stage measures anything, so no trial is better than another"
        raise input_error(None, message, "Add a train or evaluate stage, or a later `--until`.")
    if arguments.best:
        check_target(arguments.best, arguments.spec)
    cutoffs = Cutoffs(known, goal) if goal and arguments.stop_hopeless else None
    progress = SweepProgress(known, _heading(arguments, known, axes), terminal)
    trials = [] if dimensions else known  # a search adds its own
    tracker = Tracker(progress.note, sweep=True) if arguments.track else None

    def listener(trial: Trial, event: events.Event | Ended) -> None:
        progress(trial, event)
        if tracker and isinstance(event, Ended):
            tracker.end(trial.folder, failed=bool(event.errors))
        elif tracker:
            values = {path: value_text(value) for path, value in trial.values.items()}
            values = options.set_texts(arguments) | values
            tracker.log(trial.plan, event, values, trial.folder, trial_label(trial))

    schedule = Schedule(trials, arguments.jobs, arguments.fresh, listener, cutoffs)
    with tracker or nullcontext():
        if goal and dimensions:
            limits = Limits(arguments.trials, arguments.minutes)
            outcomes = Search(space, known, goal, limits, schedule, progress.note).run()
        else:
            outcomes = schedule.run()
    document = summary(trials, outcomes, goal)
    terminal.messages.print([[]])
    terminal.results.print(ranking_lines(document))
    errors = [
        replace(error, message=f"with {trial_label(trial)}: {error.message}")
        for trial, outcome in zip(trials, outcomes, strict=True)
        for error in outcome.errors
    ]
    document["best"] = None
    if arguments.best:
        try:
            _save_best(arguments.best, space, trials, document)
            document["best"] = str(arguments.best.resolve())
            terminal.messages.print([[Span(f"wrote {arguments.best}")]])
        except TfpipeError as error:
            errors += error.diagnostics
    terminal.answer(document)
    if errors:
        raise RunError(*errors)


def _check_flags(arguments: argparse.Namespace) -> None:
    for flag in ("jobs", "trials"):
        if (count := getattr(arguments, flag)) is not None and count < 1:
            raise input_error(None, f"--{flag} is {count}", "Give 1 or more.")
    if arguments.minutes is not None and not 0 < arguments.minutes < math.inf:
        raise input_error(None, f"--minutes is {arguments.minutes:g}", "Give a number above 0.")
    if not (arguments.over or arguments.search):
        hint = "Add `--over PATH=A,B` or `--search 'PATH=log(A,B)'`."
        raise input_error(None, "there is nothing to sweep", hint)
    has_limit = arguments.trials or arguments.minutes
    if arguments.search and not has_limit:
        raise input_error(None, "--search has no end", "Add `--trials N`, `--minutes M` or both.")
    if has_limit and not arguments.search:
        hint = "A grid tries every combination. Leave them out, or add `--search`."
        raise input_error(None, "--trials and --minutes limit only a search", hint)
    if arguments.search:
        require_extra("search", "--search", None)


def _heading(
    arguments: argparse.Namespace, known: Sequence[Trial], axes: Sequence[Sequence[Override]]
) -> str:
    if not arguments.search:
        return counted(len(known), "trial")
    limits = [counted(arguments.trials, "setting")] if arguments.trials else []
    limits += [duration(arguments.minutes * 60)] if arguments.minutes else []
    each = f", {counted(math.prod(map(len, axes)), 'trial')} a setting" if axes else ""
    return f"searching for {' or '.join(limits)}{each}"


def _save_best(
    file: Path, space: Space, trials: Sequence[Trial], document: Mapping[str, Any]
) -> None:
    if not (row := winner(document)):
        raise run_error(None, f"no setting succeeded with a score, so {file} is not written")
    trial, count = trials[row["trials"][0]], len(row["trials"])
    # The winner over several seeds is a setting, and none of its seeds.
    overrides = [each for each in trial.overrides if count == 1 or each.path != SEED]
    mean = f" over {count} seeds" if count > 1 else ""
    among = counted(len(document["ranking"]), "setting")
    comment = f"{document['metric']} was {metric_text(row['mean'])}{mean}, the best of {among}."
    check_target(file, trial.plan.loaded.path)  # it may have been made meanwhile
    try:
        text = best_spec(space.spec, overrides, file.parent, comment)
    except OSError as error:
        raise system_error(error) from error
    options.save(file, text, "--best")
