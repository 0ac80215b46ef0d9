"""A loopback HTTP server that answers through one function."""

import json
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: Message
    body: bytes


@dataclass
class Response:
    status: int = 200
    # Bytes, or anything to be sent as FHIR JSON.
    body: object = b""
    headers: dict = field(default_factory=dict)


class Web:
    """`answer` takes a Request, and returns a Response, or None to hang up without one."""

    def __init__(self, answer, tls=None):
        self.answer = answer
        self.requests = []
        self._tls = tls
        self._port = 0
        self._server = None
        self.start()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._port}"

    def start(self):
        """After `stop`, listens again on the same port."""
        self._server = _Server(("127.0.0.1", self._port), _Handler)
        self._server.web, self._server.connections = self, set()
        self._port = self._server.server_port
        if self._tls:
            self._server.socket = self._tls.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        if server := self._server:
            self._server = None
            server.shutdown()
            for connection in list(server.connections):
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
            server.server_close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


class _Server(ThreadingHTTPServer):
    request_queue_size = 64


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.add(self.connection)
        with suppress(OSError):
            super().handle()
        self.server.connections.discard(self.connection)

    def do_GET(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, url.path, dict(parse_qsl(url.query)), self.headers, body)
        self.server.web.requests.append(request)
        response = self.server.web.answer(request)
        if response is None:
            self.close_connection = True
            return
        body = response.body if isinstance(response.body, bytes) else json.dumps(response.body).encode()
        usual = {"Date": self.date_time_string(), "Content-Type": "application/fhir+json"}
        self.send_response_only(response.status)
        for name, value in (usual | {"Content-Length": len(body)} | response.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)
        self.close_connection = "Content-Length" in response.headers

    do_POST = do_PUT = do_DELETE = do_GET
