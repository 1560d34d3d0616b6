"""The bindings file: which event runs which command, or goes to which MQTT topic."""

import json
import re
import shutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from edgepose.apps.registry import EVENT_KINDS
from edgepose.errors import InputError
from edgepose.files import read_toml
from edgepose.records import from_record

VERSION = 1
MAX_BINDINGS = 200
MAX_QUEUE = 10_000
MAX_TIMEOUT_S = 3600
_FILTERS = ("event", "gesture", "exercise", "side")
_PLACEHOLDER = re.compile(r"\{([a-z_]+)\}")


@dataclass(frozen=True)
class BrokerConfig:
    """The `[mqtt]` table."""

    host: str = "localhost"
    port: int | None = None
    tls: bool = False
    ca_file: Path | None = None
    username: str | None = None
    password_env: str | None = None
    password_file: Path | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[\w-]{1,63}(\.[\w-]{1,63})*\.?|[0-9a-fA-F.]*(:[0-9a-fA-F.]*){2,}", self.host):
            raise ValueError("host must be a plain name or address, without a scheme, user or port")
        if self.port is not None and not 1 <= self.port <= 65535:
            raise ValueError(f"port must be from 1 to 65535, not {self.port}")
        if self.password_env and self.password_file:
            raise ValueError("give password_env or password_file, not both")
        if (self.password_env or self.password_file) and not self.username:
            raise ValueError("a password needs the key username")
        if self.ca_file and not self.tls:
            raise ValueError("ca_file needs tls = true")


@dataclass(frozen=True)
class Binding:
    """An `[[on]]` table. An event must equal each of `event`, `gesture`, `exercise`, `side` that is set."""

    event: Literal[EVENT_KINDS] | None = None  # type: ignore[valid-type]
    gesture: str | None = None
    exercise: str | None = None
    side: Literal["left", "right"] | None = None
    command: Any = None  # checked here, because a general type error would print it, and it may hold a token
    topic: str | None = None
    payload: str | None = None
    retain: bool = False

    def __post_init__(self) -> None:
        if self.command is None and self.topic is None:
            raise ValueError("give command (a list of arguments) or topic (for MQTT)")
        if self.command is not None and not (
            isinstance(self.command, list) and self.command and all(isinstance(word, str) for word in self.command)
        ):
            raise ValueError('command must be a list of quoted arguments, such as ["echo", "hello"]; no shell is used')
        if self.topic is not None and not re.fullmatch(r"[^+#\0]+", self.topic):
            raise ValueError(f"topic must be a name without the wildcards + and #, not {self.topic!r}")
        if self.topic is None and (self.payload is not None or self.retain):
            raise ValueError("payload and retain need the key topic")
        if self.gesture and (self.exercise or self.event not in (None, "gesture")):
            raise ValueError('gesture goes only with event = "gesture", and not with exercise')
        if self.exercise and self.event == "gesture":
            raise ValueError("exercise goes only with the events repetition, set and workout")

    def matches(self, record: Mapping[str, Any]) -> bool:
        """Returns whether the event `record` passes this binding's filters."""
        return all(getattr(self, key) in (None, record.get(key)) for key in _FILTERS)


@dataclass(frozen=True)
class Bindings:
    """A whole bindings file."""

    on: tuple[Binding, ...]
    mqtt: BrokerConfig = field(default_factory=BrokerConfig)
    timeout_s: float = 5.0
    queue_size: int = 64

    def __post_init__(self) -> None:
        if not 1 <= len(self.on) <= MAX_BINDINGS:
            raise ValueError(f"there must be 1 to {MAX_BINDINGS} [[on]] tables, not {len(self.on)}")
        if not 0 < self.timeout_s <= MAX_TIMEOUT_S:
            raise ValueError(f"timeout_s must be above 0 and at most {MAX_TIMEOUT_S}, not {self.timeout_s}")
        if not 1 <= self.queue_size <= MAX_QUEUE:
            raise ValueError(f"queue_size must be from 1 to {MAX_QUEUE}, not {self.queue_size}")


def read_bindings(path: Path, names: Mapping[str, Collection[str]] | None = None) -> Bindings:
    """Reads and validates a bindings file.

    Args:
        path: The TOML file.
        names: Maps "gesture" or "exercise" to the names that a binding may use.

    Returns:
        The bindings, with the broker's files resolved against the directory of `path`.

    Raises:
        InputError: If the file is invalid, or names an unknown gesture, exercise or program.
    """
    bindings = from_record(Bindings, read_toml(path), path, version=VERSION)
    for index, binding in enumerate(bindings.on):
        for key, allowed in (names or {}).items():
            if (name := getattr(binding, key)) not in (None, *allowed):
                raise InputError(f"{path}: on[{index}].{key} must be one of {', '.join(allowed)}, not {name!r}")
        if binding.command and not shutil.which(binding.command[0]):
            program = binding.command[0].partition(" ")[0]
            raise InputError(
                f"{path}: on[{index}].command must start with a program on the PATH or an executable file, "
                f"each argument quoted on its own; the one that starts with {program!r} is neither"
            )
    broker = bindings.mqtt
    ca_file, password_file = (
        file and path.parent / file.expanduser() for file in (broker.ca_file, broker.password_file)
    )
    return replace(bindings, mqtt=replace(broker, ca_file=ca_file, password_file=password_file))


def expand_placeholders(template: str, record: Mapping[str, Any]) -> str:
    """Replaces each `{key}` of `template` with that value of `record`, in one pass. Other braces are kept."""

    def format_value(match: re.Match[str]) -> str:
        item = record.get(match[1], match[0])
        return item if isinstance(item, str) else "" if item is None else json.dumps(item)

    return _PLACEHOLDER.sub(format_value, template)
