#!/usr/bin/env python3
"""Prints recipes as the rows of a C table of names and texts."""

import sys
from pathlib import Path


def main() -> None:
    for path in map(Path, sys.argv[1:]):
        text = "".join(f"\\{byte:03o}" for byte in path.read_bytes())
        print(f'{{.name = "{path.stem}", .text = "{text}"}},')


if __name__ == "__main__":
    main()
