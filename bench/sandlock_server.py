"""Serves sandlock, which is a Python library, as POST /v1/run for the native load client.

Each request starts a fresh interpreter in a fresh sandlock sandbox. The one argument is JSON:
{"interpreters": {LANGUAGE: PATH}, "readable": [FOLDER, ...]}.
"""

import json
import os
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from uuid import uuid4

from sandlock import Sandbox

from workloads import BASELINE_ENVIRONMENT, cold_command


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, interpreters: dict[str, str], readable: list[str]) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.interpreters = interpreters
        self.readable = readable

    def run(self, language: str, code: str, arguments: object) -> dict[str, Any]:
        sandbox = Sandbox(
            # The default name is the same for every sandbox of one process.
            name=f"bench-{uuid4().hex}",
            fs_readable=self.readable,
            clean_env=True,
            env=BASELINE_ENVIRONMENT,
        )
        command = cold_command(self.interpreters[language], language, code)
        outcome = sandbox.run([*command, json.dumps(arguments)], timeout=60)
        if not outcome.success:
            problem = outcome.error or outcome.stderr.decode(errors="replace")
            return {"status": "error", "error": problem}
        return {"status": "ok", "result": json.loads(outcome.stdout)}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def do_POST(self) -> None:
        if self.headers["Authorization"] != f"Bearer {os.environ['HUTCH_API_KEY']}":
            self.send_error(HTTPStatus.UNAUTHORIZED)
            return
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        body = json.dumps(self.server.run(**request)).encode()
        self.send_response_only(HTTPStatus.OK)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    with Server(**json.loads(sys.argv[1])) as server:
        print(f"listening on http://127.0.0.1:{server.server_port}", file=sys.stderr, flush=True)
        server.serve_forever()
