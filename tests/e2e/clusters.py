"""Three nodes behind real nginx, with the files of deploy/nginx as they are but for addresses."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from harness import KEY, PATIENCE_S, REPOSITORY, Account, Server, wait_until

NGINX = REPOSITORY / ".tools/nginx"
NAMES = ["n001", "n002", "n003"]
DOMAIN = "sandboxes.invalid"

# What a distribution's own nginx.conf provides.
MAIN = """
load_module {nginx}/usr/lib/nginx/modules/ngx_http_js_module.so;
daemon off;
worker_processes 2;
pid nginx.pid;
error_log error.log;
events {{}}
http {{
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    scgi_temp_path scgi;
    uwsgi_temp_path uwsgi;
    include hutch/hutch.conf;
}}
"""


def reserve_port(stack):
    """No other test can be given it, even while its server is down."""
    holder = stack.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder.getsockname()[1]


class Node:
    def __init__(self, stack, name, settings):
        self.name = name
        self.settings = settings
        self.port, self.ports_port = reserve_port(stack), reserve_port(stack)
        self.account = Account()
        self.server = None
        stack.callback(self.account.remove)
        stack.callback(lambda: self.server and self.server.stop())

    def start(self, **changes):
        if self.server:
            self.server.stop()
        own = {
            "node_name": self.name,
            "listen": f"127.0.0.1:{self.port}",
            "ports_listen": f"127.0.0.1:{self.ports_port}",
        }
        self.server = Server(account=self.account, **own | self.settings | changes)
        return self.server


class Cluster(Server):
    """It takes the requests that a Server does."""

    def __init__(self, stack, **settings):
        self.stack = stack
        self.port, self.key = reserve_port(stack), KEY
        self.url = f"http://127.0.0.1:{self.port}"
        settings["ports_domain"] = f"http://{DOMAIN}:{self.port}"
        self.nodes = {name: Node(stack, name, settings) for name in NAMES}
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="hutch-nginx-")))
        self.folder.chmod(0o755)
        self.log_path = self.folder / "error.log"

    def start_nginx(self, former_names):
        changes = {
            "127.0.0.1:9380": f"127.0.0.1:{self.port}",
            '$hutch_former_names ""': f'$hutch_former_names "{former_names}"',
        }
        for number, node in enumerate(self.nodes.values(), 1):
            changes[f"192.0.2.{number}:9385"] = f"127.0.0.1:{node.port}"
            changes[f"192.0.2.{number}:9386"] = f"127.0.0.1:{node.ports_port}"
        shutil.copytree(REPOSITORY / "deploy/nginx", self.folder / "hutch")
        for path in [self.folder / "hutch/nodes.conf", self.folder / "hutch/listen.conf"]:
            text = path.read_text()
            for old, new in changes.items():
                text = text.replace(old, new)
            assert "192.0.2." not in text
            path.write_text(text)
        (self.folder / "nginx.conf").write_text(MAIN.format(nginx=NGINX))
        command = [NGINX / "usr/sbin/nginx", "-p", self.folder, "-c", "nginx.conf"]
        assert os.access(command[0], os.X_OK), "nginx is missing: `make test` installs it"
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL)
        self.stack.callback(process.wait, PATIENCE_S)
        self.stack.callback(process.terminate)

        def is_up():
            assert process.poll() is None, "nginx refused its configuration"
            with contextlib.suppress(ConnectionError):
                return self.get("/healthz").status == 200

        wait_until(is_up, "nginx serves")

    def holder_of(self, path):
        """The names of the nodes that have it, asked behind nginx's back."""
        return [name for name, node in self.nodes.items() if node.server.get(path).status == 200]


def on(name):
    return {"Hutch-Node": name}
