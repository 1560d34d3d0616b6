"""The layer that all engines share: input validation, thread safety, and parallel runs."""

import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np

from edgepose.errors import InputError, ModelError
from edgepose.hardware import count_usable_cores
from edgepose.runtimes.protocol import Runtime, Tensors

log = logging.getLogger(__name__)
Item = TypeVar("Item")
Result = TypeVar("Result")
# Each instance holds a copy of the packed weights, and beyond this count the workers mostly wait for the GIL.
MAX_INSTANCE_COUNT = 8


class RuntimePool:
    """A `Runtime` that any number of threads may call.

    An engine's instance has one set of buffers, so each call borrows an instance. The first has `threads` threads.
    Concurrent calls load single-threaded instances on demand, up to one for each core, and then wait. An accelerator
    has one instance.

    Args:
        load: Loads an instance with the given thread count.
        threads: The thread count of the first instance.
    """

    def __init__(self, load: Callable[[int], Runtime], threads: int) -> None:
        first = load(threads)
        self.name, self.inputs, self.outputs = first.name, first.inputs, first.outputs
        self.device, self.compute_precision = first.device, first.compute_precision
        self._load, self._threads = load, threads if first.device == "cpu" else 1
        self._capacity = min(count_usable_cores(), MAX_INSTANCE_COUNT) if first.device == "cpu" else 1
        # By thread count: the idle instances, and how many more may be loaded.
        self._idle: dict[int, list[Runtime]] = {1: [], self._threads: [first]}
        self._unloaded_count = self._capacity - (self._threads == 1)
        self._condition = threading.Condition(threading.Lock())
        self._executor = ThreadPoolExecutor(MAX_INSTANCE_COUNT, f"edgepose-{self.name}")  # starts threads on demand
        self._is_closed = False
        self._mapping_threads: set[int] = set()  # the workers of `map`, which prefer single-threaded instances

    def run(self, inputs: Tensors) -> dict[str, np.ndarray]:
        """Runs the graph.

        Args:
            inputs: Real values as uint8 or float32, with the names and shapes in `self.inputs`.

        Returns:
            Real values as float32, in arrays that the caller owns.

        Raises:
            InputError: If an input is missing or has the wrong shape.
            ModelError: If the runtime is closed.
        """
        for name, shape in self.inputs.items():
            if name not in inputs or inputs[name].shape != shape:
                shapes = {name: values.shape for name, values in inputs.items()}
                raise InputError(f"inputs must have the shapes {self.inputs}, got {shapes}")
        instance, threads = self._acquire(1 if threading.get_ident() in self._mapping_threads else self._threads)
        try:
            return instance.run(inputs)
        finally:
            with self._condition:
                if self._is_closed:
                    instance.close()
                else:
                    self._idle[threads].append(instance)
                    self._condition.notify_all()

    def map(self, task: Callable[[Item], Result], items: Sequence[Item], max_workers: int) -> list[Result]:
        """Calls `task(item)` for each item, in parallel.

        The calling thread is one of the workers, so a single item involves no other thread.

        Args:
            task: Prepares an item's inputs, calls `self.run`, and converts the outputs. It must be thread-safe.
            items: The work items.
            max_workers: The maximum number of concurrent tasks.

        Returns:
            The results, in the order of `items`.
        """
        # On an accelerator, a second worker crops and decodes while the first one waits for the device.
        worker_count = min(len(items), max_workers, self._capacity if self.device == "cpu" else 2)
        if worker_count <= 1 or self._is_closed:
            return [task(item) for item in items]
        pending = list(enumerate(items))
        results: list[Any] = [None] * len(items)

        def process_items() -> None:
            self._mapping_threads.add(threading.get_ident())
            try:
                while True:
                    try:
                        index, item = pending.pop()
                    except IndexError:
                        return
                    results[index] = task(item)
            finally:
                self._mapping_threads.discard(threading.get_ident())

        futures = []
        with suppress(RuntimeError):  # no thread can start, as after the main thread's exit: the caller does the work
            for _ in range(worker_count - 1):
                futures.append(self._executor.submit(process_items))
        try:
            process_items()
        finally:
            pending.clear()
            # Only started workers are awaited: none starts in a forked process.
            errors = [future.exception() for future in futures if not future.cancel()]
        if error := next(filter(None, errors), None):
            raise error
        return results

    def close(self) -> None:
        """Releases every instance. One that is running is released when its call returns."""
        with self._condition:
            self._is_closed = True
            for instances in self._idle.values():
                while instances:
                    instances.pop().close()
            self._condition.notify_all()
        self._executor.shutdown(wait=False)

    def _acquire(self, preferred_threads: int) -> tuple[Runtime, int]:
        """Returns an instance for exclusive use, and its thread count."""
        while True:
            with self._condition:
                if self._is_closed:
                    raise ModelError(f"the {self.name} runtime is closed")
                for threads in (preferred_threads, 1) if self._unloaded_count else (preferred_threads, *self._idle):
                    if self._idle[threads]:
                        return self._idle[threads].pop(), threads
                if not self._unloaded_count:
                    self._condition.wait()
                    continue
                self._unloaded_count -= 1
            try:
                return self._load(1), 1
            except ModelError as error:  # such as a model that was replaced or deleted: the loaded instances remain
                log.debug("cannot add an instance: %s", error)
