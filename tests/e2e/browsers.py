"""The console in real Chromium."""

import contextlib
import os
import shutil
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from harness import PATIENCE_S

# Chromium resolves no name but the loopback's, and makes no request of its own.
FLAGS = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost,"
    " EXCLUDE *.localhost",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
]

expect.set_options(timeout=PATIENCE_S * 1000)


class Console:
    """One tab, which keeps its script errors, policy violations and requests."""

    def __init__(self, page, server):
        self.page, self.server = page, server
        self.complaints = []
        self.requests = []
        page.set_default_timeout(PATIENCE_S * 1000)
        page.on("pageerror", lambda error: self.complaints.append(str(error)))
        page.on("dialog", lambda dialog: self.complaints.append(dialog.message) or dialog.dismiss())
        page.on("console", self.hear)
        page.on("request", lambda request: self.requests.append(request.url))

    def hear(self, message):
        if "Content Security Policy" in message.text or "Trusted" in message.text:
            self.complaints.append(message.text)

    def open(self, title=None):
        self.page.goto(f"{self.server.url}/console#key={self.server.key}")
        if title:
            self.page.get_by_role("navigation").get_by_role("link", name=title).click()
        return self

    def card(self, title):
        return self.page.get_by_role("region", name=title, exact=True)

    def field(self, label):
        return self.page.get_by_label(label, exact=True)

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def download(self, name):
        with self.page.expect_download() as started:
            self.press(f"Download {name}")
        return Path(started.value.path()).read_bytes()

    def photograph(self, name):
        """With HUTCH_SCREENSHOTS naming a folder, saves the page there for a person to look at."""
        if folder := os.environ.get("HUTCH_SCREENSHOTS"):
            self.page.screenshot(path=Path(folder, f"{name}.png"))


@contextlib.contextmanager
def chromium():
    program = shutil.which("chromium")
    assert program, "the tests of the console need chromium: run `make test`"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)
