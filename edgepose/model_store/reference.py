"""A model directory's reference: one input and the float model's result, to check a runtime or a port against."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from edgepose.errors import ModelError, summarize_error
from edgepose.files import read_json, write_bytes, write_text
from edgepose.keypoints.crop import Crop, to_tensor
from edgepose.keypoints.decoders import decode_boxes, decode_main_pose
from edgepose.keypoints.specs import ImageInput
from edgepose.model_store.manifest import Manifest, Reference
from edgepose.runtimes.protocol import Runtime, Tensors

VERSION = 1
# A public-domain portrait, so that a directory never carries an image from its author's data.
REFERENCE_PHOTO = Path(__file__).resolve().parent.parent / "samples" / "astronaut.jpg"
SAMPLED_VALUE_COUNT = 64
MIN_CONFIDENT_SCORE = 0.5
# Wide enough for any usable int8 model, and far below what a broken one gives.
MAX_OUTPUT_ERROR = 0.5  # of an output's own root mean square
MAX_DRIFT = 0.05  # of the input's longer side


def load_reference_pixels(spec: ImageInput) -> np.ndarray:
    """Returns the bundled portrait as BGR pixels, letterboxed to the input size."""
    photo = cv2.imdecode(np.fromfile(REFERENCE_PHOTO, np.uint8), cv2.IMREAD_COLOR)
    return Crop.letterbox(photo, spec).warp(photo)


def write_reference(
    directory: Path, manifest: Manifest, run: Callable[[np.ndarray], Tensors], values: np.ndarray | None = None
) -> Reference:
    """Writes the reference input and result.

    Args:
        directory: The model directory.
        manifest: The model's input and decoding.
        run: Runs the float model on one input.
        values: The input, for a model that takes no image.

    Returns:
        The names of the two files.
    """
    if manifest.input is None:
        assert values is not None
        reference = Reference("reference_input.json", "reference.json")
        _write_record(directory / reference.input, {"values": _round_to_list(values, 6)})
    else:
        reference = Reference("reference.png", "reference.json")
        write_bytes(
            directory / reference.input, cv2.imencode(".png", load_reference_pixels(manifest.input))[1].tobytes()
        )
    _write_record(
        directory / reference.result,
        _summarize_outputs(run(_read_input(directory / reference.input, manifest)), manifest),
    )
    return reference


def check_reference(directory: Path, manifest: Manifest, runtime: Runtime) -> None:
    """Checks that a runtime reproduces the model's reference result. A model without a reference passes.

    Args:
        directory: The model directory.
        manifest: Its manifest.
        runtime: One of its artifacts, loaded.

    Raises:
        ModelError: If the result differs, or the reference files are damaged.
    """
    if manifest.reference is None:
        return
    file = directory / manifest.reference.result
    expected = read_json(file, ModelError)
    outputs = runtime.run({next(iter(runtime.inputs)): _read_input(directory / manifest.reference.input, manifest)})
    try:
        if expected["version"] != VERSION:
            raise ModelError(f"{file}: version is {expected['version']!r}, and this edgepose reads {VERSION}")
        difference = _describe_mismatch(expected, outputs, manifest)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise ModelError(
            f"{file} does not fit the model ({summarize_error(error)}); convert the model again"
        ) from error
    if difference:
        raise ModelError(
            f"{manifest.name} gives a wrong result on {runtime.name} ({runtime.device}): {difference}; "
            "use a higher precision or another runtime"
        )


def _write_record(path: Path, record: dict[str, Any]) -> None:
    lines = [f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in {"version": VERSION, **record}.items()]
    write_text(path, "{\n" + ",\n".join(lines) + "\n}\n")


def _round_to_list(values: np.ndarray, digits: int) -> list[Any]:
    return np.asarray(values, float).round(digits).tolist()


def _read_input(path: Path, manifest: Manifest) -> np.ndarray:
    try:
        if manifest.input is None:
            return np.array(read_json(path, ModelError)["values"], np.float32)
        pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)
    except (OSError, LookupError, TypeError, ValueError, cv2.error) as error:
        raise ModelError(f"cannot read {path}: {summarize_error(error)}; copy or convert the model again") from error
    if pixels is None or pixels.shape[:2] != (manifest.input.height, manifest.input.width):
        raise ModelError(f"{path} is damaged or of the wrong size; copy or convert the model again")
    return to_tensor(pixels, manifest.input)


def _summarize_outputs(outputs: Tensors, manifest: Manifest) -> dict[str, Any]:
    """Returns the decoded result, and for each output its largest values and a uniform sample of the rest."""
    record: dict[str, Any] = {}
    if manifest.task == "pose" and manifest.input:
        joints = decode_main_pose(outputs, manifest.decoding, manifest.input)
        record["keypoints"] = _round_to_list(np.column_stack([joints.points, joints.scores]), 3)
    elif manifest.task == "detector" and manifest.input:
        record["boxes"] = _round_to_list(np.column_stack(decode_boxes(outputs, manifest.decoding, manifest.input)), 3)
    record["outputs"] = {}
    for name, tensor in outputs.items():
        flat = np.asarray(tensor).ravel()
        indices = np.union1d(
            np.linspace(0, flat.size - 1, SAMPLED_VALUE_COUNT).astype(int), flat.argsort()[-SAMPLED_VALUE_COUNT // 4 :]
        )
        values = [float(f"{value:.5g}") for value in flat[indices].tolist()]
        record["outputs"][name] = {"indices": indices.tolist(), "values": values}
    return record


def _describe_mismatch(expected: dict[str, Any], outputs: Tensors, manifest: Manifest) -> str | None:
    for name, sample in expected["outputs"].items():
        if not np.isfinite(outputs[name]).all():
            return f"its output {name} holds NaN or infinity"
        expected_values = np.array(sample["values"], float)
        error = np.linalg.norm(outputs[name].ravel()[sample["indices"]] - expected_values) / (
            np.linalg.norm(expected_values) + 1e-3
        )
        if error > MAX_OUTPUT_ERROR:
            return f"its output {name} is {error:.0%} off the directory's reference"
    if manifest.input is None:
        return None
    actual, limit_px = (
        _summarize_outputs(outputs, manifest),
        MAX_DRIFT * max(manifest.input.width, manifest.input.height),
    )
    if confident := [
        index for index, joint in enumerate(expected.get("keypoints", ())) if joint[2] >= MIN_CONFIDENT_SCORE
    ]:
        offsets = np.array(actual["keypoints"])[confident, :2] - np.array(expected["keypoints"])[confident, :2]
        if (drift_px := np.median(np.linalg.norm(offsets, axis=1))) > limit_px:
            return f"its joints lie {drift_px:.0f} pixels from the directory's reference"
    for box in [box for box in expected.get("boxes", ()) if box[4] >= MIN_CONFIDENT_SCORE][:1]:
        if not any(np.abs(np.subtract(box, other)[:4]).mean() <= 2 * limit_px for other in actual["boxes"]):
            return "it misses the person in the directory's reference"
    return None
