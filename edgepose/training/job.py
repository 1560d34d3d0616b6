"""Runs `edgepose train`, from validated options to a finished run."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from threading import Event

import keras
import numpy as np

from edgepose.errors import InputError
from edgepose.training.data.prefetch import start_worker_processes
from edgepose.training.loop import fit
from edgepose.training.options import TrainingOptions, check_output_directory
from edgepose.training.run_directory import PREVIEW_FILE, History, TrainingLogEntry, open_run
from edgepose.training.tasks.detector_choice import restore_detector_choice
from edgepose.training.tasks.registry import select_task


def train(
    options: TrainingOptions,
    resume: bool = False,
    overwrite: bool = False,
    log: Callable[[str], None] = lambda line: None,
    on_entry: Callable[[TrainingLogEntry], None] = lambda entry: None,
    stop: Event | None = None,
) -> History:
    """Trains a model. The output directory is not modified until the options and the data are validated.

    Args:
        options: The run's options.
        resume: Whether to continue the run in `options.out`.
        overwrite: Whether to replace the run in `options.out`.
        log: Receives a line for each default that is chosen.
        on_entry: Receives each log entry.
        stop: When set, the run saves its state and returns early.

    Returns:
        The history. The run is complete if its last entry's `progress` is 1.

    Raises:
        InputError: If an option or the labels are invalid.
        OutputError: If the output directory cannot be used.
        TrainingError: If the loss diverges, or the stored state does not match the run.
    """
    started_at = time.monotonic()
    check_output_directory(options.out, resume, overwrite)
    with configure_keras(options):
        setup, schedule = select_task(options).prepare(restore_detector_choice(options) if resume else options, log)
        manifest = replace(setup.network.manifest, origin=options.format_command())
        setup = replace(setup, network=replace(setup.network, manifest=manifest))
        # The workers are forked first, so that they do not inherit the directory's lock.
        with (
            start_worker_processes(setup.make_batch, schedule.workers) as make_batch,
            open_run(options, resume, overwrite) as run,
        ):
            if setup.prerequisite:
                log(f"training {setup.prerequisite.out}")
                history = train(setup.prerequisite, resume, overwrite, log, on_entry, stop)
                if history.last.progress < 1:
                    return history
                log(f"training {options.out}")
            if setup.write_preview:
                setup.write_preview(run.path / PREVIEW_FILE)
            return fit(replace(setup, make_batch=make_batch), schedule, run, on_entry, stop, started_at)


@contextmanager
def configure_keras(options: TrainingOptions) -> Iterator[None]:
    """Sets Keras's global seed, dtype policy and distribution for the layers built in this context.

    The policy, the distribution and the global random states of Python and numpy are restored on exit.

    Args:
        options: Supplies `seed`, `mixed_precision` and `devices`.

    Raises:
        InputError: If `devices` is above 1 and JAX is not the backend or has too few devices.
    """
    policy, distribution = keras.config.dtype_policy(), keras.distribution.distribution()
    python_state, numpy_state = random.getstate(), np.random.get_state()
    keras.utils.set_random_seed(options.seed)
    try:
        if options.devices > 1:
            keras.distribution.set_distribution(keras.distribution.DataParallel(devices=_list_devices(options.devices)))
        if options.mixed_precision:
            keras.config.set_dtype_policy("mixed_bfloat16")
        yield
    finally:
        keras.config.set_dtype_policy(policy)
        keras.distribution.set_distribution(distribution)
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _list_devices(count: int) -> list[str]:
    if keras.backend.backend() != "jax":
        raise InputError(f"devices={count} requires the JAX backend: install jax and set KERAS_BACKEND=jax")
    devices = keras.distribution.list_devices()
    if len(devices) < count:
        raise InputError(f"devices={count} exceeds the devices that JAX finds: {', '.join(devices)}")
    return devices[:count]
