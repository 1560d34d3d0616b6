"""Deploying and profiling through a real sshd. Each install is real; the board's Python already has the libraries."""

import getpass
import json
import os
import re
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from edgepose.files import get_user_directory
from edgepose.model_store.directory import get_user_models_directory
from tests.boards.sshd import create_board_environment, find_free_port, run_sshd
from tests.boards.trees import write_tree
from tests.support import PORTRAIT, ROOT, assert_refused, run_cli

pytestmark = pytest.mark.system
BINDINGS = '[[on]]\ngesture = "wave"\ncommand = ["true"]\n'
QUICK = ("--runtime", "litert", "--threads", 1, "--seconds", 0.05)


@pytest.fixture
def board(tmp_path):
    home = tmp_path / "board home"
    environment = create_board_environment(tmp_path, "rpi5", home)
    with run_sshd(tmp_path, "pi5", environment) as port:
        options = ("--ssh-options", f"-F {tmp_path / 'ssh_config'}")

        def on_board(*arguments):
            command = [home / ".local/bin/edgepose", *map(str, arguments)]
            return subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True, check=False)

        yield SimpleNamespace(
            home=home,
            port=port,
            options=options,
            run=on_board,
            deploy=lambda *arguments: run_cli("deploy", "pi5", *options, *arguments),
            release=lambda: (home / ".edgepose/current").resolve(),
        )


def test_deploy_fail_update_profile_and_roll_back(board, tmp_path, copy_model):
    """One test, because each step depends on the installs before it."""
    config, unit = board.home / ".config/edgepose", board.home / ".config/systemd/user/edgepose.service"
    copy_model(get_user_models_directory() / "mine")
    squat = (ROOT / "apps/fitness/exercises/squat.toml").read_text("utf-8")
    write_tree(get_user_directory("config"), {"exercises/knee_bend.toml": squat, "setup.json": '{"threads": 7}'})
    write_tree(tmp_path, {"front door.toml": BINDINGS, "bad.toml": BINDINGS.replace("true", "not-on-the-board")})

    process = board.deploy("--service", f"gesture {PORTRAIT} --model mine --bindings '{tmp_path}/front door.toml'")
    assert process.returncode == 0, process.stdout + process.stderr
    first = board.release()
    assert all(text in process.stdout for text in ("Raspberry Pi 5", "knee_bend", "Now using"))
    assert not (config / "setup.json").exists()
    assert '"%h/.edgepose/current/files/config/bindings/front door.toml"' in unit.read_text()
    source_file = board.home / ".edgepose/current/service-source"
    assert (source_file.read_text(), source_file.stat().st_mode & 0o777) == (f"{PORTRAIT}\n", 0o600)
    assert PORTRAIT.name not in unit.read_text() + process.stdout + (first / "release.json").read_text()
    assert "--user enable edgepose.service" in (board.home / "systemctl.log").read_text()

    assert_refused(board.deploy("--bindings", tmp_path / "bad.toml"), "bad.toml", "not-on-the-board", "unchanged")
    assert list((board.home / ".edgepose/releases").iterdir()) == [board.release()] == [first]
    assert not [*config.rglob("bad.toml"), *board.home.glob(".edgepose/upload*")]
    assert "1 person" in board.run("run", PORTRAIT, "--model", "mine").stdout

    # The second release is sent by an installed edgepose, the first one's, and adds to what is there.
    newer = copy_model(tmp_path / "newer", detector="finder")
    copy_model(newer / "finder", "detector")
    command = [first / "venv/bin/edgepose", "deploy", f"{getpass.getuser()}@127.0.0.1:{board.port}", *board.options]
    environment = {**os.environ, "HOME": str(board.home), "EDGEPOSE_HOME": str(tmp_path / "empty")}
    subprocess.run([*command, "--model", newer, "--no-service"], cwd=tmp_path, env=environment, check=True)
    assert "1 person" in board.run("run", PORTRAIT, "--model", "newer").stdout
    assert (config / "exercises/knee_bend.toml").exists()
    assert not unit.exists()

    with run_sshd(tmp_path, "pi4", create_board_environment(tmp_path / "pi4", "rpi4", board.home)):
        hosts = ("--host", "pi5", "--host", "pi4", "--host", f"127.0.0.1:{find_free_port()}", *board.options)
        outputs = ("--json", tmp_path / "all.json", "--html", tmp_path / "all.html")
        process = run_cli("profile", *hosts, *QUICK, "--model", copy_model(tmp_path / "local"), *outputs)
    assert (process.returncode, "Connection refused" in process.stderr) == (3, True), process.stderr
    reports = json.loads((tmp_path / "all.json").read_text())["reports"]
    assert [(entry["host"], entry["board"], entry["results"][0]["model"]) for entry in reports] == [
        ("pi5", "rpi5", "local"),
        ("pi4", "rpi4", "local"),
    ]
    assert "Raspberry Pi 5, Raspberry Pi 4" in (tmp_path / "all.html").read_text("utf-8")

    assert board.deploy("--rollback").returncode == 0
    assert board.release() == first
    assert unit.exists()
    assert [path.name for path in (board.home / ".local/share/edgepose/models").iterdir()] == ["mine"]


def test_empty_or_unreachable_board_gives_one_error(board, tmp_path):
    assert_refused(board.deploy("--rollback"), "pi5", "no earlier release")
    assert_refused(board.deploy("--rollback", "--python", "python9"), "python9", "not found")
    assert_refused(run_cli("profile", "--host", "pi5", *board.options), "pi5", "edgepose deploy")
    assert_refused(
        run_cli("deploy", f"127.0.0.1:{find_free_port()}", *board.options), "cannot reach", "Connection refused"
    )
    shutil.copy(tmp_path / "host_key.pub", tmp_path / "user_key.pub")
    assert_refused(board.deploy("--rollback"), "cannot reach pi5", "Permission denied")


@pytest.mark.slow
def test_offline_deploy_uploads_all_wheels(tmp_path):
    """Downloads the base install's wheels."""
    with run_sshd(tmp_path, "pi5", create_board_environment(tmp_path, "rpi5", tmp_path / "home", libraries=False)):
        process = run_cli("deploy", "pi5", "--offline", "--ssh-options", f"-F {tmp_path / 'ssh_config'}")
    assert process.returncode == 0, process.stderr
    assert re.search("default +small int8 on litert", process.stdout)
