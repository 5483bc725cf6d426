"""Serves HTTP on port 8000 and WebSockets on 8001, until it is asked for /exit."""

import asyncio
import hashlib
import json
import os
import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

released = threading.Semaphore(0)
overheard = []
written = {"bytes": 0}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def body(self):
        if self.headers["Transfer-Encoding"]:
            while size := int(self.rfile.readline(), 16):
                yield self.rfile.read(size)
                self.rfile.readline()
            self.rfile.readline()
        left = int(self.headers["Content-Length"] or 0)
        while left and (piece := self.rfile.read(min(left, 1 << 16))):
            left -= len(piece)
            yield piece

    def head(self, length):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % length)

    def reply(self, value):
        text = json.dumps(value).encode()
        self.head(len(text))
        self.wfile.write(text)

    def serve(self):
        name, _, argument = self.path[1:].partition("/")
        getattr(self, "at_" + name, self.at_echo)(argument)

    do_GET = do_HEAD = do_POST = do_PUT = serve

    def at_echo(self, _):
        digest = hashlib.sha256()
        for piece in self.body():
            digest.update(piece)
        self.reply({"head": f"{self.requestline}\n{self.headers}", "sha256": digest.hexdigest()})

    def at_download(self, mebibytes):
        block = random.Random(1).randbytes(1 << 20)
        self.head(int(mebibytes) << 20)
        for _ in range(int(mebibytes)):
            self.wfile.write(block)
            written["bytes"] += len(block)

    def at_say(self, text):
        """Answers with exactly these bytes, and keeps whatever else it is sent."""
        self.wfile.write(bytes.fromhex(text))
        heard = b""
        try:
            while piece := self.rfile.read1():
                heard += piece
        finally:
            overheard.append(heard.decode())

    def at_close(self, _):
        self.close_connection = True

    def at_drip(self, _):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n6\r\nfirst\n\r\n")
        released.acquire()
        self.wfile.write(b"5\r\nlast\n\r\n0\r\n\r\n")

    def at_release(self, _):
        released.release()
        self.reply(None)

    def at_state(self, _):
        self.reply({"overheard": overheard, "written": written["bytes"]})

    def at_exit(self, _):
        self.reply("bye")
        os._exit(0)


class Server(ThreadingHTTPServer):
    request_queue_size = 512

    def handle_error(self, *_):
        pass


async def main():
    import websockets

    async def echo(socket):
        request = getattr(socket, "request", None)  # since websockets 13
        head = (request.path, request.headers) if request else (socket.path, socket.request_headers)
        await socket.send("\n".join(map(str, head)))
        async for message in socket:
            await socket.send(message)

    async with websockets.serve(echo, "0.0.0.0", 8001, max_size=None, compression=None):
        print("ready", flush=True)
        await asyncio.Future()


threading.Thread(target=Server(("127.0.0.1", 8000), Handler).serve_forever, daemon=True).start()
asyncio.run(main())
