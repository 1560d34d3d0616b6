"""Default runtime settings: those that `edgepose profile` saved, then those in the board file."""

from dataclasses import dataclass
from pathlib import Path

from edgepose.files import get_user_directory, read_json, write_json
from edgepose.hardware import MAX_THREADS, count_usable_cores, detect_board
from edgepose.records import from_record, to_record

VERSION = 1


@dataclass(frozen=True)
class RuntimeSettings:
    """Defaults for the arguments that a caller omits. None means no preference."""

    model: str | None = None
    runtime: str | None = None
    precision: str | None = None
    threads: int | None = None

    def __post_init__(self) -> None:
        if self.threads is not None and not 1 <= self.threads <= MAX_THREADS:
            raise ValueError(f"threads must be from 1 to {MAX_THREADS}, not {self.threads}")


def get_settings_path() -> Path:
    """Returns the path of the saved settings, which may not exist."""
    return get_user_directory("config") / "setup.json"


def load_settings() -> RuntimeSettings:
    """Returns the saved settings, or empty ones if there is no file. Raises `InputError` if the file is invalid."""
    path = get_settings_path()
    return from_record(RuntimeSettings, read_json(path), path, version=VERSION) if path.exists() else RuntimeSettings()


def save_settings(settings: RuntimeSettings) -> None:
    """Replaces the saved settings with `settings`. Raises `OutputError` if the file cannot be written."""
    write_json(get_settings_path(), to_record(settings, VERSION))


def get_board_settings() -> RuntimeSettings:
    """Returns the board file's defaults. One core is reserved for decoding, because idle runtime threads spin."""
    board = detect_board()
    return RuntimeSettings(None, board.runtime, board.precision, max(1, min(board.threads, count_usable_cores() - 1)))
