import http.client
import json
import socket
import subprocess
import time
from dataclasses import replace
from urllib.parse import urlsplit

import numpy as np
import pytest

from edgepose import Poses
from edgepose.apps.live.access import AccessPolicy
from edgepose.apps.live.messages import MessageBuffer
from edgepose.apps.live.page import LivePage
from edgepose.errors import InputError, OutputError
from edgepose.media.frames import Event, Frame, FrameResult
from tests.support import EDGEPOSE, PORTRAIT, assert_refused, run_cli

TOKEN = "a-long-enough-secret"
NOISE = np.random.default_rng(0).integers(0, 256, (480, 640, 3), np.uint8)


def make_result(index=0, **fields):
    return FrameResult(Frame(NOISE, index, index / 30, "camera 0", live=True), Poses.empty(), **fields)


def send_get(url, path, **headers):
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=30)
    connection.request("GET", path, headers={name.replace("_", "-"): value for name, value in headers.items()})
    return connection.getresponse()


def read_message(stream, kind):
    """The next message of a kind, as (id, record)."""
    fields = {}
    for line in stream:
        name, _, value = line.decode().strip().partition(": ")
        if not name and fields.get("event") == kind:
            return fields.get("id"), json.loads(fields["data"])
        fields = {**fields, name: value} if name else {}
    raise AssertionError(f"the stream ended without {kind}")


def test_stream_sends_newest_frame_and_every_event():
    with LivePage(port=0) as page:
        stream = send_get(page.url, "/events?video=1")
        for index in range(50):
            page.write(make_result(index, headline="7", events=[Event("gesture", "wave", index, "camera 0", 1)]))
    body = stream.read().splitlines(keepends=True)
    lines = iter(body)
    assert [read_message(lines, "gesture")[1]["time_s"] for _ in range(50)] == list(range(50))
    frame = read_message(lines, "frame")[1]
    assert (frame["frame"], frame["headline"], frame["jpeg"][:4]) == (49, "7", "/9j/")
    assert read_message(lines, "end")[1] == {"version": 1}
    assert len(read_message(iter(body), "hello")[1]["skeleton"]["joints"]) == 17


def test_reconnecting_client_receives_missed_events():
    with LivePage(port=0) as page:
        page.write(make_result())
        last_id, _ = read_message(send_get(page.url, "/events"), "hello")
        page.send(Event("gesture", "t_pose", 1.0, "camera 0", 1))
        assert read_message(send_get(page.url, "/events", Last_Event_ID=last_id), "gesture")[1]["gesture"] == "t_pose"


@pytest.mark.parametrize(("privacy", "path"), [(True, "/events?video=1"), (False, "/events")])
def test_jpeg_is_sent_only_if_requested_and_allowed(privacy, path):
    with LivePage(port=0, privacy=privacy) as page:
        page.write(make_result())
        assert "jpeg" not in read_message(send_get(page.url, path), "frame")[1]


def test_stalled_client_does_not_block_others():
    with LivePage(port=0) as page, socket.create_connection(("127.0.0.1", urlsplit(page.url).port)) as stuck:
        stuck.sendall(b"GET /events?video=1 HTTP/1.1\r\nHost: localhost\r\n\r\n")
        stream = send_get(page.url, "/events")
        for index in range(25):  # megabytes, far more than the buffers hold
            page.write(make_result(index))
            assert read_message(stream, "frame")[1]["frame"] == index


def test_disconnected_client_is_removed():
    with LivePage(port=0) as page:
        send_get(page.url, "/events").close()
        for index in range(600):
            page.write(make_result(index))
            if not (viewers := json.load(send_get(page.url, "/status"))["viewers"]):
                break
            time.sleep(0.05)
        assert viewers == 0


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:9000"}, 200),
        ({"Host": "[::1]:9000"}, 200),
        ({"Host": "rebound.example"}, 403),
        ({"Host": "localhost.rebound.example"}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://localhost:3001"}, 403),
        ({"Origin": "http://localhost:3000"}, 200),
    ],
)
def test_host_and_origin_are_checked(headers, status):
    with LivePage(port=0, origins=["http://localhost:3000/"]) as page:
        response = send_get(page.url, "/events", **headers)
        assert response.status == status
        assert response.getheader("Access-Control-Allow-Origin") == (headers.get("Origin") if status == 200 else None)


def test_token_is_required_except_for_static_files():
    with LivePage(port=0, token=TOKEN) as page:
        assert [send_get(page.url, path).status for path in ("/", "/events", "/status?token=%C3%A9")] == [200, 401, 401]
        assert send_get(page.url, f"/events?token={TOKEN}").status == 200
        assert send_get(page.url, "/events", Authorization=f"Bearer {TOKEN}").status == 200
        assert TOKEN not in page.url


def test_non_loopback_policy_requires_token_and_known_host():
    for host, token in [("0.0.0.0", None), ("", None), ("::", None), ("0.0.0.0", "short")]:
        with pytest.raises(InputError, match="token"):
            AccessPolicy(host, token)
    access = AccessPolicy("0.0.0.0", TOKEN)
    assert access.is_host_allowed("192.0.2.7:8080")
    assert access.is_host_allowed(socket.gethostname())
    assert not access.is_host_allowed("rebound.example")
    assert not replace(access, host="127.0.0.1").is_host_allowed("192.0.2.7")


def test_port_in_use_raises_output_error():
    with LivePage(port=0) as page, pytest.raises(OutputError, match="--port"), LivePage(port=urlsplit(page.url).port):
        pass


def test_cli_rejects_non_loopback_host_without_token(monkeypatch):
    monkeypatch.delenv("EDGEPOSE_TOKEN", raising=False)
    assert_refused(run_cli("run", PORTRAIT, "--serve", "--host", "0.0.0.0"), "EDGEPOSE_TOKEN")


def test_cli_streams_poses(tmp_path):
    (tmp_path / "token").write_text(f"\ufeff{TOKEN}\r\n", encoding="utf-8")
    (tmp_path / "photos").mkdir()
    for index in range(60):
        (tmp_path / "photos" / f"{index}.jpg").symlink_to(PORTRAIT)
    command = [*EDGEPOSE, "run", tmp_path / "photos", "--serve", "--port", "0", "--token-file", tmp_path / "token"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[-1]
            frame = read_message(send_get(url, f"/events?token={TOKEN}"), "frame")[1]
        finally:
            process.terminate()
        assert TOKEN not in url + process.stdout.read()
    assert len(frame["people"]) == 1


def test_stale_frame_is_followed_by_waiting(monkeypatch):
    monkeypatch.setattr(MessageBuffer, "frame_age_s", 60.0)
    with LivePage(port=0) as page:
        page.write(make_result())
        stream = send_get(page.url, "/events")
        read_message(stream, "hello")
    kinds = [line.split()[1] for line in stream if line.startswith(b"event:")]
    assert kinds == [b"frame", b"waiting", b"end"]
