"""Loaded image models: crop, run and decode."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from edgepose.errors import ModelError, summarize_error
from edgepose.keypoints.crop import Crop, to_tensor
from edgepose.keypoints.decoders import DECODERS, DecodedPose, decode_boxes, decode_main_pose
from edgepose.keypoints.image import Image
from edgepose.model_store.directory import LoadedModel
from edgepose.pose.config import EstimatorConfig
from edgepose.runtimes.protocol import Tensors

Result = TypeVar("Result")


class ImageNetwork:
    """A model whose single input is an image crop.

    Args:
        model: The loaded model.

    Raises:
        ModelError: If the manifest's input shape differs from the graph's.
    """

    def __init__(self, model: LoadedModel) -> None:
        spec = model.directory.manifest.input
        assert spec is not None
        self.model, self.spec, self.decoding = model, spec, model.directory.manifest.decoding
        self._input_name, graph_shape = next(iter(model.runtime.inputs.items()))
        manifest_shape = to_tensor(np.zeros((spec.height, spec.width, 3), np.uint8), spec).shape
        if graph_shape != manifest_shape:
            raise ModelError(
                f"{model.directory.path}: model.json describes an input of {manifest_shape}, "
                f"but the graph's input is {graph_shape}"
            )

    def run_crop(self, image: Image, crop: Crop) -> Tensors:
        """Returns the network's raw outputs for one crop of a BGR image."""
        return self.model.runtime.run({self._input_name: to_tensor(crop.warp(image), self.spec)})

    def map_crops(self, image: Image, crops: Sequence[Crop], decode: Callable[[Tensors, Crop], Result]) -> list[Result]:
        """Runs the network on several crops of one image, in parallel.

        Args:
            image: A BGR image.
            crops: The regions to run on.
            decode: Converts one crop's outputs to a result. It must be thread-safe.

        Returns:
            One result for each crop, in order.
        """
        return self.model.runtime.map(
            lambda crop: decode(self.run_crop(image, crop), crop), crops, self.model.max_workers
        )

    def _create_zero_outputs(self) -> dict[str, np.ndarray]:
        return {name: np.zeros(shape, np.float32) for name, shape in self.model.runtime.outputs.items()}

    def _create_mismatch_error(self, reason: object) -> ModelError:
        return ModelError(
            f"{self.model.directory.path}: model.json does not fit the outputs {self.model.runtime.outputs}: {reason}"
        )


class PoseNetwork(ImageNetwork):
    """A pose model. From a crop it estimates one person's joints: with a whole-frame decoder, the main person's.

    Raises:
        ModelError: If the manifest's decoding or skeleton does not match the graph's outputs.
    """

    def __init__(self, model: LoadedModel) -> None:
        super().__init__(model)
        skeleton = model.directory.manifest.skeleton
        assert skeleton is not None
        kinds = [kind for kind, decoder in DECODERS.items() if decoder.result != "boxes"]
        if self.decoding.kind not in kinds:
            raise self._create_mismatch_error(
                f"decoding.kind must be one of {', '.join(kinds)}, got {self.decoding.kind!r}"
            )
        self.skeleton = skeleton
        try:
            joint_count = len(decode_main_pose(self._create_zero_outputs(), self.decoding, self.spec).points)
        except (LookupError, ValueError) as error:
            raise self._create_mismatch_error(summarize_error(error)) from error
        if joint_count != len(skeleton):
            raise self._create_mismatch_error(f"they hold {joint_count} joints and the skeleton has {len(skeleton)}")

    def estimate_poses(self, image: Image, crops: Sequence[Crop]) -> list[DecodedPose]:
        """Returns one pose for each crop of a BGR image, in order and in image pixels."""
        return self.map_crops(image, crops, self._decode_pose)

    def __call__(self, image: Image, crop: Crop) -> DecodedPose:
        """Returns the pose in one crop, in image pixels."""
        return self.estimate_poses(image, [crop])[0]

    def _decode_pose(self, outputs: Tensors, crop: Crop) -> DecodedPose:
        points, scores, depth_m = decode_main_pose(outputs, self.decoding, self.spec)
        return DecodedPose(crop.to_image(points), scores, depth_m)


class Detector(ImageNetwork):
    """A person detector.

    Args:
        model: The loaded model.
        min_score: Boxes with a lower score are discarded.

    Raises:
        ModelError: If the manifest's decoding does not match the graph's outputs.
    """

    def __init__(self, model: LoadedModel, min_score: float = EstimatorConfig.min_box_score) -> None:
        super().__init__(model)
        self.min_score = min_score
        try:
            decode_boxes(self._create_zero_outputs(), self.decoding, self.spec, min_score=1.0)
        except (LookupError, ValueError) as error:
            raise self._create_mismatch_error(summarize_error(error)) from error

    def detect_crops(self, image: Image, crops: Sequence[Crop]) -> list[tuple[np.ndarray, np.ndarray]]:
        """Detects people in several regions of a BGR image.

        Returns:
            For each crop, (N, 4) xyxy boxes in image pixels and (N,) scores, in descending score order.
        """

        def decode(outputs: Tensors, crop: Crop) -> tuple[np.ndarray, np.ndarray]:
            boxes, scores = decode_boxes(outputs, self.decoding, self.spec, min_score=self.min_score)
            corners = np.sort(crop.to_image(boxes.reshape(-1, 2, 2)), 1).clip(0, image.shape[1::-1])
            is_valid = (corners[:, 1] - corners[:, 0]).min(1) >= 1
            return corners.reshape(-1, 4)[is_valid], scores[is_valid]

        return self.map_crops(image, crops, decode)

    def __call__(self, image: Image) -> tuple[np.ndarray, np.ndarray]:
        """Returns the (N, 4) boxes and (N,) scores from one run on the letterboxed image."""
        return self.detect_crops(image, [Crop.letterbox(image, self.spec)])[0]
