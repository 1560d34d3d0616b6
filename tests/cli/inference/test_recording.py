"""Live recordings under restarts, kills and resource limits."""

import json
import resource
import subprocess
import time

import cv2
import numpy as np
import pytest

from tests.media.clips import parse_json_lines, read_all, write_clip
from tests.media.streams import PASSWORD, serve_http_camera
from tests.support import EDGEPOSE, assert_refused, run_cli


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EDGEPOSE_STREAM_PASSWORD", PASSWORD)
    return tmp_path


def run_limited(limit, value, *arguments):
    return run_cli(*arguments, preexec_fn=lambda: resource.setrlimit(limit, (value, value)))


def test_restart_after_sigkill_keeps_both_recordings(directory):
    with serve_http_camera([10_000, 10_000]) as url:
        arguments = ["run", url, "--json", "a.jsonl", "--csv", "a.csv", "--out", "a.mp4"]
        with subprocess.Popen([*EDGEPOSE, *arguments]) as process:
            while process.poll() is None and not any(path.stat().st_size > 5000 for path in directory.glob("a.mp4")):
                time.sleep(0.05)
            process.kill()
        killed = {path.suffix: path.read_bytes() for path in directory.iterdir()}
        completed = run_cli(*arguments, "--duration-s", 0.1)
    assert (completed.returncode, completed.stderr, completed.stdout.count("note: the previous a.")) == (0, "", 3)
    assert {path.suffix: path.read_bytes() for path in directory.glob("a.*.*")} == killed
    assert parse_json_lines(killed[".jsonl"]) and all(read_all(path)[0] for path in directory.glob("*.mp4"))


def test_workout_is_saved_when_live_video_fails(directory):
    with serve_http_camera([10_000]) as url:
        arguments = ["fitness", url, "--json", "w.json", "--out", "w.mp4", "--duration-s", 1.5]
        completed = run_limited(resource.RLIMIT_FSIZE, 4096, *arguments)
    assert completed.returncode == 3 and "partial result: w.mp4 ends after" in completed.stderr
    assert json.loads((directory / "w.json").read_text())["totals"] == {}
    assert "s3cr" not in completed.stdout + completed.stderr + (directory / "w.json").read_text()


def test_address_space_limit_gives_result_or_one_line_and_no_partial_file(directory):
    write_clip(directory / "clip.mp4", 3)
    for limit_mb in (400, 550, 600):
        completed = run_limited(resource.RLIMIT_AS, limit_mb * 1_024_000, "run", "clip.mp4", "--out", "a.mp4")
        assert len(completed.stderr.splitlines()) == (completed.returncode != 0)
        assert not list(directory.glob(".*"))


def test_photo_too_large_for_memory_is_not_called_damaged(directory):
    cv2.imwrite("large.jpg", np.zeros((11_000, 11_000), np.uint8))
    assert_refused(run_limited(resource.RLIMIT_AS, 600 * 1_024_000, "run", "large.jpg"), "memory")
