"""The source tree's dependencies point one way."""

import re

from harness import REPOSITORY

LAYERS = ["cli", "api", "agent", "engine", "net", "isolation", "guest", "base"]
SOURCE = REPOSITORY / "src"


def includes():
    """Yields (file, header), both relative to src, for each of the project's own headers."""
    for path in SOURCE.rglob("*.[ch]"):
        for name in re.findall(r'^\s*#\s*include\s*["<](.+)[">]', path.read_text(), re.MULTILINE):
            for header in path.parent / name, SOURCE / name:
                if header.is_file():
                    yield path.relative_to(SOURCE), header.resolve().relative_to(SOURCE)


def test_every_folder_is_a_layer():
    assert {path.name for path in SOURCE.iterdir() if path.is_dir()} <= set(LAYERS)


def test_includes_point_only_down():
    edges = list(includes())
    assert edges
    upward = [
        f"{file} includes {header}"
        for file, header in edges
        if LAYERS.index(header.parts[0]) < LAYERS.index(file.parts[0])
    ]
    assert upward == []
