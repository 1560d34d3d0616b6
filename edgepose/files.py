"""Atomic writes, the user's directories, and readers for small text files."""

import hashlib
import json
import os
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, Literal

from edgepose.errors import EdgeposeError, InputError, OutputError, summarize_error

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAX_TEXT_BYTES = 16 * 2**20
_RECORDING_ATTRIBUTE = "user.edgepose.recording"
_STDERR_LOCK = threading.RLock()


def get_user_directory(kind: Literal["config", "data", "cache"]) -> Path:
    """Locates one of the user's directories, without creating it.

    Args:
        kind: Which directory.

    Returns:
        `$EDGEPOSE_HOME/<kind>` if that variable is set, else the platform's standard location.
    """
    if home := os.environ.get("EDGEPOSE_HOME"):
        return Path(home) / kind
    import platformdirs

    return Path(getattr(platformdirs, f"user_{kind}_dir")("edgepose", appauthor=False))


def compute_sha256(path: Path) -> str:
    """Returns the hexadecimal SHA-256 digest of the file at `path`."""
    return hashlib.sha256(path.read_bytes()).hexdigest()


def read_text(path: Path, error: type[EdgeposeError] = InputError, limit_bytes: int = MAX_TEXT_BYTES) -> str:
    """Reads a UTF-8 file, with or without a byte-order mark.

    Args:
        path: The file.
        error: The exception class to raise.
        limit_bytes: The largest file size to accept.

    Returns:
        The text, with universal newlines.

    Raises:
        EdgeposeError: As `error`, if the file is unreadable, too large or not UTF-8.
    """
    try:
        if path.stat().st_size > limit_bytes:
            raise error(f"cannot read {path}: it is larger than the limit of {limit_bytes // 2**20} MB")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as cause:
        raise error(f"cannot read {path}: it is not UTF-8 text; save it as UTF-8") from cause
    except OSError as cause:
        raise error(f"cannot read {path}: {summarize_error(cause)}") from cause


def _parse_text(path: Path, text: str, parse: Callable[[str], Any], language: str, error: type[EdgeposeError]) -> Any:
    try:
        return parse(text)
    except (ValueError, RecursionError) as cause:
        reason = f"it is not valid {language} ({summarize_error(cause)})" if text.strip() else "the file is empty"
        raise error(f"cannot read {path}: {reason}") from cause


def read_json(
    path: Path,
    error: type[EdgeposeError] = InputError,
    limit_bytes: int = MAX_TEXT_BYTES,
    object_hook: Callable[[dict[str, Any]], Any] | None = None,
) -> Any:
    """Parses a JSON file.

    Args:
        path: The file.
        error: The exception class to raise.
        limit_bytes: The largest file size to accept.
        object_hook: Passed to `json.JSONDecoder`.

    Returns:
        The parsed value.

    Raises:
        EdgeposeError: As `error`, if `read_text` fails or the text is not JSON.
    """
    decoder = json.JSONDecoder(object_hook=object_hook)
    return _parse_text(path, read_text(path, error, limit_bytes), decoder.decode, "JSON", error)


def read_toml(path: Path, error: type[EdgeposeError] = InputError) -> dict[str, Any]:
    """Parses a TOML file.

    Args:
        path: The file.
        error: The exception class to raise.

    Returns:
        The top-level table.

    Raises:
        EdgeposeError: As `error`, if `read_text` fails or the text is not TOML.
    """
    return _parse_text(path, read_text(path, error), tomllib.loads, "TOML", error)


@contextmanager
def wrap_write_errors(path: Path) -> Iterator[None]:
    """Converts an `OSError` in the block to an `OutputError` that names `path`."""
    try:
        yield
    except OSError as cause:
        raise OutputError(f"cannot write {path}: {summarize_error(cause)}") from cause


@contextmanager
def quiet_stderr() -> Iterator[None]:
    """Redirects file descriptor 2 to the null device during the block. This affects all threads, so keep it short."""
    with _STDERR_LOCK, Path(os.devnull).open("wb") as null_device:
        saved_descriptor = os.dup(2)
        os.dup2(null_device.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(saved_descriptor, 2)
            os.close(saved_descriptor)


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Holds an exclusive inter-process lock on a directory, blocking until it is available.

    Args:
        directory: The directory to lock. The lock file is kept in the user's cache, so nothing is written here.

    Raises:
        OutputError: If the lock file cannot be created.
    """
    from filelock import FileLock

    lock_path = get_user_directory("cache") / "locks" / hashlib.sha256(os.fsencode(directory.resolve())).hexdigest()
    with wrap_write_errors(lock_path):
        lock_path.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(lock_path).acquire()
    with lock:
        yield


def _make_temporary_path(path: Path) -> Path:
    # The suffix stays last, because encoders select their format by it.
    return path.with_name(f".{path.stem[:40]}.{os.urandom(4).hex()}.partial{path.suffix}")


def archive_existing(path: Path) -> Path | None:
    """Renames `out.mp4` to `out.20270102-093000.mp4`, by its modification time.

    Args:
        path: The file that is about to be replaced.

    Returns:
        The new path, or None if `path` is not a file with any content.
    """
    if not path.is_file() or not (status := path.stat()).st_size:
        return None
    stem = f"{path.stem}.{time.strftime('%Y%m%d-%H%M%S', time.localtime(status.st_mtime))}"
    candidates = (path.with_stem(stem if number == 1 else f"{stem}-{number}") for number in count(1))
    return path.rename(next(candidate for candidate in candidates if not os.path.lexists(candidate)))


def mark_recording(path: Path) -> None:
    """Tags `path` as recorded from a live source, where the file system has extended attributes."""
    with suppress(OSError, AttributeError):
        os.setxattr(path, _RECORDING_ATTRIBUTE, b"1")


def _is_recording(path: Path) -> bool:
    try:
        return bool(os.getxattr(path, _RECORDING_ATTRIBUTE))
    except (OSError, AttributeError):
        return False


class OverwritePolicy:
    """Decides what happens to the existing files that one run's outputs would replace.

    An existing file is archived if either it or the new output comes from a live source. Otherwise a complete result
    replaces it, and a partial result is written beside it.

    Args:
        is_partial: Called as each output is committed.
        live: Whether the run's source is live.

    Attributes:
        redirected: Maps the resolved path of each preserved output to the path that was written instead.
        archived: Maps the resolved path of each archived file to its new path.
    """

    def __init__(self, is_partial: Callable[[], bool] = bool, live: bool = False) -> None:
        self.live = live
        self.redirected: dict[Path, Path] = {}
        self.archived: dict[Path, Path] = {}
        self._is_partial = is_partial
        self._written: set[Path] = set()

    def archive(self, target: Path) -> Path | None:
        """Calls `archive_existing` on `target`, and records the result in `archived`."""
        if archived_path := archive_existing(target):
            self.archived[target] = archived_path
        return archived_path

    def choose_destination(self, target: Path, temporary_path: Path) -> Path:
        """Returns the path that the finished `temporary_path` is renamed to: `target`, or a partial name beside it."""
        if self.live:
            mark_recording(temporary_path)
        if target not in self._written and target.exists():
            has_content = any(target.iterdir()) if target.is_dir() else target.stat().st_size
            if has_content and self._is_partial() and (target.is_dir() or not self.live):
                return self.redirected.setdefault(target, temporary_path.with_name(temporary_path.name.lstrip(".")))
            if self.live or _is_recording(target):
                self.archive(target)
        self._written.add(target)
        return target

    def get_written_path(self, output: Path) -> Path:
        """Returns the path that holds this run's result for `output`."""
        return self.redirected.get(output.resolve(), output)


@contextmanager
def atomic_file(path: Path, policy: OverwritePolicy | None = None) -> Iterator[Path]:
    """Writes a file through a temporary sibling, which replaces `path` only if the block succeeds.

    Args:
        path: The destination. Missing parent directories are created. A pipe or a device is written in place.
        policy: Decides whether an existing file is replaced. By default it is.

    Yields:
        The empty file to write.

    Raises:
        OutputError: If `path` is a directory or cannot be written.
    """
    if path.is_dir():
        raise OutputError(f"cannot write {path}: it is a directory")
    if path.exists() and not path.is_file():
        yield path
        return
    target = path.resolve()
    temporary_path = _make_temporary_path(target)
    with wrap_write_errors(path):
        if not target.parent.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
        temporary_path.touch()
    try:
        yield temporary_path
        with wrap_write_errors(path):
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())  # boards lose power
            if target.exists():
                shutil.copymode(target, temporary_path)
            temporary_path.replace(policy.choose_destination(target, temporary_path) if policy else target)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes, policy: OverwritePolicy | None = None) -> None:
    """Writes `content` to `path` through `atomic_file`, which describes `policy` and the errors."""
    with atomic_file(path, policy) as temporary_path, wrap_write_errors(path):
        temporary_path.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    """Writes `text` to `path` atomically, as UTF-8."""
    write_bytes(path, text.encode())


def write_json(path: Path, record: Any) -> None:
    """Writes `record` to `path` atomically, as indented JSON. NaN and infinity raise `ValueError`."""
    write_text(path, json.dumps(record, indent=2, allow_nan=False) + "\n")


@contextmanager
def atomic_directory(path: Path, marker: str, policy: OverwritePolicy | None = None) -> Iterator[Path]:
    """Writes a directory through a temporary sibling, which replaces `path` only if the block succeeds.

    Args:
        path: The destination.
        marker: The name of a file that identifies a previous output. A non-empty `path` without it is not replaced.
        policy: Decides whether a previous output is replaced. By default it is.

    Yields:
        The empty directory to fill.

    Raises:
        OutputError: If `path` holds unrelated files or cannot be written.
    """
    target = path.resolve()
    with wrap_write_errors(path):
        if target.exists() and any(target.iterdir()) and not (target / marker).is_file():
            raise OutputError(f"cannot write {path}: the directory holds other files; name a new or empty one")
        temporary_path, backup_path = _make_temporary_path(target), _make_temporary_path(target)
        temporary_path.mkdir(parents=True)
    try:
        yield temporary_path
        with wrap_write_errors(path):
            target = policy.choose_destination(target, temporary_path) if policy else target
            if target.exists():
                target.rename(backup_path)
            temporary_path.rename(target)
    finally:
        if backup_path.exists() and not target.exists():
            backup_path.rename(target)
        shutil.rmtree(temporary_path, ignore_errors=True)
        shutil.rmtree(backup_path, ignore_errors=True)
