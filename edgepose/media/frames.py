"""The types that pass from a source through the tracker to the sinks."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from edgepose.keypoints.image import Image, YuvImage
from edgepose.keypoints.poses import Poses


@dataclass(frozen=True, eq=False)
class Frame:
    """One decoded image with its position in the source."""

    pixels: Image  # what the tracker samples; `image` is the same frame as an array
    index: int
    time_s: float
    source: str  # the file or camera, without any credential
    still: bool = False  # a photo, unrelated to the frames around it
    live: bool = False  # from a camera or a stream, so it cannot be read again

    @property
    def image(self) -> np.ndarray:
        """The upright (H, W, 3) BGR uint8 array. It is shared between sinks, so draw only on a copy."""
        return self.pixels.get_bgr() if isinstance(self.pixels, YuvImage) else self.pixels

    @property
    def size(self) -> tuple[int, int]:
        """The width and height in pixels."""
        return self.pixels.shape[1], self.pixels.shape[0]


class Source:
    """A sequence of frames that can be iterated once. A context manager."""

    live = False
    still = False  # its frames are unrelated photos
    frame_count: int | None = None  # may be an estimate
    fps: float | None = None

    def __init__(self, name: str) -> None:
        self.name = name  # without any credential
        self.files: list[Path] = []  # its input files, which no output may replace
        self.problems: list[str] = []  # what was skipped or damaged; any entry makes the result partial

    def __iter__(self) -> Iterator[Frame]:
        raise NotImplementedError

    def stop(self) -> None:
        """Cancels a wait for the next frame. Safe from any thread."""

    def close(self) -> None:
        """Releases the source. Call it from the iterating thread, or after that thread has finished."""

    def __enter__(self) -> "Source":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class SourceWrapper(Source):
    """Forwards to the source `inner`. A subclass defines `__iter__` to filter or transform its frames."""

    def __init__(self, inner: Source) -> None:
        self.name, self.problems, self.live, self.still = inner.name, inner.problems, inner.live, inner.still
        self.frame_count, self.fps = inner.frame_count, inner.fps
        self.files, self._inner = inner.files, inner

    def stop(self) -> None:
        self._inner.stop()

    def close(self) -> None:
        self._inner.close()


@dataclass(frozen=True)
class Event:
    """An app's detection: a gesture, a repetition, a set or a workout."""

    kind: str  # "gesture", "repetition", "set" or "workout"
    name: str  # the gesture or the exercise
    time_s: float
    source: str
    id: int | None  # the person's track id
    details: dict[str, Any] = field(default_factory=dict)  # JSON-ready

    def to_record(self) -> dict[str, Any]:
        """Returns the versioned JSON object that event logs, commands and MQTT receive."""
        subject = "gesture" if self.kind == "gesture" else "exercise"
        head = {"version": 1, "event": self.kind, "time_s": round(self.time_s, 3), "source": self.source}
        return {**head, "id": self.id, subject: self.name, **self.details}


@dataclass(eq=False)
class FrameResult:
    """The results for one frame. Sinks run in order: apps add to it, then writers and the live page output it."""

    frame: Frame
    poses: Poses
    hands: Poses | None = None
    headline: str = ""  # shown large: the count, or the last gesture
    caption: str = ""  # under it: the exercise and the set
    cues: list[str] = field(default_factory=list)  # advice, or why counting has paused
    pointer: tuple[float, float, float] | None = None  # x, y in 0..1 as on a mirror, and the dwell's progress in 0..1
    events: list[Event] = field(default_factory=list)


class Sink(Protocol):
    """A consumer of results. A context manager: a clean exit commits its output, and an exception discards it."""

    def __enter__(self) -> Any: ...

    def __exit__(self, kind: Any, error: Any, traceback: Any, /) -> Any: ...

    def write(self, result: FrameResult) -> None: ...
