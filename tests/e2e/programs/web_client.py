import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import requests


class Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.path.encode())

    def log_message(self, *_):
        """The log has times in it."""


server = HTTPServer(("127.0.0.1", 0), Echo)
threading.Thread(target=server.handle_request).start()
print(requests.get(f"http://localhost:{server.server_port}/", {"q": "é"}).text)
