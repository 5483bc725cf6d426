"""Makes the libraries' own ways to show something end in a context's displays."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

from hutch_context import Context
from hutch_imports import import_in_context

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class PatchingLoader:
    def __init__(self, context: Context, loader: Any) -> None:
        self._context = context
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        patch(self._context, module)


def spec_that_patches(context: Context, name: str) -> ModuleSpec | None:
    path = sys.modules[name.rpartition(".")[0]].__path__
    for finder in sys.meta_path:
        spec: Any = finder.find_spec(name, path) if hasattr(finder, "find_spec") else None
        if spec and spec.loader:
            spec.loader = PatchingLoader(context, spec.loader)
            return spec  # type: ignore[no-any-return]
    return None


def patch(context: Context, module: ModuleType) -> None:
    def show_figures(*_: object, **_options: object) -> None:
        import_in_context("hutch_display").show_figures(context, None)

    def show_image(item: object, *_: object, **_options: object) -> None:
        context.display(item)

    def show_figure(figure: object, *_: object, **_options: object) -> None:
        context.display(figure)
        names["close"](figure)  # or the end of the cell would show it again

    names = vars(module)
    if module.__name__ == "matplotlib.pyplot":
        names["show"] = show_figures
        names["Figure"].show = show_figure
    elif module.__name__ == "PIL.Image":
        names["Image"].show = show_image
    else:
        names.update(display=context.display, clear_output=lambda wait=False: None)
        for inner in ("IPython.core.display", "IPython.core.display_functions"):
            if inner in sys.modules:
                vars(sys.modules[inner])["display"] = context.display
