"""`tfpipe run`: runs a spec's stages and shows them as they go."""

from __future__ import annotations

import argparse
import sys
from contextlib import closing, nullcontext, redirect_stdout

from tfpipe import engine, events
from tfpipe.cli import options
from tfpipe.cli.display import RunDisplay
from tfpipe.cli.display.profile import Profile
from tfpipe.cli.terminal import Terminal
from tfpipe.graph import load_plan


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("spec", type=options.path, metavar="SPEC", help="a YAML file")
    options.add_set(parser)
    parser.add_argument(
        "--out", type=options.path, metavar="DIR", help="the run's folder (default: runs/NAME/ID)"
    )
    parser.add_argument("--fresh", action="store_true", help="reuse nothing from earlier runs")
    parser.add_argument("--until", metavar="STAGE", help="stop after this stage")
    parser.add_argument("--profile", action="store_true", help="show where the time went")
    options.add_track(parser)
    options.add_json(parser, "the run's record")


def execute(arguments: argparse.Namespace, terminal: Terminal) -> None:
    profile = Profile()
    plan = load_plan(arguments.spec, options.overrides(arguments))
    display, tracker = RunDisplay(terminal), None
    if arguments.track:
        from tfpipe.tracking import Tracker  # multiprocessing, which other runs do without

        tracker = Tracker(lambda warning: display(events.Noted(warning)))

    def listener(event: events.Event) -> None:
        profile(event)
        display(event)
        if tracker:
            tracker.log(plan, event, options.set_texts(arguments))

    timing = events.times_nodes.set(arguments.profile)
    try:
        # What a library or a plugin prints is not a result.
        with redirect_stdout(sys.stderr), closing(display), tracker or nullcontext():
            engine.execute(
                plan,
                out=arguments.out,
                fresh=arguments.fresh,
                until=arguments.until,
                listener=listener,
            )
    finally:  # a run that was stopped for being slow needs its profile most
        events.times_nodes.reset(timing)
        if arguments.profile:
            terminal.messages.print(profile.lines(symbols=terminal.messages.shows_symbols))
