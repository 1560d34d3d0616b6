"""Each whole-frame decoder recovers several people from outputs that are rendered from their joints."""

import numpy as np
import pytest

from edgepose.datasets.read import read_dataset
from edgepose.keypoints.crop import Crop
from edgepose.keypoints.decoders import WHOLE_FRAME_DECODERS
from edgepose.keypoints.decoders.affinity_fields import OPENPOSE_LIMBS
from edgepose.keypoints.decoders.posenet import EDGES
from edgepose.keypoints.skeleton import COCO
from edgepose.keypoints.specs import Decoding, ImageInput
from tests.support import require_shared_file

# A standing person, 200 pixels tall, in COCO's joint order.
BODY = np.array([
    (0, -90), (6, -96), (-6, -96), (14, -92), (-14, -92), (24, -60), (-24, -60), (36, -28), (-36, -28),
    (42, 4), (-42, 4), (16, 5), (-16, 5), (18, 52), (-18, 52), (20, 98), (-20, 98),
], float)  # fmt: skip
PEOPLE = np.stack([BODY + np.array([83.0, 130.0]), 0.9 * BODY + (197, 141), 0.8 * BODY + (301, 121)])
BOXES = np.hstack([PEOPLE.min(1) - 8, PEOPLE.max(1) + 8])
COCO_TO_OPENPOSE = [0, 0, 6, 8, 10, 5, 7, 9, 12, 14, 16, 11, 13, 15, 2, 1, 4, 3]
SPEC, POSENET_SPEC = ImageInput(384, 256), ImageInput(385, 257)


def add_neck(people):
    points = people[:, COCO_TO_OPENPOSE]
    points[:, 1] = people[:, 5:7].mean(1)
    return points


def render_yolo(scale=(1, 1)):
    """Each person has three overlapping anchors, of which the first is the best."""
    rows = np.zeros((100, 56))
    for index in range(9):
        box, points = BOXES[index % 3] + index // 3, PEOPLE[index % 3] + index // 3
        geometry = np.concatenate([(box[:2] + box[2:]) / 2 / scale, (box[2:] - box[:2]) / scale])
        rows[7 * index] = *geometry, 0.9 - 0.05 * index, *np.c_[points / scale, np.full(17, 0.8)].ravel()
    return {"output0": rows.T[None]}


def render_yolo_nms_free():
    rows = np.zeros((300, 57))
    for index in range(3):
        rows[2 - index] = *BOXES[index], 0.9 - 0.1 * index, 0, *np.c_[PEOPLE[index], np.full(17, 0.8)].ravel()
    return {"output0": rows[None]}


def render_posenet(has_separate_fields):
    cells = np.indices((17, 25)).transpose(1, 2, 0)[:, :, None] * 16.0  # (rows, columns, 1, yx)
    joints = PEOPLE[..., ::-1] - 0.5
    distances = np.linalg.norm(cells[None] - joints[:, None, None], axis=4)
    owners = distances.argmin(0)  # for each cell and joint, the nearest person

    def render_field(sources, targets, origin):
        ends = joints[owners[..., sources], targets]
        vectors = ends - (cells if origin == "cell" else joints[owners[..., sources], sources])
        return vectors.swapaxes(2, 3).reshape(1, 17, 25, -1)

    parents, children = np.array(EDGES).T
    forward, backward = render_field(parents, children, "joint"), render_field(children, parents, "joint")
    fields = (
        {"fwd": forward, "bwd": backward} if has_separate_fields else {"mid": np.concatenate([forward, backward], 3)}
    )
    offsets = render_field(np.arange(17), np.arange(17), "cell")
    return {"heat": (4 - distances.min(0) / 4)[None], "short": offsets, **fields}


def render_affinity_fields(people, spec=SPEC):
    """Renders the training targets of Cao et al. at stride 8. A NaN joint is unlabeled."""
    cells = (np.indices((spec.height // 8, spec.width // 8))[::-1].transpose(1, 2, 0) + 0.5) * 8
    squares = np.square(cells[None, :, :, None] - people[:, None, None]).sum(4)
    heatmaps = np.nan_to_num(np.exp(-squares / (2 * 7**2))).max(0)
    fields, counts = np.zeros((*cells.shape[:2], 19, 2)), np.zeros((*cells.shape[:2], 19, 1))
    for person in people:
        for limb, (start, end) in enumerate(person[np.array(OPENPOSE_LIMBS)]):
            length = np.linalg.norm(end - start)
            if length > 0:
                direction = (end - start) / length
                along, across = (cells - start) @ direction, (cells - start) @ (direction[1], -direction[0])
                is_inside = (along > -8) & (along < length + 8) & (np.abs(across) < 8)
                fields[is_inside, limb] += direction
                counts[is_inside, limb] += 1
    heatmaps = np.dstack([heatmaps, 1 - heatmaps.max(2)])
    return {"heat": heatmaps[None], "paf": (fields / counts.clip(1)).reshape(1, *cells.shape[:2], 38)}


def concatenate_channels_first(outputs):
    return {"net_output": np.concatenate(list(outputs.values()), 3).transpose(0, 3, 1, 2)}


CASES = {
    "yolo in pixels": ("yolo_pose", render_yolo(), SPEC, PEOPLE),
    "yolo normalized": ("yolo_pose", render_yolo((384, 256)), SPEC, PEOPLE),
    "yolo transposed": ("yolo_pose", {"out": render_yolo()["output0"].swapaxes(1, 2)}, SPEC, PEOPLE),
    "yolo nms-free": ("yolo_pose_nms_free", render_yolo_nms_free(), SPEC, PEOPLE),
    "posenet": ("posenet", render_posenet(False), POSENET_SPEC, PEOPLE),
    "posenet with two fields": ("posenet", render_posenet(True), POSENET_SPEC, PEOPLE),
    "openpose": ("affinity_fields", render_affinity_fields(add_neck(PEOPLE)), SPEC, add_neck(PEOPLE)),
    "openpose in one tensor": (
        "affinity_fields",
        concatenate_channels_first(render_affinity_fields(add_neck(PEOPLE))),
        SPEC,
        add_neck(PEOPLE),
    ),
}


@pytest.mark.parametrize(("kind", "outputs", "spec", "expected"), CASES.values(), ids=CASES)
def test_decoder_is_proposed_and_recovers_every_person(kind, outputs, spec, expected):
    proposals = {name: list(decoder.propose(outputs, spec)) for name, decoder in WHOLE_FRAME_DECODERS.items()}
    assert [name for name in proposals if proposals[name]] == [kind]
    people = WHOLE_FRAME_DECODERS[kind](outputs, proposals[kind][0], spec)
    assert list(people.box_scores) == sorted(people.box_scores, reverse=True)
    assert len(people.points) == 3 and people.scores.min() > 0.6
    np.testing.assert_allclose([people.find_pose(box).points for box in BOXES], expected, atol=0.2)


@pytest.mark.parametrize(("kind", "outputs", "spec", "expected"), CASES.values(), ids=CASES)
def test_decoder_finds_nobody_in_empty_outputs_and_survives_noise(kind, outputs, spec, expected):
    decoder, rng = WHOLE_FRAME_DECODERS[kind], np.random.default_rng(0)
    decoding = next(iter(decoder.propose(outputs, spec)))
    people = decoder({name: np.full_like(values, -9) for name, values in outputs.items()}, decoding, spec)
    assert people.points.shape == (0, expected.shape[1], 2) and people.boxes.shape == (0, 4)
    assert not people.find_pose(BOXES[0]).scores.any()
    people = decoder({name: rng.normal(0, 30, values.shape) for name, values in outputs.items()}, decoding, spec)
    assert np.isfinite(people.points).all() and ((people.scores >= 0) & (people.scores <= 1)).all()


def test_affinity_fields_group_the_people_of_crowded_photos():
    dataset, spec = read_dataset(require_shared_file("data/val/multi.json")), ImageInput(640, 480)
    decoding, similarities = Decoding("affinity_fields", {"heatmaps": "heat", "fields": "paf"}), []
    for index in range(12):
        labels, crop = dataset.people.of(index), Crop.from_box((0, 0, *dataset.image_sizes[index]), spec, margin=1.0)
        expected = add_neck(crop.from_image(np.where(labels.visibility[..., None] > 0, labels.keypoints, np.nan)))
        people = WHOLE_FRAME_DECODERS["affinity_fields"](render_affinity_fields(expected, spec), decoding, spec)
        for points, area in zip(expected, labels.areas / crop.scale**2, strict=True):
            if np.isfinite(points[1, 0]):  # the limbs connect through the neck
                variances = 8 * area * np.take(COCO.sigmas, COCO_TO_OPENPOSE) ** 2
                similarities.append(np.nanmean(np.exp(-np.square(people.points - points).sum(2) / variances), 1).max())
    assert len(similarities) > 25 and np.mean(similarities) > 0.9
