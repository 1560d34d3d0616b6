"""The table of apps. The CLI's commands and help, and the validation of bindings, derive from it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class AppSpec:
    """An app: a sink that turns tracked poses into events.

    Args:
        name: The command's name. The module `edgepose.cli.apps.<name>` defines a function of that name.
        summary: The command's help text.
        event_kinds: The values of `Event.kind` that the app emits, which a binding's `event` key may name.
    """

    name: str
    summary: str
    event_kinds: tuple[str, ...]


APPS = (
    AppSpec("fitness", "Count repetitions, time planks and give form cues.", ("repetition", "set", "workout")),
    AppSpec("gesture", "Recognize body gestures, hand signs and learned gestures, and act on them.", ("gesture",)),
)
EVENT_KINDS = tuple(kind for app in APPS for kind in app.event_kinds)
