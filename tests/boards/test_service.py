import socket
import subprocess
from pathlib import Path

import pytest

from edgepose.boards import service, watchdog
from tests.boards.trees import write_tree
from tests.support import require_program


def test_unit_escapes_arguments():
    text = service.render_unit(["run", '100% "$HOME" a\\b', ";", "~/x"])
    assert r'edgepose "run" "100%% \"$$HOME\" a\\b" ";" "%h/x"' in text


@pytest.mark.system
def test_systemd_accepts_the_unit(tmp_path):
    write_tree(tmp_path / ".edgepose/current/venv", {"bin/edgepose": "#!/bin/sh\n"})
    unit = tmp_path / service.UNIT_NAME
    unit.write_text(service.render_unit(["run", '100% "$HOME"', "--serve"]))
    environment = {"HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)}
    command = [require_program("systemd-analyze"), "--user", "verify", unit]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert service.UNIT_NAME not in process.stdout + process.stderr
    assert all(line in unit.read_text() for line in ("Type=notify", "WatchdogSec=", "Restart=always"))


def test_watchdog_notifies_only_on_frames(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # a socket's path must be short
    clock = iter([0.0, 0.1, 1.0, 2.0])
    monkeypatch.setattr(watchdog, "monotonic", lambda: next(clock))
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd, watchdog.Watchdog("notify") as sink:
        systemd.bind("notify")
        systemd.setblocking(False)
        for _ in range(3):
            sink.write(None)
        assert [systemd.recv(100), systemd.recv(100)] == [b"READY=1\nWATCHDOG=1"] * 2
        Path("notify").unlink()
        sink.write(None)
        with pytest.raises(BlockingIOError):
            systemd.recv(100)
