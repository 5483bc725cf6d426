"""Lets the program's files shadow standard modules, while the runtime keeps the real ones."""

from __future__ import annotations

import os
import sys
from types import ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

WORKSPACE = "/workspace"
RUNTIME = os.path.dirname(__file__)


def unload_if_shadowed(startup_modules: frozenset[str], folder: str) -> None:
    """Forgets what the runtime imported, if the program would have got something else."""
    if _shadowed_modules(folder).keys() - startup_modules:
        # All of it, since one module may hold on to another that is shadowed.
        for name in sys.modules.keys() - startup_modules:
            del sys.modules[name]


def import_standard(name: str, folder: str = WORKSPACE) -> Any:
    """Imports a standard module or one of ours, with standard modules for its dependencies."""
    if name in sys.modules:
        return sys.modules[name]
    path, shadows = sys.path, _shadowed_modules(folder)
    for shadow, module in shadows.items():
        if str(getattr(module, "__file__", "")).startswith(folder):
            del sys.modules[shadow]
    sys.path = [entry for entry in path if entry not in (folder, "")] + [RUNTIME]
    try:
        return __import__(name)
    finally:
        sys.path = path
        for shadow in _shadowed_modules(folder):
            del sys.modules[shadow]
        sys.modules.update(shadows)


def import_in_context(name: str) -> Any:
    """A context imports from its current folder, which may be gone."""
    if name in sys.modules:
        return sys.modules[name]
    try:
        folder = os.getcwd()
    except OSError:
        folder = WORKSPACE
    return import_standard(name, folder)


def _shadowed_modules(folder: str) -> dict[str, ModuleType]:
    try:
        names = {entry.partition(".")[0] for entry in os.listdir(folder)}
    except OSError:
        return {}
    modules = sys.modules.copy()
    return {name: module for name, module in modules.items() if name.partition(".")[0] in names}
