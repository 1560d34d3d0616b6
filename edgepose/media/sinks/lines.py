"""Text outputs that grow a line at a time: JSON Lines and CSV, to a file or to standard output."""

import csv
import json
import os
import sys
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from edgepose.errors import OutputError, summarize_error
from edgepose.files import OverwritePolicy, wrap_write_errors
from edgepose.media.sinks.outputs import OutputWriter, is_stdout, open_output

FLUSH_INTERVAL_S = 1.0
_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


class PipeClosedError(OutputError):
    """The reader of an output pipe has exited. The pipeline treats this as a request to stop."""


class LineWriter(OutputWriter):
    """Writes UTF-8 lines to a file or to standard output. A context manager.

    Args:
        path: The output; `-` is standard output.
        live: Whether the source is live; see `open_output`. Each line is then flushed at once.
        policy: Decides whether an existing file is replaced.
    """

    def __init__(self, path: str | Path, live: bool = False, policy: OverwritePolicy | None = None) -> None:
        self.path, self._live, self._policy = Path(path), live, policy

    def _acquire_resources(self, stack: ExitStack) -> None:
        target: int | Path
        if is_stdout(self.path):
            sys.stdout.flush()
            target = os.dup(1)
        else:
            target = stack.enter_context(open_output(self.path, self._live, self._policy))
        self._is_pipe = isinstance(target, int) or not target.is_file()
        self._file = stack.enter_context(open(target, "wb", buffering=0))  # noqa: PTH123, SIM115
        self._buffer, self._flushed_at = bytearray(), 0.0
        stack.push(self._flush_on_exit)

    def switch_to_live(self) -> None:
        """Reopens the entered writer as if it had been created with `live`, keeping the lines written so far."""
        if self._live or self._is_pipe:
            return
        with wrap_write_errors(self.path):
            content = Path(self._file.name).read_bytes() + self._buffer
        self.__exit__(GeneratorExit, GeneratorExit(), None)  # discards the temporary file
        self._live = True
        self.__enter__().append(content.decode())

    def _flush_on_exit(self, kind: Any, *_: Any) -> None:
        if kind is None:
            with suppress(PipeClosedError):
                self._flush()

    def append(self, text: str) -> None:
        """Writes `text`, which is one or more complete lines.

        Raises:
            PipeClosedError: If the reader of a pipe has exited.
            OutputError: If the write fails otherwise. The file then ends with a complete line.
        """
        self._buffer += text.encode(errors="replace")
        if self._is_pipe or self._live or time.monotonic() > self._flushed_at + FLUSH_INTERVAL_S:
            self._flush()

    def _flush(self) -> None:
        content, self._buffer, written_bytes = self._buffer, bytearray(), 0
        try:
            while written_bytes < len(content):
                written_bytes += self._file.write(content[written_bytes:]) or 0
        except BrokenPipeError as cause:
            raise PipeClosedError("the output pipe was closed by its reader") from cause
        except OSError as cause:
            if not self._is_pipe:
                with suppress(OSError):
                    self._file.truncate(self._file.seek(-written_bytes, os.SEEK_CUR))
            raise OutputError(f"cannot write {self.path}: {summarize_error(cause)}") from cause
        self._flushed_at = time.monotonic()


class JsonLinesWriter(LineWriter):
    """Writes each record as one line of JSON."""

    def write(self, record: Any) -> None:
        self.append(format_json_line(record))


class CsvWriter(LineWriter):
    """Writes each row as one line of CSV."""

    def write(self, row: Iterable[Any]) -> None:
        self.append(format_csv_row(row))


def format_json_line(record: Any) -> str:
    """Returns `record` as compact JSON with a line ending."""
    return _encode(record) + "\n"


class _Echo:
    @staticmethod
    def write(text: str) -> str:
        return text


def format_csv_row(row: Iterable[Any]) -> str:
    """Returns `row` as CSV with a line ending. None is an empty cell."""
    return csv.writer(_Echo).writerow(map(escape_csv_cell, row))


def escape_csv_cell(value: Any) -> Any:
    """Prefixes an apostrophe to a string that a spreadsheet would run as a formula. Other values are unchanged."""
    if isinstance(value, str) and (value.startswith(("\t", "\r")) or value.lstrip().startswith(("=", "+", "-", "@"))):
        return "'" + value
    return value
