"""Sinks that forward each result's events. They are placed after the app that emits them."""

import json
import os
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgepose.apps.actions.bindings import Binding, expand_placeholders, read_bindings
from edgepose.apps.actions.command import Command
from edgepose.apps.actions.worker import Worker
from edgepose.apps.live.access import TOKEN_VARIABLE
from edgepose.files import OverwritePolicy
from edgepose.media.frames import Event, FrameResult
from edgepose.media.sinks.lines import JsonLinesWriter
from edgepose.media.urls import PASSWORD_VARIABLE

if TYPE_CHECKING:
    from edgepose.apps.actions.mqtt import MqttPublisher

# Lets a job report its own timeout before the wait for it ends.
_GRACE_S = 2.0


class EventLog:
    """Writes a line of JSON for each event.

    Args:
        path: The output file; `-` is standard output.
        live: Whether the source is live, which `write` also detects. The log is then written in place, so that it
            survives a failure, and an existing file is archived rather than replaced.
        policy: Decides whether an existing file is replaced.
    """

    def __init__(self, path: str | Path, live: bool = False, policy: OverwritePolicy | None = None) -> None:
        self._file = JsonLinesWriter(path, live, policy)

    def __enter__(self) -> "EventLog":
        self._file.__enter__()
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        self._file.__exit__(kind, error, traceback)

    def send(self, event: Event) -> None:
        self._file.write(event.to_record())

    def write(self, result: FrameResult) -> None:
        if result.frame.live:
            self._file.switch_to_live()
        for event in result.events:
            self.send(event)


class _BackgroundSink:
    def __init__(self, timeout_s: float, queue_size: int) -> None:
        self._timeout_s, self._queue_size = timeout_s, queue_size
        self._workers: dict[str, Worker] = {}

    @property
    def missed(self) -> int:
        """The number of actions that failed, timed out or were dropped. Final after exit."""
        return sum(worker.missed_count for worker in self._workers.values())

    def send(self, event: Event) -> None:
        raise NotImplementedError

    def write(self, result: FrameResult) -> None:
        for event in result.events:
            self.send(event)

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *_: Any) -> None:
        for worker in self._workers.values():
            worker.shutdown()
        try:
            for worker in self._workers.values():
                worker.join(self._timeout_s + _GRACE_S)
        finally:
            for worker in self._workers.values():
                worker.cancel()

    def _submit(self, name: str, job: Callable[[], object]) -> None:
        if name not in self._workers:
            self._workers[name] = Worker(name, self._queue_size)
        self._workers[name].submit(job)


class EventCallback(_BackgroundSink):
    """Calls a function for each event, in order, on a background thread.

    Args:
        function: Receives each `Event`. Its exceptions are logged and counted in `missed`.
        timeout_s: How long exit waits for one call to return.
        queue_size: The number of waiting events beyond which new ones are dropped.
    """

    def __init__(self, function: Callable[[Event], object], timeout_s: float = 5.0, queue_size: int = 1024) -> None:
        super().__init__(timeout_s, queue_size)
        self._function = function

    def send(self, event: Event) -> None:
        self._submit("the event callback", partial(self._function, event))


class Actions(_BackgroundSink):
    """Runs the commands and publishes the MQTT messages of a bindings file.

    Each command has its own queue, so a slow one blocks no other. MQTT messages share one queue and keep their order.

    Args:
        path: The bindings file.
        names: Maps "gesture" or "exercise" to the names that a binding may use.

    Raises:
        InputError: If the file is invalid.
        OutputError: On entry, if the broker rejects the credentials or fails certificate verification.
    """

    def __init__(self, path: str | Path, names: Mapping[str, Collection[str]] | None = None) -> None:
        self.bindings = bindings = read_bindings(Path(path), names)
        super().__init__(bindings.timeout_s, bindings.queue_size)
        secret_names = (bindings.mqtt.password_env, PASSWORD_VARIABLE, TOKEN_VARIABLE)
        environment = {name: value for name, value in os.environ.items() if name not in secret_names}
        self._commands = {
            index: Command(binding.command, bindings.timeout_s, environment)
            for index, binding in enumerate(bindings.on)
            if binding.command
        }
        self._publisher: MqttPublisher | None = None
        if any(binding.topic for binding in bindings.on):
            from edgepose.apps.actions import mqtt

            self._publisher = mqtt.MqttPublisher(bindings.mqtt, bindings.timeout_s)

    def __enter__(self) -> "Actions":
        if self._publisher:
            self._publisher.connect()
        return self

    def __exit__(self, *_: Any) -> None:
        try:
            super().__exit__()
        finally:
            for command in self._commands.values():
                command.kill()
            if self._publisher:
                self._publisher.close()

    def send(self, event: Event) -> None:
        record = event.to_record()
        for index, binding in enumerate(self.bindings.on):
            if not binding.matches(record):
                continue
            if binding.command:
                self._submit(f"the command {binding.command[0]} of on[{index}]", partial(self._commands[index], record))
            if binding.topic and self._publisher:
                message = expand_placeholders(binding.topic, record), _format_payload(binding, record), binding.retain
                self._submit(self._publisher.name, partial(self._publisher.publish, *message))


def _format_payload(binding: Binding, record: Mapping[str, Any]) -> str:
    return json.dumps(record) if binding.payload is None else expand_placeholders(binding.payload, record)
