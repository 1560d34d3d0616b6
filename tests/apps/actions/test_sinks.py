import json
import os
import sys
import threading

from edgepose.apps.actions import Actions, EventCallback, EventLog
from edgepose.media.frames import Event, Frame, FrameResult

WAVE = Event("gesture", "wave", 1.5, "a $(b); 'c'.mp4", 1, {"side": "left"})
SQUAT = Event("repetition", "squat", 2.0, "gym.mp4", 1, {"count": 3})


def make_result(*events):
    return FrameResult(Frame(None, 0, 0.0, "clip"), None, events=list(events))


def create_actions(directory, command, keys="", head="timeout_s = 120"):
    (directory / "bindings.toml").write_text(f"{head}\n[[on]]\n{keys}\ncommand = {json.dumps(list(map(str, command)))}")
    return Actions(directory / "bindings.toml")


def test_event_log_writes_line_per_event(tmp_path):
    with EventLog(tmp_path / "events.jsonl") as log:
        log.write(make_result(WAVE, SQUAT))
        log.write(make_result())
    lines = (tmp_path / "events.jsonl").read_text().splitlines()
    assert list(map(json.loads, lines)) == [WAVE.to_record(), SQUAT.to_record()]


def test_callback_receives_events_in_order_after_exception(caplog):
    received = []

    def callback(event):
        received.append(event)
        if event is WAVE:
            raise RuntimeError("lamp is unplugged")

    with EventCallback(callback, timeout_s=60) as sink:
        sink.write(make_result(WAVE, SQUAT))
    assert (received, sink.missed) == ([WAVE, SQUAT], 1)
    assert "lamp is unplugged" in caplog.text


def test_blocked_action_has_bounded_nonblocking_queue(caplog):
    started, released, received = threading.Event(), threading.Event(), []

    def callback(event):
        started.set()
        released.wait()
        received.append(event)

    with EventCallback(callback, timeout_s=60, queue_size=4) as sink:
        sink.send(WAVE)
        started.wait()
        sink.write(make_result(*[WAVE] * 100))
        released.set()
    assert (len(received), sink.missed) == (5, 96)
    assert caplog.text.count("cannot keep up") == 1


def test_command_receives_arguments_and_event_without_password(tmp_path, monkeypatch):
    for variable in ("BROKER_PASSWORD", "EDGEPOSE_STREAM_PASSWORD", "EDGEPOSE_TOKEN"):
        monkeypatch.setenv(variable, "hunter2")
    script = "import json, os, sys; seen = [sys.argv[2:], json.load(sys.stdin), 'hunter2' in os.environ.values()]; "
    script += "print(json.dumps(seen), file=open(sys.argv[1], 'a'))"
    head = 'timeout_s = 120\nmqtt = {username = "me", password_env = "BROKER_PASSWORD"}'
    command = [sys.executable, "-c", script, tmp_path / "seen", "{source}", "{gesture}-{side}"]
    with create_actions(tmp_path, command, 'gesture = "wave"', head) as actions:
        actions.write(make_result(SQUAT, WAVE))
    assert json.loads((tmp_path / "seen").read_text()) == [[WAVE.source, "wave-left"], WAVE.to_record(), False]
    assert actions.missed == 0


def test_failed_command_is_counted_and_logged_without_arguments(tmp_path, caplog):
    with create_actions(tmp_path, ["sh", "-c", "exit 7", "hunter2"]) as actions:
        actions.send(WAVE)
    assert actions.missed == 1
    assert "status 7" in caplog.text
    assert "hunter2" not in caplog.text


def test_timeout_kills_command_process_group(tmp_path, caplog):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    with create_actions(tmp_path, ["sh", "-c", 'sleep 1000 > "$0" & wait', pipe], head="timeout_s = 0.5") as actions:
        actions.write(make_result(*[WAVE] * 50))
    os.set_blocking(reader, True)
    assert os.read(reader, 1) == b""  # returns only when no child holds the pipe open
    os.close(reader)
    assert actions.missed == 50
