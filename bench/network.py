"""What the network costs a run, and how fast it carries bytes."""

import json
import socketserver
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from latency import Variant, median_latencies
from peers import Host
from report import Comparison
from servers import TIMEOUT_S, BenchError, Server, serve_hutch
from workloads import BASELINE_ENVIRONMENT, cold_command

NAME = "bench.test"
# A difference below this is taken for none.
NO_COST_MS = 0.1
ALLOW_LIST_TARGET_MS = 3
TRANSFER_TARGET_MB_S = 200
LONGEST_TRANSFER_S = 3
BLOCK = bytes(1 << 20)

# _socket and a name in bytes, or importing socket and idna would outweigh what is measured.
CALL = """
import _socket

def main(number, host, port):
    if not port:
        return number
    connection = _socket.socket()
    connection.connect((host.encode(), port))
    connection.sendall(b"echo %d\\n" % number)
    return int(connection.recv(32))
"""

TRANSFER = """
import socket, time

def main(direction, host, port, seconds):
    block = bytearray(1 << 20)
    moved = 0
    with socket.create_connection((host, port)) as connection:
        started = time.monotonic()
        connection.sendall(f"{direction} {seconds}\\n".encode())
        if direction == "download":
            while size := connection.recv_into(block):
                moved += size
        else:
            while time.monotonic() < started + seconds:
                connection.sendall(block)
                moved += len(block)
            connection.shutdown(socket.SHUT_WR)
            connection.recv(1)
        return {"bytes": moved, "seconds": time.monotonic() - started}
"""


class Peer(socketserver.TCPServer):
    """What guests connect to. `moved` is its own count of the last transfer's bytes."""

    moved = 0


class PeerHandler(socketserver.StreamRequestHandler):
    server: Peer

    def handle(self) -> None:
        verb, argument = self.rfile.readline().split()
        self.server.moved = 0
        if verb == b"echo":
            self.wfile.write(argument)
        elif verb == b"download":
            deadline = time.monotonic() + float(argument)
            while time.monotonic() < deadline:
                self.server.moved += self.wfile.write(BLOCK)
        else:
            block = bytearray(len(BLOCK))
            while size := self.rfile.readinto(block):
                self.server.moved += size


@contextmanager
def serve_peer() -> Iterator[Peer]:
    with Peer(("127.0.0.1", 0), PeerHandler) as peer:
        threading.Thread(target=peer.serve_forever, daemon=True).start()
        try:
            yield peer
        finally:
            peer.shutdown()


def compare_latency(plain: Server, policed: Server, port: int, seconds: float) -> list[Comparison]:
    def variant(server: Server, network: str | list[str], port: int = 0) -> Variant:
        run = {"language": "python", "code": CALL, "network": network}
        return Variant(
            server, lambda n: run | {"arguments": {"number": n, "host": NAME, "port": port}}
        )

    allowed = [f"{NAME}:{port}"]
    off = variant(policed, "off")
    # Apart from the rest, so that the two servers are equally busy.
    idle = median_latencies({"plain": variant(plain, "off"), "off": off}, seconds / 2)
    listed = {
        "no connection": variant(policed, allowed),
        "one connection": variant(policed, allowed, port),
    }
    p50 = median_latencies({"off": off, **listed}, seconds)
    return [
        Comparison.of_latency("Network off", idle["off"], "no policy", idle["plain"], NO_COST_MS),
        *(
            Comparison.of_latency(
                f"Allow-listed, {name}",
                p50[name],
                "the network off",
                p50["off"],
                ALLOW_LIST_TARGET_MS,
            )
            for name in listed
        ),
    ]


def compare_transfer(
    host: Host, policed: Server, peer: Peer, way: str, seconds: float
) -> Comparison:
    def rate(outcome: dict[str, Any]) -> float:
        if outcome["bytes"] != peer.moved:
            raise BenchError(f"{way}: one end counted {outcome['bytes']}, the other {peer.moved}")
        return peer.moved / float(outcome["seconds"]) / 1e6

    arguments = {"direction": way, "host": NAME, "port": peer.server_address[1], "seconds": seconds}
    sandboxed = rate(policed.call({"language": "python", "code": TRANSFER, "arguments": arguments}))
    command = cold_command(host.interpreters["python"], "python", TRANSFER)
    command.append(json.dumps(arguments | {"host": "127.0.0.1"}))
    bare = rate(
        json.loads(subprocess.check_output(command, env=BASELINE_ENVIRONMENT, timeout=TIMEOUT_S))
    )
    return Comparison(
        title=f"Bulk {way}",
        measured=f"{sandboxed:.0f} MB/s",
        baseline=f"{bare:.0f} MB/s with no sandbox",
        target=f"{TRANSFER_TARGET_MB_S} MB/s",
        met=sandboxed >= TRANSFER_TARGET_MB_S,
    )


def measure_network(host: Host, seconds: float) -> list[Comparison]:
    with serve_peer() as peer:
        port = peer.server_address[1]
        flags = ["--network", f"{NAME}:{port},127.0.0.1", "--network-hosts", f"{NAME}=127.0.0.1"]
        with (
            serve_hutch(host.binary, host.scratch / "plain") as plain,
            serve_hutch(host.binary, host.scratch / "policed", *flags) as policed,
        ):
            plain.settled_status()
            policed.settled_status()
            return compare_latency(plain, policed, port, seconds) + [
                compare_transfer(host, policed, peer, way, min(seconds, LONGEST_TRANSFER_S))
                for way in ("download", "upload")
            ]
