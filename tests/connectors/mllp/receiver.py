"""Another system's MLLP server, which answers as a test tells it to."""

import socketserver
import threading
from contextlib import contextmanager, suppress

from tests.connectors.mllp.rig import framed


def ack(code, control_id, text=""):
    return f"MSH|^~\\&|EHR||||20260102||ACK|9|P|2.5.1\rMSA|{code}|{control_id}|{text}\r".encode()


@contextmanager
def receiving(answer):
    """`answer(control_id)` lists the replies to send. None among them closes the connection."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            server.connections += 1
            unread = b""
            with suppress(OSError):
                while data := self.request.recv(65536):
                    *frames, unread = (unread + data).split(b"\x1c\r")
                    for frame in frames:
                        server.received.append(frame[1:])
                        for reply in answer(frame.split(b"|")[9].decode()):
                            if reply is None:
                                return
                            self.request.sendall(framed(reply))

        def finish(self):
            self.request.close()
            server.closed += 1

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.port, server.received, server.connections, server.closed = server.server_address[1], [], 0, 0
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()
