"""Streams come from real servers on loopback."""

import itertools
import ssl
import subprocess
import traceback
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest

from edgepose.errors import SourceError
from edgepose.media.sources import SourceOptions
from edgepose.media.sources.opening import open_source
from edgepose.media.urls import PASSWORD_VARIABLE, redact_url
from tests.media.clips import PICTURE, mean_difference, parse_json_lines, read_all, write_clip
from tests.media.streams import PASSWORD, read_first_frames, serve_http, serve_http_camera
from tests.support import assert_refused, require_program, run_cli


@pytest.mark.parametrize(
    "source", ["rtsp:/admin:SECRET@cam", "http:/cam/live/SECRET/1.ts", "127.0.0.1/SECRET", "rtspsrc ! a user-pw=SECRET"]
)
def test_malformed_url_is_not_echoed(source):
    with pytest.raises(SourceError, match="rtsp://") as raised:
        open_source(source)
    assert "SECRET" not in str(raised.value)


def test_source_file_supplies_url_and_traceback_omits_it(tmp_path):
    path = tmp_path / "source"
    with serve_http_camera([1000]) as url:
        path.write_bytes(b"\xef\xbb\xbf" + url.replace("admin", "admin:s3cr%40t%2Fword").encode() + b" \r\n")
        assert read_first_frames(f"source-file:{path}")[0].source == redact_url(url)
    with pytest.raises(SourceError, match="refused") as raised:
        open_source(f"source-file:{path}")
    assert "s3cr" not in "".join(traceback.format_exception(raised.value))
    path.write_text("0\n1\n")
    with pytest.raises(SourceError, match="exactly one line"):
        open_source(f"source-file:{path}")


def test_stream_reconnects_after_each_disconnect(monkeypatch, caplog):
    monkeypatch.setenv(PASSWORD_VARIABLE, PASSWORD)
    with serve_http_camera([10, 0, 0, 10, 1000]) as url:
        frames = read_first_frames(url, 30, reconnect_s=float("inf"))
    assert [frame.index for frame in frames] == list(range(30))
    assert (np.diff([frame.time_s for frame in frames]) > 0).all()
    assert mean_difference(frames[-1].image, PICTURE) < 6
    assert caplog.text.count("reconnected") == 2


def test_lost_stream_commits_outputs_without_password(tmp_path):
    with serve_http_camera([40]) as url:
        url = url.replace("admin", "admin:s3cr%40t%2Fword")
        completed = run_cli("run", url, "--json", "a.jsonl", "--out", "a.mp4", "--reconnect-s", 0.1, cwd=tmp_path)
    assert completed.returncode == 3 and "partial result: lost the stream http://127.0.0.1" in completed.stderr
    text = (tmp_path / "a.jsonl").read_text()
    assert parse_json_lines(text) and read_all(tmp_path / "a.mp4")[0]
    assert "s3cr" not in completed.stdout + completed.stderr + text


def test_authentication_error_omits_password():
    with serve_http_camera([]) as url:
        completed = run_cli("run", url.replace("admin", "admin:wrong-one"))
    assert_refused(completed, "cannot open the stream", "password")
    assert "wrong-one" not in completed.stderr


def test_http_video_file_is_not_live(tmp_path):
    data = write_clip(tmp_path / "clip.mkv").read_bytes()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n" % len(data) + data)

    with serve_http(Handler) as port:
        frames, problems = read_all(f"http://127.0.0.1:{port}/clip.mkv")
    assert (len(frames), frames[0].live, problems) == (20, False, [])


@pytest.mark.system
@pytest.mark.filterwarnings("error")
def test_https_requires_trusted_certificate(tmp_path, monkeypatch):
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key.pem -out ca.pem"
    subject = "-subj /CN=localhost -addext subjectAltName=DNS:localhost"
    subprocess.run([require_program("openssl"), *request.split(), *subject.split()], cwd=tmp_path, check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "ca.pem", tmp_path / "key.pem")
    write_clip(tmp_path / "clip.mkv")
    with serve_http(partial(SimpleHTTPRequestHandler, directory=tmp_path), context) as port:
        with pytest.raises(SourceError, match="certificate"):
            open_source(f"https://localhost:{port}/clip.mkv")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert len(read_all(f"https://localhost:{port}/clip.mkv")[0]) == 20


RTSP_SERVER = """
import sys, gi
gi.require_versions({"Gst": "1.0", "GstRtspServer": "1.0"})
from gi.repository import GLib, Gst, GstRtspServer
Gst.init(None)
server, factory = GstRtspServer.RTSPServer(address="127.0.0.1", service=sys.argv[1]), GstRtspServer.RTSPMediaFactory()
factory.set_launch(
    "videotestsrc is-live=true pattern=red ! video/x-raw,format=I420,width=160,height=120,framerate=20/1"
    " ! jpegenc ! rtpjpegpay name=pay0"
)
server.get_mount_points().add_factory("/live", factory)
server.attach(None)
print(server.get_bound_port(), flush=True)
GLib.MainLoop().run()
"""


@contextmanager
def serve_rtsp_camera(port=0):
    command = [require_program("/usr/bin/python3"), "-c", RTSP_SERVER, str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            yield server.stdout.readline().strip() or pytest.skip("needs python3-gi and gir1.2-gst-rtsp-server-1.0")
        finally:
            server.kill()


@pytest.mark.system
def test_rtsp_survives_a_restart_of_the_server():
    with serve_rtsp_camera() as port:
        source = open_source(f"rtsp://127.0.0.1:{port}/live", SourceOptions(reconnect_s=60))
        frames = iter(source)
        before = list(itertools.islice(frames, 5))
    with source, serve_rtsp_camera(port):
        after = list(itertools.islice(frames, 60))
    assert len(after) == 60 and not source.problems
    assert (np.diff([frame.time_s for frame in before + after]) > 0).all()
    assert after[-1].image.mean((0, 1)) == pytest.approx((0, 0, 255), abs=25)


@pytest.mark.system
def test_gstreamer_pipeline_is_absent_from_process_arguments():
    with serve_rtsp_camera() as port:
        pipeline = f"gst:rtspsrc location=rtsp://127.0.0.1:{port}/live user-pw=SECRET latency=0 ! decodebin"
        with open_source(pipeline, SourceOptions(size=(160, 120))) as source:
            frame = next(iter(source))
            children = " ".join(path.read_text() for path in Path("/proc/self/task").glob("*/children")).split()
            arguments = "".join(Path(f"/proc/{child}/cmdline").read_text() for child in children)
    assert frame.image.mean((0, 1)) == pytest.approx((0, 0, 255), abs=25)
    assert "gstreamer" in arguments and "SECRET" not in arguments
