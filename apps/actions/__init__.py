"""Event sinks: a Python callback, a JSON Lines log, and commands and MQTT messages from a bindings file."""

from edgepose.apps.actions.sinks import Actions, EventCallback, EventLog
from edgepose.media.frames import Event

__all__ = ["Actions", "Event", "EventCallback", "EventLog"]
