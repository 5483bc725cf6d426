"""Lets the program's files shadow standard modules, while the runtime keeps the real ones."""

from __future__ import annotations

import os
import sys
from types import ModuleType

WORKSPACE = "/workspace"


def unload_if_shadowed(startup_modules: frozenset[str]) -> None:
    """Forgets what the runtime imported, if the program would have got something else."""
    if _shadowed_modules().keys() - startup_modules:
        # All of it, since one module may hold on to another that is shadowed.
        for name in sys.modules.keys() - startup_modules:
            del sys.modules[name]


def import_standard(name: str) -> None:
    """Puts a standard module in sys.modules, with standard modules for its dependencies."""
    if name in sys.modules:
        return
    path, shadows = sys.path, _shadowed_modules()
    for shadow, module in shadows.items():
        if str(getattr(module, "__file__", "")).startswith(WORKSPACE):
            del sys.modules[shadow]
    sys.path = [folder for folder in path if folder != WORKSPACE]
    try:
        __import__(name)
    finally:
        sys.path = path
        for shadow in _shadowed_modules():
            del sys.modules[shadow]
        sys.modules.update(shadows)


def _shadowed_modules() -> dict[str, ModuleType]:
    names = {entry.partition(".")[0] for entry in os.listdir(WORKSPACE)}
    return {name: module for name, module in sys.modules.items() if name.partition(".")[0] in names}
