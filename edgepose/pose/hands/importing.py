"""Installation of Google's hand models, from the files that Google publishes, as model directories."""

import io
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath

from edgepose.errors import InputError, ModelError, summarize_error
from edgepose.files import atomic_directory, compute_sha256, wrap_write_errors
from edgepose.keypoints.specs import Decoding, ImageInput
from edgepose.model_store.directory import (
    MANIFEST_FILENAME,
    ModelDirectory,
    find_model,
    get_user_models_directory,
    list_installed_models,
)
from edgepose.model_store.manifest import Artifact, Manifest
from edgepose.pose.hands.geometry import HAND
from edgepose.pose.hands.networks import HandNetwork, PalmDetector

MAX_FILE_BYTES = 64 * 2**20
INSTALL_HINT = (
    "run `pip download mediapipe==0.10.21 --no-deps --only-binary :all: --python-version 3.11 "
    "--platform manylinux_2_28_x86_64`, then `edgepose models add hands PATH` with that wheel "
    "(or with Google's hand_landmarker.task)"
)

_PIXEL_STD = (255.0, 255.0, 255.0)
_PALM = Manifest(
    "palm",
    "palm",
    Decoding("palm_anchors", {"boxes": "Identity", "scores": "Identity_1"}),
    ImageInput(192, 192, std=_PIXEL_STD, box_margin=1.0),
    license="Apache-2.0",
)
_HAND = Manifest(
    "hands",
    "hand",
    Decoding(
        "hand_landmarks",
        {"points": "Identity", "presence": "Identity_1", "handedness": "Identity_2", "world": "Identity_3"},
    ),
    ImageInput(224, 224, std=_PIXEL_STD, box_margin=2.0),
    HAND,
    detector=_PALM.name,
    license="Apache-2.0",
)
# Half the arithmetic, for video. Only the wheel has it.
_FAST_HAND = replace(_HAND, name="hands-lite")
# Each model's file in a .task bundle and in the wheel, in order of preference.
_FILENAMES = {
    _PALM.name: ("hand_detector.tflite", "palm_detection_full.tflite", "palm_detection_lite.tflite"),
    _HAND.name: ("hand_landmarks_detector.tflite", "hand_landmark_full.tflite", "hand_landmark_lite.tflite"),
    _FAST_HAND.name: ("hand_landmark_lite.tflite",),
}
_Readers = Iterator[tuple[str, Callable[[], bytes]]]


def find_hand_model() -> ModelDirectory:
    """Returns the installed landmark model. Raises `ModelError` if it or the palm detector is not installed."""
    if not {_HAND.name, _PALM.name} <= list_installed_models().keys():
        raise ModelError(f"the hand models are not installed: {INSTALL_HINT}")
    return find_model(_HAND.name, "hand")


def find_fast_hand_model() -> ModelDirectory | None:
    """Returns the smaller landmark model, or None if it is not installed."""
    return find_model(_FAST_HAND.name, "hand") if _FAST_HAND.name in list_installed_models() else None


def add_hand_models(path: str | Path) -> list[ModelDirectory]:
    """Installs the hand models. All of them are loaded before any replaces an installed one.

    Args:
        path: Google's `.task` file, the mediapipe wheel, or a directory with either or with their `.tflite` files.

    Returns:
        The installed model directories.

    Raises:
        InputError: If `path` cannot be read or lacks a model.
        ModelError: If a model is corrupt or of another kind.
    """
    with ExitStack() as stack:
        staged = []
        for manifest, (name, content) in zip((_PALM, _HAND, _FAST_HAND), _read_model_files(Path(path)), strict=False):
            staging_path = stack.enter_context(
                atomic_directory(get_user_models_directory() / manifest.name, MANIFEST_FILENAME)
            )
            with wrap_write_errors(get_user_models_directory()):
                (staging_path / name).write_bytes(content)
            artifact = Artifact("tflite", "fp16", name, compute_sha256(staging_path / name))
            staged.append(
                ModelDirectory(staging_path, replace(manifest, artifacts=(artifact,), origin=f"Google's {name}"))
            )
            staged[-1].save()
        try:
            PalmDetector(staged[0].load())
            for directory in staged[1:]:
                HandNetwork(directory.load())
        except ModelError as error:
            raise ModelError(f"the hand models in {path} are damaged or of another kind: {INSTALL_HINT}") from error
    return [find_model(directory.manifest.name) for directory in staged]


def _read_model_files(path: Path) -> list[tuple[str, bytes]]:
    try:
        readers = dict(_list_directory_files(path) if path.is_dir() else _list_archive_files(zipfile.ZipFile(path)))
        selected = [next((name for name in names if name in readers), None) for names in _FILENAMES.values()]
        if None in selected[:2]:
            raise InputError(f"{path} does not hold both a palm detector and a hand landmark model: {INSTALL_HINT}")
        return [(name, readers[name]()) for name in dict.fromkeys(selected) if name]
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(
            f"cannot read {path}: it is not a valid .task file or wheel ({summarize_error(error)})"
        ) from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {summarize_error(error)}") from error


def _list_directory_files(directory: Path) -> _Readers:
    for pattern in ("mediapipe-*.whl", "hand_landmarker*.task", "gesture_recognizer*.task"):
        for file in sorted(directory.glob(pattern)):
            yield from _list_archive_files(zipfile.ZipFile(file))
    for file in sorted(directory.rglob("*.tflite")):
        if file.stat().st_size <= MAX_FILE_BYTES:
            yield file.name, file.read_bytes


def _list_archive_files(archive: zipfile.ZipFile, is_nested: bool = False) -> _Readers:
    for member in archive.infolist():
        name = PurePosixPath(member.filename).name
        if member.file_size > MAX_FILE_BYTES:
            continue
        if name == "hand_landmarker.task" and not is_nested:  # as in gesture_recognizer.task
            yield from _list_archive_files(zipfile.ZipFile(io.BytesIO(archive.read(member))), is_nested=True)
        else:
            yield name, partial(archive.read, member)
