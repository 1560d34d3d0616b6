"""The systemd user unit that keeps an app running on a board."""

import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from edgepose.boards.install import SOURCE_FILE_NAME
from edgepose.errors import BoardError, summarize_error
from edgepose.files import write_text

UNIT_NAME = "edgepose.service"
# The unit is world-readable and a process's arguments are public, so the SOURCE, which may hold a secret, is in a file.
SOURCE_PREFIX = "source-file:"
SOURCE_ARGUMENT = f"{SOURCE_PREFIX}~/.edgepose/current/{SOURCE_FILE_NAME}"


@dataclass(frozen=True)
class ServiceCommand:
    """The command that the service runs.

    Attributes:
        arguments: The words after `edgepose`.
        source: The SOURCE that `SOURCE_ARGUMENT` stands for in `arguments`, if it occurs there.
    """

    arguments: tuple[str, ...] = ()
    source: str | None = field(default=None, repr=False)


def extract_source(words: Sequence[str], index: int) -> ServiceCommand:
    """Replaces a command's SOURCE with a reference to the release's source file.

    Args:
        words: The words after `edgepose`.
        index: The position of the SOURCE.

    Returns:
        The command. One whose SOURCE already names a source file is unchanged.
    """
    if words[index].startswith(SOURCE_PREFIX):
        return ServiceCommand(tuple(words))
    return ServiceCommand((*words[:index], SOURCE_ARGUMENT, *words[index + 1 :]), words[index])


def write_source_file(path: Path, source: str) -> None:
    """Creates `path` with mode 0600, and writes `source` to it."""
    path.touch(mode=0o600)
    path.write_text(f"{source}\n", "utf-8")


def _quote_argument(word: str) -> str:
    escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%").replace("$", "$$")
    return f'"%h{escaped[1:]}"' if word.startswith("~/") else f'"{escaped}"'


def render_unit(arguments: Sequence[str]) -> str:
    """Returns the unit file that runs `edgepose` with `arguments`, escaped for systemd."""
    template = Path(__file__).with_name(UNIT_NAME).read_text("utf-8")
    return template.format(arguments=" ".join(map(_quote_argument, arguments)))


def get_unit_path() -> Path:
    """Returns the path of the user unit."""
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "systemd" / "user" / UNIT_NAME


def _try_command(*command: str) -> str | None:
    """Runs a command, and returns None on success, else the first line of its error."""
    try:
        process = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    except OSError as error:
        return f"cannot run {command[0]}: {summarize_error(error)}"
    return (process.stderr.strip() or "it failed").splitlines()[0] if process.returncode else None


def configure_service(arguments: Sequence[str]) -> None:
    """Installs and restarts the unit, and waits for the app's first frame.

    Args:
        arguments: The words after `edgepose`. If empty, the unit is stopped and removed.

    Raises:
        BoardError: The service does not start.
    """
    if not arguments:
        if get_unit_path().exists():
            _try_command("systemctl", "--user", "disable", "--now", UNIT_NAME)
            get_unit_path().unlink()
            _try_command("systemctl", "--user", "daemon-reload")
        return
    write_text(get_unit_path(), render_unit(arguments))
    for step in (["daemon-reload"], ["enable", UNIT_NAME], ["restart", UNIT_NAME]):
        if cause := _try_command("systemctl", "--user", *step):
            raise BoardError(
                f"the service did not start ({cause}); see `journalctl --user-unit {UNIT_NAME}` on the board"
            )


def enable_linger() -> bool:
    """Asks systemd to start the user's units at boot, and returns whether it agreed. Some systems require root."""
    return _try_command("loginctl", "--no-ask-password", "enable-linger") is None
