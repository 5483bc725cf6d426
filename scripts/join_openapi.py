#!/usr/bin/env python3
"""Joins the parts of the OpenAPI document, and prints the whole as a C array."""

import json
import sys
from pathlib import Path
from typing import Any

SHARED_OBJECTS = {"paths", "components", "schemas", "securitySchemes"}


def join(whole: dict[str, Any], part: dict[str, Any], source: str) -> None:
    for key, value in part.items():
        if key in SHARED_OBJECTS:
            join(whole.setdefault(key, {}), value, source)
        elif key in whole:
            sys.exit(f"{source}: an earlier part already has {key}")
        else:
            whole[key] = value


def main() -> None:
    document: dict[str, Any] = {}
    for source in sys.argv[1:]:
        join(document, json.loads(Path(source).read_bytes()), source)
    text = json.dumps(document, separators=(",", ":"))
    print("static const unsigned char openapi_document[] = {")
    print(*text.encode(), sep=",")
    print("};")


if __name__ == "__main__":
    main()
