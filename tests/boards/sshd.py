"""A real sshd on loopback, with its own keys, configuration and home directory."""

import os
import socket
import subprocess
import sys
import sysconfig
import time
from contextlib import contextmanager
from pathlib import Path

from tests.boards.trees import TREES, write_tree
from tests.support import require_program

PYTHON = Path(sys.base_prefix, "bin", f"python{sysconfig.get_python_version()}")


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def create_board_environment(directory, board, home, libraries=True):
    """Returns a fake board's environment. With `libraries`, it sees this Python's packages, so nothing is
    downloaded.
    """
    home.mkdir(exist_ok=True)
    systemctl = f'#!/bin/sh\nexec "{PYTHON}" "{Path(__file__).with_name("systemctl.py")}" "$@"\n'
    tools = {"bin/systemctl": systemctl, "bin/loginctl": "#!/bin/sh\n"}
    environment = write_tree(directory / "root", {**TREES[board], **tools})
    if not (directory / "root/bin/python3").exists():
        (directory / "root/bin/python3").symlink_to(PYTHON)
    if libraries:
        packages = home / f".local/lib/python{sysconfig.get_python_version()}/site-packages"
        write_tree(packages, {"system.pth": "\n".join(path for path in sys.path if path.endswith("site-packages"))})
    return {**environment, "HOME": str(home), "PIP_NO_INDEX": "1", "OMP_NUM_THREADS": "1"}


@contextmanager
def run_sshd(directory, name, environment):
    """Serve as the host `name` of the client configuration `directory`/ssh_config. Yields the port."""
    server = require_program("sshd")
    for key in ("host_key", "user_key"):
        if not (directory / key).exists():
            subprocess.run(
                [require_program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", directory / key], check=True
            )
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # sshd's own service makes this, and a container runs none
    settings = [
        f"HostKey {directory}/host_key",
        f"AuthorizedKeysFile {directory}/user_key.pub",
        *(f"{key} no" for key in ("StrictModes", "UsePAM", "PermitUserRC", "PasswordAuthentication")),
        "KbdInteractiveAuthentication no",
        "PidFile none",
        "SetEnv " + " ".join(f'"{key}={value}"' for key, value in environment.items()),
    ]
    (directory / f"{name}.conf").write_text("\n".join(settings) + "\n")
    log = directory / f"{name}.log"
    for _ in range(5):  # another process may take the port first
        port = find_free_port()
        log.write_text("")
        options = ["-f", directory / f"{name}.conf", "-o", f"ListenAddress=127.0.0.1:{port}", "-E", log]
        with subprocess.Popen([server, "-D", *options]) as process:
            try:
                while process.poll() is None and "Server listening" not in log.read_text():
                    time.sleep(0.02)
                if process.poll() is None:
                    _add_client_config(directory, name, port)
                    yield port
                    return
            finally:
                process.terminate()
    raise AssertionError(log.read_text())


def _add_client_config(directory, name, port):
    (directory / "known_hosts").write_text("board " + (directory / "host_key.pub").read_text())
    with (directory / "ssh_config").open("a") as config:
        config.write(
            f"Host {name}\n HostName 127.0.0.1\n Port {port}\n"
            f"Host *\n IdentityFile {directory}/user_key\n IdentitiesOnly yes\n IdentityAgent none\n BatchMode yes\n"
            f" HostKeyAlias board\n UserKnownHostsFile {directory}/known_hosts\n GlobalKnownHostsFile /dev/null\n"
            " UpdateHostKeys no\n"
        )
