"""Stages a release on the workstation, and has a board install it."""

import shlex
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from edgepose.boards.deployment.user_files import (
    FILE_OPTIONS,
    FileMap,
    add_option_files,
    add_service_files,
    list_installed_files,
)
from edgepose.boards.deployment.wheels import check_extras, download_wheels, pack_wheel
from edgepose.boards.install import SOURCE_FILE_NAME
from edgepose.boards.release import RECORD_FILE_NAME, VERSION, Release
from edgepose.boards.remote import RemoteHost
from edgepose.boards.service import UNIT_NAME, ServiceCommand, write_source_file
from edgepose.files import wrap_write_errors, write_json
from edgepose.records import to_record
from edgepose.reporting.terminal import format_table

INSTALLER = {"install.py": Path(__file__).parent.with_name("install.py")}

LineCallback = Callable[[str], None]


@dataclass(frozen=True)
class Deployment:
    """What to install, in addition to edgepose and the user's installed models, exercises and gestures.

    Attributes:
        models: Model directories.
        exercises: Exercise files.
        bindings: Bindings files.
        extras: Extras in addition to the board family's.
        service: The service's command. Empty arguments remove the service, and None keeps the board's.
        offline: Whether to download the board's wheels here and upload them.
        fresh: Whether to remove the files of earlier deployments.
        python: The board's interpreter.
    """

    models: tuple[Path, ...] = ()
    exercises: tuple[Path, ...] = ()
    bindings: tuple[Path, ...] = ()
    extras: tuple[str, ...] = ()
    service: ServiceCommand | None = None
    offline: bool = False
    fresh: bool = False
    python: str = "python3"


def collect_user_files(deployment: Deployment) -> tuple[FileMap, Release]:
    """Validates and lists the user's files.

    Args:
        deployment: What to install.

    Returns:
        The files by their path under the board's user directories, and the release's record.

    Raises:
        EdgeposeError: A file is invalid, or two would have the same path on the board.
    """
    files: FileMap = {}
    for option, paths in zip(FILE_OPTIONS, (deployment.models, deployment.exercises, deployment.bindings), strict=True):
        for path in paths:
            add_option_files(files, option, path)
    arguments = None if deployment.service is None else add_service_files(files, deployment.service.arguments)
    return list_installed_files() | files, Release(arguments, deployment.fresh)


@contextmanager
def _stage_release(deployment: Deployment) -> Iterator[tuple[FileMap, Path, Release]]:
    """Yields every file to upload, the edgepose wheel and the record. Generated files are in a private directory."""
    check_extras(deployment.extras)
    user_files, release = collect_user_files(deployment)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        with wrap_write_errors(directory):
            wheel = pack_wheel(directory)
            (directory / "files").mkdir()
            if deployment.service and deployment.service.source is not None:
                write_source_file(directory / SOURCE_FILE_NAME, deployment.service.source)
        write_json(directory / RECORD_FILE_NAME, to_record(release, VERSION))
        files = INSTALLER | {path.name: path for path in sorted(directory.iterdir())}
        yield files | {f"files/{path}": file for path, file in sorted(user_files.items())}, wheel, release


def _format_installer_command(python: str, *arguments: str) -> str:
    """Returns the shell command that runs the uploaded install.py under the board's interpreter `python`."""
    program = f'"$HOME"/{shlex.quote(python[2:])}' if python.startswith("~/") else shlex.quote(python)
    return f"{program} install.py {shlex.join(arguments)}"


def _format_install_command(deployment: Deployment) -> str:
    extras = (f"--extra={extra}" for extra in deployment.extras)
    return _format_installer_command(deployment.python, ".", "--no-demo", *extras)


def deploy_release(remote: RemoteHost, deployment: Deployment, on_line: LineCallback = lambda _: None) -> None:
    """Installs a release on a board, which keeps its current release unless the new one passes its checks.

    Args:
        remote: The board.
        deployment: What to install.
        on_line: Called with each line of progress.

    Raises:
        BoardError: The board is unreachable, or a step failed on it.
        EdgeposeError: A local file or an extra is invalid. Nothing has been uploaded.
    """
    with _stage_release(deployment) as (files, wheel, _):
        if deployment.offline:
            board = remote.fetch_json(_format_installer_command(deployment.python, "--facts"), INSTALLER)
            on_line(f"Downloading wheels for {board['machine']}, Python {board['python']}")
            files["wheels"] = wheel.with_name("wheels")
            download_wheels(wheel, board, deployment.extras, files["wheels"])
        items = sorted({"/".join(path.split("/")[2:4]) for path in files if path.startswith("files/")})
        on_line(f"Sending {', '.join(['edgepose', *items])} to {remote.host}")
        remote.run_script(_format_install_command(deployment), files, on_line)


def describe_deployment(remote: RemoteHost, deployment: Deployment) -> Iterator[str]:
    """Describes what `deploy_release` would copy and run, without connecting to the board.

    Args:
        remote: The board.
        deployment: What to install.

    Yields:
        Lines of text. They never contain the service's SOURCE.

    Raises:
        EdgeposeError: A local file or an extra is invalid.
    """
    with _stage_release(deployment) as (files, wheel, release):
        rows = [
            (name, "(generated)" if path.parent == wheel.parent else path, f"{path.stat().st_size / 1000:,.1f}")
            for name, path in files.items()
            if path.is_file()
        ]
    yield f"Would copy to {remote.host}:"
    yield from (f"  {line}" for line in format_table(["file", "from", "kB"], rows, label_column_count=2))
    if deployment.offline:
        yield "  wheels/: pip and every dependency, downloaded here for the board's CPU and Python"
    yield f"Would run on {remote.host}:"
    if deployment.offline:
        yield f"  {_format_installer_command(deployment.python, '--facts')}"
    yield f"  {_format_install_command(deployment)}"
    yield "That builds a release in ~/.edgepose/releases, checks it with `edgepose doctor` and switches to it."
    if deployment.fresh:
        yield "The files of earlier deployments would be removed."
    if release.service:
        yield f"The service {UNIT_NAME} would run:"
        yield f"  edgepose {shlex.join(release.service)}"
    else:
        yield f"Any service on the board would be {'kept and restarted' if release.service is None else 'removed'}."


def describe_rollback(remote: RemoteHost, python: str = "python3") -> Iterator[str]:
    """Yields the lines that describe what `roll_back_release` would copy and run."""
    yield f"Would copy install.py to {remote.host}, and run there:"
    yield f"  {_format_installer_command(python, '--rollback')}"


def roll_back_release(remote: RemoteHost, python: str = "python3", on_line: LineCallback = lambda _: None) -> None:
    """Switches a board to its previous release, with that release's files and service. A second call undoes it.

    Args:
        remote: The board.
        python: The board's interpreter.
        on_line: Called with each line of progress.

    Raises:
        BoardError: The board is unreachable, has no previous release, or that release fails its checks.
    """
    remote.run_script(_format_installer_command(python, "--rollback"), INSTALLER, on_line)
