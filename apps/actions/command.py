"""Runs the command of a binding."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from edgepose.apps.actions.bindings import expand_placeholders
from edgepose.errors import OutputError


def _get_output_descriptor() -> int:
    """Returns the descriptor for a command's output: standard error, since standard output may carry JSON."""
    try:
        return sys.stderr.fileno()
    except (AttributeError, OSError):  # as in a notebook
        return subprocess.DEVNULL


class Command:
    """Runs a program without a shell, with the event as one line of JSON on its standard input.

    Args:
        arguments: The program and its arguments, which may hold placeholders.
        timeout_s: After this long the process group is killed and the call raises `TimeoutError`.
        environment: The process's environment variables.
    """

    def __init__(self, arguments: Sequence[str], timeout_s: float, environment: Mapping[str, str]) -> None:
        self._arguments, self._timeout_s, self._environment = arguments, timeout_s, environment
        self._process: subprocess.Popen[bytes] | None = None

    def __call__(self, record: Mapping[str, Any]) -> None:
        program, *rest = self._arguments
        with subprocess.Popen(
            [program, *(expand_placeholders(argument, record) for argument in rest)],
            stdin=subprocess.PIPE,
            stdout=_get_output_descriptor(),
            stderr=_get_output_descriptor(),
            env=self._environment,
            start_new_session=True,
        ) as process:
            self._process = process
            try:
                process.communicate(json.dumps(record).encode() + b"\n", self._timeout_s)
            except subprocess.TimeoutExpired:
                self.kill()
                raise TimeoutError(f"killed at its timeout of {self._timeout_s:g} s") from None
        if process.returncode:
            raise OutputError(f"ended with status {process.returncode}")

    def kill(self) -> None:
        """Kills the running command, if any, and its process group."""
        process = self._process
        if process is None or process.returncode is not None:
            return
        with suppress(ProcessLookupError, PermissionError):
            if sys.platform == "win32":
                process.kill()
            else:
                os.killpg(process.pid, signal.SIGKILL)
