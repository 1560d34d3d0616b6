"""Runs commands on a board through the system's ssh, and so with the user's keys and configuration."""

import json
import re
import shlex
import subprocess
import tarfile
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from edgepose.errors import BoardError, DependencyError, InputError
from edgepose.files import wrap_write_errors

SSH_ERROR_STATUS = 255
_HOST_PATTERN = re.compile(
    r"(?:ssh://)?(?P<name>(?:\w[\w.-]*@)?(?:\w[\w.-]*|\[[\w:.%]+\]))(?::(?P<port>\d{1,5}))?", re.ASCII
)
# Extracts a tar archive from stdin into a directory that is removed on exit. /tmp is often a small tmpfs, hence HOME.
_UNPACK_SCRIPT = """\
mkdir -p "$HOME/.edgepose" && upload=$(mktemp -d "$HOME/.edgepose/upload.XXXXXX") || exit
trap 'cd /; rm -rf "$upload"' EXIT
trap 'exit 1' HUP PIPE TERM
cd "$upload" && tar -xmof - || exit
"""


@dataclass(frozen=True)
class RemoteHost:
    """An ssh destination.

    Attributes:
        host: `[USER@]HOST[:PORT]`, or a host alias from the ssh configuration.
        options: Extra arguments for ssh.
    """

    host: str
    options: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if re.match(r"[^@]*:.*@", self.host.removeprefix("ssh://")):
            raise InputError("host must not contain a password; pass USER@HOST, and log in with a key (`ssh-copy-id`)")
        if not _HOST_PATTERN.fullmatch(self.host):
            raise InputError(f"host must be USER@HOST, USER@HOST:PORT or an ssh host alias, got {self.host!r}")

    def run_script(
        self, script: str, files: Mapping[str, Path], on_line: Callable[[str], None] | None = None
    ) -> list[str]:
        """Uploads files to a temporary directory on the host and runs a shell script there.

        Args:
            script: POSIX shell source.
            files: Local files and directories, by their path in the temporary directory.
            on_line: Called with each line of standard output as it arrives.

        Returns:
            The lines of standard output.

        Raises:
            BoardError: The host is unreachable, or the script exits with a non-zero status.
            DependencyError: ssh is not installed.
        """
        with tempfile.TemporaryFile() as archive, tempfile.TemporaryFile() as stderr_file:
            with (
                wrap_write_errors(Path(tempfile.gettempdir())),
                tarfile.open(fileobj=archive, mode="w", dereference=True) as tar,
            ):
                for name, path in files.items():
                    tar.add(path, name)
            archive.seek(0)
            lines = []
            with self._start_ssh(_UNPACK_SCRIPT + script, archive, stderr_file) as ssh:
                assert ssh.stdout is not None
                for line in ssh.stdout:
                    lines.append(_decode_printable(line))
                    if on_line:
                        on_line(lines[-1])
            if ssh.returncode:
                stderr_file.seek(0)
                raise self._build_error(
                    ssh.returncode, [_decode_printable(line) for line in stderr_file if line.strip()]
                )
        return lines

    def fetch_json(self, script: str, files: Mapping[str, Path]) -> Any:
        """Runs a script like `run_script` and parses its last line, since a login script may print earlier ones.

        Args:
            script: POSIX shell source.
            files: Local files and directories, by their path in the temporary directory.

        Returns:
            The parsed JSON value.

        Raises:
            BoardError: The script fails, or its last line is not JSON.
        """
        lines = self.run_script(script, files)
        try:
            return json.loads(lines[-1])
        except (IndexError, ValueError) as error:
            raise BoardError(f"{self.host}: the last line of the remote output is not valid JSON") from error

    def _start_ssh(self, script: str, stdin: IO[bytes], stderr: IO[bytes]) -> "subprocess.Popen[bytes]":
        parts = _HOST_PATTERN.fullmatch(self.host)
        assert parts is not None
        port = ["-p", parts["port"]] if parts["port"] else []
        # ssh keeps the first value it is given for an option, so the user's come first.
        timeout_options = ["-o", "ConnectTimeout=10", "-o", "ServerAliveInterval=15"]
        destination = re.sub(r"[\[\]]", "", parts["name"])
        command = [
            "ssh",
            *port,
            *self.options,
            *timeout_options,
            "-T",
            "--",
            destination,
            f"sh -c {shlex.quote(script)}",
        ]
        try:
            return subprocess.Popen(command, stdin=stdin, stdout=subprocess.PIPE, stderr=stderr)
        except FileNotFoundError as error:
            raise DependencyError("ssh is not installed: install OpenSSH's client (openssh-client)") from error

    def _build_error(self, status: int, lines: list[str]) -> BoardError:
        cause = (lines[-1] if lines else f"exit status {status}").removeprefix("error: ").removeprefix("ssh: ")
        if status == SSH_ERROR_STATUS:
            return BoardError(f"cannot reach {self.host}: {cause.rstrip('.')}; check that plain ssh logs in there")
        return BoardError(f"{self.host}: {cause}")


def _decode_printable(line: bytes) -> str:
    """Decodes remote output, and removes control characters so that it cannot inject terminal escapes."""
    return "".join(character for character in line.decode(errors="replace").rstrip() if character.isprintable())


def parse_ssh_options(text: str) -> tuple[str, ...]:
    """Splits the value of `--ssh-options` as a shell does.

    Args:
        text: The option's value.

    Returns:
        Arguments for ssh.

    Raises:
        InputError: `text` has unbalanced quotes.
    """
    try:
        return tuple(shlex.split(text))
    except ValueError as error:
        raise InputError(f"cannot parse --ssh-options: {str(error).lower()}") from error
