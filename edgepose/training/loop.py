"""The training loop, which is the same for every task."""

import math
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from edgepose.errors import TrainingError
from edgepose.keypoints.specs import ScoreCalibration
from edgepose.networks.blocks import Tensor
from edgepose.networks.presets import Network
from edgepose.training.data.prefetch import Arrays, Batch, BatchFunction, BatchPrefetcher
from edgepose.training.optimizer import Muon
from edgepose.training.options import Schedule, TrainingOptions
from edgepose.training.run_directory import History, RunDirectory, TrainingLogEntry

Predict = Callable[[np.ndarray], Iterator[Arrays]]  # yields the outputs for each input, as a batch of one

LOG_INTERVAL_S = 5.0  # between checks of the loss, the time budget and the stop event
SAVE_INTERVAL_S = 60.0
DIVERGENCE_FACTOR = 100.0  # a loss above this multiple of the first loss has diverged


class ValidationResult(NamedTuple):
    """What a validation measures for the current weights."""

    metrics: dict[str, float]  # the first one selects the checkpoint; higher is better
    score_calibration: ScoreCalibration | None = None  # stored in the checkpoint's manifest


Validate = Callable[[Predict], ValidationResult]


@dataclass(frozen=True)
class TrainingSetup:
    """The network, data, loss and validation that a task prepares for the loop."""

    network: Network
    make_batch: BatchFunction
    compute_loss: Callable[[dict[str, Tensor], dict[str, Tensor]], Tensor]  # (outputs, targets) -> scalar
    validate: Validate
    training_model: keras.Model | None = None  # replaces the network's model in training, sharing its weights
    build_preprocessor: Callable[[], keras.Layer] | None = None  # from a batch's dict of inputs to the model's input
    write_preview: Callable[[Path], None] | None = None  # writes an image of training samples
    is_untrained: bool = False  # if so, the initial weights are never kept as the best checkpoint
    prerequisite: TrainingOptions | None = None  # a run to complete first, such as that of the model's detector


class Trainer(keras.Model):
    """Wraps a setup as a compiled Keras model, to use Keras's train step, compilation and distribution."""

    def __init__(self, setup: TrainingSetup, schedule: Schedule) -> None:
        super().__init__(name="trainer")
        self.model, self._loss_function = setup.training_model or setup.network.model, setup.compute_loss
        self.preprocessor = setup.build_preprocessor() if setup.build_preprocessor else None
        self.built = True
        hidden_layers = [layer for layer in setup.network.model.layers if layer.name not in setup.network.model.output]
        hidden = [weight for layer in hidden_layers for weight in layer.trainable_weights]
        optimizer = Muon(schedule.learning_rate, schedule.weight_decay, hidden if schedule.optimizer == "muon" else ())
        optimizer.build(self.trainable_variables)
        # On a CPU, TensorFlow's XLA is several times slower than its standard kernels.
        self.compile(optimizer=optimizer, jit_compile=keras.backend.backend() == "jax", auto_scale_loss=False)

    def call(self, inputs: Tensor, training: bool = False) -> dict[str, Tensor]:
        if self.preprocessor is not None and isinstance(inputs, dict):  # validation passes finished inputs
            inputs = self.preprocessor(inputs)
        outputs = self.model(ops.cast(inputs, "float32"), training=training)
        return {name: ops.cast(value, "float32") for name, value in outputs.items()}

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
    ) -> Tensor:
        return self._loss_function(y_pred, y)

    @property
    def state(self) -> list[keras.Variable]:
        """The variables that resuming restores, in the order of `state.npz`."""
        return [*self.model.variables, *self.optimizer.variables]

    def train_steps(self, batches: Generator[Batch, None, None], step_count: int) -> float:
        """Trains on `step_count` batches, and returns the mean loss."""
        if keras.backend.backend() == "jax":  # only `fit` keeps the state on the device between steps
            return self.fit(batches, steps_per_epoch=step_count, shuffle=False, verbose=0).history["loss"][0]
        # On TensorFlow, each call of `fit` leaks two batches.
        return float(np.mean([self.train_on_batch(*batch) for batch in batches]))

    def predict_samples(self, inputs: np.ndarray, batch_size: int) -> Iterator[Arrays]:
        """Runs inference in batches of `batch_size`, and yields each input's outputs as a batch of one."""
        for start in range(0, len(inputs), batch_size):
            # The last batch is padded, because each new shape triggers a compilation.
            outputs = self.predict_on_batch(inputs.take(range(start, start + batch_size), 0, mode="clip"))
            for row in range(min(batch_size, len(inputs) - start)):
                yield {name: values[row : row + 1] for name, values in outputs.items()}


def fit(
    setup: TrainingSetup,
    schedule: Schedule,
    run: RunDirectory,
    on_entry: Callable[[TrainingLogEntry], None] = lambda entry: None,
    stop: Event | None = None,
    started_at: float | None = None,
) -> History:
    """Trains until the budget is spent or `stop` is set, resuming from the state in `run` if there is one.

    Args:
        setup: The network, data, loss and validation.
        schedule: The budget and the optimizer's settings.
        run: Receives the checkpoint, the state and the history.
        on_entry: Receives each log entry.
        stop: When set, the state is saved after the current interval and the function returns.
        started_at: The `time.monotonic()` from which a time budget counts. Defaults to now.

    Returns:
        The history.

    Raises:
        TrainingError: If the loss diverges, or the stored state does not match the setup.
    """
    trainer = Trainer(setup, schedule)
    history = run.restore_state(trainer.state)
    time_origin = (started_at or time.monotonic()) - history.last.time_s

    def record_entry(entry: TrainingLogEntry, validate: bool, save: bool) -> None:
        if validate:
            predict = partial(trainer.predict_samples, batch_size=schedule.batch_size)
            entry.validation, calibration = setup.validate(predict)
        history.points.append(entry)
        incumbent = history.best if schedule.keep == "best" and (history.best_step or not setup.is_untrained) else None
        if validate and (incumbent is None or entry.score > incumbent.score):
            history.best_step = entry.step
            manifest = setup.network.manifest
            manifest = replace(manifest, decoding=replace(manifest.decoding, score_calibration=calibration))
            run.save_checkpoint(replace(setup.network, manifest=manifest))
        if validate or save:
            run.save_state(trainer.state, history)
        on_entry(entry)

    if not history.points:
        record_entry(TrainingLogEntry(), validate=True, save=True)
    step, progress = history.last.step, _get_resumed_progress(history.last, schedule)
    step_count, steps_per_s, saved_at = 1, 0.0, time.monotonic()
    with closing(BatchPrefetcher(setup.make_batch, step, schedule.workers)) as prefetcher:
        while progress < 1 and not (stop and stop.is_set()):
            next_validation = (math.floor(progress * schedule.validations + 1e-6) + 1) / schedule.validations
            if schedule.steps:
                prefetcher.progress_line = (0.0, 1 / schedule.steps)
            else:
                steps_left = max((time_origin + schedule.seconds - time.monotonic()) * steps_per_s, 1.0)
                slope = (1 - progress) / steps_left if steps_per_s else 1e-5
                prefetcher.progress_line = (progress - slope * step, slope)
            step_count = max(
                1, min(step_count, math.ceil((next_validation - progress) / prefetcher.progress_line[1] - 1e-6))
            )
            trainer.optimizer.progress_line.assign(np.array(prefetcher.progress_line, np.float32))
            interval_started_at = time.monotonic()
            loss = trainer.train_steps(prefetcher.take(step_count), step_count)
            now = time.monotonic()
            step += step_count
            progress = min(round(prefetcher.progress_line[0] + prefetcher.progress_line[1] * step, 9), 1.0)
            _check_loss(loss, step, history, setup, run)
            # The first interval includes compilation, so its rate is discarded.
            steps_per_s = step_count / (now - interval_started_at) if steps_per_s or step_count > 1 else 0.0
            entry = TrainingLogEntry(step, progress, now - time_origin, loss, steps_per_s * schedule.batch_size or None)
            is_save_due = now - saved_at > SAVE_INTERVAL_S
            record_entry(entry, validate=progress >= next_validation - 1e-6, save=is_save_due)
            saved_at = now if is_save_due or entry.validation else saved_at
            step_count = max(2, min(8 * step_count, round(LOG_INTERVAL_S * step_count / (now - interval_started_at))))
    run.save_state(trainer.state, history)
    return history


def _get_resumed_progress(last: TrainingLogEntry, schedule: Schedule) -> float:
    """Returns the progress under the current budget, which is lower than the stored one if the budget has grown."""
    if not schedule.steps:
        return min(last.progress, last.time_s / schedule.seconds)
    if last.progress < 1 and last.step >= schedule.steps:
        raise TrainingError(f"steps must exceed the run's current step {last.step}, got {schedule.steps}")
    return last.step / schedule.steps


def _check_loss(loss: float, step: int, history: History, setup: TrainingSetup, run: RunDirectory) -> None:
    first_loss = next((entry.loss for entry in history.points if entry.loss is not None), loss)
    # The last update follows the last loss, so only the weights show whether it diverged.
    weights = setup.network.model.weights
    if not (
        loss <= DIVERGENCE_FACTOR * max(first_loss, 1.0) < math.inf
        and all(np.isfinite(weight.numpy()).all() for weight in weights)
    ):
        raise TrainingError(
            f"training diverged by step {step} (loss={loss:.3g}); {run.path} keeps the weights of step "
            f"{history.best_step}. Restart with a lower --learning-rate"
        )
