"""Reads what the user asked for: single requirements, and requirements.txt."""

from __future__ import annotations

import codecs
import importlib
import re
import shlex
from collections.abc import Iterator
from typing import Any

from hutch_pip_process import InstallError

ENCODINGS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]
LOCATION_OPTIONS = {"-i", "--index-url", "--extra-index-url", "-f", "--find-links"}
VALUE_OPTIONS = {*LOCATION_OPTIONS, "--trusted-host", "--only-binary", "--no-binary"}
FLAG_OPTIONS = {"--no-index", "--pre", "--prefer-binary", "--require-hashes"}
FILE_OPTIONS = {"-r", "--requirement", "-c", "--constraint", "-e", "--editable"}

URL = re.compile(r"[a-z][a-z0-9+]*://", re.IGNORECASE)
LOGIN = re.compile(r"https?://[^/\s]*@", re.IGNORECASE)
LOCAL = re.compile(
    r"(?:[^@]*@\s*)?(?:[./~\\]|[a-z]:\\|(?:\w+\+)?file:)"
    r"|[^@;:]*(?:/|\.(?:whl|zip|tgz|tar\.gz)\s*(?:;|$))",
    re.IGNORECASE,
)
NAME_IN_URL = re.compile(r"[#&]egg=([\w.-]+(?:\[[\w,.-]*\])?)|/(\w[\w.]*)-[^/]*\.whl(?:[?#\s]|$)")
HASH = re.compile(r"\s+--hash[=\s]\s*(\w+:\w+)")


def plain_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def parse_requirement(spec: str) -> Any:
    requirements = importlib.import_module("pip._vendor.packaging.requirements")
    try:
        return requirements.Requirement(spec)
    except requirements.InvalidRequirement:
        raise InstallError(
            f'"{spec[:100]}" is not a requirement; write it like pandas, pandas==2.2.3 or pandas>=2'
        ) from None


class Wanted:
    def __init__(self) -> None:
        # A name has several specs if their markers differ.
        self.specs: dict[str, list[str]] = {}
        self.hashed: list[str] = []
        self.options: list[str] = []

    def add(self, spec: str) -> str:
        """Returns the spec as it is recorded."""
        if LOGIN.search(spec):
            raise InstallError(
                "a package's URL holds a login, which every guest could then read; "
                "put the login in pip's settings"
            )
        if LOCAL.match(spec):
            raise InstallError(
                f'"{spec[:100]}" is a local path, which an installation cannot see; '
                "give a package's name, and its folder in PIP_FIND_LINKS"
            )
        if re.search(r"\s-+[a-z]|[\x00-\x08\n-\x1f]", spec, re.IGNORECASE):
            raise InstallError(
                f"{spec[:100]!r} holds an option; only --hash is taken, in a requirements file"
            )
        if URL.match(spec):
            named = NAME_IN_URL.search(spec)
            if not named:
                raise InstallError(f'the URL needs a name; write "NAME @ {spec[:100]}"')
            spec = f"{named[1] or named[2]} @ {spec}"
        specs = self.specs.setdefault(plain_name(parse_requirement(spec).name), [])
        if spec not in specs:
            specs.append(spec)
        return spec

    def add_line(self, line: str) -> None:
        if line.startswith("-"):
            self._add_options(line)
            return
        spec = self.add(HASH.sub("", line))
        hashes = HASH.findall(line)
        if hashes:
            self.hashed.append(" --hash=".join([spec, *hashes]))

    def _add_options(self, line: str) -> None:
        try:
            words = shlex.split(line)
        except ValueError:
            raise InstallError("a quotation mark is not closed") from None
        while words:
            word = words.pop(0)
            name, _, value = word.partition("=") if word[:2] == "--" else (word[:2], "", word[2:])
            if name in FILE_OPTIONS:
                raise InstallError(
                    f"{name} needs other local files, which an installation cannot see; "
                    "list the packages in this file, or add each file by itself"
                )
            if name not in VALUE_OPTIONS | FLAG_OPTIONS:
                raise InstallError(f"the option {name[:40]} is not supported; leave it out")
            if name in VALUE_OPTIONS and not value:
                if not words:
                    raise InstallError(f"{name} needs a value")
                value = words.pop(0)
            if name in LOCATION_OPTIONS and not re.match("https?://", value, re.IGNORECASE):
                raise InstallError(
                    f"{name} needs an http or https URL; name a local folder in PIP_FIND_LINKS"
                )
            if name != "--require-hashes":
                self.options.append(f"{name} {shlex.quote(value)}" if value else name)


def read_requirements(content: bytes) -> Wanted:
    wanted = Wanted()
    for number, line in _logical_lines(_decode(content)):
        try:
            wanted.add_line(line)
        except InstallError as error:
            raise InstallError(f"line {number} of the requirements: {error}") from None
    if wanted.hashed:
        # As with pip, one hash makes them obligatory, and pip says which line lacks one.
        with_hash = {line.partition(" --hash=")[0] for line in wanted.hashed}
        for specs in wanted.specs.values():
            wanted.hashed += [spec for spec in specs if spec not in with_hash]
    return wanted


def _decode(content: bytes) -> str:
    encoding = next((name for mark, name in ENCODINGS if content.startswith(mark)), "utf-8-sig")
    # Only comments can be other than ASCII, so their encoding does not matter.
    return content.decode(encoding, "replace").replace("\xa0", " ")


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    start, joined = 0, ""
    for number, raw in enumerate([*re.split(r"\r\n|\r|\n", text), ""], 1):
        line = re.sub(r"(^|\s)#.*", "", raw).rstrip()
        start = start if joined else number
        if line.endswith("\\"):
            joined += line[:-1]
            continue
        whole, joined = (joined + line).strip(), ""
        if whole:
            yield start, whole
