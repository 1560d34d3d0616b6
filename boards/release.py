"""Verifies a release on the board and switches to it.

`install.py` runs `python -m edgepose.boards.release` with the release's own interpreter, also to roll back to an older
version, so this module's name is fixed.

A release is a directory in ~/.edgepose/releases with `venv/`, `release.json`, and `files/`, which mirrors the user
directories. The symlinks ~/.edgepose/current and ~/.edgepose/previous each point to one.
"""

import filecmp
import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from edgepose.boards import service
from edgepose.boards.install import LAUNCHER, SOURCE_FILE_NAME, print_line
from edgepose.errors import BoardError, EdgeposeError
from edgepose.files import atomic_file, get_user_directory, read_json, write_json
from edgepose.records import from_record, to_record

VERSION = 1
RECORD_FILE_NAME = "release.json"


@dataclass(frozen=True)
class Release:
    """The contents of release.json.

    Attributes:
        service: The service's arguments. Empty removes the service, and None keeps the current one.
        fresh: Whether the release's files replace those of the current release, instead of adding to them.
    """

    service: tuple[str, ...] | None = None
    fresh: bool = False


def _read_release(release: Path | None) -> Release:
    if release is None or not (release / RECORD_FILE_NAME).exists():
        return Release()
    return from_record(Release, read_json(release / RECORD_FILE_NAME), release / RECORD_FILE_NAME, version=VERSION)


def _read_service(release: Path | None) -> service.ServiceCommand:
    """Returns a release's service. Version 0.1.0 stored the SOURCE among the arguments, so a stream is moved out."""
    arguments = _read_release(release).service or ()
    if release and (release / SOURCE_FILE_NAME).exists():
        return service.ServiceCommand(arguments, (release / SOURCE_FILE_NAME).read_text("utf-8").strip())
    for index, (previous, word) in enumerate(pairwise(arguments), 1):
        if previous != "--allow-origin" and re.match(r"gst:|[a-z][a-z0-9+]+://", word, re.IGNORECASE):
            return service.extract_source(arguments, index)
    return service.ServiceCommand(arguments)


def _list_files(directory: Path) -> dict[Path, Path]:
    return {file.relative_to(directory): file for file in directory.rglob("*") if file.is_file()}


def _list_release_files(release: Path | None) -> dict[Path, Path]:
    """Maps each relative path, such as data/models/mine/model.json, to the release's copy of the file."""
    return _list_files(release / "files") if release else {}


def _get_installed_path(path: Path) -> Path:
    return get_user_directory("config" if path.parts[0] == "config" else "data").joinpath(*path.parts[1:])


def _was_deployed(path: Path, releases: Path) -> bool:
    """Returns whether the installed file equals a release's copy, so was not created or edited on the board."""
    file, copies = _get_installed_path(path), (release / "files" / path for release in releases.iterdir())
    return file.is_file() and any(copy.is_file() and filecmp.cmp(copy, file, shallow=False) for copy in copies)


def _find_removed_files(old: Path | None, new: Path | None, releases: Path) -> set[Path]:
    return {
        path
        for path in _list_release_files(old).keys() - _list_release_files(new).keys()
        if _was_deployed(path, releases)
    }


def _inherit_from_current(new: Path, old: Path | None) -> None:
    """Adds the files and service of the current release to `new`, and records that for a rollback."""
    release = _read_release(new)
    for path in () if release.fresh else _find_removed_files(old, new, new.parent):
        (new / "files" / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(_get_installed_path(path), new / "files" / path)
    arguments, source_file = release.service, new / SOURCE_FILE_NAME
    if arguments is None:
        command = _read_service(old)
        arguments = command.arguments
        if command.source is not None:
            service.write_source_file(source_file, command.source)
    elif source_file.exists():  # an upload's mode depends on the board's tar, and its "~" on the board's user
        source_file.chmod(0o600)
        source = source_file.read_text("utf-8").strip()
        service.write_source_file(source_file, str(Path(source).expanduser()) if source.startswith("~/") else source)
    write_json(new / RECORD_FILE_NAME, to_record(Release(arguments, fresh=True), VERSION))


def _verify_release(new: Path, old: Path | None) -> None:
    """Runs `doctor` on a symlink tree of the future user directories. That also builds TensorRT engines."""
    for path in _list_release_files(new):
        if _get_installed_path(path).exists() and not _was_deployed(path, new.parent):
            raise BoardError(
                f"{_get_installed_path(path)} was made or edited on the board; move it away to have it replaced"
            )
    config, data = _list_files(get_user_directory("config")), _list_files(get_user_directory("data"))
    future_files = {"config" / path: file for path, file in config.items()} | {
        "data" / path: file for path, file in data.items()
    }
    for path in _find_removed_files(old, new, new.parent):
        del future_files[path]
    with tempfile.TemporaryDirectory(dir=new) as home:
        for path, file in (future_files | _list_release_files(new)).items():
            (home / path).parent.mkdir(parents=True, exist_ok=True)
            (home / path).symlink_to(file)
        get_user_directory("cache").mkdir(parents=True, exist_ok=True)
        Path(home, "cache").symlink_to(get_user_directory("cache"))
        doctor, environment = [sys.executable, "-m", "edgepose", "doctor"], {**os.environ, "EDGEPOSE_HOME": home}
        process = subprocess.run(
            doctor, env=environment, stderr=subprocess.PIPE, text=True, errors="replace", check=False
        )
    if process.returncode:
        cause = (process.stderr.strip().splitlines() or [f"exit status {process.returncode}"])[-1].removeprefix(
            "error: "
        )
        raise BoardError(f"the check failed: {cause.replace(home + os.sep, '')}")


def _set_symlink(link: Path, release: Path | None) -> None:
    if release is None:
        link.unlink(missing_ok=True)
        return
    temporary_link = link.with_suffix(".new")
    temporary_link.unlink(missing_ok=True)
    temporary_link.symlink_to(release.relative_to(link.parent))
    temporary_link.replace(link)


def _switch_release(root: Path, old: Path | None, new: Path | None) -> None:
    removed = _find_removed_files(old, new, root / "releases")
    # All files are copied before any is renamed into position, so that a full disk changes nothing.
    with ExitStack() as pending_writes:
        for path, file in _list_release_files(new).items():
            shutil.copyfile(file, pending_writes.enter_context(atomic_file(_get_installed_path(path))))
    os.sync()  # after a power loss, the symlink must not point to an incomplete release
    _set_symlink(root / "current", new)
    for path in removed:
        _get_installed_path(path).unlink()
        with suppress(OSError):  # stops at the first directory that is not empty
            for directory in path.parents[:-3]:
                _get_installed_path(directory).rmdir()
    service.configure_service(_read_release(new).service or ())


def activate_release(new: Path) -> None:
    """Verifies a release, installs its files, and restarts the service. On failure, the current release stays.

    Args:
        new: The release directory.

    Raises:
        BoardError: `doctor` finds a problem, a file edited on the board would be replaced, or the service does not
            start.
    """
    root = new.parent.parent
    old = (root / "current").resolve() if (root / "current").exists() else None
    _inherit_from_current(new, old)
    print_line("Checking the release. On a Jetson the first check builds TensorRT engines, which takes minutes.")
    _verify_release(new, old)
    try:
        _switch_release(root, old, new)
    except BaseException:
        _set_symlink(root / "current", old)
        with suppress(BoardError):  # the old service may fail for the same cause; systemd retries it
            _switch_release(root, new, old)
        raise
    _set_symlink(root / "previous", old)
    command = Path.home() / ".local" / "bin" / "edgepose"
    with suppress(OSError):  # an existing edgepose command is kept
        command.parent.mkdir(parents=True, exist_ok=True)
        command.symlink_to(root / LAUNCHER)
    print_line(f"Now using release {new.name}: {root / LAUNCHER}")
    if _read_release(new).service and not service.enable_linger():
        print_line("To start the service at boot, run on the board: sudo loginctl enable-linger $USER")


if __name__ == "__main__":
    try:
        activate_release(Path(sys.argv[1]).resolve())
    except (EdgeposeError, OSError) as error:
        sys.exit(f"error: {error}. The release in use is unchanged")
