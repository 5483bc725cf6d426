"""Makes TARGET a virtual environment that holds the previous packages, with one change made."""

from __future__ import annotations

import json
import os
import shutil
import sys
from importlib import metadata
from typing import Any

import hutch_pip_venv as venv
from hutch_pip_process import ConflictError, InstallError, Pip, load_pip
from hutch_pip_specs import Wanted, parse_requirement, plain_name, read_requirements

RECORD = "hutch.json"


def main(
    add: list[str], remove: list[str], retire: list[str], warnings: list[str]
) -> dict[str, Any]:
    # The message travels as the run's error; a traceback would only clutter the progress.
    sys.excepthook = lambda *_: None
    os.umask(0o022)
    for warning in warnings:
        print(f"warning: {warning}")
    pip_location = load_pip()
    with open("manifest", "rb") as file:
        wanted = read_requirements(file.read())
    for spec in add:
        wanted.add(spec)

    record = _read_record()
    kept = _still_requested(record["requested"], wanted, remove, retire)
    is_reusable = record["interpreter"] == venv.interpreter_identity()
    if is_reusable:
        venv.copy_previous()
    elif kept:
        print("The interpreter has changed, so the earlier packages are installed again")
    venv.create()

    requested = {**kept, **wanted.specs}
    pip = Pip(pip_location, wanted.options)
    if wanted.hashed:
        pip.install(wanted.hashed)
    if wanted.specs or (kept and not is_reusable):
        lines = _as_installed(kept) if is_reusable else _flatten(kept)
        _install(pip, lines + _flatten(wanted.specs), "numpy" in requested)
    needed = _needed(_flatten(requested))
    pip.uninstall(sorted(set(_distributions([venv.SITE])) - set(needed)))

    shutil.rmtree(venv.SCRATCH)
    venv.create_launchers()
    venv.admit_home_packages(has_pip=not pip_location.endswith(".whl"))
    _write_record(requested)
    venv.publish()
    own = _distributions([venv.SITE])
    return {
        "requested": _flatten(requested),
        "installed": {
            name: needed[name].version
            for name in sorted(needed)
            if name in own or name in requested
        },
        "added": list(wanted.specs),
    }


def _read_record() -> dict[str, Any]:
    if not os.path.exists(venv.PREVIOUS):
        return {"interpreter": None, "requested": []}
    try:
        with open(f"{venv.PREVIOUS}/{RECORD}", encoding="utf-8") as file:
            record = json.load(file)
        return {"interpreter": record["interpreter"], "requested": list(record["requested"])}
    except (OSError, ValueError, LookupError, TypeError):
        raise InstallError(
            "the record of this environment's packages is damaged; delete it and create it again"
        ) from None


def _write_record(requested: dict[str, list[str]]) -> None:
    venv.replace_file(
        RECORD,
        json.dumps({"interpreter": venv.interpreter_identity(), "requested": _flatten(requested)}),
    )


def _flatten(specs: dict[str, list[str]]) -> list[str]:
    return [spec for name in sorted(specs) for spec in specs[name]]


def _still_requested(
    earlier: list[str], wanted: Wanted, remove: list[str], retire: list[str]
) -> dict[str, list[str]]:
    before = Wanted()
    for spec in earlier:
        before.add(spec)
    for name in remove:
        if plain_name(name) not in before.specs:
            raise InstallError(
                f"{name} was never added, so it cannot be removed; "
                f"the added packages are: {', '.join(before.specs) or 'none'}"
            )
    gone = {*map(plain_name, remove + retire), *wanted.specs}
    return {name: specs for name, specs in before.specs.items() if name not in gone}


def _as_installed(kept: dict[str, list[str]]) -> list[str]:
    """pip would fetch a URL again each time, so those are named by their version instead."""
    own = _distributions([venv.SITE])
    lines = []
    for name, specs in kept.items():
        for spec in specs:
            is_fetched = name in own and parse_requirement(spec).url
            lines.append(f"{name}==={own[name].version}" if is_fetched else spec)
    return lines


def _install(pip: Pip, lines: list[str], asks_for_numpy: bool) -> None:
    """The system's pandas and matplotlib are compiled for the major version of its numpy."""
    major = _numpy_major(venv.base_paths())
    was_compatible = major is not None and _numpy_major([venv.SITE]) in (None, major)
    try:
        holds_back = was_compatible and not asks_for_numpy
        pip.install(lines, constraints=[f"numpy=={major}.*"] if holds_back else [])
    except ConflictError as conflict:
        if f"numpy=={major}.*" not in conflict.output:
            raise
        print("Trying again with another major version of numpy")
        pip.install(lines)
    if was_compatible and _numpy_major([venv.SITE]) not in (None, major):
        print(
            f"warning: the system's packages were built for numpy {major}; "
            "add newer versions of those that you use, such as pandas and matplotlib"
        )


def _numpy_major(paths: list[str]) -> str | None:
    numpy = _distributions(paths).get("numpy")
    return numpy.version.partition(".")[0] if numpy else None


def _distributions(paths: list[str]) -> dict[str, metadata.Distribution]:
    """The first of each name, as an import would find it."""
    found: dict[str, metadata.Distribution] = {}
    for path in paths:
        for distribution in metadata.distributions(path=[path]):
            name = distribution.metadata["Name"] if _has_metadata(distribution) else None
            if name:
                found.setdefault(plain_name(name), distribution)
    return found


def _has_metadata(distribution: metadata.Distribution) -> bool:
    return any(distribution.read_text(name) for name in ("METADATA", "PKG-INFO", ""))


def _needed(specs: list[str]) -> dict[str, metadata.Distribution]:
    """The distributions that the specs lead to, the system's included."""
    available = _distributions([venv.SITE, *venv.base_paths()])
    visited = set()
    pending = [(spec, "") for spec in specs]
    while pending:
        spec, asking_extra = pending.pop()
        try:
            requirement = parse_requirement(spec)
        except InstallError:
            continue  # old packages declare what today's pip no longer parses
        name = plain_name(requirement.name)
        applies = not requirement.marker or requirement.marker.evaluate({"extra": asking_extra})
        if not applies or name not in available:
            continue
        for extra in {"", *requirement.extras, *map(plain_name, requirement.extras)}:
            if (name, extra) not in visited:
                visited.add((name, extra))
                pending += [(needs, extra) for needs in available[name].requires or []]
    return {name: available[name] for name, _ in visited}
