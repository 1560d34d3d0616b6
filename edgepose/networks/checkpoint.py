"""Checkpoints: a directory with `checkpoint.json` and `weights.npz`. Neither file can contain code."""

import io
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import keras
import numpy as np

from edgepose.errors import InputError, ModelError, summarize_error
from edgepose.files import read_json, write_bytes, write_json
from edgepose.model_store.directory import list_installed_models
from edgepose.model_store.manifest import Manifest
from edgepose.networks.catalog import Architecture
from edgepose.networks.presets import Network, build_model
from edgepose.records import from_record, to_record

VERSION = 1
CHECKPOINT_FILE, WEIGHTS_FILE = "checkpoint.json", "weights.npz"


@dataclass(frozen=True)
class CheckpointRecord:
    """The content of `checkpoint.json`."""

    manifest: Manifest
    design: Architecture | None = None  # the field names are the keys of checkpoint.json
    quantization_aware: bool = False


def get_named_weights(model: keras.Model) -> dict[str, keras.Variable]:
    """Returns the variables of `model` by their keys in `weights.npz`, "layer/variable"."""
    return {f"{layer.name}/{weight.name}": weight for layer in model.layers for weight in layer.weights}


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Writes named numeric arrays to the `.npz` file at `path`, atomically."""
    content = io.BytesIO()
    np.savez(content, **arrays)  # type: ignore[arg-type]  # numpy 1.x would store `allow_pickle=` as an array
    write_bytes(path, content.getvalue())


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Reads an `.npz` file without unpickling.

    Args:
        path: The file.

    Returns:
        The arrays by name.

    Raises:
        ModelError: If the file is missing, corrupt or contains objects.
    """
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            # Release 0.1.0 on numpy 1.x wrote an array named "allow_pickle".
            return {name: arrays[name] for name in arrays if name != "allow_pickle"}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ModelError(f"cannot read {path}: {summarize_error(error)}") from error


def save_network(network: Network, directory: Path, half: bool = False) -> None:
    """Writes a checkpoint, each file atomically.

    Args:
        network: The network to save.
        directory: The output directory.
        half: Whether to store kernels as float16, which has no measurable effect on accuracy.

    Raises:
        OutputError: If a file cannot be written.
    """
    arrays = {key: weight.numpy() for key, weight in get_named_weights(network.model).items()}
    if half:
        arrays = {key: value.astype(np.float16) if value.ndim > 1 else value for key, value in arrays.items()}
    write_arrays(directory / WEIGHTS_FILE, arrays)
    manifest = replace(network.manifest, artifacts=(), reference=None)
    write_json(
        directory / CHECKPOINT_FILE,
        to_record(CheckpointRecord(manifest, network.architecture, network.quantization_aware), VERSION),
    )


def find_checkpoint(model: str | Path) -> Path | None:
    """Resolves a model name or path to a checkpoint.

    Args:
        model: An installed model's name or a directory. A `Path` is always a directory.

    Returns:
        The directory, or None if it has no checkpoint.
    """
    directory = list_installed_models().get(model, Path(model)) if isinstance(model, str) else model
    return directory if (directory / CHECKPOINT_FILE).is_file() else None


def read_checkpoint_record(directory: Path) -> CheckpointRecord:
    """Reads `checkpoint.json` without building the network.

    Args:
        directory: The checkpoint's directory.

    Returns:
        The validated record.

    Raises:
        ModelError: If the file is missing or invalid.
    """
    path = directory / CHECKPOINT_FILE
    return from_record(CheckpointRecord, read_json(path, ModelError), path, ModelError, VERSION)


def load_network(model: str | Path) -> Network:
    """Loads a checkpoint.

    Args:
        model: An installed model's name, or a training run's directory.

    Returns:
        The network with its stored weights.

    Raises:
        ModelError: If there is no checkpoint, or it is corrupt or inconsistent.
    """
    directory = find_checkpoint(model)
    if directory is None:
        names = ", ".join(name for name in list_installed_models() if find_checkpoint(name))
        raise ModelError(f"{model} has no Keras weights: expected a training run's directory or one of {names}")
    record, weights_path = read_checkpoint_record(directory), directory / WEIGHTS_FILE
    arrays = read_arrays(weights_path)
    try:
        keras_model = build_model(record.design, record.manifest)
    except InputError as error:
        raise ModelError(f"{directory / CHECKPOINT_FILE}: {error}") from error
    for key, weight in get_named_weights(keras_model).items():
        value = arrays.get(key)
        if value is None or value.shape != weight.shape or value.dtype.kind != "f" or not np.isfinite(value).all():
            raise ModelError(
                f"{weights_path} does not match {CHECKPOINT_FILE}: {key} must be finite floats of shape {weight.shape}"
            )
        weight.assign(value.astype(weight.dtype))
    return Network(keras_model, record.manifest, record.design, record.quantization_aware)
