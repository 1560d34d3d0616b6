"""The files of a training run: the best checkpoint, the resumable state and the history."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import filelock
import keras
import numpy as np

from edgepose.errors import OutputError, TrainingError
from edgepose.files import wrap_write_errors, write_json
from edgepose.networks.checkpoint import read_arrays, save_network, write_arrays
from edgepose.networks.presets import Network
from edgepose.records import from_record, to_record
from edgepose.reporting.html import LineChart, Series, write_report
from edgepose.training.options import OPTIONS_FILE, VERSION, TrainingOptions, check_output_directory

STATE_FILE = "state.npz"
HISTORY_FILE = "history.json"
CURVES_FILE = "curves.html"
PREVIEW_FILE = "preview.png"
LOCK_FILE = ".lock"


@dataclass
class TrainingLogEntry:
    """The state of a run at the end of one logging interval. The field names are keys of `history.json`."""

    step: int = 0
    progress: float = 0.0  # the fraction of the budget that is spent
    time_s: float = 0.0
    loss: float | None = None
    samples_per_s: float | None = None
    validation: dict[str, float] = field(default_factory=dict)

    @property
    def score(self) -> float:
        """The first validation metric, which selects the checkpoint."""
        return next(iter(self.validation.values()))


@dataclass
class History:
    """The log of a run. The field names are keys of `history.json`."""

    points: list[TrainingLogEntry] = field(default_factory=list)
    best_step: int | None = None  # the step of the saved checkpoint

    @property
    def last(self) -> TrainingLogEntry:
        return self.points[-1] if self.points else TrainingLogEntry()

    @property
    def best(self) -> TrainingLogEntry | None:
        return next((entry for entry in self.points if entry.step == self.best_step), None)


@dataclass(frozen=True)
class RunDirectory:
    """Reads and writes the files of a run."""

    path: Path

    @property
    def has_state(self) -> bool:
        return (self.path / STATE_FILE).is_file()

    def save_checkpoint(self, network: Network) -> None:
        """Replaces the run's checkpoint with `network`."""
        save_network(network, self.path)

    def save_state(self, variables: Sequence[keras.Variable], history: History) -> None:
        """Saves `variables` and `history` in one file, so that an interrupted write cannot mix two steps."""
        record = to_record(history, VERSION)
        arrays = {str(index): variable.numpy() for index, variable in enumerate(variables)}
        write_arrays(
            self.path / STATE_FILE, {"history": np.frombuffer(json.dumps(record).encode(), np.uint8), **arrays}
        )
        write_json(self.path / HISTORY_FILE, record)
        write_report(
            self.path / CURVES_FILE,
            "Training",
            f"The checkpoint is from step {history.best_step}",
            _build_plots(history),
        )

    def restore_state(self, variables: Sequence[keras.Variable]) -> History:
        """Assigns the saved values to `variables`.

        Args:
            variables: The variables, in the order in which they were saved.

        Returns:
            The saved history, or an empty one if there is no saved state.

        Raises:
            TrainingError: If the saved state does not match `variables`.
        """
        if not self.has_state:
            return History()
        path = self.path / STATE_FILE
        arrays = read_arrays(path)
        try:
            record = json.loads(arrays.pop("history").tobytes())
            for index, (variable, _) in enumerate(zip(variables, arrays, strict=True)):
                variable.assign(arrays[str(index)])
            points = [from_record(TrainingLogEntry, values, path, TrainingError) for values in record["points"]]
            return History(points, record["best_step"])
        except (KeyError, ValueError) as error:
            raise TrainingError(f"{path} does not match this run's network; restart with --overwrite") from error


@contextmanager
def open_run(options: TrainingOptions, resume: bool = False, overwrite: bool = False) -> Iterator[RunDirectory]:
    """Locks the output directory and writes `options.json`.

    Args:
        options: The run's options.
        resume: Whether to keep the state and history of a previous run.
        overwrite: Whether a previous run may be replaced.

    Yields:
        The run directory.

    Raises:
        OutputError: If the directory is locked, is not writable or contains other files.
    """
    path = options.out
    with wrap_write_errors(path):
        path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(path / LOCK_FILE).acquire(timeout=0)
        except filelock.Timeout:
            raise OutputError(f"cannot write {path}: another run is training there") from None
    with lock:
        check_output_directory(path, resume, overwrite)
        with wrap_write_errors(path):
            # The previous checkpoint is kept until this run replaces it.
            stale_names = () if resume else (STATE_FILE, HISTORY_FILE, CURVES_FILE, PREVIEW_FILE)
            for file in (*(path / name for name in stale_names), *path.glob(".*.partial.npz")):
                file.unlink(missing_ok=True)
        write_json(path / OPTIONS_FILE, options.to_dict())
        yield RunDirectory(path)


def _build_plots(history: History) -> list[LineChart]:
    validated = [entry for entry in history.points if entry.validation]
    loss = Series("loss", [entry.step for entry in history.points], [entry.loss for entry in history.points])
    metrics = [
        Series(name, [entry.step for entry in validated], [entry.validation.get(name) for entry in validated])
        for name in validated[0].validation
    ]
    return [LineChart("Training loss", "step", "loss", [loss]), LineChart("Validation", "step", "score", metrics)]
