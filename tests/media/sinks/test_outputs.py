import csv
import os
from contextlib import suppress
from pathlib import Path

import pytest

from edgepose.apps.actions import Event, EventLog
from edgepose.errors import OutputError
from edgepose.keypoints.poses import Poses
from edgepose.media.frames import Frame, FrameResult
from edgepose.media.sinks.lines import CsvWriter, JsonLinesWriter
from edgepose.media.sinks.outputs import find_orphaned_files, validate_output_paths
from tests.media.clips import PICTURE, limit_file_size, parse_json_lines


def test_file_output_is_committed_only_on_success(tmp_path):
    path = tmp_path / "new" / "out[1].jsonl"
    with JsonLinesWriter(path) as file:
        file.write({"name": "é\n"})
        assert not path.exists() and len(find_orphaned_files(path)) == 1
    with pytest.raises(KeyError), JsonLinesWriter(path) as file:
        file.write(1)
        raise KeyError
    assert parse_json_lines(path.read_text()) == [{"name": "é\n"}] and list(path.parent.iterdir()) == [path]


def test_live_output_is_written_in_place_and_archives_each_previous_file(tmp_path):
    path = tmp_path / "out.jsonl"
    path.touch(0o600)
    for number in range(3):
        with suppress(KeyError), JsonLinesWriter(path, live=True) as file:
            file.write(number)
            assert path.read_text() == f"{number}\n"
            raise KeyError
    assert sorted(file.read_text() for file in tmp_path.glob("out.*jsonl")) == ["0\n", "1\n", "2\n"]
    assert path.stat().st_mode & 0o777 == 0o600


def test_live_output_that_fails_before_first_line_changes_nothing(tmp_path):
    (path := tmp_path / "out.jsonl").write_text("previous")
    with pytest.raises(KeyError), JsonLinesWriter(path, live=True):
        raise KeyError
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "previous")


def test_file_output_archives_live_recording(tmp_path):
    try:
        os.setxattr(tmp_path, "user.test", b"1")
    except (OSError, AttributeError):
        pytest.skip("needs extended attributes")
    for number, live in enumerate([True, False, False]):
        with JsonLinesWriter(tmp_path / "out.jsonl", live) as file:
            file.write(number)
    assert sorted(file.read_text() for file in tmp_path.iterdir()) == ["0\n", "2\n"]


def test_event_log_detects_live_source(tmp_path):
    (path := tmp_path / "events.jsonl").write_text("previous")
    event = Event("gesture", "wave", 0.0, "0", 1)
    with EventLog(path) as log:
        log.send(event)
        log.write(FrameResult(Frame(PICTURE, 0, 0.0, "0", live=True), Poses.empty(), events=[event]))
        assert parse_json_lines(path.read_text()) == [event.to_record()] * 2
    assert [file.read_text() for file in tmp_path.iterdir() if file != path] == ["previous"]


def test_failed_write_leaves_only_complete_lines(tmp_path):
    path = tmp_path / "out.jsonl"
    with pytest.raises(OutputError), limit_file_size(25), JsonLinesWriter(path, live=True) as file:
        for _ in range(3):
            file.write("1234567")
    assert parse_json_lines(path.read_text()) == ["1234567"] * 2


def test_csv_escapes_formulas(tmp_path):
    with CsvWriter(tmp_path / "out.csv") as file:
        file.write(["=1+1", " @x", "-a.jpg", 'a,"b"\n', "写真", -1.5, None])
    with (tmp_path / "out.csv").open(newline="", encoding="utf-8") as text:
        assert list(csv.reader(text)) == [["'=1+1", "' @x", "'-a.jpg", 'a,"b"\n', "写真", "-1.5", ""]]


def test_output_aliasing_input_is_rejected(tmp_path):
    clip = tmp_path / "clip.mp4"
    clip.write_text("x")
    (tmp_path / "soft.mp4").symlink_to(clip)
    os.link(clip, tmp_path / "hard.mp4")
    for name in ("clip.mp4", "soft.mp4", "hard.mp4", f"../{tmp_path.name}/clip.mp4", "absent/../clip.mp4"):
        with pytest.raises(OutputError, match="replace the input"):
            validate_output_paths([tmp_path / name], [clip])
    validate_output_paths([tmp_path / "other.mp4", Path("-")], [clip])


def test_overlong_output_name_is_rejected():
    with pytest.raises(OutputError, match="too long"):
        validate_output_paths([Path("a" * 300 + ".mp4")])


@pytest.mark.parametrize("names", [("a.txt", "b/../a.txt"), ("-", "/dev/stdout")])
def test_duplicate_outputs_are_rejected(names):
    with pytest.raises(OutputError, match="two outputs"):
        validate_output_paths(map(Path, names))
