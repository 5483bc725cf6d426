"""Servers for guests to connect to, and a small internet made of namespaces."""

import contextlib
import hashlib
import json
import socket
import socketserver
import struct
import subprocess
import sys
import threading
from pathlib import Path

from harness import IS_ROOT


class Target(socketserver.ThreadingTCPServer):
    """Greets with the address that was reached, then obeys one line."""

    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, host="127.0.0.1", port=0):
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), Caller)
        self.port = self.server_address[1]
        self.calls = 0
        self.ended = 0
        self.digests = []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def process_request(self, request, client_address):
        self.calls += 1
        super().process_request(request, client_address)

    def server_close(self):
        self.shutdown()
        super().server_close()


class Caller(socketserver.StreamRequestHandler):
    lock = threading.Lock()

    def handle(self):
        with contextlib.suppress(ConnectionError):
            reached = self.request.getsockname()[0].removeprefix("::ffff:")
            self.wfile.write(f"{reached}\n".encode())
            self.obey(self.rfile.readline().strip())
        with self.lock:
            self.server.ended += 1

    def obey(self, order):
        if order == b"echo":
            while piece := self.rfile.read1(1 << 20):
                self.wfile.write(piece)
        elif order == b"digest":
            self.server.digests.append(hashlib.sha256(self.rfile.read()).hexdigest())
        elif order == b"pour":
            while True:
                self.wfile.write(bytes(1 << 20))
        elif order == b"reset":
            self.request.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.rfile.close()
            self.request.close()


def serve_names(zone, log_path):
    """A name server. It logs each name that it is asked for, and ignores those under `mute`."""
    listener = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    listener.bind(("127.0.0.1", 53))

    def serve():
        while True:
            query, peer = listener.recvfrom(512)
            labels, at = [], 12
            while size := query[at]:
                labels.append(query[at + 1 : at + 1 + size].decode())
                at += size + 1
            name = ".".join(labels)
            with open(log_path, "a") as log:
                print(name, file=log)
            kind = query[at + 1 : at + 3]
            family = socket.AF_INET if kind == b"\0\1" else socket.AF_INET6
            found = [
                socket.inet_pton(family, address)
                for address in zone.get(name, [])
                if (":" in address) == (family == socket.AF_INET6)
            ]
            head = query[:2] + struct.pack(
                "!HHHI", 0x8180 | 3 * (name not in zone), 1, len(found), 0
            )
            records = [b"\xc0\x0c" + kind + struct.pack("!HIH", 1, 0, len(a)) + a for a in found]
            if "mute" not in labels:
                listener.sendto(head + query[12 : at + 5] + b"".join(records), peer)

    threading.Thread(target=serve, daemon=True).start()


class Machine:
    """Network and mount namespaces with a Target on port 80 and a name server of their own."""

    def __init__(self, folder, zone, *create):
        folder.mkdir()
        self.asked = folder / "asked"
        self.asked.touch()
        self.holder = subprocess.Popen(
            [*create, "--net", "--mount", sys.executable, __file__, folder, json.dumps(zone)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self.holder.stdout.readline() == b"up\n", "cannot make a network namespace"
        user = [] if IS_ROOT else ["--user", "--preserve-credentials"]
        self.enter = ["nsenter", f"--target={self.holder.pid}", "--net", "--mount", *user]

    def run(self, *command, stdin=""):
        subprocess.run([*self.enter, *command], input=stdin, text=True, check=True)

    def close(self):
        self.holder.communicate()


@contextlib.contextmanager
def small_internet(folder, near_zone, far_zone):
    """Two machines that are joined only to each other. The near one is .1 and .3, the far .2."""
    with contextlib.ExitStack() as stack:
        create = ["unshare", *([] if IS_ROOT else ["--map-root-user"])]
        near = Machine(folder / "near", near_zone, *create)
        stack.callback(near.close)
        far = Machine(folder / "far", far_zone, *near.enter, "unshare")
        stack.callback(far.close)
        near.run("ip", *f"link add eth0 type veth peer name eth0 netns {far.holder.pid}".split())
        for machine, numbers in [(near, [1, 3]), (far, [2])]:
            steps = [
                f"address add 192.0.2.{n}/24 dev eth0\n"
                f"address add 2001:db8::{n}/64 dev eth0 nodad\n"
                for n in numbers
            ]
            machine.run("ip", "-batch", "-", stdin="".join(steps) + "link set eth0 up\n")
        yield near, far


def be_machine(folder, zone):
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    files = {
        "resolv.conf": "nameserver 127.0.0.1\nsearch .\noptions timeout:30\n",
        "nsswitch.conf": "passwd: files\ngroup: files\nhosts: dns\n",
    }
    for name, content in files.items():
        (folder / name).write_text(content)
        (folder / name).chmod(0o644)
        subprocess.run(["mount", "--bind", folder / name, f"/etc/{name}"], check=True)
    serve_names(zone, folder / "asked")
    Target("::", 80)
    print("up", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    be_machine(Path(sys.argv[1]), json.loads(sys.argv[2]))
