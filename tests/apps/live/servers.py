"""Loopback servers whose connections a test can interrupt."""

import select
import socket
import socketserver
import threading
import time
from contextlib import contextmanager, suppress

import cv2


@contextmanager
def _serve(handle):
    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), lambda client, *_: handle(server, client))
    server.daemon_threads, server.epoch, server.is_online = True, 0, True
    server.url = f"http://127.0.0.1:{server.server_address[1]}/"
    threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    with server:
        try:
            yield server
        finally:
            server.is_online = False
            server.shutdown()


def serve_mjpeg(image):
    """An IP camera that streams `image`. While `is_online` is false, it closes every connection."""
    jpeg = cv2.imencode(".jpg", image)[1].tobytes()
    part = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n" % (len(jpeg), jpeg)

    def stream(server, client):
        with suppress(OSError):
            client.recv(4096)
            if server.is_online:
                client.sendall(b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=frame\r\n\r\n")
            while server.is_online:
                client.sendall(part)
                time.sleep(0.05)

    return _serve(stream)


def serve_proxy(port):
    """A TCP proxy to a loopback port. Incrementing `epoch` silently drops the traffic of its open connections."""

    def forward(server, client):
        epoch = server.epoch
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as upstream:
            peers, is_stream = {client: upstream, upstream: client}, False
            while server.is_online:
                for source in select.select(list(peers), [], [], 0.1)[0]:
                    if not (data := source.recv(65536)):
                        return
                    is_stream |= data.startswith(b"GET /events")
                    if server.epoch == epoch:
                        peers[source].sendall(data)
                if server.epoch != epoch and not is_stream:
                    return  # a browser discards its idle connections after a suspend

    return _serve(forward)
