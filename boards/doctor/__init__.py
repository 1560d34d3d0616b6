"""Diagnostics of a board and its installation, each problem with its fix. They run even if numpy fails to import."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from edgepose.boards.doctor import cameras, health, libraries, models
from edgepose.boards.doctor.finding import Finding
from edgepose.errors import EdgeposeError, summarize_error
from edgepose.hardware import Board, detect_board, get_user_board_directory

VERSION = 1
Check = Callable[[], Iterator[Finding]]
Reader = Callable[[], Sequence[str]]


def _check_user_files(topic: str, read: Reader) -> Iterator[Finding]:
    if names := read():
        yield Finding("ok", topic, ", ".join(names))


def run_checks(readers: Mapping[str, Reader] | None = None) -> Iterator[Finding]:
    """Runs every check. A check that raises is reported as a problem, and the others still run.

    Args:
        readers: For each topic, a function that loads that kind of user file and returns the names.

    Yields:
        The findings.
    """
    model_checks: dict[str, Check] = {}
    try:
        board = detect_board()
    except EdgeposeError as error:
        yield Finding("problem", "board", str(error), f"correct or remove the file in {get_user_board_directory()}")
        board = Board("Unknown")
    else:
        yield Finding("ok", "board", ". ".join(filter(None, [f"{board.title} ({board.name})", board.advice])))
        model_checks = {
            "runtime": partial(models.check_runtimes, board),
            "model": models.check_installed_models,
            "default": models.check_default_setup,
        }
    checks: dict[str, Check] = {
        "libraries": partial(libraries.check_libraries, board),
        **model_checks,
        **{topic: partial(_check_user_files, topic, read) for topic, read in (readers or {}).items()},
        "camera": partial(cameras.check_cameras, board),
        "power": health.check_health,
    }
    reported_import_errors = set()
    for topic, check in checks.items():
        try:
            yield from check()
        except EdgeposeError as error:
            yield Finding("problem", topic, str(error), "correct or remove that file")
        except ImportError as error:
            if (cause := summarize_error(error)) not in reported_import_errors:
                yield Finding("problem", "libraries", f"cannot import a library: {cause}", libraries.REINSTALL_HINT)
            reported_import_errors.add(cause)
