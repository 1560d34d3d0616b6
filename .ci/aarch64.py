"""The steps of .ci/aarch64 that need Python: `prepare`, `network` and `compare`, each with a work directory."""

import json
import sys
import zipfile
from pathlib import Path

import cv2
import numpy as np

from edgepose import PoseEstimator
from edgepose.boards.deployment.wheels import download_wheels, pack_wheel
from edgepose.keypoints.crop import Crop
from edgepose.model_store.reference import REFERENCE_PHOTO

FRAME_COUNT = 6
MIN_JOINT_SCORE = 0.8
# Limits on the median distance between confident joints, in pixels of a 512-pixel photo. With the same input, only
# the kernels differ. In the whole job, OpenCV 4 and 5 round a crop differently, and each crop follows the last pose.
MAX_NETWORK_PX, MAX_JOB_PX = {"litert": 1.0, "ncnn": 3.0}, 6.0


def prepare_inputs(directory: Path) -> None:
    """Unpack the board's wheels into site/, and write a lossless clip of a person who moves."""
    project = pack_wheel(directory)
    download_wheels(project, json.loads((directory / "facts.json").read_text()), ["ncnn"], directory / "wheels")
    for wheel in (project, *(directory / "wheels").glob("*.whl")):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(directory / "site")
    photo = cv2.imread(str(REFERENCE_PHOTO))
    clip = cv2.VideoWriter(str(directory / "clip.avi"), cv2.VideoWriter_fourcc(*"FFV1"), 10, photo.shape[1::-1])
    for index in range(FRAME_COUNT):
        clip.write(np.roll(photo, 4 * index, axis=1))
    clip.release()
    spec = PoseEstimator("small", "litert").network.spec
    np.save(directory / "crop.npy", Crop.letterbox(photo, spec).warp(photo))


def _estimate_crop_keypoints(directory: Path, runtime: str) -> np.ndarray:
    """(K, 3) for the saved crop. A crop of scale 1 leaves its pixels unchanged."""
    network, crop = PoseEstimator("small", runtime, precision="int8").network, np.load(directory / "crop.npy")
    joints = network(crop, Crop.letterbox(crop, network.spec))
    return np.column_stack([joints.points * 512 / len(crop), joints.scores])


def save_network_output(directory: Path) -> None:
    for runtime in MAX_NETWORK_PX:
        np.save(directory / f"aarch64-{runtime}.npy", _estimate_crop_keypoints(directory, runtime))


def _assert_close(title: str, native_keypoints: np.ndarray, emulated_keypoints: np.ndarray, limit_px: float) -> None:
    distances_px = np.linalg.norm(native_keypoints[..., :2] - emulated_keypoints[..., :2], axis=-1)[
        native_keypoints[..., 2] > MIN_JOINT_SCORE
    ]
    median_px = np.median(distances_px)
    sys.stdout.write(f"{title}: {distances_px.size} joints, a median of {median_px:.2f} px apart\n")
    if not median_px <= limit_px:
        sys.exit(f"aarch64's keypoints differ from this machine's by more than {limit_px} px")


def compare_outputs(directory: Path) -> None:
    expected = _estimate_crop_keypoints(directory, "litert")
    for runtime, limit_px in MAX_NETWORK_PX.items():
        _assert_close(f"the network on {runtime}", expected, np.load(directory / f"aarch64-{runtime}.npy"), limit_px)
    native, emulated = (
        [[person["keypoints"] for person in json.loads(line)["people"]] for line in path.read_text().splitlines()]
        for path in (directory / "native.jsonl", directory / "aarch64.jsonl")
    )
    # One side may take a frame longer to activate the track.
    pairs = [
        (native_keypoints[0], emulated_keypoints[0])
        for native_keypoints, emulated_keypoints in zip(native, emulated, strict=True)
        if native_keypoints and emulated_keypoints
    ]
    if len(pairs) < FRAME_COUNT / 2:
        sys.exit(f"people in each frame: {[*map(len, native)]} here, {[*map(len, emulated)]} on aarch64")
    _assert_close("the whole job", np.array(pairs)[:, 0], np.array(pairs)[:, 1], MAX_JOB_PX)


if __name__ == "__main__":
    steps = {"prepare": prepare_inputs, "network": save_network_output, "compare": compare_outputs}
    steps[sys.argv[1]](Path(sys.argv[2]))
