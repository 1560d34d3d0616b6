"""Made-up people before made-up cameras."""

import cv2
import numpy as np

from edgepose import Camera, Poses
from edgepose.datasets.synthetic.exercises import synthesize_exercise
from edgepose.keypoints.depth import compute_mid_hip
from tests.support import ROOT

CAMERA = Camera.from_look_at((2.4, 1.4, 3.0), (0, 0.9, 0))
SQUATS = ROOT / "edgepose" / "samples" / "squats.mp4"


def motion(name="squat", fps=30.0, seconds=2.0, seed=None):
    """World joints of one repetition, and their times."""
    times_s = np.arange(round(fps * seconds)) / fps
    phase = (1 - np.cos(2 * np.pi * times_s / seconds)) / 2
    return synthesize_exercise(name, phase, None if seed is None else np.random.default_rng(seed)), times_s


def project_poses(camera, people, ids=None, noise_px=0.0, rng=None):
    """The poses that a perfect model would give for (N, 17, 3) world joints."""
    if not len(people):
        return Poses.empty(image_size=camera.size)
    points = camera.project(np.array(people))
    points = points + rng.normal(0, noise_px, points.shape) if noise_px else points
    boxes = np.hstack([points.min(1) - 10, points.max(1) + 10])
    ids = None if ids is None else np.array(ids)
    return Poses(points, np.full(points.shape[:2], 0.95), boxes, np.ones(len(points)), ids=ids, image_size=camera.size)


def center_on_hips(joints):
    return joints - compute_mid_hip(joints)


def compute_mpjpe_mm(actual, truth):
    return 1000 * np.linalg.norm(actual - truth, axis=-1)[..., 5:].mean()


def write_calibration(path, cameras, scale=1.0):
    """As aniposelib's `CameraGroup.dump` lays it out."""
    text = ""
    for index, camera in enumerate(cameras):
        text += f'[cam_{index}]\nname = "{camera.name}"\nsize = [ {camera.size[0]}, {camera.size[1]},]\n'
        text += f"matrix = {camera.matrix.tolist()}\ndistortions = {camera.distortions.tolist()}\n"
        text += f"rotation = {cv2.Rodrigues(camera.rotation)[0].ravel().tolist()}\n"
        text += f"translation = {(scale * camera.translation).tolist()}\n" + "fisheye = true\n" * camera.fisheye + "\n"
    path.write_text(text + "[metadata]\nadjusted = true\nerror = 0.31\n")
    return path


def squatter():
    """A rendered picture, 720x540, of someone standing."""
    return cv2.VideoCapture(str(SQUATS)).read()[1]


def read_trc(path):
    """The header's fields, the markers' names, and the table."""
    lines = [line.split("\t") for line in path.read_text().splitlines()]
    return dict(zip(lines[1], lines[2], strict=True)), lines[3][2::3], np.array(lines[6:], float)
