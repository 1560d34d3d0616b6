"""`edgepose gesture`."""

from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgepose.cli.console import print_line
from edgepose.cli.events import Bindings, EventOutputs
from edgepose.cli.session import Session, with_session

if TYPE_CHECKING:
    from edgepose.media.frames import FrameResult

HandsRuntime = Annotated[
    str | None, typer.Option("--hands-runtime", help="litert or openvino for the hand models, if not --runtime.")
]


class _EventPrinter(nullcontext[None]):
    """A sink that prints each gesture."""

    def __init__(self, session: Session, quiet: bool) -> None:
        super().__init__()
        self._session, self._quiet = session, quiet
        self.counts: Counter[str] = Counter()

    def write(self, result: "FrameResult") -> None:
        for event in result.events:
            self.counts[event.name] += 1
            location = event.source if result.frame.still else f"{event.time_s:7.2f} s"
            side = event.details["side"]
            subject = filter(None, ["" if event.id is None else f"person {event.id}", side and f"{side} hand"])
            if not self._quiet:
                self._session.print_line(f"{location}  {event.name}  {', '.join(subject)}".rstrip())


@with_session
def gesture(
    session: Session,
    hands: Annotated[bool, typer.Option("--hands", help="Also find hands and their signs.")] = False,
    json: Annotated[
        Path | None,
        typer.Option("--json", "--events", metavar="FILE", help="Write a line of JSON for each event; - is stdout."),
    ] = None,
    bindings: Bindings = None,
    hold_s: Annotated[float, typer.Option("--hold-s", min=0, help="How long a pose or sign is held to fire.")] = 0.25,
    cooldown_s: Annotated[
        float, typer.Option("--cooldown-s", min=0, help="The minimum interval between two events of one gesture.")
    ] = 0.8,
    dwell_s: Annotated[float, typer.Option("--dwell-s", min=0, help="How long the pointer rests to select.")] = 1.2,
    max_hands: Annotated[int, typer.Option("--max-hands", min=1, help="The maximum number of hands to track.")] = 4,
    hands_runtime: HandsRuntime = None,
) -> None:
    """Recognize body gestures, hand signs and learned gestures, and act on them."""
    from edgepose.apps.gesture import GestureApp, GestureRecognizer, load_gestures
    from edgepose.pose.hands import HandTracker

    recognizer = GestureRecognizer(hold_s, cooldown_s, dwell_s, load_gestures())
    tracker = HandTracker(hands_runtime or session.runtime, session.threads, max_hands) if hands else None
    app = GestureApp(recognizer, tracker)
    outputs = EventOutputs(session, json, bindings, {"gesture": recognizer.names})
    if not hands and (bound_signs := outputs.get_bound_names("gesture") & set(recognizer.sign_names)):
        print_line(f"note: {bindings} binds {', '.join(sorted(bound_signs))}, which only fire with --hands", err=True)
    printer = _EventPrinter(session, quiet=str(json) == "-")
    summary = outputs.run([app, printer])
    totals = ", ".join(f"{count} {name}" for name, count in printer.counts.most_common())
    session.print_line(f"gestures: {totals or 'none'}{'' if hands or totals else ' (hand signs need --hands)'}")
    session.print_summary(summary)
