"""A thread with a bounded queue, so that slow actions do not block the pipeline."""

import logging
import queue
import threading
from collections.abc import Callable

from edgepose.errors import summarize_error

_log = logging.getLogger(__name__)


class Worker:
    """Runs jobs in order on a daemon thread. A job signals its own timeout by raising `TimeoutError`.

    Args:
        name: Names the thread and its warnings.
        queue_size: The number of waiting jobs beyond which new ones are dropped.
    """

    def __init__(self, name: str, queue_size: int) -> None:
        self.name = name
        self._queue_size = queue_size
        self._jobs: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._submitted_count = self._finished_count = self._success_count = 0
        self._closing = self._cancelled = False
        self._last_warning = ""
        self._thread = threading.Thread(target=self._run_jobs, name=f"edgepose {name}", daemon=True)
        self._thread.start()

    @property
    def missed_count(self) -> int:
        """The number of jobs that failed, timed out or were dropped. Final after `join`."""
        return self._submitted_count - self._success_count

    def submit(self, job: Callable[[], object]) -> None:
        """Queues `job`, or drops it if the queue is full. Never blocks."""
        self._submitted_count += 1
        if self._jobs.qsize() < self._queue_size:
            self._jobs.put(job)
        else:
            self._warn(f"it cannot keep up, so events beyond the {self._queue_size} waiting are dropped")

    def shutdown(self) -> None:
        """Ends the thread after the queued jobs, or after the first of them that times out."""
        self._closing = True
        self._jobs.put(None)

    def join(self, timeout_s: float) -> None:
        """After `shutdown`, waits until all jobs are done or none has finished for `timeout_s`."""
        finished_count = -1
        while self._thread.is_alive() and finished_count != self._finished_count:
            finished_count = self._finished_count
            self._thread.join(timeout_s)

    def cancel(self) -> None:
        """Discards the jobs that have not started."""
        self._cancelled = True

    def _run_jobs(self) -> None:
        while (job := self._jobs.get()) is not None and not self._cancelled:
            try:
                job()
                self._success_count += 1
            except Exception as error:  # a user's callback may raise anything
                self._warn(summarize_error(error))
                self._cancelled |= self._closing and isinstance(error, TimeoutError)
            self._finished_count += 1

    def _warn(self, reason: str) -> None:
        if reason != self._last_warning:
            _log.warning("%s: %s", self.name, reason)
        self._last_warning = reason
