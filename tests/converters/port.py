"""A model directory's reader that follows docs/model-folder.md and uses nothing of edgepose, as a phone app would."""

import hashlib
import json
import math

import numpy as np
from ai_edge_litert.interpreter import Interpreter


class Model:
    def __init__(self, directory):
        self.manifest = json.loads((directory / "model.json").read_text(encoding="utf-8"))
        assert self.manifest["version"] == 1
        artifact = next(item for item in self.manifest["artifacts"] if item["format"] == "tflite")
        content = (directory / artifact["file"]).read_bytes()
        assert hashlib.sha256(content).hexdigest() == artifact["sha256"]
        self.interpreter = Interpreter(model_content=content)
        self.runner = self.interpreter.get_signature_runner()
        self.size = np.array([self.manifest["input"]["width"], self.manifest["input"]["height"]])

    def run(self, rgb):
        spec = self.manifest["input"]
        values = ((rgb if spec["color"] == "RGB" else rgb[..., ::-1]) - np.array(spec["mean"])) / spec["std"]
        values = (values if spec["layout"] == "NHWC" else values.transpose(2, 0, 1))[None]
        [(name, details)] = self.runner.get_input_details().items()
        scale, zero_point = details["quantization"]
        stored = np.rint(values / scale + zero_point) if scale else values
        return self.runner(**{name: stored.astype(details["dtype"])})

    def run_crop(self, frame, center, scale):
        """The decoded result for a crop, and the function that maps its points back."""

        def to_frame(points):
            return center + scale * (points - self.size / 2)

        centers = np.stack(np.meshgrid(*map(np.arange, self.size)), 2) + 0.5
        outputs = self.run(sample_bilinear(frame, to_frame(centers)))
        return decode(outputs, self.manifest["decoding"], self.size), to_frame


def sample_bilinear(frame, points):
    corner = np.floor(points - 0.5).astype(int)
    fraction, total = points - 0.5 - corner, 0
    for step in ((0, 0), (0, 1), (1, 0), (1, 1)):
        x, y = (corner + step).transpose(2, 0, 1)
        inside = (x >= 0) & (x < frame.shape[1]) & (y >= 0) & (y < frame.shape[0])
        weight = np.where(step, fraction, 1 - fraction).prod(2) * inside
        total = total + weight[..., None] * frame[y * inside, x * inside]
    return total


def find_poses(detector, model, frame):
    """(K, 3) x, y and score for each person in an RGB frame."""
    frame_size = np.array(frame.shape[1::-1])
    boxes, to_frame = detector.run_crop(frame, frame_size / 2, max(frame_size / detector.size))
    for box in boxes:
        low, high = to_frame(box[:4].reshape(2, 2)).clip(0, frame_size)
        scale = model.manifest["input"]["box_margin"] * max((high - low) / model.size)
        joints, to_pose_frame = model.run_crop(frame, (low + high) / 2, scale)
        if np.sort(joints[:, 2])[-round(0.4 * len(joints)) :].mean() >= 0.4:
            yield np.column_stack([to_pose_frame(joints[:, :2]), joints[:, 2]])


def decode(outputs, decoding, size):
    """Rows of x, y, score and any depth; or of left, top, right, bottom and score."""
    tensors = {
        role: outputs[name] for role, name in {**{name: name for name in outputs}, **decoding["outputs"]}.items()
    }
    for role, values in tensors.items():
        if values.ndim == 4 and decoding["layout"] == "NCHW" and role != "keypoints":
            values = values.transpose(0, 2, 3, 1)
        tensors[role] = values[0].astype(float)
    return np.array(list(KINDS[decoding["kind"]](tensors, decoding, size)))


def sigmoid(value):
    return 1 / (1 + np.exp(-value))


def softmax(values):
    return np.exp(values - values.max()) / np.exp(values - values.max()).sum()


def list_neighborhood(plane, radius):
    """The rows and columns around a plane's largest cell."""
    best = np.unravel_index(plane.argmax(), plane.shape)
    steps = np.arange(-radius, radius + 1)
    return np.ix_(*((index + steps).clip(0, length - 1) for index, length in zip(best, plane.shape, strict=True)))


def heatmap_offsets(tensors, decoding, size):
    for j, plane in enumerate(tensors["heatmaps"].transpose(2, 0, 1)):
        r, c = list_neighborhood(plane, 1)
        weights, offsets = softmax(plane[r, c]), tensors["offsets"][r, c]
        votes = c + 0.5 + offsets[..., 2 * j], r + 0.5 + offsets[..., 2 * j + 1]
        position = np.array([(weights * vote).sum() for vote in votes]) * size / plane.shape[::-1]
        yield *position, sigmoid(tensors["scores"][r, c, j][1, 1])


def dark(tensors, decoding, size):
    logits = decoding["kind"] == "heatmap_logits"
    for plane in tensors["heatmaps"].transpose(2, 0, 1):
        r, c = list_neighborhood(plane, 5)
        peak = plane.max()
        patch = np.exp(plane[r, c] - peak) if logits else plane[r, c]

        def log(x, y, patch=patch):
            ys, xs = np.mgrid[-5:6, -5:6]
            return math.log(max((patch * np.exp(-((xs - x) ** 2 + (ys - y) ** 2) / 4.5)).sum(), 1e-10))

        gradient = np.array([log(1, 0) - log(-1, 0), log(0, 1) - log(0, -1)]) / 2
        xx, yy = log(1, 0) + log(-1, 0) - 2 * log(0, 0), log(0, 1) + log(0, -1) - 2 * log(0, 0)
        xy = (log(1, 1) + log(-1, -1) - log(1, -1) - log(-1, 1)) / 4
        cell = np.array([c[0, 5], r[5, 0]]) + 0.5
        if xx < 0 and xx * yy - xy**2 >= 1e-9:
            cell -= np.linalg.solve([[xx, xy], [xy, yy]], gradient).clip(-1.5, 1.5)
        shape = np.array(plane.shape[::-1])
        position = {
            "center": cell * size / shape,
            "corner": (cell - 0.5) * size / shape + 0.5,
            "align_corners": (cell - 0.5) * (size - 1) / (shape - 1) + 0.5,
        }[decoding.get("alignment", "center")]
        yield *position, sigmoid(peak) if logits else np.clip(peak, 0, 1)


def simcc(tensors, decoding, size):
    for j, axes in enumerate(zip(tensors["simcc_x"], tensors["simcc_y"], strict=True)):
        position = []
        for bins in axes:
            i = bins.argmax()
            a, p, b = bins[max(i - 1, 0)], bins[i], bins[min(i + 1, len(bins) - 1)]
            position.append((i + 0.5 + (b - a) / (2 * (2 * p - a - b) + 1e-9)) / len(bins))
        lower_peak = np.clip(min(map(max, axes)), 0, 1)
        yield *(position * size), sigmoid(tensors["scores"].ravel()[j]) if "scores" in tensors else lower_peak


def compute_mean_position(mass, size):
    centers = (np.stack(np.meshgrid(*map(np.arange, mass.shape[::-1])), 2) + 0.5) * size / mass.shape[::-1]
    position = (mass[..., None] * centers).sum((0, 1))
    return position, mass[(np.abs(centers - position) <= size / 16).all(2)].sum()


def integral(tensors, decoding, size):
    for j, plane in enumerate(tensors["heatmaps"].transpose(2, 0, 1)):
        mass = softmax(plane)
        position, score = compute_mean_position(mass, size)
        if "scores" in tensors:
            score = sigmoid((mass * tensors["scores"][..., j]).sum())
        depth = [decoding["depth_m"] * (mass * tensors["depths"][..., j]).sum()] if "depth_m" in decoding else []
        yield *position, score, *depth


def volume(tensors, decoding, size):
    bins = len(tensors["volumes"])
    for start in range(0, tensors["volumes"].shape[2], bins):
        mass = softmax(tensors["volumes"][..., start : start + bins])
        position, score = compute_mean_position(mass.sum(2), size)
        mean_bin = (mass * ((np.arange(bins) + 0.5) / bins - 0.5)).sum()
        yield *position, score, *([decoding["depth_m"] * mean_bin] if "depth_m" in decoding else [])


def coordinates(tensors, decoding, size):
    table = tensors["keypoints"]
    for j, row in enumerate(table.reshape(-1, 3 if table.shape[-1] == 3 else 2)):
        position = row[:2] if decoding["order"] == "xy" else row[1::-1]
        score = tensors["scores"].ravel()[j] if "scores" in tensors else [*row, 1][2]
        yield *(position * (size if decoding["units"] == "unit" else 1)), np.clip(score, 0, 1)


def center_boxes(tensors, decoding, size):
    scores, kept = sigmoid(tensors["centers"][..., 0]), []
    for r, c in sorted(np.argwhere(scores > 0.3), key=lambda cell: -scores[tuple(cell)]):
        center = (np.array([c, r]) + 0.5) * size / scores.shape[::-1]
        radius = 32 * np.exp(tensors["distances"][r, c])
        box = np.array([*(center - radius[:2]), *(center + radius[2:])])
        if all(compute_iou(box, other) <= 0.5 for other in kept):
            kept.append(box)
            yield *box, scores[r, c]


def compute_iou(a, b):
    shared = (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(min=0).prod()
    return shared / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - shared)


KINDS = {item.__name__: item for item in (heatmap_offsets, simcc, integral, volume, coordinates, center_boxes)}
KINDS |= {"heatmap": dark, "heatmap_logits": dark}
