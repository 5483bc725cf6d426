"""Runs pip with the operator's settings, and keeps those out of what it prints."""

from __future__ import annotations

import base64
import glob
import importlib.util
import json
import os
import re
import select
import subprocess
import sys
import sysconfig
from collections import deque
from collections.abc import Iterator, Sequence
from urllib.parse import unquote

import hutch_pip_venv as venv

CA_BUNDLE = "/.hutch/ca-bundle.crt"
CA_VARIABLES = ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"]
LOCATIONS = ["index-url", "extra-index-url", "find-links", "proxy"]
STARTER = os.path.join(os.path.dirname(__file__), "hutch_pip_start.py")
MAX_LINE = 64 * 1024
KEPT_LINES = 500

NOISE = re.compile(
    r"Looking in |Requirement already satisfied|Not uninstalling |Can't uninstall "
    r"|ERROR: (Could not find a version|No matching distribution|Ignored the following)"
    r"|WARNING: Retrying |Could not fetch URL|Created wheel for |Stored in directory: "
)
# The first that matches explains a failure.
CAUSES = [
    (
        r"CERTIFICATE_VERIFY_FAILED",
        "the index's certificate is not trusted; name its CA's file in PIP_CERT",
    ),
    (
        r"\b401 Client Error|HTTP error 40[13]",
        "the index refused the request; check the login in pip's settings",
    ),
    (
        r"\b5\d\d (Server Error|error responses)",
        "the index has a fault of its own; try again later",
    ),
    (
        r"Retrying \(Retry\(total=0|Max retries exceeded",
        "pip could not reach the index; check pip's settings and the setting install.network",
    ),
    (r"DO NOT MATCH THE HASHES", "a download does not match its hash in the requirements"),
]


class InstallError(Exception):
    """Its message is for the user."""


class ConflictError(InstallError):
    output = ""


def load_pip() -> str:
    """Makes pip importable here, and returns the folder or wheel that holds it."""
    spec = importlib.util.find_spec("pip")
    if spec and spec.origin:
        return os.path.dirname(os.path.dirname(spec.origin))
    for folder in (
        f"{sysconfig.get_path('stdlib')}/ensurepip/_bundled",
        sysconfig.get_config_var("WHEEL_PKG_DIR") or "/usr/share/python-wheels",
    ):
        for wheel in sorted(glob.glob(f"{glob.escape(folder)}/pip-*.whl"), reverse=True):
            sys.path.append(wheel)
            return wheel
    raise InstallError(
        f"{sys.executable} has neither pip nor ensurepip; "
        "install pip for it (the package python3-pip on Debian and Ubuntu)"
    )


class Redactor:
    def __init__(self, settings: dict[str, str]) -> None:
        self.secrets = re.findall(r"^password (.+)", settings.get("netrc", ""), re.MULTILINE)
        places = []
        for location in " ".join(settings.get(name, "") for name in LOCATIONS).split():
            authority, _, path = location.split("://")[-1].partition("/")
            login, _, host = authority.rpartition("@")
            if login:
                secret = login.partition(":")[2] or login
                basic = base64.b64encode(unquote(login).encode()).decode()
                self.secrets += [basic, secret, unquote(secret)]
            name = re.sub(r":\d+$", "", host)
            places += [name] if name else [f"/{path}", unquote(f"/{path}")]
        names = "|".join(map(re.escape, places)) or "(?!)"
        self.places = re.compile(rf"(?:\w+://|(?<![\w.-]))(?:{names})(?![\w-])([^\s'\")]*)")

    def clean(self, line: str) -> str:
        line = re.sub(r"(?<=://)[^/\s]*@", "", line)
        line = self.places.sub(self._file_name, line)
        for secret in self.secrets:
            line = line.replace(secret, "****")
        return re.sub(r"(?<=with url: )\S+", "[index]", line)

    @staticmethod
    def _file_name(place: re.Match[str]) -> str:
        file = re.search(r"[^/]+\.(whl|tar\.gz|zip)(\.metadata)?(?=$|[?#])", place[1])
        return file[0] if file else "[index]"


class Pip:
    def __init__(self, location: str, options: list[str]) -> None:
        with open("settings.json", encoding="utf-8") as file:
            settings: dict[str, str] = json.load(file)
        os.unlink("settings.json")
        self.location = location
        self.options = options
        self.redactor = Redactor(settings)
        self.variables = _configure(settings)

    def install(self, lines: Sequence[str], constraints: Sequence[str] = ()) -> None:
        # In a file, where each line has been parsed as a requirement and so is no option.
        wanted = _write("requirements.txt", "\n".join([*self.options, *lines]))
        limits = ["-c", _write("constraints.txt", "\n".join(constraints))] if constraints else []
        self._run("install", "--no-warn-script-location", "--compile", "-r", wanted, *limits)

    def uninstall(self, names: Sequence[str]) -> None:
        if names:
            self._run("uninstall", "--yes", "--", *names)

    def _run(self, *arguments: str) -> None:
        venv.create_launchers()
        paths = os.pathsep.join(venv.base_paths())
        process = subprocess.Popen(
            [venv.PYTHON, "-I", "-S", "-u", STARTER, self.location, venv.SITE, paths, *arguments],
            env=self.variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        recent: deque[str] = deque(maxlen=KEPT_LINES)
        for raw in _lines(process):
            line = re.sub(r" \((from -r|line) [^()]*(\(line \d+\))?\)", "", raw)
            recent.append(self.redactor.clean(line))
            if line.strip() and not NOISE.match(line.strip()):
                print(recent[-1], flush=True)
        if process.wait() != 0:
            raise _explain("\n".join(recent), process.returncode)


def _write(name: str, text: str) -> str:
    with open(name, "w", encoding="utf-8") as file:
        file.write(text)
    return os.path.abspath(name)


def _configure(settings: dict[str, str]) -> dict[str, str]:
    """Returns pip's variables. Settings go in a file, since builds often record their variables."""
    bundle = ""
    for path in filter(os.path.exists, [CA_BUNDLE, "authorities.pem"]):
        with open(path, encoding="ascii", errors="ignore") as file:
            bundle += file.read() + "\n"
    trusted = _write("bundle.pem", bundle) if "-----BEGIN" in bundle else ""
    netrc = _write("netrc", settings.pop("netrc", ""))
    if "client-cert" in settings:
        settings["client-cert"] = _write("client.pem", settings["client-cert"])
    if trusted:
        settings["cert"] = trusted
    settings.setdefault("retries", "2")
    lines = [f"{name} = {' '.join(value.split())}\n" for name, value in settings.items()]
    return {
        **{name: value for name, value in os.environ.items() if not name.startswith("PIP_")},
        **dict.fromkeys(CA_VARIABLES if trusted else [], trusted),
        "PIP_CONFIG_FILE": _write("pip.conf", "".join(["[global]\n", *lines])),
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "PIP_NO_CACHE_DIR": "1",
        "PIP_NO_INPUT": "1",
        "PIP_PROGRESS_BAR": "off",
        "PIP_ROOT_USER_ACTION": "ignore",
        "PIP_USER": "0",
        "NETRC": netrc,
        "HOME": venv.SCRATCH,
        "TMPDIR": venv.SCRATCH,
    }


def _lines(process: subprocess.Popen[bytes]) -> Iterator[str]:
    """Ends with the process, even if a build has left behind a child that holds the pipe."""
    assert process.stdout
    pending = b""
    while True:
        has_ended = process.poll() is not None
        if select.select([process.stdout], [], [], 0 if has_ended else 0.2)[0]:
            chunk = os.read(process.stdout.fileno(), MAX_LINE)
            if not chunk:
                break
            *whole, pending = (pending[-MAX_LINE:] + chunk).split(b"\n")
            yield from (line.decode(errors="replace").rstrip() for line in whole)
        elif has_ended:
            break
    yield pending.decode(errors="replace")


def _explain(output: str, exit_code: int) -> InstallError:
    if "ResolutionImpossible" in output:
        causes = re.findall(r"^ +(The user requested .*|.* depends on .*)", output, re.MULTILINE)
        conflict = ConflictError(f"the versions conflict: {'; '.join(causes[:6])}"[:500])
        conflict.output = output
        return conflict
    if re.search(r"subprocess-exited-with-error|Failed building wheel|Command errored out", output):
        return InstallError(_explain_build(output))
    for pattern, cause in CAUSES:
        if re.search(pattern, output):
            return InstallError(cause)
    missing = re.search(r"No matching distribution found for (.*)", output)
    if missing:
        versions = re.findall(r"\(from versions: (?!none)(.*)\)", output)
        newest = ", ".join(versions[-1].split(", ")[-5:]) if versions else ""
        advice = f"the newest versions are {newest}" if newest else "check its spelling"
        if not newest and "403 Client Error" in output:
            advice += ", and the login in pip's settings, since an index answered 403"
        return InstallError(f"the index has no package that matches {missing[1]}; {advice}")
    errors = re.findall(r"^ERROR: (.*)", output, re.MULTILINE)
    return InstallError(
        f"pip failed: {errors[-1][:400]}" if errors else f"pip ended with status {exit_code}"
    )


def _explain_build(output: str) -> str:
    names = re.findall(r"Failed building wheel for (\S+)", output) or re.findall(
        r"^Collecting ([\w.-]+)", output, re.MULTILINE
    )
    last_words = re.search(r"(\S.*)\s*\n\s*\[end of output\]", output)
    cause = f": {last_words[1][:300]}" if last_words else ""
    return f"{names[-1] if names else 'a package'} failed to build{cause}"
