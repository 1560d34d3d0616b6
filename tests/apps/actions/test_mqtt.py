import getpass
import json
import queue
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from edgepose.apps.actions import Actions
from edgepose.errors import OutputError
from edgepose.media.frames import Event
from tests.support import require_program

pytestmark = pytest.mark.system
WAVE = Event("gesture", "wave", 1.5, "0", 1, {"side": "left"})
SQUAT = Event("repetition", "squat", 2.0, "0", 1, {"count": 3})
BINDINGS = """
[[on]]
event = "gesture"
topic = "pose/{gesture}"
retain = true
[[on]]
exercise = "squat"
topic = "pose/count"
payload = "{count}"
retain = true
"""


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def run_broker(directory, port, extra=""):
    (directory / "users").write_text("me:hunter2\n")
    subprocess.run([require_program("mosquitto_passwd"), "-U", directory / "users"], check=True)
    settings = f"user {getpass.getuser()}\npassword_file {directory / 'users'}\nlistener {port} 127.0.0.1\n{extra}"
    (directory / "broker.conf").write_text(settings)
    with subprocess.Popen(
        [require_program("mosquitto"), "-c", directory / "broker.conf"], stderr=subprocess.PIPE
    ) as process:
        try:
            assert any(b"running" in line for line in process.stderr)
            yield process
        finally:
            process.kill()


def create_actions(directory, port, password="hunter2", timeout_s=60, extra=""):
    (directory / "password").write_text(password + "\n")
    table = f'[mqtt]\nhost = "127.0.0.1"\nport = {port}\nusername = "me"\npassword_file = "password"\n{extra}'
    (directory / "bindings.toml").write_text(f"timeout_s = {timeout_s}\n{BINDINGS}\n{table}")
    return Actions(directory / "bindings.toml")


def read_retained(port, count):
    messages, client = queue.Queue(), Client(CallbackAPIVersion.VERSION2)
    client.on_connect = lambda *_: client.subscribe("pose/#")
    client.on_message = lambda _client, _data, message: messages.put((message.topic, message.payload.decode()))
    client.username_pw_set("me", "hunter2")
    client.connect("127.0.0.1", port)
    client.loop_start()
    try:
        return dict(messages.get(timeout=60) for _ in range(count))
    finally:
        client.disconnect()
        client.loop_stop()


def test_events_are_published_to_topics(tmp_path, port):
    with run_broker(tmp_path, port):
        with create_actions(tmp_path, port) as sink:
            sink.send(WAVE)
            sink.send(SQUAT)
        messages = read_retained(port, 2)
    assert json.loads(messages["pose/wave"]) == WAVE.to_record()
    assert (messages["pose/count"], sink.missed) == ("3", 0)


def test_wrong_password_error_omits_password(tmp_path, port):
    with run_broker(tmp_path, port), pytest.raises(OutputError, match="refused") as caught:
        create_actions(tmp_path, port, password="swordfish").__enter__()
    assert "swordfish" not in str(caught.value)


def test_publisher_connects_to_late_broker(tmp_path, port, caplog):
    sink = create_actions(tmp_path, port).__enter__()
    sink.send(SQUAT)
    with run_broker(tmp_path, port):
        sink.__exit__()
        assert read_retained(port, 1) == {"pose/count": "3"}
    assert "still trying" in caplog.text


def test_lost_broker_counts_messages_as_missed(tmp_path, port):
    with run_broker(tmp_path, port):
        sink = create_actions(tmp_path, port, timeout_s=0.3).__enter__()
    for _ in range(20):
        sink.send(WAVE)
    sink.__exit__()
    assert sink.missed == 20


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize(("recovery", "answers_probe"), [("resume", False), ("restart", True)])
def test_timed_out_message_is_never_delivered(tmp_path, port, monkeypatch, recovery, answers_probe):
    with ExitStack() as stack:
        process = stack.enter_context(run_broker(tmp_path, port))
        publisher = create_actions(tmp_path, port, timeout_s=0.5)._publisher
        publisher.connect()
        stack.callback(publisher.close)
        wait_until(publisher._connected.is_set)
        if answers_probe:
            monkeypatch.setattr(publisher._client, "unsubscribe", lambda _: publisher._probe_answered.set())
        process.send_signal(signal.SIGSTOP)
        with pytest.raises(TimeoutError):
            publisher.publish("pose/a", "stale", retain=True)
        process.send_signal(signal.SIGCONT if recovery == "resume" else signal.SIGKILL)
        if recovery == "restart":
            process.wait()
            stack.enter_context(run_broker(tmp_path, port))
        wait_until(publisher._connected.is_set)
        publisher._timeout_s = 60
        publisher.publish("pose/b", "fresh", retain=True)
        assert read_retained(port, 1) == {"pose/b": "fresh"}  # retained messages arrive in the order of their creation


def test_tls_checks_the_certificate(tmp_path, port):
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key.pem -out ca.pem"
    subject = "-subj /CN=broker -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([require_program("openssl"), *request.split(), *subject.split()], cwd=tmp_path, check=True)
    with run_broker(tmp_path, port, f"certfile {tmp_path / 'ca.pem'}\nkeyfile {tmp_path / 'key.pem'}\n"):
        with pytest.raises(OutputError, match="certificate"):
            create_actions(tmp_path, port, extra="tls = true").__enter__()
        with create_actions(tmp_path, port, extra='tls = true\nca_file = "ca.pem"') as sink:
            sink.send(WAVE)
    assert sink.missed == 0
