"""A Python package index and an npm registry on loopback, with packages built on the fly.

with Index() as index:
    index.wheel("greeter", "1.0")               # import greeter; greeter.VERSION
    index.npm("greeter", "1.0.0")               # require("greeter").version
    account.hutch("env", "add", "default", "greeter", env=index.variables)
"""

import base64
import hashlib
import http.server
import io
import json
import re
import shutil
import ssl
import subprocess
import tarfile
import tempfile
import textwrap
import threading
import zipfile
from pathlib import Path
from urllib.parse import quote, unquote

# A source distribution brings its own backend, so that building needs nothing from an index.
BACKEND = """
import shutil

def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    exec(open("build_script.py").read(), {{}})
    shutil.copy({wheel!r}, wheel_directory)
    return {wheel!r}
"""
PYPROJECT = """
[build-system]
requires = {requires}
build-backend = "backend"
backend-path = ["."]
"""


def as_bytes(content):
    return textwrap.dedent(content).encode() if isinstance(content, str) else content


def build_wheel(name, version, files=None, requires=(), scripts=None):
    """Returns the file's name and bytes. Without files, it holds a module with VERSION."""
    module = name.replace("-", "_")
    info = f"{module}-{version}.dist-info"
    extras = {extra for spec in requires for extra in re.findall(r"extra == .(\w+)", spec)}
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    metadata += [f"Provides-Extra: {extra}" for extra in sorted(extras)]
    metadata += [f"Requires-Dist: {spec}" for spec in requires]
    contents = {
        **(files or {f"{module}/__init__.py": f"VERSION = {version!r}\n"}),
        f"{info}/METADATA": "\n".join(metadata) + "\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": "[console_scripts]\n"
        + "".join(f"{command} = {target}\n" for command, target in (scripts or {}).items()),
    }
    contents[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*contents, f"{info}/RECORD"])
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as wheel:
        for path, content in contents.items():
            wheel.writestr(zipfile.ZipInfo(path), as_bytes(content))
    return f"{module}-{version}-py3-none-any.whl", archive.getvalue()


def build_tarball(folder, contents):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tarball:
        for path, content in contents.items():
            entry = tarfile.TarInfo(f"{folder}/{path}")
            entry.size, entry.mtime = len(as_bytes(content)), 1_700_000_000
            tarball.addfile(entry, io.BytesIO(as_bytes(content)))
    return archive.getvalue()


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_GET(self):
        index, path = self.server.index, unquote(self.path)
        index.requests.append(path)
        if path in index.gates:
            index.gates[path].reached.set()
            index.gates[path].opened.wait()
        if index.accepted and self.headers["Authorization"] not in index.accepted:
            self.answer(401, "text/plain", b"who are you?")
        elif page := index.page(path):
            self.answer(200, *page)
        else:
            self.answer(404, "application/json", b'{"error": "Not found"}')

    def do_POST(self):
        self.server.index.requests.append(f"POST {self.path}")
        self.close_connection = True
        self.answer(405, "text/plain", b"")

    def answer(self, status, media_type, body):
        self.send_response(status)
        self.send_header("Content-Type", media_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class QuietServer(http.server.ThreadingHTTPServer):
    def handle_error(self, *_):
        """Clients hang up and refuse certificates on purpose."""


class Gate:
    """Holds a request until the test sets `opened`."""

    def __init__(self):
        self.reached = threading.Event()
        self.opened = threading.Event()


class Index:
    """`login` is (user, password); npm sends the password as a token."""

    def __init__(self, https=False, login=None):
        self.login = login
        self.requests = []
        self.gates = {}
        self.files = {}
        self.projects = {}
        self.packuments = {}
        basic = login and base64.b64encode(":".join(login).encode()).decode()
        self.accepted = login and [f"Basic {basic}", f"Bearer {login[1]}"]

        self.folder = Path(tempfile.mkdtemp(prefix="hutch-index-"))
        self.folder.chmod(0o755)
        self.server = QuietServer(("127.0.0.1", 0), Handler)
        self.server.index = self
        self.ca_file = self._use_tls() if https else None
        self.port = self.server.server_port
        self.address = f"localhost:{self.port}"
        self.url = f"{'https' if https else 'http'}://{self.address}"
        threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()

    def _use_tls(self):
        certificate, key = self.folder / "certificate.pem", self.folder / "key.pem"
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        names = ["-subj", "/CN=test index", "-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1"]
        outputs = ["-keyout", key, "-out", certificate]
        subprocess.run([*command.split(), *names, *outputs], check=True, capture_output=True)
        certificate.chmod(0o644)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        self.server.socket = context.wrap_socket(
            self.server.socket, server_side=True, do_handshake_on_connect=False
        )
        return certificate

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for gate in self.gates.values():
            gate.opened.set()
        self.server.shutdown()
        self.server.server_close()
        shutil.rmtree(self.folder)

    @property
    def pip_url(self):
        """With the login, if there is one."""
        login = ":".join(quote(part, safe="") for part in self.login) + "@" if self.login else ""
        return self.url.replace("://", f"://{login}") + "/simple/"

    @property
    def npm_url(self):
        return f"{self.url}/npm/"

    @property
    def variables(self):
        """Points pip and npm here, away from this machine's settings and every other host."""
        variables = {
            "HUTCH_INSTALL_NETWORK": "off",
            "PIP_CONFIG_FILE": "/dev/null",
            "PIP_INDEX_URL": self.pip_url,
            "npm_config_globalconfig": "/dev/null",
            "npm_config_registry": self.npm_url,
        }
        if self.login:
            variables[f"npm_config_//{self.address}/npm/:_authToken"] = self.login[1]
        if self.ca_file:
            variables |= {"PIP_CERT": str(self.ca_file), "npm_config_cafile": str(self.ca_file)}
        return variables

    def wheel(self, name, version="1.0", files=None, requires=(), scripts=None):
        """Returns the file's path on this server."""
        return self.publish(name, *build_wheel(name, version, files, requires, scripts))

    def sdist(self, name, version="1.0", build_script="", build_requires=(), **wheel_options):
        """The script runs while the package is built, as a setup.py would."""
        wheel, content = build_wheel(name, version, **wheel_options)
        stem = f"{name.replace('-', '_')}-{version}"
        contents = {
            "pyproject.toml": PYPROJECT.format(requires=json.dumps(list(build_requires))),
            "backend.py": BACKEND.format(wheel=wheel),
            "build_script.py": build_script,
            wheel: content,
        }
        return self.publish(name, f"{stem}.tar.gz", build_tarball(stem, contents))

    def publish(self, name, file_name, content):
        path = f"/files/{file_name}"
        self.files[path] = content
        self.projects.setdefault(re.sub(r"[-_.]+", "-", name).lower(), set()).add(path)
        return path

    def npm(self, name, version="1.0.0", files=None, **fields):
        """Returns the tarball's path. Fields go into package.json; the last version is latest."""
        manifest = {"name": name, "version": version, **fields}
        contents = {
            "index.js": f"exports.version = {json.dumps(version)};",
            **(files or {}),
            "package.json": json.dumps(manifest),
        }
        return self.publish_npm(manifest, build_tarball("package", contents))

    def publish_npm(self, manifest, tarball):
        name, version = manifest["name"], manifest["version"]
        path = f"/npm/{name}/-/{name.split('/')[-1]}-{version}.tgz"
        self.files[path] = tarball
        digest = base64.b64encode(hashlib.sha512(self.files[path]).digest()).decode()
        packument = self.packuments.setdefault(name, {"name": name, "versions": {}})
        packument["dist-tags"] = {"latest": version}
        dist = {"tarball": self.url + path, "integrity": f"sha512-{digest}"}
        packument["versions"][version] = {**manifest, "dist": dist}
        return path

    def sha256(self, path):
        return hashlib.sha256(self.files[path]).hexdigest()

    def hold(self, path):
        """Makes requests for a path wait at the gate that is returned."""
        gate = self.gates[path] = Gate()
        return gate

    def page(self, path):
        if path in self.files:
            return "application/octet-stream", self.files[path]
        if packument := self.packuments.get(path.removeprefix("/npm/")):
            return "application/json", json.dumps(packument).encode()
        if paths := self.projects.get(path.removeprefix("/simple/").rstrip("/")):
            links = [f'<a href="{at}#sha256={self.sha256(at)}">{at[7:]}</a>' for at in paths]
            return (
                "text/html",
                f"<!DOCTYPE html><html><body>{''.join(links)}</body></html>".encode(),
            )
        return None
