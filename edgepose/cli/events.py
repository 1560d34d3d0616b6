"""The apps' shared options and sinks for events: the event log and the bindings."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from edgepose.cli.session import Session

if TYPE_CHECKING:
    from edgepose.pipeline.loop import RunSummary

Bindings = Annotated[
    Path | None,
    typer.Option("--bindings", metavar="FILE", help="A TOML file that binds events to commands or MQTT topics."),
]
Events = Annotated[
    Path | None, typer.Option("--events", metavar="FILE", help="Write a line of JSON for each event; - is stdout.")
]


class EventOutputs:
    """Creates the event sinks, which are placed after the app's own.

    Args:
        session: The command's session.
        log: The JSON Lines event log, if any.
        bindings: The bindings file, if any.
        names: Maps "gesture" or "exercise" to the names that a binding may use.
    """

    def __init__(
        self, session: Session, log: Path | None, bindings: Path | None, names: Mapping[str, Collection[str]]
    ) -> None:
        from edgepose.apps.actions import Actions, EventLog

        self._session, self._log, self._bindings = session, log, bindings
        self._actions = Actions(bindings, names) if bindings else None
        self.sinks: list[Any] = [EventLog(log, session.frames.live, session.overwrite_policy)] if log else []
        self.sinks += [self._actions] if self._actions else []

    def get_bound_names(self, key: str) -> set[str]:
        """Returns the values that the bindings give for `key`, which is "gesture" or "exercise"."""
        return {getattr(binding, key) for binding in self._actions.bindings.on} - {None} if self._actions else set()

    def run(
        self, sinks: Sequence[Any], outputs: Sequence[Path | None] = (), inputs: Sequence[Path] = ()
    ) -> "RunSummary":
        """Calls `Session.run` with the event sinks appended. A failed or dropped action makes the result partial."""
        summary = self._session.run([*sinks, *self.sinks], [*outputs, self._log], [*inputs, self._bindings])
        if self._actions and (missed := self._actions.missed):
            summary.problems.append(f"{missed} of the actions in {self._bindings} failed, timed out or were dropped")
        return summary
