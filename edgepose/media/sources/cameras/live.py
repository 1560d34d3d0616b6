"""A live source that reconnects to its device."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from typing import Protocol

from edgepose.errors import SourceError
from edgepose.keypoints.image import Image
from edgepose.media.frames import Frame, Source
from edgepose.media.limits import validate_image_size

OPEN_TIMEOUT_S = 10.0
READ_TIMEOUT_S = 5.0  # without a frame for this long, a connection counts as lost
RETRY_INTERVAL_S = 0.5

Capture = tuple[Image, float | None]  # an image, and its time in seconds on the device's clock, if it has one
_log = logging.getLogger(__name__)


class Connection(Protocol):
    """An open device. It raises `SourceError` with only the cause, to which `LiveSource` adds the name."""

    fps: float | None
    frame_count: int | None  # set if the source is a finite recording

    def read(self) -> Capture | None:
        """Returns the next frame, or None at a clean end of stream. Times out after `READ_TIMEOUT_S`."""
        ...

    def close(self) -> None: ...


class LiveSource(Source):
    """A camera or a stream. The first frame is read on construction.

    Args:
        name: The name stored in outputs, without credentials.
        title: The name used in messages.
        connect: Opens the device. Called again for each reconnection attempt.
        reconnect_s: How long to retry after frames stop. The source then ends with an entry in `problems`.

    Raises:
        SourceError: If the first frame cannot be read.
    """

    def __init__(self, name: str, title: str, connect: Callable[[], Connection], reconnect_s: float) -> None:
        super().__init__(name)
        self._title, self._connect, self._reconnect_s = title, connect, reconnect_s
        self._stopped = threading.Event()
        self._connection: Connection | None = None
        try:
            self._first_capture = self._read()
            if self._first_capture is None or self._connection is None:
                raise SourceError("it ended without a frame")
        except SourceError as cause:
            self.close()
            raise SourceError(f"cannot open {title}: {cause}") from None
        self.fps, self.frame_count = self._connection.fps, self._connection.frame_count
        self.live = self.frame_count is None

    def __iter__(self) -> Iterator[Frame]:
        capture, self._first_capture = self._first_capture, None
        started_at, index, time_s, last_stamp_s = time.monotonic(), 0, 0.0, None
        while capture is not None and not self._stopped.is_set():
            image, stamp_s = capture
            # Frames cross a network in bursts, so the device's timestamps are used while they are monotonic.
            if stamp_s is not None and last_stamp_s is not None and 0 < stamp_s - last_stamp_s < READ_TIMEOUT_S:
                time_s += stamp_s - last_stamp_s
            elif index:
                time_s = max(time.monotonic() - started_at, time_s + 0.001)
            yield Frame(image, index, time_s, self.name, live=self.live)
            index, last_stamp_s = index + 1, stamp_s
            try:
                capture = self._read()
            except SourceError as cause:
                capture, last_stamp_s = self._reconnect(cause, time_s), None

    def _read(self) -> Capture | None:
        try:
            self._connection = self._connection or self._connect()
            capture = self._connection.read()
            if capture is not None:
                validate_image_size("a frame", *capture[0].shape[1::-1])
        except SourceError:
            self.close()
            raise
        return capture

    def _reconnect(self, cause: SourceError, time_s: float) -> Capture | None:
        if self.live and self._reconnect_s and not self._stopped.is_set():
            _log.warning("lost %s (%s); reconnecting", self._title, cause)
            deadline = time.monotonic() + self._reconnect_s
            while not self._stopped.wait(RETRY_INTERVAL_S):
                try:
                    capture = self._read()
                except SourceError:
                    if time.monotonic() >= deadline:
                        break
                else:
                    _log.warning("reconnected to %s", self._title)
                    return capture
        if not self._stopped.is_set():
            self.problems.append(f"lost {self._title} after {time_s:.1f} s: {cause}")
        return None

    def stop(self) -> None:
        self._stopped.set()

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()
