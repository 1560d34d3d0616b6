"""Prefetches batches in threads or forked processes."""

import gc
import math
import mmap
import multiprocessing
import pickle
import signal
import sys
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import accumulate, pairwise
from multiprocessing.connection import Connection
from queue import SimpleQueue

import cv2
import numpy as np

from edgepose.errors import TrainingError

Arrays = dict[str, np.ndarray]
Batch = tuple[np.ndarray | Arrays, Arrays]  # inputs and targets
# Takes the step and the run's progress in 0..1. It must be deterministic, which makes resuming exact.
BatchFunction = Callable[[int, float], Batch]


class BatchPrefetcher:
    """Yields the batches from `step` onward in order, with `workers` concurrent calls of `make_batch`."""

    def __init__(self, make_batch: BatchFunction, step: int, workers: int) -> None:
        self.progress_line = (0.0, 0.0)  # the intercept and slope of progress against step
        self._make_batch, self._step, self._depth = make_batch, step, workers + 1
        self._pool = ThreadPoolExecutor(workers)
        self._pending: deque[Future[Batch]] = deque()

    def take(self, count: int) -> Generator[Batch, None, None]:
        """Yields the next `count` batches."""
        for _ in range(count):
            while len(self._pending) <= self._depth:
                progress = self.progress_line[0] + self.progress_line[1] * self._step
                self._pending.append(self._pool.submit(self._make_batch, self._step, progress))
                self._step += 1
            yield self._pending.popleft().result()

    def close(self) -> None:
        """Cancels the pending batches and stops the threads."""
        self._pool.shutdown(cancel_futures=True)


def allocate_shared_array(shape: tuple[int, ...], dtype: np.dtype | type = np.uint8) -> np.ndarray:
    """Allocates zeros that forked workers share. Pages are committed on first write, and /dev/shm is not used.

    Args:
        shape: The array's shape.
        dtype: Its element type.

    Returns:
        The array.

    Raises:
        TrainingError: If the memory cannot be reserved.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    try:
        return np.ndarray(shape, dtype, mmap.mmap(-1, max(size, 1)))
    except OSError:
        raise TrainingError(f"cannot reserve {size / 2**30:.1f} GB: lower --cache-gb or --batch-size") from None


@contextmanager
def start_worker_processes(make_batch: BatchFunction, count: int) -> Iterator[BatchFunction]:
    """Forks processes that make batches, because threads would contend for the GIL at every crop.

    Args:
        make_batch: The function to run in the workers. All of its batches must have the same shapes.
        count: The number of processes.

    Yields:
        A thread-safe equivalent of `make_batch`, which raises `TrainingError` if its worker dies. For one worker, and
        outside Linux, where forking after Keras is loaded is unsafe, it is `make_batch` itself.
    """
    if count == 1 or sys.platform != "linux":
        yield make_batch
        return
    buffer_size = len(pickle.dumps(make_batch(0, 0.0), protocol=5))
    idle_workers: SimpleQueue[tuple[Connection, np.ndarray]] = SimpleQueue()

    def request_batch(step: int, progress: float) -> Batch:
        pipe, buffer = worker = idle_workers.get()
        try:
            pipe.send((step, progress))
            header, spans = pipe.recv()
            result = pickle.loads(header, buffers=[buffer[start:end].copy() for start, end in spans])
        except (EOFError, OSError):
            raise TrainingError("a worker was killed, perhaps for memory: lower --workers or --cache-gb") from None
        finally:
            idle_workers.put(worker)
        if isinstance(result, Exception):
            raise result
        return result

    with ExitStack() as stack:
        # OpenCV's thread pool does not survive a fork, and the workers saturate the cores without it.
        stack.callback(cv2.setNumThreads, cv2.getNumThreads())
        cv2.setNumThreads(0)
        for _ in range(count):
            (parent_pipe, child_pipe), buffer = multiprocessing.Pipe(), allocate_shared_array((buffer_size,))
            arguments = make_batch, buffer, child_pipe, parent_pipe
            process = multiprocessing.get_context("fork").Process(target=_serve_batches, args=arguments)
            # Python and JAX warn about forking with threads, which a worker never uses.
            with warnings.catch_warnings(), child_pipe:
                warnings.filterwarnings("ignore", ".*fork")
                process.start()
            for cleanup in (parent_pipe.close, process.join, process.kill):
                stack.callback(cleanup)
            idle_workers.put((parent_pipe, buffer))
        yield request_batch


def _serve_batches(make_batch: BatchFunction, buffer: np.ndarray, pipe: Connection, parent_pipe: Connection) -> None:
    """Answers requests until the parent exits. Array data goes through `buffer`, and the rest through `pipe`."""
    gc.freeze()  # collecting the parent's tensors would call into its threads
    parent_pipe.close()
    for signal_number in (signal.SIGINT, signal.SIGTERM):  # the parent needs batches to finish its interval
        signal.signal(signal_number, signal.SIG_IGN)
    with suppress(EOFError, OSError):
        while True:
            arguments = pipe.recv()
            try:
                result: Batch | Exception = make_batch(*arguments)
            except Exception as error:
                result = error
            arrays: list[pickle.PickleBuffer] = []
            header = pickle.dumps(result, protocol=5, buffer_callback=arrays.append)
            spans = list(pairwise(accumulate((array.raw().nbytes for array in arrays), initial=0)))
            for array, (start, end) in zip(arrays, spans, strict=True):
                buffer[start:end] = np.frombuffer(array.raw(), np.uint8)
            pipe.send((header, spans))
