"""Installation of a verified conversion into its model directory."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

from edgepose.converters.sources.loading import WEIGHTS_FILENAME
from edgepose.errors import ModelError, OutputError
from edgepose.files import atomic_directory, compute_sha256, lock_directory, wrap_write_errors
from edgepose.model_store.directory import DETECTOR_SUBDIRECTORY, MANIFEST_FILENAME, ModelDirectory
from edgepose.model_store.manifest import Manifest


def validate_destination(output_directory: Path, source_path: Path) -> None:
    """Rejects, before any work, a directory that is not writable or whose content would be lost or left stale.

    Args:
        output_directory: The model directory to create or extend.
        source_path: The file that is being converted.

    Raises:
        OutputError: If the conversion must not write to `output_directory`.
    """
    with wrap_write_errors(output_directory):
        if reason := _find_rejection_reason(output_directory, source_path):
            raise OutputError(f"cannot write {output_directory}: {reason}")


def _find_rejection_reason(directory: Path, source_path: Path) -> str | None:
    if directory.exists() and not directory.is_dir():
        return "it is a file, and a model is a directory"
    if directory.exists() and any(directory.iterdir()) and not (directory / MANIFEST_FILENAME).is_file():
        return "the directory holds other files; name a new or empty one"
    ancestor = next(parent for parent in directory.resolve().parents if parent.exists())
    if not (ancestor.is_dir() and os.access(ancestor, os.W_OK)):
        return f"{ancestor} is not a writable directory"
    if directory.resolve() in (Path.cwd(), *Path.cwd().parents):
        return "it is the working directory; name a subdirectory"
    existing_files = _list_files(read_existing_manifest(directory))
    if any(source_path.resolve() == (directory / name).resolve() for name in existing_files):
        return f"it would replace the input, {source_path}; name another directory"
    weights_path = directory / WEIGHTS_FILENAME
    if weights_path.is_file() and compute_sha256(weights_path) != compute_sha256(source_path):
        return "it holds another model's Keras weights; name another directory"
    return None


def install_artifact(staged: ModelDirectory, output_directory: Path) -> None:
    """Atomically merges a staged model directory into `output_directory`.

    Existing artifacts are kept if they have the same weights, input and decoding, and deleted otherwise. Files that
    the manifest does not list are kept.

    Args:
        staged: A temporary directory with the new artifact, its reference files and any detector.
        output_directory: The model directory to create or extend.

    Raises:
        OutputError: If writing fails. `output_directory` is then unchanged.
    """
    parent = output_directory.resolve().parent
    with wrap_write_errors(output_directory):
        parent.mkdir(parents=True, exist_ok=True)
    with (
        lock_directory(parent),
        atomic_directory(output_directory, MANIFEST_FILENAME) as temporary_directory,
        wrap_write_errors(output_directory),
    ):
        existing, manifest = read_existing_manifest(output_directory), staged.manifest
        if existing and _get_identity(existing) == _get_identity(manifest):
            replaced = {(artifact.format, artifact.precision) for artifact in manifest.artifacts}
            kept = [
                artifact for artifact in existing.artifacts if (artifact.format, artifact.precision) not in replaced
            ]
            manifest = replace(manifest, artifacts=(*kept, *manifest.artifacts))
        if output_directory.exists():
            shutil.copytree(output_directory, temporary_directory, symlinks=True, dirs_exist_ok=True)
        stale_files = _list_files(existing) - _list_files(manifest)
        for name in stale_files | _list_files(staged.manifest) | {MANIFEST_FILENAME}:
            (temporary_directory / name).unlink(missing_ok=True)
        if existing and existing.detector == DETECTOR_SUBDIRECTORY:
            shutil.rmtree(temporary_directory / DETECTOR_SUBDIRECTORY, ignore_errors=True)
        for path in staged.path.iterdir():
            (shutil.copytree if path.is_dir() else shutil.copyfile)(path, temporary_directory / path.name)  # type: ignore[operator]
        ModelDirectory(temporary_directory, manifest).save()


def read_existing_manifest(output_directory: Path) -> Manifest | None:
    """Returns the manifest in `output_directory`, or None if it has none.

    Raises:
        OutputError: If its `model.json` is not a valid manifest.
    """
    if not (output_directory / MANIFEST_FILENAME).is_file():
        return None
    try:
        return ModelDirectory.read(output_directory).manifest
    except ModelError as error:
        raise OutputError(
            f"cannot write {output_directory}: its {MANIFEST_FILENAME} is not an edgepose manifest ({error})"
        ) from error


def _get_identity(manifest: Manifest) -> tuple[object, ...]:
    return manifest.source_sha256, manifest.task, manifest.input, manifest.decoding


def _list_files(manifest: Manifest | None) -> set[str]:
    if manifest is None:
        return set()
    reference_files = (manifest.reference.input, manifest.reference.result) if manifest.reference else ()
    artifact_files = (name for artifact in manifest.artifacts for name in (artifact.file, *artifact.companions))
    standalone_files = (artifact.standalone for artifact in manifest.artifacts if artifact.standalone)
    return {*reference_files, *artifact_files, *standalone_files}
