"""The palm detector and the hand landmark network."""

from collections.abc import Sequence

import numpy as np

from edgepose.errors import summarize_error
from edgepose.keypoints.crop import Crop
from edgepose.keypoints.decoders import get_output, sigmoid
from edgepose.model_store.directory import LoadedModel
from edgepose.pose.hands.geometry import (
    HAND,
    INDEX_MCP,
    MIDDLE_MCP,
    RING_MCP,
    WRIST,
    Hand,
    Palm,
    create_upright_crop,
    normalize_vector,
)
from edgepose.pose.network import ImageNetwork
from edgepose.runtimes.protocol import Tensors

# The geometry of the crops that Google trained the landmark network on, relative to the palm or the joints.
_PALM_CROP_SCALE, _PALM_CROP_SHIFT = 2.6, 0.5
_CROP_JOINTS, _JOINT_CROP_SHIFT = [0, 1, 2, 3, 5, 6, 9, 10, 13, 14, 17, 18], 0.1
_ANCHOR_COUNT_BY_STRIDE = {8: 2, 16: 6}


class PalmDetector(ImageNetwork):
    """Google's single-shot palm detector.

    Raises:
        ModelError: If the graph's outputs are not those of a palm detector.
    """

    def __init__(self, model: LoadedModel) -> None:
        super().__init__(model)
        grids = []
        for stride, anchor_count in _ANCHOR_COUNT_BY_STRIDE.items():
            rows, columns = np.indices((self.spec.height // stride, self.spec.width // stride)).reshape(2, -1)
            grids.append((np.stack([columns, rows], 1).repeat(anchor_count, 0) + 0.5) * stride)
        self._anchors = np.concatenate(grids)
        try:
            outputs = self._create_zero_outputs()
            get_output(outputs, self.decoding, "boxes").reshape(len(self._anchors), 9, 2)
            get_output(outputs, self.decoding, "scores").reshape(len(self._anchors))
        except (LookupError, ValueError) as error:
            raise self._create_mismatch_error(summarize_error(error)) from error

    def detect_palms(self, image: np.ndarray, crop: Crop, min_score: float) -> list[Palm]:
        """Returns the palms in a crop by descending score. Each is the weighted mean of its overlapping anchors."""
        outputs = self.run_crop(image, crop)
        scores = sigmoid(get_output(outputs, self.decoding, "scores").ravel())
        rows = np.flatnonzero(scores > min_score)
        rows = rows[np.argsort(-scores[rows])]
        # An anchor has the center, the size and seven keypoints, of which the wrist and the middle knuckle are used.
        values = get_output(outputs, self.decoding, "boxes").reshape(-1, 9, 2)[rows]
        points, sizes = values[:, [0, 2, 4]] + self._anchors[rows, None], values[:, 1].max(1)
        scores, palms = scores[rows], []
        while len(scores):
            overlaps = np.hypot(*(points[:, 0] - points[0, 0]).T) <= abs(sizes[0]) / 2
            center, wrist, knuckle = crop.to_image(np.average(points[overlaps], 0, scores[overlaps]))
            size = float(np.average(sizes[overlaps], 0, scores[overlaps])) * crop.scale
            palms.append(Palm(center, size, normalize_vector(knuckle - wrist), float(scores[0])))
            points, sizes, scores = points[~overlaps], sizes[~overlaps], scores[~overlaps]
        return palms


class HandNetwork(ImageNetwork):
    """Google's hand landmark network.

    Raises:
        ModelError: If the graph's outputs are not those of a landmark network.
    """

    def __init__(self, model: LoadedModel) -> None:
        super().__init__(model)
        try:
            self._decode_hand(self._create_zero_outputs(), Crop(0, 0, 1, self.spec.width, self.spec.height))
        except (LookupError, ValueError) as error:
            raise self._create_mismatch_error(summarize_error(error)) from error

    def estimate_from_palms(self, image: np.ndarray, palms: Sequence[Palm]) -> list[Hand]:
        """Returns one hand for each palm detection."""
        return self.map_crops(image, [self._crop_palm(palm) for palm in palms], self._decode_hand)

    def estimate_from_hands(self, image: np.ndarray, hands: Sequence[Hand]) -> list[Hand]:
        """Returns one hand for each earlier estimate, from a crop around its joints."""
        return self.map_crops(image, [self._crop_joints(hand.points) for hand in hands], self._decode_hand)

    def _crop_palm(self, palm: Palm) -> Crop:
        center = palm.center + palm.up * palm.size * _PALM_CROP_SHIFT
        return create_upright_crop(center, palm.up, palm.size * _PALM_CROP_SCALE, self.spec.width)

    def _crop_joints(self, points: np.ndarray) -> Crop:
        up = normalize_vector((points[INDEX_MCP] + 2 * points[MIDDLE_MCP] + points[RING_MCP]) / 4 - points[WRIST])
        axes = np.array([[-up[1], up[0]], up])
        rotated = points[_CROP_JOINTS] @ axes.T
        low, high = rotated.min(0), rotated.max(0)
        center = (low + high) / 2 @ axes + up * (high[1] - low[1]) * _JOINT_CROP_SHIFT
        return create_upright_crop(center, up, float((high - low).max()) * self.spec.box_margin, self.spec.width)

    def _decode_hand(self, outputs: Tensors, crop: Crop) -> Hand:
        points, world, presence, handedness = (
            get_output(outputs, self.decoding, role) for role in ("points", "world", "presence", "handedness")
        )
        world = world.reshape(len(HAND), 3)
        world[:, :2] = world[:, :2] @ crop.get_matrix()[:, :2].T / crop.scale
        return Hand(crop.to_image(points.reshape(len(HAND), 3)[:, :2]), world, presence.item(), handedness.item())
