"""edgepose and its peers behind one interface. A pose is (17, 3): x and y in pixels, and a score.

MediaPipe's environment imports this module too, so everything but the crop code is imported on use.
"""

import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import cv2
import numpy as np

from benchmarks.environment import RESULTS_DIRECTORY, require_data
from edgepose.keypoints.crop import Crop, to_tensor
from edgepose.keypoints.specs import Decoding, ImageInput

ScoredPoses = list[tuple[np.ndarray, float]]


class Contender(Protocol):
    def estimate_photo(self, image: np.ndarray, box: list[float] | None) -> ScoredPoses:
        """Returns the pose in `box` or, without one, every pose in the photo; each with its confidence."""

    def track_frame(self, frame: np.ndarray, time_s: float) -> Any:
        """Does what a user's loop would do for each frame. Only this call is timed."""

    def extract_pose(self, result: Any, frame: np.ndarray) -> np.ndarray | None:
        """Returns the first pose in a result of `track_frame`."""

    def reset(self) -> None:
        """Forgets the previous frames."""


class Edgepose:
    """A model directory in `PoseEstimator` and `PoseTracker`."""

    def __init__(self, model: str | Path, runtime: str, threads: int | None, max_people: int | None) -> None:
        import edgepose

        self._estimator, self._max_people = edgepose.PoseEstimator(model, runtime, threads), max_people
        self.reset()

    def reset(self) -> None:
        import edgepose

        self.track_frame = edgepose.PoseTracker(self._estimator, self._max_people).update

    def estimate_photo(self, image: np.ndarray, box: list[float] | None) -> ScoredPoses:
        poses = self._estimator(image, box and [box])
        return list(zip(np.dstack([poses.keypoints, poses.keypoint_scores]), poses.confidence.tolist(), strict=True))

    def extract_pose(self, result: Any, frame: np.ndarray) -> np.ndarray | None:
        return np.c_[result.keypoints[0], result.keypoint_scores[0]] if len(result) else None


def load_tflite(path: Path, runtime: str, threads: int) -> Callable[[np.ndarray], np.ndarray]:
    """Loads a graph of one input and one output on a library's own defaults, so no setting of ours slows a peer."""
    if runtime == "openvino":
        from edgepose.runtimes.engines import silence_telemetry

        silence_telemetry()
        import openvino

        options = {"INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False}
        request = openvino.Core().compile_model(str(path), "CPU", options).create_infer_request()
        return lambda tensor: request.infer(tensor)[0]
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path), num_threads=threads)
    interpreter.allocate_tensors()
    input_index, output_index = (
        interpreter.get_input_details()[0]["index"],
        interpreter.get_output_details()[0]["index"],
    )

    def run_graph(tensor: np.ndarray) -> np.ndarray:
        interpreter.set_tensor(input_index, tensor)
        interpreter.invoke()
        return interpreter.get_tensor(output_index)

    return run_graph


class MoveNet:
    """Lightning int8. Our code makes each crop, centered on the previous pose's hips as Google advises."""

    INPUT = ImageInput(192, 192)

    def __init__(self, runtime: str, threads: int) -> None:
        self._run_graph = load_tflite(require_data("peers/movenet_lightning_int8.tflite"), runtime, threads)
        self.reset()

    def reset(self) -> None:
        self._previous: np.ndarray | None = None

    def _estimate_crop(self, image: np.ndarray, crop: Crop) -> np.ndarray:
        pose = self._run_graph(to_tensor(crop.warp(image), self.INPUT))[0, 0]
        pose[:, :2] = crop.to_image(pose[:, 1::-1] * crop.width)
        return pose

    def _estimate_next(self, image: np.ndarray, previous: np.ndarray | None) -> np.ndarray:
        if previous is not None and min(previous[5:7, 2].max(), previous[11:13, 2].max()) > 0.2:
            hips = previous[11:13, :2].mean(0)
            radii = np.abs(previous[:, :2] - hips).max(1)
            side = 2 * max(1.9 * radii[[5, 6, 11, 12]].max(), 1.2 * radii[previous[:, 2] > 0.2].max(), 8)
            if side < max(image.shape[:2]):
                return self._estimate_crop(
                    image, Crop.from_box(np.r_[hips - side / 2.5, hips + side / 2.5], self.INPUT)
                )
        return self._estimate_crop(image, Crop.letterbox(image, self.INPUT))

    def estimate_photo(self, image: np.ndarray, box: list[float] | None) -> ScoredPoses:
        if box:
            pose = self._estimate_crop(image, Crop.from_box(box, self.INPUT))
        else:
            pose = self._estimate_next(image, self._estimate_next(image, None))
        return [(pose, float(pose[:, 2].mean()))]

    def track_frame(self, frame: np.ndarray, time_s: float) -> np.ndarray:
        self._previous = self._estimate_next(frame, self._previous)
        return self._previous

    def extract_pose(self, result: np.ndarray, frame: np.ndarray) -> np.ndarray:
        return result


class Yolo:
    """YOLO11n-pose int8: one run on the letterboxed frame, then non-maximum suppression, with Ultralytics' defaults."""

    INPUT = ImageInput(640, 640, std=(255.0, 255.0, 255.0))
    MIN_SCORE, MAX_IOU = 0.25, 0.7

    def __init__(self, runtime: str, threads: int) -> None:
        self._run_graph = load_tflite(require_data("peers/yolo11n_pose_int8.tflite"), runtime, threads)

    def reset(self) -> None:
        pass

    def estimate_photo(self, image: np.ndarray, box: list[float] | None) -> ScoredPoses:
        crop = Crop.letterbox(image, self.INPUT)
        rows = self._run_graph(to_tensor(crop.warp(image), self.INPUT))[0].T  # center, size, score, joints; in 0..1
        rows = rows[rows[:, 4] > self.MIN_SCORE]
        boxes = np.c_[rows[:, :2] - rows[:, 2:4] / 2, rows[:, 2:4]]
        rows = rows[np.array(cv2.dnn.NMSBoxes(boxes.tolist(), rows[:, 4].tolist(), 0, self.MAX_IOU), int).ravel()]
        poses = rows[:, 5:].reshape(-1, 17, 3)
        poses[..., :2] = crop.to_image(poses[..., :2] * crop.width)
        return list(zip(poses, rows[:, 4].tolist(), strict=True))

    def track_frame(self, frame: np.ndarray, time_s: float) -> ScoredPoses:
        return self.estimate_photo(frame, None)

    def extract_pose(self, result: ScoredPoses, frame: np.ndarray) -> np.ndarray | None:
        return result[0][0] if result else None


class MediaPipe:
    """MediaPipe Pose with its defaults: the full model, and smoothing on video."""

    COCO_JOINTS = (0, 2, 5, 7, 8, 11, 12, 13, 14, 15, 16, 23, 24, 25, 26, 27, 28)

    def __init__(self, still: bool) -> None:
        import mediapipe

        self._model = mediapipe.solutions.pose.Pose(static_image_mode=still)

    def reset(self) -> None:
        self._model.reset()

    def estimate_photo(self, image: np.ndarray, box: list[float] | None) -> ScoredPoses:
        crop = Crop.from_box(box, ImageInput(256, 256)) if box else None
        image = crop.warp(image) if crop else image
        pose = self.extract_pose(self.track_frame(image, 0), image)
        if pose is None:
            return []
        if crop:
            pose[:, :2] = crop.to_image(pose[:, :2])
        return [(pose, float(pose[:, 2].mean()))]

    def track_frame(self, frame: np.ndarray, time_s: float) -> Any:
        return self._model.process(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)).pose_landmarks

    def extract_pose(self, result: Any, frame: np.ndarray) -> np.ndarray | None:
        if result is None:
            return None
        landmarks = [result.landmark[index] for index in self.COCO_JOINTS]
        return np.array(
            [(landmark.x * frame.shape[1], landmark.y * frame.shape[0], landmark.visibility) for landmark in landmarks]
        )

    def estimate_3d(self, frame: np.ndarray) -> np.ndarray | None:
        """Returns (17, 6): the pose, then its world landmarks in meters."""
        result = self._model.process(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))
        if result.pose_world_landmarks is None:
            return None
        landmarks = [result.pose_world_landmarks.landmark[index] for index in self.COCO_JOINTS]
        return np.c_[
            self.extract_pose(result.pose_landmarks, frame),
            [(landmark.x, landmark.y, landmark.z) for landmark in landmarks],
        ]


def write_tinypose_directory() -> Path:
    """Describes TinyPose's float ONNX file as a model directory, so that it runs with our detector and tracker."""
    from edgepose.files import compute_sha256
    from edgepose.keypoints.skeleton import COCO
    from edgepose.model_store.directory import ModelDirectory
    from edgepose.model_store.manifest import Artifact, Manifest

    directory = RESULTS_DIRECTORY / "tinypose"
    directory.mkdir(parents=True, exist_ok=True)
    path = Path(shutil.copyfile(require_data("peers/tinypose_256_192.onnx"), directory / "model.onnx"))
    spec = ImageInput(192, 256, "NCHW", mean=(123.675, 116.28, 103.53), std=(58.395, 57.12, 57.375))
    decoding = Decoding("heatmap", {"heatmaps": "conv2d_441.tmp_1"}, "NCHW")
    artifacts = (Artifact("onnx", "fp32", path.name, compute_sha256(path)),)
    ModelDirectory(
        directory, Manifest("tinypose", "pose", decoding, spec, COCO, "detector", artifacts=artifacts)
    ).save()
    return directory


class Peer(NamedTuple):
    title: str
    runtimes: tuple[str, ...]  # those that can run it; the first gives its AP
    takes_box: bool = True


PEERS = {
    "movenet": Peer("MoveNet Lightning int8", ("litert", "openvino")),
    "tinypose": Peer("TinyPose 256x192", ("openvino", "onnxruntime")),
    "yolo": Peer("YOLO11n-pose int8", ("litert", "openvino"), takes_box=False),
    "mediapipe": Peer("MediaPipe Pose, full", ("built in",)),
}


def get_title(name: str) -> str:
    return PEERS[name].title if name in PEERS else f"edgepose `{name}`"


def create_contender(
    name: str, runtime: str | None = None, threads: int | None = 1, max_people: int | None = 1, still: bool = False
) -> Contender:
    """Loads a key of `PEERS` or one of our models, by default on its first runtime or on `auto`.

    With `threads` None, it uses every core.
    """
    runtime = runtime or (PEERS[name].runtimes[0] if name in PEERS else "auto")
    if name == "mediapipe":
        return MediaPipe(still)
    if name in ("movenet", "yolo"):
        return (MoveNet if name == "movenet" else Yolo)(runtime, threads or len(os.sched_getaffinity(0)))
    return Edgepose(write_tinypose_directory() if name == "tinypose" else name, runtime, threads, max_people)
