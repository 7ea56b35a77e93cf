"""Logs runs to MLflow."""

from tfpipe.tracking.tracker import Tracker

__all__ = ["Tracker"]
