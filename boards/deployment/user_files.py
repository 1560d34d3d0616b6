"""Selects the models, exercises, gestures and bindings that a deployment copies to a board."""

import posixpath
from collections.abc import Sequence
from pathlib import Path

from edgepose.errors import InputError
from edgepose.files import get_user_directory, read_toml
from edgepose.model_store.directory import (
    MANIFEST_FILENAME,
    SHIPPED_MODELS_DIRECTORY,
    ModelDirectory,
    find_model,
    list_installed_models,
)

# Copied from the user directories, with the models. Workouts, saved settings and secrets are specific to a machine.
PORTABLE_FILES = {
    "config": {"boards": ".toml", "exercises": ".toml", "bindings": ".toml"},
    "data": {"gestures": ".json"},
}
FILE_OPTIONS = ("--model", "--exercise", "--bindings")

FileMap = dict[str, Path]  # relative path on the board -> local file


def list_model_files(directory: ModelDirectory) -> FileMap:
    """Lists the files needed to run a model, including a detector that it names by a relative path.

    Args:
        directory: The model.

    Returns:
        The files, by paths that start with the directory's name.

    Raises:
        ModelError: An artifact is missing or damaged.
        InputError: The detector is neither inside nor beside the directory.
    """
    manifest, name = directory.manifest, directory.path.resolve().name
    file_names = [MANIFEST_FILENAME]
    if manifest.reference:
        file_names += [manifest.reference.input, manifest.reference.result]
    for artifact in manifest.artifacts:
        directory.verify_artifact(artifact)
        file_names += [artifact.file, *artifact.companions]
    files = {f"{name}/{file}": directory.path / file for file in file_names if (directory.path / file).is_file()}
    if manifest.task == "pose" and manifest.detector not in (None, *list_installed_models()):
        prefix = posixpath.normpath(posixpath.join(name, str(manifest.detector)))
        if prefix.startswith(("/", "..")):
            raise InputError(f"cannot deploy {directory.path}: its detector must be inside or beside the directory")
        detector = list_model_files(find_model(str(manifest.detector), "detector", base_directory=directory.path))
        files |= {f"{prefix}/{path.partition('/')[2]}": file for path, file in detector.items()}
    return files


def add_option_files(files: FileMap, option: str, path: Path) -> str:
    """Adds the files that one option names.

    Args:
        files: Receives the files.
        option: One of `FILE_OPTIONS`.
        path: The option's value.

    Returns:
        The value that names the same thing on the board.

    Raises:
        InputError: A file is invalid, or its name conflicts with a shipped model or with another file.
    """
    if option == "--model":
        directory = find_model(path)
        value = directory.path.resolve().name
        if (SHIPPED_MODELS_DIRECTORY / value).is_dir():
            raise InputError(f"{path} has the name of a shipped model, which would shadow it; rename the directory")
        added = {f"data/models/{remote_path}": file for remote_path, file in list_model_files(directory).items()}
    else:
        read_toml(path)
        remote_path = f"config/{'exercises' if option == '--exercise' else 'bindings'}/{path.stem}.toml"
        value, added = f"~/.edgepose/current/files/{remote_path}", {remote_path: path}
    for remote_path, file in added.items():
        if files.setdefault(remote_path, file).resolve() != file.resolve():
            raise InputError(f"{file} and {files[remote_path]} would be one file on the board; rename one of them")
    return value


def add_service_files(files: FileMap, words: Sequence[str]) -> tuple[str, ...]:
    """Adds the local files that a service's `FILE_OPTIONS` name.

    Args:
        files: Receives the files.
        words: The service's arguments.

    Returns:
        The arguments, with each of those values replaced by its name on the board.
    """
    arguments = [
        part for word in words for part in (word.split("=", 1) if word.partition("=")[0] in FILE_OPTIONS else [word])
    ]
    for index, option in enumerate(arguments[:-1], 1):
        if option in FILE_OPTIONS:
            value, path = arguments[index], Path(arguments[index]).expanduser()
            if (value not in list_installed_models() and path.exists()) if option == "--model" else path.is_file():
                arguments[index] = add_option_files(files, option, path)
    return tuple(arguments)


def list_installed_files() -> FileMap:
    """Returns the user's installed models and `PORTABLE_FILES`, which every deployment includes."""
    files: FileMap = {}
    for path in list_installed_models().values():
        if path.parent != SHIPPED_MODELS_DIRECTORY:
            add_option_files(files, "--model", path)
    for kind in ("config", "data"):
        for directory, suffix in PORTABLE_FILES[kind].items():
            for file in (get_user_directory(kind) / directory).glob("[!.]*"):
                if file.suffix.lower() == suffix:
                    files[f"{kind}/{directory}/{file.stem}{suffix}"] = file
    return files
