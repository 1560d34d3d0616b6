"""Reads a source on a background thread, so that decoding overlaps inference."""

import atexit
import threading
from collections import deque
from time import perf_counter
from typing import NamedTuple

import numpy as np

from edgepose.media.frames import Frame, Source

# The queue absorbs a slow key frame or a detector run, within the memory budget of a 512 MB board.
MAX_QUEUED_FRAMES = 8
MAX_QUEUED_BYTES = 12 * 2**20
MAX_QUEUED_YUV_FRAMES = 2  # the memory of one BGR frame


class QueuedFrame(NamedTuple):
    """A decoded frame with its timing."""

    frame: Frame
    read_s: float  # spent in the source
    queued_at: float  # by `time.perf_counter`


class FrameReader:
    """A bounded frame queue. A context manager that closes the source on exit.

    Args:
        source: A file blocks while the queue is full. For a live source, only the newest frame is kept.
    """

    def __init__(self, source: Source) -> None:
        self.source, self.dropped_count, self.ended = source, 0, False
        self._queue: deque[QueuedFrame] = deque()
        self._condition = threading.Condition(threading.Lock())
        self._closing = self._finished = False
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._read_frames, name="edgepose-reader", daemon=True)

    def __enter__(self) -> "FrameReader":
        # glibc's trim threshold is twice the largest block ever freed. Raising it stops each frame's memory from being
        # returned to the kernel and page-faulted in again, which costs 5% of a 720p run.
        np.empty(MAX_QUEUED_BYTES, np.uint8)
        self._thread.start()
        # An unfinished generator is closed only after daemon threads are frozen, when this one cannot be joined.
        atexit.register(self.__exit__)
        return self

    def __exit__(self, *_: object) -> None:
        if self._closing:
            return
        atexit.unregister(self.__exit__)
        with self._condition:
            self._closing = True
            self._condition.notify()
        self.source.stop()
        self._thread.join()
        self.source.close()

    def get_frame(self, timeout_s: float) -> QueuedFrame | None:
        """Removes the oldest frame from the queue.

        Args:
            timeout_s: How long to wait for a frame.

        Returns:
            The frame, or None on a timeout or once `ended` is set.

        Raises:
            Exception: Whatever the source raised, after the frames that preceded it.
        """
        with self._condition:
            if not self._queue and not self._finished:
                self._condition.wait(timeout_s)
            if self._queue:
                self._condition.notify()
                return self._queue.popleft()
            self.ended = self._finished
        if self.ended and self._error:
            raise self._error
        return None

    def _read_frames(self) -> None:
        try:
            started_at = perf_counter()
            for frame in self.source:
                now = perf_counter()
                if not self._enqueue(QueuedFrame(frame, now - started_at, now)):
                    break
                started_at = perf_counter()
        except Exception as error:
            self._error = error
        finally:
            with self._condition:
                self._finished = True
                self._condition.notify()

    def _enqueue(self, queued: QueuedFrame) -> bool:
        pixels = queued.frame.pixels
        capacity = MAX_QUEUED_BYTES // pixels.nbytes if isinstance(pixels, np.ndarray) else MAX_QUEUED_YUV_FRAMES
        capacity = min(MAX_QUEUED_FRAMES, max(1, capacity))
        with self._condition:
            if self.source.live:
                self.dropped_count += len(self._queue)
                self._queue.clear()
            self._queue.append(queued)
            self._condition.notify()
            while not self.source.live and len(self._queue) >= capacity and not self._closing:
                self._condition.wait()
            return not self._closing
