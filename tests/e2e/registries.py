"""Registries on loopback: Debian's real one, and one of our own that can misbehave."""

import base64
import contextlib
import http.server
import json
import re
import socket
import ssl
import subprocess
import threading
from urllib.parse import parse_qs, urlsplit

from harness import REPOSITORY, wait_until
from images import encode, skopeo

DOCKER_REGISTRY = REPOSITORY / ".tools/registry/usr/bin/docker-registry"
LOGIN = "operator:open sesame"
LOGIN_BASE64 = base64.b64encode(LOGIN.encode()).decode()
# The registry takes only bcrypt. This is LOGIN, at the lowest cost.
HTPASSWD = "operator:$2b$04$ocPuaa4PkC/zy.qFvv9ivOwTia8Xgsd5iKFjc3OLCmHhR8B0rqudW"


def make_certificate(folder):
    """Returns the paths of a self-signed certificate for loopback, and of its key."""
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    names = ["-subj", "/CN=test registry", "-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1"]
    outputs = ["-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *names, *outputs], check=True, capture_output=True)
    return certificate, key


class DockerRegistry:
    def __init__(self, folder, login=False, https=False):
        folder.mkdir(exist_ok=True)
        config = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(folder / "storage")}},
            "http": {"addr": "127.0.0.1:0"},
        }
        if login:
            (folder / "htpasswd").write_text(HTPASSWD)
            config["auth"] = {"htpasswd": {"realm": "test", "path": str(folder / "htpasswd")}}
        if https:
            self.ca_file, key = make_certificate(folder)
            config["http"]["tls"] = {"certificate": str(self.ca_file), "key": str(key)}
        (folder / "config.yml").write_text(json.dumps(config))
        self.log_path = folder / "log"
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(
                [DOCKER_REGISTRY, "serve", folder / "config.yml"],
                env={"PATH": "/usr/bin", "OTEL_TRACES_EXPORTER": "none"},
                stdout=log,
                stderr=log,
            )

    def __enter__(self):
        def listening():
            assert self.process.poll() is None, self.log_path.read_text()
            return re.search(r"listening on (127\.0\.0\.1:\d+)", self.log_path.read_text())

        self.address = wait_until(listening, "the registry listens")[1]
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def push(self, source, name, *options):
        """Returns the reference. The source is in skopeo's words."""
        reference = f"{self.address}/{name}"
        access = ["--dest-tls-verify=false", "--dest-creds", LOGIN]
        skopeo("copy", *access, *options, source, f"docker://{reference}")
        return reference


class Handler(http.server.BaseHTTPRequestHandler):
    # Each reply closes its connection, so that one can be cut short.
    def do_GET(self):
        registry, url = self.server.registry, urlsplit(self.path)
        authorization = self.headers["Authorization"]
        registry.requests.append((url.path, authorization))
        scripted = registry.script.get(url.path.rpartition("/")[2])
        if scripted:
            status, headers, body = scripted.pop(0)
        else:
            status, headers, body = registry.answer(url.path, parse_qs(url.query), authorization)
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def handle(self):
        """Without TLS, it hangs up on a TLS greeting instead of waiting for the end of a line."""
        with contextlib.suppress(OSError):
            if (
                isinstance(self.request, ssl.SSLSocket)
                or self.request.recv(1, socket.MSG_PEEK) != b"\x16"
            ):
                super().handle()

    def log_message(self, *_):
        pass


class FakeRegistry:
    """Serves one image under any name.

    `script` maps a tag or digest to the (status, headers, body) replies that come before the real
    one. With `token_uses`, it wants a token that is good for that many requests.
    """

    def __init__(self, image, token_uses=0, login=False, certificate=None):
        self.image, self.token_uses, self.login = image, token_uses, login
        self.script, self.requests, self.tokens = {}, [], {}
        self.server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.registry = self
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            self.server.socket = context.wrap_socket(
                self.server.socket, server_side=True, do_handshake_on_connect=False
            )
        self.address = f"127.0.0.1:{self.server.server_port}"
        self.url = f"{'https' if certificate else 'http'}://{self.address}"
        self.reference = f"{self.address}/team/app"
        threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.server.shutdown()
        self.server.server_close()

    def asked_for(self, name):
        return sum(path.endswith(name) for path, _ in self.requests)

    def challenge(self):
        value = f'Bearer error="a, \\"b\\"",realm="{self.url}/token?v=1", service="a&b c"'
        return 401, {"WWW-Authenticate": value}, b""

    def issue_token(self, query, authorization):
        if query != {"v": ["1"], "service": ["a&b c"], "scope": ["repository:team/app:pull"]}:
            return 400, {}, b""
        if self.login and authorization != f"Basic {LOGIN_BASE64}":
            return 401, {}, b""
        token = f"token-{len(self.tokens)}"
        self.tokens[f"Bearer {token}"] = self.token_uses
        return 200, {}, encode({"access_token" if len(self.tokens) % 2 else "token": token})

    def answer(self, path, query, authorization):
        if path == "/token":
            return self.issue_token(query, authorization)
        if self.token_uses:
            if not self.tokens.get(authorization):
                return self.challenge()
            self.tokens[authorization] -= 1
        name = path.rpartition("/")[2]
        digest = self.image.top["digest"] if name == "latest" else name
        if digest not in self.image.blobs:
            return 404, {}, encode({"errors": [{"message": "unknown\n\x1b[2J"}]})
        return 200, {"Docker-Content-Digest": digest}, self.image.blobs[digest]
