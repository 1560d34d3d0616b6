"""Opens output files, and keeps them from replacing inputs, each other or live recordings."""

import glob
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from edgepose.errors import OutputError
from edgepose.files import OverwritePolicy, atomic_file, mark_recording, wrap_write_errors

_Self = TypeVar("_Self", bound="OutputWriter")


class OutputWriter:
    """Base class of the context managers that write `path`. An `OSError` on entry or exit becomes an `OutputError`."""

    path: Path

    def __enter__(self: _Self) -> _Self:
        with ExitStack() as stack, wrap_write_errors(self.path):
            self._acquire_resources(stack)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        with wrap_write_errors(self.path):
            self._stack.__exit__(kind, error, traceback)

    def _acquire_resources(self, stack: ExitStack) -> None:
        """Opens the output, and registers its cleanup on `stack`."""
        raise NotImplementedError


def is_stdout(path: str | Path) -> bool:
    """Returns whether `path` names standard output."""
    return str(path) in ("-", "/dev/stdout")


def _get_file_identity(path: Path) -> object:
    """Returns a key that is equal for every name of one file: links, `..`, and another case on a FAT card."""
    if is_stdout(path):
        return "-"
    try:
        status = Path(os.path.realpath(path)).stat()  # `absent/../clip.mp4` is written as `clip.mp4`
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def validate_output_paths(outputs: Iterable[Path], inputs: Sequence[Path] = ()) -> None:
    """Rejects conflicting output paths before any work is done.

    Args:
        outputs: The files and directories to be written.
        inputs: The files and directories to be read.

    Raises:
        OutputError: If an output is inaccessible, or is the same file as an input or another output.
    """
    outputs_by_identity: dict[object, Path] = {}
    for path in outputs:
        with wrap_write_errors(path), suppress(FileNotFoundError):
            path.stat()  # raises for a forbidden directory or an overlong name
        if (identity := _get_file_identity(path)) in outputs_by_identity and str(path) != os.devnull:
            raise OutputError(f"cannot write {path}: two outputs have that name; give each its own")
        outputs_by_identity[identity] = path
    for path in inputs:
        for alias in (path, path.resolve().parent) if path.is_symlink() else (path,):
            if conflict := outputs_by_identity.get(_get_file_identity(alias)):
                raise OutputError(f"cannot write {conflict}: it would replace the input; name another output")


def find_orphaned_files(path: Path) -> list[Path]:
    """Returns the non-empty temporary files for `path` that killed runs left behind."""
    with suppress(OSError):
        candidates = path.parent.glob(f".{glob.escape(path.stem[:40])}.????????.partial{glob.escape(path.suffix)}")
        return sorted(candidate for candidate in candidates if candidate.stat().st_size)
    return []


@contextmanager
def open_output(path: Path, live: bool, policy: OverwritePolicy | None = None) -> Iterator[Path]:
    """Provides the file to which a run's output is written.

    A file source can be read again, so its output is atomic. A live source cannot: its output is written in place,
    where it survives a failure or a kill, and an existing file is first archived under a timestamped name.

    Args:
        path: The output.
        live: Whether the source is live.
        policy: Decides whether an existing file is replaced, and records the archived names.

    Yields:
        The empty file to write.

    Raises:
        OutputError: If `path` is a directory or cannot be created.
    """
    policy = policy or OverwritePolicy()
    if not live or (path.exists() and not path.is_file()):
        with atomic_file(path, policy) as temporary_path:
            yield temporary_path
        return
    target = path.resolve()
    with wrap_write_errors(path):
        if not target.parent.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
        archived_path = policy.archive(target)
    try:
        with wrap_write_errors(path):
            target.touch()
            if archived_path:
                shutil.copymode(archived_path, target)
        mark_recording(target)
        yield target
    except BaseException:
        with suppress(OSError):
            if not target.exists() or not target.stat().st_size:  # nothing was recorded, so nothing changes
                target.unlink(missing_ok=True)
                if archived_path:
                    policy.archived.pop(target).rename(target)
        raise
    with wrap_write_errors(path), suppress(FileNotFoundError), target.open("rb+") as file:  # it may have been moved
        os.fsync(file.fileno())
