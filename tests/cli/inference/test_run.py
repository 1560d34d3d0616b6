import csv
import os
import pty
import re
import resource
import shlex
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager, suppress

import cv2
import numpy as np
import pytest

from edgepose.media.sources.photos import read_photo
from edgepose.model_store.directory import SHIPPED_MODELS_DIRECTORY, get_user_models_directory
from tests.media.clips import (
    PICTURE,
    corrupt_file,
    mean_difference,
    parse_json_lines,
    read_all,
    truncate_file,
    write_clip,
)
from tests.support import EDGEPOSE, PORTRAIT, ROOT, assert_refused, run_cli


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_clip(tmp_path / "clip.mp4")
    cv2.imwrite("photo.jpg", PICTURE)
    return tmp_path


@pytest.fixture(scope="module")
def long_clip(tmp_path_factory):
    """Its JSON is more than a pipe holds, so a run cannot end before the test has read it."""
    return write_clip(tmp_path_factory.mktemp("long") / "long.mp4", 600)


@contextmanager
def start_run(clip, *options):
    """A run that is under way: it has given a line on standard output."""
    command = [*EDGEPOSE, "run", clip, "--json", "-", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0) as process:
        try:
            assert process.stdout.readline()
            yield process
        finally:
            process.kill()


def read_csv_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def test_run_writes_json_csv_and_annotated_video(directory):
    completed = run_cli(
        "run", "clip.mp4", "--json", "a.jsonl", "--csv", "a.csv", "--out", "a.mp4", "--runtime", "tflite"
    )
    assert (completed.returncode, completed.stderr) == (0, "")
    assert "20 frames" in completed.stdout and "small int8 on " in completed.stdout
    records = parse_json_lines((directory / "a.jsonl").read_text())
    assert [(item["version"], item["frame"], item["time_s"]) for item in records] == [(1, n, n / 10) for n in range(20)]
    (person,), row = records[-1]["people"], read_csv_rows(directory / "a.csv")[-1]
    assert (person["id"], np.shape(person["keypoints"]), len(person["box"])) == (1, (17, 3), 4)
    assert person["keypoints"][0][:2] == pytest.approx((112 + 19, 63), abs=8)
    assert [float(row[f"nose_{part}"]) for part in ("x", "y", "score")] == person["keypoints"][0]
    (written, _), (original, _) = read_all("a.mp4"), read_all("clip.mp4")
    assert len(written) == 20 and cv2.absdiff(written[-1].image, original[-1].image).max() > 100


def test_mirror_changes_only_the_display_and_rotate_the_input():
    cv2.imwrite("upright.png", PICTURE)
    cv2.imwrite("sideways.png", cv2.rotate(PICTURE, cv2.ROTATE_90_COUNTERCLOCKWISE))
    plain = run_cli("run", "upright.png", "--json", "-", "--out", "plain.png")
    turned = run_cli("run", "sideways.png", "--json", "-", "--out", "turned.png", "--rotate", 90, "--mirror")
    assert parse_json_lines(plain.stdout)[0]["people"] == parse_json_lines(turned.stdout)[0]["people"] != []
    assert mean_difference(read_photo("turned.png")[:, ::-1], read_photo("plain.png")) < 4


def test_directory_run_skips_corrupt_photos(directory):
    photos = directory / "=photos"
    photos.mkdir()
    for name in ("1.JPG", "2.jpg", "3\x1b[2J.jpg"):
        shutil.copy(PORTRAIT, photos / name)
    truncate_file(photos / "2.jpg")
    corrupt_file(photos / "3\x1b[2J.jpg")
    cv2.imwrite(str(photos / "10.png"), np.zeros_like(PICTURE))
    completed = run_cli("run", "=photos", "--json", "a.jsonl", "--csv", "a.csv", "--out", "marked")
    assert completed.returncode == 3
    assert [("2.jpg" in line, r"3\x1b[2J.jpg" in line) for line in completed.stderr.splitlines()] == [(1, 0), (0, 1)]
    records = parse_json_lines((directory / "a.jsonl").read_text())
    assert [(item["source"], len(item["people"])) for item in records] == [("=photos/1.JPG", 1), ("=photos/10.png", 0)]
    assert [row["source"] for row in read_csv_rows(directory / "a.csv")] == ["'=photos/1.JPG"]
    assert list_names(directory / "marked") == ["1.JPG", "10.png"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent.mp4", "No such file"),
        ("earlier.jsonl", "not a photo or a video"),
        ("987", "camera 987"),
        ("clip.mp4 --out ./clip.mp4", "replace the input"),
        (". --out .", "replace the input"),
        (". --csv photo.jpg", "replace the input"),
        ("clip.mp4 --csv earlier.jsonl", "two outputs"),
        ("clip.mp4 --out clip.mp4/a.mp4", "Not a directory"),
        ("clip.mp4 --model .", "not a model directory"),
        ("clip.mp4 --zone 0,0,1", "--zone takes 4 numbers"),
    ],
)
def test_invalid_input_prints_one_line_and_changes_no_file(directory, arguments, cause):
    (directory / "earlier.jsonl").write_text("earlier")
    before = {path: path.read_bytes() for path in directory.iterdir()}
    completed = run_cli("run", *arguments.split(), "--json", "earlier.jsonl")
    assert_refused(completed, cause)
    assert completed.returncode == 1
    assert {path: path.read_bytes() for path in directory.iterdir()} == before


def test_truncated_video_is_partial_and_preserves_existing_output(directory):
    truncate_file(write_clip(directory / "cut.avi", codec="MJPG"))
    completed = run_cli("run", "cut.avi", "--json", "a.jsonl")
    assert_refused(completed, "partial result", "truncated")
    assert completed.returncode == 3 and parse_json_lines((directory / "a.jsonl").read_text())
    partial = (directory / "a.jsonl").read_text()
    (directory / "a.jsonl").write_text("earlier")
    completed = run_cli("run", "cut.avi", "--json", "a.jsonl")
    (partial_path,) = directory.glob("a.*.partial.jsonl")
    assert_refused(completed, "truncated", "a.jsonl is unchanged", partial_path.name)
    assert (completed.returncode, (directory / "a.jsonl").read_text(), partial_path.read_text()) == (
        3,
        "earlier",
        partial,
    )
    assert f"wrote {partial_path}" in completed.stdout


def test_interrupted_run_preserves_existing_output(directory, long_clip):
    (directory / "a.mp4").write_text("earlier")
    (directory / "a.csv").touch()
    with start_run(long_clip, "--out", "a.mp4", "--csv", "a.csv") as process:
        process.send_signal(signal.SIGINT)
        process.communicate()
    (partial_path,) = directory.glob("*.partial.*")
    assert (process.returncode, (directory / "a.mp4").read_text()) == (3, "earlier")
    assert read_all(partial_path)[1] == [] and read_csv_rows(directory / "a.csv")


def test_output_linked_to_input_or_model_is_rejected(directory):
    (directory / "soft.mp4").symlink_to("clip.mp4")
    os.link("clip.mp4", "hard.mp4")
    shutil.copytree(SHIPPED_MODELS_DIRECTORY / "small", "mine")
    for output in ("soft.mp4", "hard.mp4", "mine/model.json"):
        assert_refused(run_cli("run", "clip.mp4", "--model", "mine", "--json", output), "replace the input")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")  # noqa: PTH110
def test_full_stdout_prints_one_line():
    with open("/dev/full", "w") as full:  # noqa: PTH123
        completed = subprocess.run([*EDGEPOSE, "--help"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (
        completed.returncode and completed.stderr.startswith("error: No space") and "Traceback" not in completed.stderr
    )


def test_sigterm_removes_temporary_profile_report(directory):
    command = [*EDGEPOSE, "profile", "--model", "small", "--runtime", "litert", "--seconds", "60", "--html", "a.html"]
    with subprocess.Popen(command) as process:
        while not list(directory.glob(".a.*")) and process.poll() is None:
            time.sleep(0.05)
        time.sleep(0.5)
        process.terminate()
    assert (process.returncode, list_names(directory)) == (128 + signal.SIGTERM, ["clip.mp4", "photo.jpg"])


def test_corrupt_video_is_partial_without_decoder_log(directory):
    completed = run_cli("run", corrupt_file(directory / "clip.mp4"), "--json", "a.jsonl")
    assert_refused(completed, "partial result", "damaged")
    assert completed.returncode == 3 and parse_json_lines((directory / "a.jsonl").read_text())[-1]["time_s"] == 1.9


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signal_commits_complete_outputs(directory, long_clip, number):
    with start_run(long_clip, "--out", "a.mp4", "--csv", "a.csv") as process:
        process.send_signal(number)
        rest, errors = process.communicate()
    assert process.returncode == 3 and b"interrupted" in errors
    frames, problems = read_all("a.mp4")
    assert len(frames) == 1 + len(parse_json_lines(rest)) < 600 and not problems
    assert list_names(directory) == ["a.csv", "a.mp4", "clip.mp4", "photo.jpg"]


def test_closed_pipe_commits_other_outputs(long_clip):
    with start_run(long_clip, "--out", "a.mp4") as process:
        process.stdout.close()
        (line,) = process.stderr.read().splitlines()
        assert process.wait() == 3 and b"pipe was closed" in line
    assert read_all("a.mp4")[1] == []


def test_killed_run_preserves_output_and_next_run_reports_orphan(directory, long_clip):
    (directory / "a.csv").write_text("earlier")
    with start_run(long_clip, "--csv", "a.csv") as process:
        assert process.stdout.readline()
    assert (directory / "a.csv").read_text() == "earlier"
    assert ".partial.csv holds part of another run" in run_cli("run", "photo.jpg", "--csv", "a.csv").stdout


@pytest.mark.parametrize(("option", "name"), [("--json", "a.jsonl"), ("--out", "a.mp4")])
def test_full_disk_preserves_existing_output(directory, option, name):
    (directory / name).write_text("earlier")
    completed = subprocess.run(
        [*EDGEPOSE, "run", "clip.mp4", option, name],
        capture_output=True,
        text=True,
        env={**os.environ, "PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
    )
    assert_refused(completed, f"cannot write {name}")
    assert (directory / name).read_text() == "earlier" and len(list_names(directory)) == 3


def test_terminal_shows_progress_bar(long_clip):
    reader, terminal = pty.openpty()
    command, terminal_output = [*EDGEPOSE, "run", long_clip, "--json", "-"], b""
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=environment) as process:
        os.close(terminal)
        process.stdout.readline()
        time.sleep(0.6)  # the full pipe holds the run until it has lasted long enough for a bar
        for _ in range(300):
            process.stdout.readline()
        process.stdout.close()
        with suppress(OSError):
            while chunk := os.read(reader, 4096):
                terminal_output += chunk
    os.close(reader)
    assert b"/600" in terminal_output


def test_models_lists_without_keras_and_reports_corrupt_model():
    for name in ("mine", "broken"):
        shutil.copytree(SHIPPED_MODELS_DIRECTORY / "small", get_user_models_directory() / name)
    truncate_file(next((get_user_models_directory() / "broken").glob("*.tflite")))
    completed = run_cli("models", env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    assert re.search(r"^mine +pose +192x192 +tflite int8.* litert", completed.stdout, re.M)
    assert re.search(r"^small +192x192 +installed", completed.stdout, re.M)
    assert completed.returncode == 3 and re.search(r"damaged: .*broken", completed.stderr)
    assert not re.search(r"\| +(keras|tensorflow)$", completed.stderr, re.M)


def test_help_imports_nothing_heavy():
    completed = run_cli("run", "--help", env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    assert "--max-people" in completed.stdout and not re.search(r"\| +(numpy|cv2|aiohttp)$", completed.stderr, re.M)


def test_documented_commands_run(directory):
    guide = (ROOT / "docs" / "running.md").read_text()
    (directory / "photos").mkdir()
    shutil.copy(PORTRAIT, directory / "photos")
    commands = re.findall(r"^edgepose (run .*?)(?: +#.*)?$", guide, re.M)
    assert commands
    for command in commands:
        completed = run_cli(*shlex.split(command))
        assert completed.returncode == 0, completed.stderr
