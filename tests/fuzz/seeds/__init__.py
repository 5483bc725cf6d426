"""For each fuzz target, the sources that it is about and the inputs that it starts from."""

from . import files, parsers, scripts
from .faults import FAULTS

TARGETS = parsers.TARGETS | files.TARGETS | scripts.TARGETS

__all__ = ["FAULTS", "TARGETS"]
