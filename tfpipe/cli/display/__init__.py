"""What a person sees of a run."""

from tfpipe.cli.display.listener import RunDisplay, note_printer

__all__ = ["RunDisplay", "note_printer"]
