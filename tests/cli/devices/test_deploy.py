"""What `edgepose deploy` does before it connects."""

import shlex

import pytest

from edgepose.boards.service import SOURCE_ARGUMENT, SOURCE_PREFIX, ServiceCommand, render_unit
from edgepose.cli.devices.service_command import parse_service_command
from edgepose.errors import InputError
from edgepose.media.sources.opening import SOURCE_FILE_PREFIX
from tests.boards.trees import write_tree
from tests.support import ROOT, assert_refused, run_cli


@pytest.fixture
def ssh_log(tmp_path, monkeypatch):
    """The file that a stub `ssh` creates if it is run."""
    environment = write_tree(tmp_path, {"bin/ssh": f"#!/bin/sh\ntouch '{tmp_path}/ssh.log'\n"})
    monkeypatch.setenv("PATH", environment["PATH"])
    return tmp_path / "ssh.log"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("", "must start with"),
        ("train small", "must start with"),
        ("run 'camera", "no closing quotation"),
        ("run 'a\nb'", "control character"),
        ("run", "SOURCE"),
        ("run ''", "must not be empty"),
        ("fitness camera --bogus", "--bogus"),
        ("run camera --hands", "--hands"),
        ("run camera --help", "--help"),
        ("gesture camera --port http", "--port"),
        ("run camera --rotate 45", "45"),
        ("run camera --zone 1,2", "--zone"),
        ("run camera --runtime cuda", "unknown runtime"),
        ("run camera --precision int4", "int4"),
        ("run gst:rtspsrc user-pw=SECRET", "quote a SOURCE"),
    ],
)
def test_invalid_service_command_is_rejected(command, cause):
    with pytest.raises(InputError, match=cause) as error:
        parse_service_command(command)
    assert "SECRET" not in str(error.value)


@pytest.mark.parametrize(
    "source",
    [
        "http://camera/video?user=admin&pwd=SECRET",
        "rtsp://camera/user=admin_password=SECRET",
        "rtsp://admin:SECRET@camera/1",
        "http://camera/live/admin/SECRET/1.ts",
        "gst:rtspsrc user-pw=SECRET ! decodebin",
    ],
)
def test_source_never_reaches_the_unit(source):
    command = parse_service_command(f"edgepose fitness --serve {shlex.quote(source)} --port=9000")
    assert command == ServiceCommand(("fitness", "--serve", SOURCE_ARGUMENT, "--port=9000"), source)
    assert "SECRET" not in render_unit(command.arguments) + repr(command)


def test_source_is_distinguished_from_equal_option_values():
    arguments = parse_service_command("run --rotate 0 0 --port 0").arguments
    assert arguments == ("run", "--rotate", "0", SOURCE_ARGUMENT, "--port", "0")


def test_own_source_file_is_kept():
    assert SOURCE_PREFIX == SOURCE_FILE_PREFIX
    assert parse_service_command("run source-file:~/url") == ServiceCommand(("run", "source-file:~/url"))


def test_invalid_service_fails_before_connecting(ssh_log):
    assert_refused(run_cli("deploy", "board", "--service", "fitness camera --bogus"), "--service", "--bogus")
    assert not ssh_log.exists()


def test_dry_run_prints_files_and_commands_without_connecting(ssh_log):
    exercise = ROOT / "apps/fitness/exercises/squat.toml"
    service = "fitness rtsp://camera/SECRET --serve"
    process = run_cli("deploy", "board", "--dry-run", "--offline", "--exercise", exercise, "--service", service)
    assert process.returncode == 0, process.stderr
    expected = (
        "py3-none-any.whl",
        "config/exercises/squat.toml",
        "wheels/",
        "python3 install.py . --no-demo",
        "--serve",
    )
    assert all(text in process.stdout for text in expected)
    assert "SECRET" not in process.stdout
    assert "install.py --rollback" in run_cli("deploy", "board", "--dry-run", "--rollback").stdout
    assert not ssh_log.exists()
