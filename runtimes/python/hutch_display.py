"""Turns objects into MIME bundles, as Jupyter spells them."""

from __future__ import annotations

import io
import sys
from binascii import b2a_base64
from json.encoder import encode_basestring

from hutch_cell import text_of
from hutch_context import Context
from hutch_result import UnserializableError, encode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Dict

    Bundle = Dict[str, Any]

TABLE_TYPE = "application/vnd.hutch.table+json"
MAX_TABLE_ROWS = 1000
MAX_TABLE_COLUMNS = 100
MAX_TABLE_TEXT = 1000
MAX_IMAGE_SIDE = 2048
PNG_MODES = {"1", "L", "LA", "P", "RGB", "RGBA", "I;16"}
METHODS = {
    "_repr_html_": "text/html",
    "_repr_markdown_": "text/markdown",
    "_repr_latex_": "text/latex",
    "_repr_svg_": "image/svg+xml",
    "_repr_png_": "image/png",
    "_repr_jpeg_": "image/jpeg",
    "_repr_pdf_": "application/pdf",
    "_repr_json_": "application/json",
    "_repr_javascript_": "application/javascript",
}


def show(context: Context, item: Any, raw: bool) -> None:
    bundle = _encode(item) if raw else bundle_of(item, text_of(item))
    if bundle:
        context.show(bundle)


def show_figures(context: Context, result: object) -> None:
    """Shows and closes pyplot's open figures, but for one that is being shown as the result."""
    pyplot = sys.modules["matplotlib.pyplot"]
    try:
        for number in pyplot.get_fignums():
            figure = pyplot.figure(number)
            if figure is not result and len(figure.get_children()) > 1:
                show(context, figure, False)
    finally:
        pyplot.close("all")


def bundle_of(item: Any, text: str) -> str | None:
    """None if the object has shown itself."""
    bundle: Bundle = {"text/plain": text}
    if isinstance(item, type) or _method(item, "_hutch_no_such_method_"):
        return _encode(bundle)  # a class, or something that claims to have every method
    kinds = [
        f"{str(kind.__module__).partition('.')[0]}.{kind.__name__}" for kind in type(item).__mro__
    ]
    special = next((SPECIAL[kind] for kind in kinds if kind in SPECIAL), None)
    if special:
        bundle.update(_attempt(item, special, item) or {})
        return _encode(bundle)
    if method := _method(item, "_repr_mimebundle_"):
        offered = _attempt(item, method, include=None, exclude=None)
        bundle.update(offered if isinstance(offered, dict) else {})
    for name, mime_type in METHODS.items():
        if mime_type not in bundle and (method := _method(item, name)):
            bundle[mime_type] = _attempt(item, method)
    if len(bundle) == 1 and (method := _method(item, "_ipython_display_")):
        _attempt(item, method)
        return None
    return _encode(bundle)


def _method(item: object, name: str) -> Callable[..., Any] | None:
    try:
        method = getattr(item, name, None)
    except Exception:
        return None
    return method if callable(method) else None


def _attempt(item: object, method: Callable[..., Any], *arguments: object, **options: None) -> Any:
    """A form that fails is left out, and does not fail the cell."""
    try:
        value = method(*arguments, **options)
    except NotImplementedError:
        return None
    except Exception as error:
        print(f"cannot display the {type(item).__name__}: {error!r}", file=sys.stderr)
        return None
    has_metadata = isinstance(value, tuple) and len(value) == 2
    return value[0] if has_metadata else value


def _encode(bundle: Bundle) -> str:
    members = []
    for mime_type, value in bundle.items():
        if isinstance(value, (bytes, bytearray)):
            is_text = mime_type.startswith("text/") or mime_type.endswith("+xml")
            value = (value if is_text else b2a_base64(value, newline=False)).decode(
                errors="replace"
            )
        if isinstance(value, str) or (value is not None and mime_type.endswith("json")):
            try:
                members.append(f"{encode_basestring(mime_type)}:{encode(value)}")
            except UnserializableError as error:
                print(f"cannot display {mime_type}: it {error.args[0]}", file=sys.stderr)
    return f"{{{','.join(members)}}}"


def _figure(figure: Any) -> Bundle:
    image = io.BytesIO()
    figure.savefig(image, format="png", bbox_inches="tight")
    return {"image/png": image.getvalue()}


def _image(image: Any) -> Bundle:
    if image.mode not in PNG_MODES:
        image = image.convert("RGB")
    if max(image.size) > MAX_IMAGE_SIDE:
        image = image.copy()
        image.thumbnail((MAX_IMAGE_SIDE, MAX_IMAGE_SIDE))
    encoded = io.BytesIO()
    image.save(encoded, format="PNG")
    return {"image/png": encoded.getvalue()}


def _table_value(value: object) -> object:
    if type(value) in (int, float, bool):
        return value
    try:
        if not isinstance(value, str) and len(encode(value)) <= MAX_TABLE_TEXT:
            return value
    except UnserializableError:
        pass
    return str(value)[:MAX_TABLE_TEXT]


def _data_frame(frame: Any) -> Bundle:
    shown = frame.iloc[:MAX_TABLE_ROWS, :MAX_TABLE_COLUMNS]
    columns = [map(_table_value, column.tolist()) for _, column in shown.items()]
    table = {
        "columns": [_table_value(label) for label in shown.columns],
        "index": [_table_value(label) for label in shown.index],
        "data": list(zip(*columns)),
        "total_rows": frame.shape[0],
        "total_columns": frame.shape[1],
    }
    return {"text/html": frame._repr_html_(), TABLE_TYPE: table}


# Keyed by package and class name, so that no module is imported for the sake of isinstance.
SPECIAL: dict[str, Callable[[Any], Bundle]] = {
    "matplotlib.Figure": _figure,
    "pandas.DataFrame": _data_frame,
    "PIL.Image": _image,
}
