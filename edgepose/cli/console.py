"""Terminal output, exit status and signal handling of the commands."""

import errno
import os
import re
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from typing import Any

import typer

from edgepose.errors import OutputError, summarize_error
from edgepose.files import quiet_stderr

PARTIAL_EXIT_CODE = 3  # the exit status of an incomplete result
MAX_PROBLEMS_SHOWN = 20
_SHUTDOWN_TIMEOUT_S = 10.0


def print_line(text: object, err: bool = False) -> None:
    """Prints one line, escaping the control characters and undecodable bytes that a file name can hold.

    Args:
        text: Converted with `str`.
        err: Whether to print to standard error.

    Raises:
        OutputError: If standard output fails for a reason other than a closed pipe or terminal.
    """
    line = re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: ascii(match[0])[1:-1], str(text))
    stream = sys.stderr if err else sys.stdout
    encoding = getattr(stream, "encoding", None) or "utf-8"
    try:
        typer.echo(line.encode(encoding, "backslashreplace").decode(encoding), err=err)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # or Python would fail again as it exits
        # A closed pipe or terminal does not invalidate the outputs.
        if not err and error.errno not in (errno.EPIPE, errno.EIO):
            raise OutputError(f"cannot write standard output: {summarize_error(error)}") from error


def exit_if_partial(problems: Sequence[str], *remarks: str) -> None:
    """Prints the problems to standard error and exits with status 3. Returns if there are none.

    Args:
        problems: The reasons why the result is partial.
        *remarks: Appended to the last line.
    """
    if not problems:
        return
    lines = list(problems[:MAX_PROBLEMS_SHOWN])
    if len(problems) > len(lines):
        lines.append(f"and {len(problems) - len(lines)} more problems")
    for line in (*lines[:-1], "; ".join([lines[-1], *remarks])):
        print_line(f"partial result: {line}", err=True)
    raise typer.Exit(PARTIAL_EXIT_CODE)


@contextmanager
def stop_on_signals(stop: Callable[[], None]) -> Iterator[None]:
    """Calls `stop` on SIGINT, SIGTERM or SIGHUP. A further signal after 10 s raises `KeyboardInterrupt`."""
    signal_times: list[float] = []

    def handle_signal(*_: object) -> None:
        signal_times.append(time.monotonic())
        stop()
        if signal_times[-1] - signal_times[0] > _SHUTDOWN_TIMEOUT_S:
            raise KeyboardInterrupt

    signal_numbers = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # not under nohup
        signal_numbers.append(signal.SIGHUP)
    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = {number: signal.signal(number, handle_signal) for number in signal_numbers if is_main_thread}
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


@contextmanager
def suppress_native_logs() -> Iterator[None]:
    """Discards what native libraries such as TensorFlow write to file descriptor 2. `sys.stderr` still works.

    It does nothing if `$EDGEPOSE_DEBUG` is set.
    """
    original = sys.__stderr__
    if os.environ.get("EDGEPOSE_DEBUG") or original is None or sys.stderr is not original:
        yield
        return
    original.flush()
    terminal = os.fdopen(os.dup(2), "w", 1, encoding=original.encoding, errors="backslashreplace")
    with terminal, redirect_stderr(terminal), quiet_stderr():
        yield


class ProgressBar:
    """A sink that shows progress on a terminal, once a run has lasted half a second.

    Args:
        total: The expected frame count, or None if it is unknown.
    """

    def __init__(self, total: int | None) -> None:
        self._total, self._count = total, 0
        self._bar: Any = None

    def __enter__(self) -> "ProgressBar":
        self._due_at = time.monotonic() + 0.5
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            try:
                self._bar.stop()
            except OSError:  # a closed terminal must not discard the outputs
                self._bar = None

    def write(self, result: Any) -> None:
        self._count += 1
        if time.monotonic() < self._due_at:
            return
        self._due_at = time.monotonic() + 0.2
        if self._bar is None:
            self._start()
        status = "  ".join(filter(None, [f"{len(result.poses)} in view", result.headline, result.caption]))
        self._bar.update(self._task, completed=self._count, description=status)

    def _start(self) -> None:
        from rich import progress
        from rich.console import Console

        bar = [progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()]
        columns = bar if self._total else [progress.TimeElapsedColumn()]
        status = progress.TextColumn("{task.description}", markup=False)
        self._bar = progress.Progress(
            *columns, status, console=Console(stderr=True), transient=True, refresh_per_second=5, redirect_stdout=False
        )
        self._task = self._bar.add_task("", total=self._total)
        self._bar.start()
