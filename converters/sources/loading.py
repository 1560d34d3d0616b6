"""Inspection of the MODEL argument, which is fast, and loading of the model, which imports its libraries."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from edgepose.converters.description.records import TRAINED_KEYS, Record
from edgepose.converters.sources.registry import KERAS, SOURCE_FORMATS, SourceFormat
from edgepose.converters.sources.source import ModelSource, Size, validate_model_file
from edgepose.errors import InputError, ModelError, import_optional
from edgepose.files import compute_sha256, read_json
from edgepose.keypoints.specs import MAX_INPUT_SIDE_PX
from edgepose.model_store.directory import MANIFEST_FILENAME, ModelDirectory, list_installed_models
from edgepose.model_store.manifest import VERSION, Manifest, Precision
from edgepose.records import from_record, to_record

# Also defined in `networks.checkpoint`, which cannot be imported without Keras.
CHECKPOINT_FILENAME, WEIGHTS_FILENAME = "checkpoint.json", "weights.npz"


@dataclass(frozen=True)
class ModelSourceInfo:
    """What is known about a model without loading it.

    Attributes:
        path: The model file, or a checkpoint's weights.
        format: The file format.
        is_checkpoint: Whether it is an edgepose checkpoint, which has a manifest.
        task: The checkpoint's task.
        stored_precision: The precision of the weights in the file.
        model_directory: The checkpoint's directory, if it is also a model directory.
    """

    path: Path
    format: SourceFormat
    is_checkpoint: bool = False
    task: str = "pose"
    stored_precision: Precision = "fp32"
    model_directory: ModelDirectory | None = None

    def list_files(self) -> list[Path]:
        """Returns the model file, followed by the weights file if the format has one."""
        return [self.path, *(self.path.with_suffix(suffix) for suffix in self.format.companion_suffixes)]

    def compute_sha256(self) -> str:
        """Returns the SHA-256 of the model file, or for several files the SHA-256 of their hex digests."""
        digests = [compute_sha256(path) for path in self.list_files()]
        return hashlib.sha256("".join(digests).encode()).hexdigest() if digests[1:] else digests[0]

    def load(self, given: Record, given_by: object) -> tuple[ModelSource, Manifest | None]:
        """Loads the model.

        Args:
            given: The keys of `model.json` that the user gave.
            given_by: The file or options that errors name.

        Returns:
            The model and, for a checkpoint, its manifest with `given` applied.

        Raises:
            InputError: If `given` contradicts a checkpoint.
            ModelError: If the model cannot be loaded.
        """
        if self.is_checkpoint and (fixed_keys := [key for key in TRAINED_KEYS if key in given]):
            raise InputError(f"{self.path.parent} defines its own {fixed_keys[0]}; describe only a model file")
        if self.format is KERAS:
            _import_keras()
        if not self.is_checkpoint:
            return self.format.load_module().load_source(self.path, _get_size(given)), None
        from edgepose.converters.sources.keras_source import KerasSource
        from edgepose.networks.checkpoint import load_network

        network = load_network(self.path.parent)
        manifest = from_record(Manifest, {**to_record(network.manifest), **given}, given_by, version=VERSION)
        if len(manifest.skeleton or ()) != len(network.manifest.skeleton or ()):
            raise InputError(f"{given_by}: the skeleton must have as many joints as {self.path.parent} was trained on")
        return KerasSource(self.path, network.model, network.quantization_aware), manifest


def inspect_source(model: str | Path) -> ModelSourceInfo:
    """Identifies a model without importing its framework.

    Args:
        model: An installed model's name, a checkpoint directory or a model file. A `Path` is never a name.

    Raises:
        ModelError: If the model does not exist or has an unsupported format.
    """
    installed, suffixes = list_installed_models(), ", ".join(SOURCE_FORMATS)
    path = installed.get(model, Path(model)) if isinstance(model, str) else model
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on an overlong name)
        names = [name for name, directory in sorted(installed.items()) if (directory / CHECKPOINT_FILENAME).is_file()]
        raise ModelError(
            f"no model {str(model)!r}: give one of {', '.join(names)}, a directory that `edgepose train` wrote, "
            f"or a {suffixes} file"
        )
    if path.is_dir():
        return _inspect_checkpoint(path, model)
    if (source_format := SOURCE_FORMATS.get(path.suffix.lower())) is None:
        raise ModelError(
            f"cannot convert {path}: give a {suffixes} file; "
            "formats such as .pt and .h5 can run code when they are loaded, so export the model to ONNX first"
        )
    source_info = ModelSourceInfo(path, source_format)
    for file in source_info.list_files():
        validate_model_file(file)
    if source_format.native_target is None:
        return source_info
    return ModelSourceInfo(
        path, source_format, stored_precision=source_format.load_module().read_stored_precision(path)
    )


def _inspect_checkpoint(directory: Path, model: str | Path) -> ModelSourceInfo:
    record_path, weights_path = directory / CHECKPOINT_FILENAME, directory / WEIGHTS_FILENAME
    if not record_path.is_file():
        raise ModelError(
            f"{model} has no Keras weights ({CHECKPOINT_FILENAME}): give a directory that `edgepose train` wrote, "
            "or the file that the model came from"
        )
    validate_model_file(weights_path)
    record = read_json(record_path, ModelError)
    task = from_record(
        Manifest, record.get("manifest") if isinstance(record, dict) else None, record_path, ModelError
    ).task
    model_directory = ModelDirectory.read(directory) if (directory / MANIFEST_FILENAME).is_file() else None
    return ModelSourceInfo(weights_path, KERAS, is_checkpoint=True, task=task, model_directory=model_directory)


def _get_size(given: Record) -> Size | None:
    width, height = (given.get("input", {}).get(key) for key in ("width", "height"))
    if (width, height) == (None, None):
        return None
    if not all(type(side) is int and 0 < side <= MAX_INPUT_SIDE_PX for side in (width, height)):
        raise InputError(f"input width and height must be from 1 to {MAX_INPUT_SIDE_PX}, got {width!r} and {height!r}")
    return width, height


def _import_keras() -> None:
    """Imports Keras on TensorFlow, whose graphs the exporters read. Keras reads its backend only at import."""
    with mock.patch.dict(os.environ, KERAS_BACKEND="tensorflow"):  # restores the environment afterwards
        import_optional("tensorflow", "convert")
        backend = import_optional("keras", "convert").backend.backend()
    if backend != "tensorflow":
        raise InputError(f"this process runs Keras on {backend}; convert in a new process, which will use TensorFlow")
