"""Whole-frame networks, which return every person from one inference."""

from collections.abc import Sequence

from edgepose.keypoints.boxes import Box
from edgepose.keypoints.crop import Crop
from edgepose.keypoints.decoders import WHOLE_FRAME_DECODERS, DecodedPeople, DecodedPose
from edgepose.keypoints.image import Image
from edgepose.pose.network import PoseNetwork
from edgepose.pose.tiling import Detections
from edgepose.runtimes.protocol import Tensors

MIN_MATCH_IOU = 0.1


class SingleStageNetwork(PoseNetwork):
    """A pose model with a whole-frame decoder."""

    def detect_people(self, image: Image, crops: Sequence[Crop]) -> list[DecodedPeople]:
        """Returns everyone in each crop of a BGR image, in image pixels and with the boxes clipped to the image."""
        return self.map_crops(
            image, crops, lambda outputs, crop: self._decode_people(outputs, crop, image.shape[1::-1])
        )

    def _decode_people(self, outputs: Tensors, crop: Crop, image_size: tuple[int, ...]) -> DecodedPeople:
        points, scores, boxes, box_scores = WHOLE_FRAME_DECODERS[self.decoding.kind](outputs, self.decoding, self.spec)
        corners = crop.to_image(boxes.reshape(-1, 2, 2)).clip(0, image_size)
        valid = (corners[:, 1] - corners[:, 0]).min(1) >= 1
        return DecodedPeople(
            crop.to_image(points[valid]), scores[valid], corners[valid].reshape(-1, 4), box_scores[valid]
        )


class SingleStageInference:
    """An `ImageInference` that runs a whole-frame network at most once for detection and poses together.

    Args:
        image: A validated BGR image.
        network: The whole-frame network.
        crops_boxes: Whether `estimate_poses` runs the network on a crop around each box instead. That is for boxes
            from the caller, whose people may be too small to find in the whole frame.
    """

    is_single_stage = True

    def __init__(self, image: Image, network: SingleStageNetwork, crops_boxes: bool = False) -> None:
        self.image, self._network, self._crops_boxes = image, network, crops_boxes
        self._people: DecodedPeople | None = None

    def detect_boxes(self, regions: Sequence[Box]) -> list[Detections]:
        people = self._find_people()
        centers = (people.boxes[:, :2] + people.boxes[:, 2:]) / 2
        masks = [((centers >= region[:2]) & (centers <= region[2:])).all(1) for region in regions]
        return [(people.boxes[mask], people.box_scores[mask]) for mask in masks]

    def estimate_poses(self, boxes: Sequence[Box], angles: Sequence[float] | None = None) -> list[DecodedPose]:
        if not self._crops_boxes:
            return [self._find_people().find_pose(box, MIN_MATCH_IOU) for box in boxes]
        results = self._network.detect_people(self.image, [Crop.from_box(box, self._network.spec) for box in boxes])
        return [people.find_pose(box) for people, box in zip(results, boxes, strict=True)]

    def _find_people(self) -> DecodedPeople:
        if self._people is None:
            [self._people] = self._network.detect_people(self.image, [Crop.letterbox(self.image, self._network.spec)])
        return self._people
