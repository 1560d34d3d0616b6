"""Lookup and loading of model directories."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from edgepose.errors import DependencyError, InputError, ModelError
from edgepose.files import compute_sha256, get_user_directory, read_json, write_json
from edgepose.hardware import MAX_THREADS, count_usable_cores
from edgepose.model_store.manifest import VERSION, Artifact, Manifest, Task
from edgepose.model_store.reference import check_reference
from edgepose.model_store.selection import Selection, list_readable_artifacts, list_selections
from edgepose.records import from_record, to_record
from edgepose.runtimes.engines import ENGINES, Engine, open_runtime
from edgepose.runtimes.pool import RuntimePool
from edgepose.settings import get_board_settings, load_settings

MANIFEST_FILENAME = "model.json"
DETECTOR_SUBDIRECTORY = "own_detector"  # of a model directory or a training run
SHIPPED_MODELS_DIRECTORY = Path(__file__).resolve().parent.parent / "models"
DEFAULT_MODEL = "small"


@dataclass(frozen=True)
class LoadedModel:
    """A model on a runtime.

    Attributes:
        directory: The model.
        artifact: The file that was loaded.
        runtime: The thread-safe runtime.
        threads: The CPU threads of a single run.
        max_workers: How many crops may run in parallel.
    """

    directory: "ModelDirectory"
    artifact: Artifact
    runtime: RuntimePool
    threads: int
    max_workers: int

    @property
    def precision(self) -> str:
        return self.runtime.compute_precision or self.artifact.precision

    def __str__(self) -> str:
        device = "" if self.runtime.device == "cpu" else f" ({self.runtime.device})"
        threads = f"{self.threads} thread{'s' * (self.threads > 1)}"
        if self.artifact.precision == "int8" != self.precision:
            return f"{self.directory.manifest.name} int8 on {self.runtime.name} ({self.precision} kernels), {threads}"
        return f"{self.directory.manifest.name} {self.precision} on {self.runtime.name}{device}, {threads}"


@dataclass(frozen=True)
class ModelDirectory:
    """A model directory and its parsed `model.json`."""

    path: Path
    manifest: Manifest

    @classmethod
    def read(cls, path: Path) -> "ModelDirectory":
        """Reads the manifest in the directory `path`.

        Raises:
            ModelError: If the manifest is missing, invalid or of a newer version.
        """
        file = path / MANIFEST_FILENAME
        return cls(path, from_record(Manifest, read_json(file, ModelError), file, ModelError, VERSION))

    def save(self) -> None:
        """Writes `model.json`."""
        write_json(self.path / MANIFEST_FILENAME, to_record(self.manifest, VERSION))

    def list_artifacts(self, engine: Engine, precision: str | None = None) -> list[Artifact]:
        """Returns the artifacts that `engine` reads, in its order of preference; with `precision`, only those."""
        return list_readable_artifacts(self.manifest, engine, precision)

    def verify_artifact(self, artifact: Artifact) -> Path:
        """Checks the SHA-256 of an artifact's files.

        Returns:
            The path of its graph file.

        Raises:
            ModelError: If a file is missing or damaged.
        """
        for name, digest in {artifact.file: artifact.sha256, **artifact.companions}.items():
            if not (self.path / name).is_file():
                raise ModelError(f"the model directory {self.path} lacks {name}; copy or convert it again")
            if compute_sha256(self.path / name) != digest:
                raise ModelError(f"{self.path / name} is damaged (wrong SHA-256); copy or convert the model again")
        return self.path / artifact.file

    def load(self, runtime: str = "auto", precision: str | None = None, threads: int | None = None) -> LoadedModel:
        """Loads the model on a runtime.

        Args:
            runtime: `auto`, or a runtime's name, which never falls back to another.
            precision: The artifact's precision. If neither it nor the saved settings give one, an int8 graph may run
                in fp32 where that is faster.
            threads: The limit on CPU threads. With None, one crop uses the saved or the board's thread count, and
                several crops use every core.

        Returns:
            The loaded model.

        Raises:
            InputError: If `runtime` or `threads` is invalid.
            ModelError: If the model has no matching artifact, or it is damaged.
            DependencyError: If the runtime is not installed.
        """
        if threads is not None and (type(threads) is not int or not 1 <= threads <= MAX_THREADS):
            raise InputError(f"threads must be a whole number from 1 to {MAX_THREADS}, got {threads!r}")
        saved = load_settings()
        max_workers = threads or count_usable_cores()
        threads = threads or saved.threads or get_board_settings().threads or 1

        def open_selection(selection: Selection) -> LoadedModel:
            path = self.verify_artifact(selection.artifact)
            opened = open_runtime(selection.runtime, path, threads, allow_float=not (precision or saved.precision))
            if opened.device != "cpu":  # compiled on this device, where the converter could not check it
                check_reference(self.path, self.manifest, opened)
            worker_count = max_workers if ENGINES[opened.name].releases_gil else 1
            return LoadedModel(self, selection.artifact, opened, threads, worker_count)

        *preferred, last = list_selections(self.path, self.manifest, runtime, precision, saved)
        for selection in preferred:
            with suppress(DependencyError):  # partly installed, such as TensorRT without its CUDA bindings
                return open_selection(selection)
        return open_selection(last)


def get_user_models_directory() -> Path:
    """Returns the directory whose subdirectories are the user's installed models."""
    return get_user_directory("data") / "models"


def list_installed_models() -> dict[str, Path]:
    """Returns the directory of each installed model by name. A shipped model overrides a user's of the same name."""
    roots = (get_user_models_directory(), SHIPPED_MODELS_DIRECTORY)
    return {file.parent.name: file.parent for root in roots for file in sorted(root.glob(f"[!.]*/{MANIFEST_FILENAME}"))}


def find_model(model: str | Path, task: Task | None = None, base_directory: Path | None = None) -> ModelDirectory:
    """Looks up a model by name or path.

    Args:
        model: An installed model's name, or a model directory. A `Path` is never a name.
        task: The task that the model must have.
        base_directory: The base of a relative path. Defaults to the working directory.

    Returns:
        The model directory.

    Raises:
        ModelError: If there is no such model, its manifest is invalid, or it has another task.
    """
    installed = list_installed_models()
    path = installed[model] if isinstance(model, str) and model in installed else (base_directory or Path()) / model
    if path.name == MANIFEST_FILENAME:
        path = path.parent
    if not path.exists():
        raise ModelError(f"no model {str(model)!r}: give a model directory or one of {', '.join(sorted(installed))}")
    if not (path / MANIFEST_FILENAME).is_file():
        raise ModelError(
            f"{path} is not a model directory: it has no {MANIFEST_FILENAME}; create one with `edgepose convert`"
        )
    directory = ModelDirectory.read(path)
    if task not in (None, directory.manifest.task):
        raise ModelError(f"{model} is a {directory.manifest.task} model, and a {task} model is needed here")
    return directory
