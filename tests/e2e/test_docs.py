"""The manual, held against itself and against the command."""

import re
import subprocess
from urllib.parse import urlsplit

from harness import BINARY, REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.M | re.S)


def links(page):
    """Each relative link's file and anchor."""
    targets = map(urlsplit, re.findall(r"\]\(([^)]+)\)", re.sub(r"`[^`]*`", "", prose(page))))
    return [
        ((page.parent / target.path).resolve() if target.path else page, target.fragment)
        for target in targets
        if not target.scheme
    ]


def anchors(page):
    """As GitHub derives them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_resolves():
    broken = [
        f"{page.name}: {file.name}#{anchor}"
        for page in PAGES
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    assert set(PAGES[1:]) - {file for file, _ in links(PAGES[0])} == set()


def test_every_setting_is_documented():
    usage = subprocess.check_output([BINARY, "serve", "--help"], text=True)
    listed = re.findall(r"^  (?:--|HUTCH_)([\w-]*\w) ", usage.partition("\nSettings")[2], re.M)
    # The limits share a table, which gives their bare names.
    settings = {name.lower().replace("-", "_").removeprefix("limits_") for name in listed}
    quoted = {word for page in PAGES for word in re.findall(r"`-*([a-z0-9_.]+)`", prose(page))}
    assert {"listen", "api_key", "http_idle_timeout_s", "memory_mb"} <= settings
    assert settings - {word.replace(".", "_") for word in quoted} == set()
