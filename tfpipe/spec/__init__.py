"""From a YAML file to a typed spec in which every value knows where it was written."""

from tfpipe.spec.loading import LoadedSpec, load
from tfpipe.spec.templates.overrides import Override
from tfpipe.spec.templates.snapshot import SpecSnapshot

__all__ = ["LoadedSpec", "Override", "SpecSnapshot", "load"]
