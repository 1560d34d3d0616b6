"""Loopback camera servers, and helpers for live sources."""

import itertools
import threading
import time
from base64 import b64encode
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cv2

from edgepose.media.sources import SourceOptions
from edgepose.media.sources.opening import open_source
from tests.media.clips import PICTURE

PASSWORD = "s3cr@t/word"
JPEG = cv2.imencode(".jpg", PICTURE)[1].tobytes()


def read_first_frames(source, count=3, **options):
    with open_source(source, SourceOptions(**options)) as opened:
        assert opened.live
        return list(itertools.islice(opened, count))


@contextmanager
def serve_http_camera(plan):
    """Motion JPEG behind a password. `plan` has each connection's number of frames; later ones get an error."""
    plan = iter(plan)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.headers["Authorization"] != "Basic " + b64encode(f"admin:{PASSWORD}".encode()).decode():
                return self.answer(401, "WWW-Authenticate", 'Basic realm="camera"')
            count = next(plan, 0)
            self.answer(200 if count else 503, "Content-Type", "multipart/x-mixed-replace; boundary=frame")
            with suppress(OSError):
                for _ in range(count):
                    head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(JPEG)}\r\n\r\n"
                    self.wfile.write(head.encode() + JPEG + b"\r\n")
                    time.sleep(0.01)
            return None

        def answer(self, status, *header):
            self.send_response(status)
            self.send_header(*header)
            self.end_headers()

        def log_message(self, *_):
            pass

    with serve_http(Handler) as port:
        yield f"http://admin@127.0.0.1:{port}/live/s3cr/1"


@contextmanager
def serve_http(handler, tls_context=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if tls_context:
            server.socket = tls_context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
