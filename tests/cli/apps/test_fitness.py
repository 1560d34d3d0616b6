import json
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from itertools import chain, repeat

import cv2
import pytest

from edgepose import read_photo
from edgepose.cli.inference.demo import SAMPLES
from tests.media.clips import parse_json_lines, read_all
from tests.media.streams import serve_http
from tests.support import EDGEPOSE, PORTRAIT, assert_refused, run_cli

CLIP = SAMPLES / "squats.mp4"


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@contextmanager
def serve_camera(lost):
    """Motion JPEG of the clip, over and over until `lost` holds anything."""
    images = [cv2.imencode(".jpg", frame.image[::2, ::2])[1].tobytes() for frame in read_all(CLIP)[0][:104:2]]

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(503 if lost else 200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            with suppress(OSError):
                for image in chain.from_iterable(repeat(images)):
                    if lost:
                        return
                    head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(image)}\r\n\r\n"
                    self.wfile.write(head.encode() + image + b"\r\n")
                    time.sleep(0.08)

        def log_message(self, *_):
            pass

    with serve_http(Handler) as port:
        yield f"http://127.0.0.1:{port}/video"


def test_fitness_writes_outputs_and_runs_bindings(directory):
    note = [sys.executable, "-c", "import sys; open('result.txt', 'w').write(sys.argv[1])", "{count}"]
    (directory / "on.toml").write_text(f'[[on]]\nevent = "workout"\ncommand = {json.dumps(note)}')
    options = "--csv", "a.csv", "--html", "a.html", "--events", "a.jsonl", "--bindings", "on.toml"
    result = run_cli("fitness", CLIP, "--json", "-", *options)
    record = json.loads(result.stdout)
    assert (result.returncode, record["version"], record["totals"], record["problems"]) == (0, 1, {"squat": 4}, [])
    assert "total: squat 4" in result.stderr
    events = parse_json_lines((directory / "a.jsonl").read_text())
    assert [event["event"] for event in events] == ["repetition"] * 4 + ["set", "workout"]
    assert len((directory / "a.csv").read_text().splitlines()) == 5
    assert (directory / "a.html").read_text().count('data-column="Time to turn"') == 4
    assert (directory / "result.txt").read_text() == "4"


def test_exercise_is_learned_from_a_clip_and_then_counted(home):
    result = run_cli("learn", "dip", CLIP, "--exercise")
    assert result.returncode == 0 and "learned dip from 4 repetitions" in result.stdout
    assert_refused(run_cli("learn", "dip", CLIP, "--exercise"), "--replace")
    assert "total: dip 4" in run_cli("fitness", CLIP, "--exercise", "dip").stdout


def test_demo_annotates_its_photo_and_counts_its_clip(directory):
    result = run_cli("demo")
    assert result.returncode == 0 and "total: squat 4" in result.stdout
    assert str(directory / "edgepose-demo.jpg") in result.stdout and "NASA" in result.stdout
    assert cv2.absdiff(read_photo("edgepose-demo.jpg"), read_photo(PORTRAIT)).max() > 100
    assert len(read_all("edgepose-demo-squats.mp4")[0]) == len(read_all(CLIP)[0])
    assert "Squat" in (directory / "edgepose-demo-squats.html").read_text()


@pytest.mark.parametrize(("ending", "status"), [(signal.SIGINT, 0), (signal.SIGTERM, 0), ("lost camera", 3)])
def test_live_workout_is_saved_on_signal_or_disconnect(directory, ending, status):
    lost = []
    with serve_camera(lost) as url:
        command = [*EDGEPOSE, "fitness", url, "--exercise", "squat", "--json", "a.json", "--reconnect-s", "0.1"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                assert "squat 1" in process.stdout.readline()
                lost.append(True) if status else process.send_signal(ending)
                process.communicate()
            finally:
                process.kill()
    record = json.loads((directory / "a.json").read_text())
    assert (process.returncode, bool(record["problems"])) == (status, bool(status))
    assert record["totals"]["squat"] >= 1


@pytest.mark.parametrize(("arguments", "words"), [
    ((CLIP, "--exercise", "burpee"), ["burpee", "squat", ".toml"]),
    ((CLIP, "--exercise", "mine.toml", "--csv", "mine.toml"), ["mine.toml", "replace the input"]),
    ((CLIP, "--exercise", "any", "--exercise", "squat"), ["any", "cannot be combined"]),
    ((CLIP, "--rest-s", 0), ["rest_s", "greater than 0"]),
    ((PORTRAIT,), ["astronaut.jpg", "needs a video"]),
])  # fmt: skip
def test_invalid_argument_gives_one_error_and_preserves_output(directory, arguments, words):
    (directory / "mine.toml").write_text('needs = ["hip"]\nmotion = { "level hip" = -0.4 }')
    (directory / "a.json").write_text("earlier")
    assert_refused(run_cli("fitness", *arguments, "--json", "a.json"), *words)
    assert (directory / "a.json").read_text() == "earlier"
