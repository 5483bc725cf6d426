"""Clients that overload a server: floods of runs, idle and slow connections, and a health probe."""

import asyncio
import collections
import contextlib
import json
import resource
import select
import socket
import subprocess
import sys
import time
from dataclasses import dataclass

HEALTH = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"
PROBE_INTERVAL_S = 0.02


@contextlib.contextmanager
def many_descriptors():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def head(method, path, key=None, size=0):
    secret = f"Authorization: Bearer {key}\r\n" if key else ""
    text = f"{method} {path} HTTP/1.1\r\nHost: localhost\r\n{secret}Content-Length: {size}\r\n\r\n"
    return text.encode()


def percentile(values, part):
    return sorted(values)[min(int(len(values) * part), len(values) - 1)]


def spread(times_ms):
    p50, p99 = percentile(times_ms, 0.5), percentile(times_ms, 0.99)
    return f"p50 {p50:.1f}, p99 {p99:.1f}, most {max(times_ms):.1f} ms of {len(times_ms)}"


@dataclass
class Answer:
    status: int
    head: bytes
    body: bytes
    ms: float


class Flood:
    """One key's runs, sent on a schedule whatever becomes of the earlier ones."""

    def __init__(self, port, key, code):
        self.port, self.key, self.code = port, key, code
        self.idle = collections.deque()
        self.answers = {}

    async def exchange(self, number):
        body = json.dumps({"language": "python", "code": self.code, "arguments": {"n": number}})
        started = time.monotonic()
        reader, writer = (
            self.idle.pop() if self.idle else await asyncio.open_connection("127.0.0.1", self.port)
        )
        writer.write(head("POST", "/v1/run", self.key, len(body)) + body.encode())
        top = await reader.readuntil(b"\r\n\r\n")
        size = int(top.split(b"Content-Length: ")[1].split()[0])
        reply = await reader.readexactly(size)
        self.answers[number] = Answer(
            int(top[9:12]), top, reply, (time.monotonic() - started) * 1e3
        )
        if b"Connection: close" in top:
            writer.close()
        else:
            self.idle.append((reader, writer))

    async def offer(self, per_second, seconds):
        started, calls = time.monotonic(), []
        for number in range(int(per_second * seconds)):
            await asyncio.sleep(max(started + number / per_second - time.monotonic(), 0))
            calls.append(asyncio.create_task(self.exchange(number)))
        await asyncio.gather(*calls)
        self.hang_up()

    async def saturate(self, clients, seconds):
        """Returns the runs a second of so many clients that each wait for their answer."""
        started, numbers = time.monotonic(), iter(range(10**9))

        async def repeat():
            while time.monotonic() < started + seconds:
                await self.exchange(next(numbers))

        await asyncio.gather(*(repeat() for _ in range(clients)))
        self.hang_up()
        return len(self.served) / (time.monotonic() - started)

    def hang_up(self):
        while self.idle:
            self.idle.pop()[1].close()

    @property
    def served(self):
        return {number: each for number, each in self.answers.items() if each.status == 200}

    @property
    def refused(self):
        return [each for each in self.answers.values() if each.status != 200]


# What each sends at once, and then a byte at a time.
NUISANCES = {
    "silent": (b"", b""),
    "slow request line": (b"GET /", b"a"),
    "slow headers": (b"GET /healthz HTTP/1.1\r\nX-Slow: ", b"a"),
    "idle after a reply": (head("GET", "/healthz"), b""),
    "never reads": (head("GET", "/openapi.json"), b""),
}


class Crowd:
    """Connections that do nothing useful. Each is opened again once the server has closed it."""

    def __init__(self, port, count, rng, names=tuple(NUISANCES)):
        self.port = port
        self.kinds = [NUISANCES[rng.choice(names)] for _ in range(count)]
        self.sockets = [self.open(kind) for kind in self.kinds]
        self.reopened = 0

    def open(self, kind):
        client = socket.socket()
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        client.connect(("127.0.0.1", self.port))
        client.setblocking(False)
        with contextlib.suppress(OSError):
            client.send(kind[0])
        return client

    def tend(self, index):
        client, kind = self.sockets[index], self.kinds[index]
        established = b"\x01"
        with contextlib.suppress(OSError):
            client.send(kind[1])
        if client.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1) != established:
            client.close()
            self.sockets[index] = self.open(kind)
            self.reopened += 1

    async def pester(self, round_s):
        step = max(len(self.sockets) // 100, 1)
        while True:
            for index in range(len(self.sockets)):
                self.tend(index)
                if index % step == 0:
                    await asyncio.sleep(round_s * step / len(self.sockets))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for client in self.sockets:
            client.close()


class Probe:
    """Times /healthz on a new connection each time, from a process with nothing else to do."""

    def __init__(self, port):
        command = [sys.executable, "-I", __file__, str(port)]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.process.stdout.readline()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        samples = json.loads(self.process.communicate()[0])
        self.statuses = {status for status, _ in samples}
        self.times_ms = [ms for _, ms in samples]

    def verdict(self, target_ms=50):
        outcome = "met" if max(self.times_ms) <= target_ms else "MISSED"
        return f"/healthz: {spread(self.times_ms)}; within {target_ms} ms: {outcome}"


def probe_once(port):
    started = time.monotonic()
    try:
        with socket.create_connection(("127.0.0.1", port), timeout=30) as client:
            client.sendall(HEALTH)
            status = int(client.recv(4096)[9:12] or 0)
    except OSError:
        status = 0
    return status, (time.monotonic() - started) * 1e3


def probe_until_stdin_ends(port):
    print("ready", flush=True)
    samples = [probe_once(port)]
    while not select.select([sys.stdin], [], [], PROBE_INTERVAL_S)[0]:
        samples.append(probe_once(port))
    print(json.dumps(samples))


if __name__ == "__main__":
    probe_until_stdin_ends(int(sys.argv[1]))
