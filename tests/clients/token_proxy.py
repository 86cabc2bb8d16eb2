"""A loopback proxy for a client that cannot send a token. Host and Origin pass unchanged."""

import threading
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class TokenProxy(ThreadingHTTPServer):
    def __init__(self, url, token):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream_port, self.token = urlsplit(url).port, token
        self.url = f"http://127.0.0.1:{self.server_port}/mcp"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {**self.headers, "Authorization": f"Bearer {self.server.token}"}
        upstream = HTTPConnection("127.0.0.1", self.server.upstream_port)
        # Either side may hang up on an event stream.
        with closing(upstream), suppress(ConnectionError, HTTPException):
            upstream.request(self.command, self.path, body, headers)
            with upstream.getresponse() as reply:
                self.send_response_only(reply.status)
                for name, value in reply.getheaders():
                    if name.lower() not in ("transfer-encoding", "connection"):
                        self.send_header(name, value)
                self.end_headers()
                while chunk := reply.read1():
                    self.wfile.write(chunk)

    do_DELETE = do_GET = do_POST = forward
