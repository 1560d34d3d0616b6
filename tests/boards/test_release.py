"""Switching between releases, with the `doctor` subprocess stubbed for speed."""

import subprocess

import pytest

from edgepose.boards import release, service
from edgepose.boards.install import SOURCE_FILE_NAME
from edgepose.boards.release import RECORD_FILE_NAME, Release
from edgepose.errors import BoardError
from edgepose.files import get_user_directory, write_json
from edgepose.records import to_record
from tests.boards.trees import write_tree

GESTURE = "data/gestures/salute.json"


@pytest.fixture
def activate(tmp_path, monkeypatch):
    """Returns a function that creates and activates a release. Its `started` lists each configured service."""
    started = []

    def set_service(arguments):
        started.append(arguments)
        if "broken" in arguments:
            raise BoardError("the service did not start")

    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(release.os, "sync", lambda: None)
    monkeypatch.setattr(release.subprocess, "run", lambda *_, **__: subprocess.CompletedProcess([], 0))
    monkeypatch.setattr(service, "configure_service", set_service)

    def call(name, files=None, **record):
        directory = tmp_path / "releases" / name
        if files is not None:
            write_tree(directory / "files", files)
            write_json(directory / RECORD_FILE_NAME, to_record(Release(**record)))
        release.activate_release(directory)

    call.started = started
    return call


def read_installed_gestures():
    return {path.stem: path.read_text() for path in (get_user_directory("data") / "gestures").glob("*")}


def test_service_start_failure_restores_current_release(activate, tmp_path):
    activate("one", {GESTURE: "1"}, service=("run", "camera"))
    with pytest.raises(BoardError, match="did not start"):
        activate("two", {GESTURE: "2", "data/gestures/new.json": "2"}, service=("run", "broken"))
    assert ((tmp_path / "current").resolve().name, read_installed_gestures()) == ("one", {"salute": "1"})
    assert activate.started[-1] == ("run", "camera")


def test_full_disk_keeps_current_release(activate, tmp_path, monkeypatch):
    activate("one", {GESTURE: "1", "data/gestures/bow.json": "1"})
    copy, copied = release.shutil.copyfile, []

    def copy_once(source, target):
        if copied:
            raise OSError("No space left on device")
        copied.append(copy(source, target))

    monkeypatch.setattr(release.shutil, "copyfile", copy_once)
    with pytest.raises(OSError, match="No space"):
        activate("two", {GESTURE: "2", "data/gestures/bow.json": "2"})
    assert ((tmp_path / "current").resolve().name, read_installed_gestures()) == ("one", {"salute": "1", "bow": "1"})


def test_files_edited_on_the_board_are_preserved(activate):
    activate("one", {GESTURE: "1"})
    write_tree(get_user_directory("data"), {"gestures/salute.json": "taught again", "gestures/own.json": "own"})
    with pytest.raises(BoardError, match=r"salute\.json was made or edited on the board"):
        activate("two", {GESTURE: "2"})
    activate("three", {}, fresh=True)
    assert read_installed_gestures() == {"salute": "taught again", "own": "own"}


def test_files_and_service_are_inherited_unless_fresh(activate):
    activate("one", {GESTURE: "1"}, service=("run", "camera"))
    activate("two", {"data/gestures/bow.json": "2"})
    assert (read_installed_gestures(), activate.started[-1]) == ({"salute": "1", "bow": "2"}, ("run", "camera"))
    activate("three", {}, fresh=True)
    assert read_installed_gestures() == {}
    activate("two")
    assert read_installed_gestures() == {"salute": "1", "bow": "2"}


@pytest.mark.parametrize("source", ["rtsp://camera/live?user=admin&pwd=SECRET", "gst:rtspsrc user-pw=SECRET"])
def test_stream_inherited_from_version_0_1_moves_to_a_private_file(activate, tmp_path, source):
    options = ("--allow-origin", "http://localhost:3000")
    activate("one", {}, service=("run", *options, source))
    for name in ("two", "three"):
        activate(name, {})
        source_file = tmp_path / "current" / SOURCE_FILE_NAME
        assert (source_file.read_text(), source_file.stat().st_mode & 0o777) == (f"{source}\n", 0o600)
        assert activate.started[-1] == ("run", *options, service.SOURCE_ARGUMENT)


def test_uploaded_source_file_becomes_private_and_expands_home(activate, tmp_path):
    write_tree(tmp_path / "releases/one", {SOURCE_FILE_NAME: "~/clip.mp4\n"})
    activate("one", {}, service=("run", service.SOURCE_ARGUMENT))
    source_file = tmp_path / "current" / SOURCE_FILE_NAME
    assert (source_file.read_text(), source_file.stat().st_mode & 0o777) == (f"{tmp_path}/clip.mp4\n", 0o600)
