"""Unmodified clients, inside sandboxes, against servers that the tests start."""

import os
import pwd
import shutil
import signal
import socket
import ssl
import subprocess
import tempfile
from pathlib import Path

import pytest

from conftest import serving
from guests import STARTS, Guest
from harness import IS_ROOT, b64, guest_python, wait_until
from indexes import Handler, Index

SITE, IMPOSTOR, DATABASE = "site.hutch.test", "impostor.hutch.test", "db.hutch.test"
# Large enough to take many TLS records.
PAGE = "<h1>héllo</h1>\n" * 20_000
LIMITS = {"timeout_s": 60, "memory_mb": 1024}
GIT_VARIABLES = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}


def run(*command, **options):
    outcome = subprocess.run(command, capture_output=True, **options)
    assert outcome.returncode == 0, outcome.stderr
    return outcome.stdout


class SiteHandler(Handler):
    """Adds git's smart protocol."""

    def do_GET(self):
        if self.path.startswith("/project.git/"):
            self.do_POST()
        else:
            super().do_GET()

    def do_POST(self):
        path, _, query = self.path.partition("?")
        variables = {
            "GIT_PROJECT_ROOT": self.server.index.folder,
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
        }
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        output = run("git", "http-backend", input=sent, env=GIT_VARIABLES | variables)
        head, _, body = output.partition(b"\r\n\r\n")
        fields = dict(line.split(": ", 1) for line in head.decode().splitlines())
        self.answer(200, fields["Content-Type"], body)


class Site(Index):
    """An HTTPS server under its own name and its own CA, with a page, packages and a repository."""

    def __init__(self, name):
        self.name = name
        super().__init__(https=True)
        self.server.RequestHandlerClass = SiteHandler
        self.address = f"{name}:{self.port}"
        self.url = f"https://{self.address}"
        self.files["/page"] = PAGE.encode()
        self.wheel("greeter", "1.2")
        self.npm("greeter", "1.2.3")
        self._commit()

    def _use_tls(self):
        def certify(stem, subject, *options):
            command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
            outputs = ["-keyout", f"{stem}.key", "-out", f"{stem}.pem"]
            run(*command.split(), "-subj", subject, *outputs, *options, cwd=self.folder)
            (self.folder / f"{stem}.pem").chmod(0o644)

        certify("ca", f"/CN=CA of {self.name}", "-addext", "keyUsage=critical,keyCertSign")
        certify(
            "site",
            f"/CN={self.name}",
            *["-CA", "ca.pem", "-CAkey", "ca.key"],
            *["-addext", f"subjectAltName=DNS:{self.name}", "-addext", "basicConstraints=CA:false"],
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.folder / "site.pem", self.folder / "site.key")
        self.server.socket = context.wrap_socket(
            self.server.socket, server_side=True, do_handshake_on_connect=False
        )
        return self.folder / "ca.pem"

    def _commit(self):
        repository = self.folder / "project.git"
        repository.mkdir()
        (repository / "page.html").write_text(PAGE)
        author = ["-c", "user.name=Test", "-c", "user.email=test@hutch.test"]
        for words in ["init"], ["add", "."], [*author, "commit", "-m", "Add a page"]:
            run("git", *words, cwd=repository, env=GIT_VARIABLES)


@pytest.fixture(scope="module")
def site():
    with Site(SITE) as started:
        yield started


@pytest.fixture(scope="module")
def impostor():
    """On the allow-list, but guests are not given its CA."""
    with Site(IMPOSTOR) as started:
        yield started


def postgres_program(name):
    """Debian keeps the server's programs off PATH."""
    found = shutil.which(name) or max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=0)
    assert found, "PostgreSQL is missing: run `make test`"
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture(scope="module")
def database():
    """The port of a PostgreSQL that takes the user `agent` with the password `secret`."""
    port = free_port()
    with tempfile.TemporaryDirectory(prefix="hutch-postgres-") as name:
        folder = Path(name)
        options = {"cwd": folder, "env": {}}
        if IS_ROOT:
            # It refuses root, and any user who has no name.
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        (folder / "password").write_text("secret")
        (folder / "password").chmod(0o644)
        flags = "-D data -U agent --pwfile password --auth scram-sha-256 -E UTF8 --no-sync"
        run(postgres_program("initdb"), *flags.split(), **options)
        flags = f"-D data -h 127.0.0.1 -p {port} -c unix_socket_directories= -c fsync=off"
        command = [postgres_program("postgres"), *flags.split()]
        with (
            (folder / "log").open("wb") as log,
            subprocess.Popen(command, stderr=log, **options) as process,
        ):

            def is_ready():
                text = (folder / "log").read_text()
                assert process.poll() is None, text
                return "ready to accept connections" in text

            try:
                wait_until(is_ready, "PostgreSQL is ready")
                yield port
            finally:
                process.send_signal(signal.SIGINT)


@pytest.fixture(scope="module", params=["root", "user"] if IS_ROOT else ["user"])
def server(request, site, impostor, database):
    # The bare address lets the names lead to the loopback, and opens no port by itself.
    allowed = f"{site.address},{impostor.address},{DATABASE}:{database},127.0.0.1"
    with serving(
        mode=request.param,
        network=allowed,
        ragflow_network=allowed,
        network_hosts=",".join(f"{name}=127.0.0.1" for name in (SITE, IMPOSTOR, DATABASE)),
        network_ca_file=site.ca_file,
    ) as started:
        yield started


PYTHON_CLIENTS = {
    "requests": "import requests\ndef main(url): return requests.get(url).content.decode()",
    "urllib": """
        from urllib.request import urlopen
        def main(url): return urlopen(url).read().decode()
    """,
    "httpx": "import httpx\ndef main(url): return httpx.get(url).content.decode()",
    "httpx-async": """
        import httpx
        async def main(url):
            async with httpx.AsyncClient() as client:
                return (await client.get(url)).content.decode()
    """,
}
NODE_CLIENTS = {
    "axios": """
        const axios = require("axios");
        async function main({ url }) { return (await axios.get(url)).data; }
        module.exports = { main };
    """,
    "fetch": """
        async function main({ url }) {
            const response = await fetch(url).catch((error) => { throw error.cause; });
            return response.text();
        }
    """,
}
LIBRARIES = [
    pytest.param(STARTS[f"{runtime}-{kind}"], code, id=f"{name}-{kind}")
    for runtime, clients in [("python", PYTHON_CLIENTS), ("node", NODE_CLIENTS)]
    for name, code in clients.items()
    for kind in ("fork", "exec")
]


@pytest.mark.parametrize(("start", "code"), LIBRARIES)
def test_a_library_fetches_a_page_only_from_a_trusted_server(server, site, impostor, start, code):
    def fetch(origin):
        return Guest(server, start).run(code, arguments={"url": f"{origin.url}/page"})

    reply = fetch(site)
    assert reply["error"] is None
    assert reply["result"] == PAGE
    assert reply["refused_hosts"] == []
    reply = fetch(impostor)
    assert reply["status"] == "error"
    assert "certificate" in reply["error"]["message"].lower(), reply["error"]
    assert impostor.requests == []


# Each is told its server, and not to look for updates or send reports.
TOOLS = {
    "curl": ('curl --silent --show-error --fail "$URL/page"', PAGE),
    "git": ('git clone --quiet "$URL/project.git" .clone && cat .clone/page.html', PAGE),
    "pip": (
        '"$PYTHON" -m pip install --no-compile --disable-pip-version-check --retries 0 '
        '--index-url "$URL/simple/" --target .packages greeter >&2 && cd .packages && '
        '"$PYTHON" -c "import greeter; print(greeter.VERSION)"',
        "1.2\n",
    ),
    "npm": (
        "npm install --no-audit --no-fund --no-update-notifier --fetch-retries 0 "
        '--registry "$URL/npm/" greeter >&2 && node -p "require(\'greeter\').version"',
        "1.2.3\n",
    ),
}


@pytest.mark.parametrize(
    "tool",
    ["curl", "git", *(pytest.param(name, marks=pytest.mark.slow) for name in ("pip", "npm"))],
)
def test_a_tool_downloads_only_from_a_trusted_server(server, site, impostor, tool):
    script, expected = TOOLS[tool]

    def download(origin):
        variables = {"URL": origin.url, "PYTHON": guest_python()}
        return server.run(script, "bash", env=variables, limits=LIMITS)

    reply = download(site)
    assert reply["status"] == "ok", reply["stderr"]
    assert reply["stdout"] == expected
    assert reply["refused_hosts"] == []
    reply = download(impostor)
    assert reply["status"] == "error"
    assert "certificate" in reply["stderr"].lower(), reply["stderr"]
    assert impostor.requests == []


@pytest.mark.parametrize("start", ["python-fork", "python-exec"])
def test_a_database_driver_reaches_postgresql(server, database, start):
    code = """
        import psycopg2
        def main(host, port, text):
            login = {"user": "agent", "password": "secret", "dbname": "postgres"}
            with psycopg2.connect(host=host, port=port, **login) as connection:
                cursor = connection.cursor()
                cursor.execute("create temporary table pages as select %s::text body", [text])
                cursor.execute("select body, inet_server_port() from pages")
                return cursor.fetchall()
    """
    arguments = {"host": DATABASE, "port": database, "text": PAGE}
    reply = Guest.on(server, start).run(code, arguments=arguments)
    assert reply["error"] is None
    assert reply["result"] == [[PAGE, database]]


def test_ragflow_fetches_a_page_with_axios(server, site, impostor):
    def fetch(origin):
        code, arguments = b64(NODE_CLIENTS["axios"]), {"url": f"{origin.url}/page"}
        body = {"code_b64": code, "language": "nodejs", "arguments": arguments}
        response = server.post("/run", body)
        assert response.status == 200, response.body
        return response.json

    reply = fetch(site)
    assert (reply["status"], reply["stderr"]) == ("success", "")
    assert reply["result"]["value"] == PAGE
    assert "certificate" in fetch(impostor)["stderr"]
