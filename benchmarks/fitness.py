"""Measures the fitness app's joint angles against motion capture: python -m benchmarks.fitness"""

from collections import defaultdict

import numpy as np

from benchmarks.environment import print_table, require_data
from edgepose.apps.fitness.counting.body import BodyNormalizer
from edgepose.apps.fitness.counting.measures import LEFT, parse_measure
from edgepose.apps.fitness.form import FormEvaluator
from edgepose.datasets.mocap import read_mocap
from edgepose.spatial.angles import get_angle_names, joint_angles
from edgepose.spatial.camera import Camera

ANGLES = {"knee": "angle hip knee ankle", "elbow": "angle shoulder elbow wrist", "hip": "angle shoulder hip knee"}
VIEWS = "front", "oblique", "side"


def measure_angles(camera_count: int = 12) -> None:
    """Prints the error for bent joints of held-out subjects, from 3 to 5 m and any direction, with 2 px of noise."""
    rng, evaluator, errors = np.random.default_rng(0), FormEvaluator(), defaultdict(list)
    for sequence in read_mocap(require_data("data/mocap/val.npz")):
        frames = sequence[::30].repeat(camera_count, 0)
        for joints, expected_angles in zip(frames, joint_angles(frames), strict=True):
            bearing, center = rng.uniform(0, 2 * np.pi), joints.mean(0)
            eye = center + rng.uniform(3, 5) * np.array([np.sin(bearing), rng.uniform(-0.1, 0.2), np.cos(bearing)])
            camera = Camera.from_look_at(eye, center)
            points = camera.project(joints) + rng.normal(0, 2, (17, 2))
            body_2d = BodyNormalizer().update(0.0, points.tolist(), [0.9] * 17)
            bodies = body_2d, evaluator.lift_bodies([body_2d], camera.size)[0]
            for name, text in ANGLES.items():
                if (expected := expected_angles[get_angle_names().index(f"left_{name}")]) < 135:
                    angles = [parse_measure(text).evaluate(body)[LEFT] for body in bodies]
                    errors[name, body_2d.view].append(np.abs(np.subtract(angles, expected)))
    print_table(
        "Mean error of a bent joint's angle, degrees: from the image / from the lifter",
        ["Joint", *VIEWS],
        [(name, *("{:.1f} / {:.1f}".format(*np.mean(errors[name, view], 0)) for view in VIEWS)) for name in ANGLES],
    )


if __name__ == "__main__":
    measure_angles()
