"""Synthetic athletes, filmed as tracked poses."""

import numpy as np

from edgepose.apps.fitness.workout import Workout
from edgepose.datasets.synthetic.exercises import synthesize_exercise
from edgepose.keypoints.poses import Poses
from edgepose.keypoints.skeleton import COCO
from edgepose.spatial.camera import Camera

SIZE = 640, 480
COUNTED = "squat", "push_up", "biceps_curl", "lunge", "jumping_jack", "sit_up", "pull_up", "shoulder_press"
LEGS = slice(13, 17)


def make_phases(depths, period_s=2.0, fps=30, wait_s=0.5):
    """One repetition for each depth (or that many full ones), with a wait before and after."""
    depths = [1.0] * depths if isinstance(depths, int) else depths
    turns = np.arange(-wait_s, len(depths) * period_s + wait_s, 1 / fps) / period_s
    depth = np.array([0, *depths, 0])[np.clip(np.floor(turns).astype(int) + 1, 0, len(depths) + 1)]
    return depth * (1 - np.cos(2 * np.pi * turns)) / 2


def make_motion(name, depths, period_s=2.0, fps=30, wait_s=0.5, rng=None):
    phase = make_phases(depths, period_s, fps, wait_s)
    joints = synthesize_exercise(name, phase, rng)
    if name == "jumping_jack":  # in the air between the two landings
        joints[..., 1] += 0.12 * np.sin(np.pi * phase)[:, None]
    return joints


def make_deadlifts(count, period_s=2.0, fps=15):
    """Half squats with the torso bent forward and the arms hanging."""
    phase = make_phases(count, period_s, fps)
    joints = synthesize_exercise("squat", 0.6 * phase)
    hips, lean = joints[:, 11:13].mean(1, keepdims=True), np.radians(65) * phase[:, None]
    upper = joints[0, :7] - hips[0]
    rotated = upper[:, 0] + 0 * lean, upper[:, 1] * np.cos(lean), upper[:, 2] + upper[:, 1] * np.sin(lean)
    joints[:, :7] = hips + np.stack(rotated, -1)
    joints[:, 7:9], joints[:, 9:11] = joints[:, 5:7] - (0, 0.3, 0), joints[:, 5:7] - (0, 0.56, 0)
    return joints


def make_camera(joints, bearing_deg=0, height_m=1.1, distance_m=4.0):
    """Bearing 0 is the front and 90 the person's left."""
    bearing, target = np.radians(bearing_deg), joints.mean((0, 1))
    eye = target[0] + distance_m * np.sin(bearing), height_m, target[2] + distance_m * np.cos(bearing)
    return Camera.from_look_at(eye, target, SIZE)


def project_joints(joints, bearing_deg=0, height_m=1.1, distance_m=4.0, noise_px=1.0, seed=0):
    """(T, 17, 3): x, y and score."""
    points = make_camera(joints, bearing_deg, height_m, distance_m).project(joints)
    points += np.random.default_rng(seed).normal(0, noise_px, points.shape)
    return np.dstack([points, np.full(points.shape[:2], 0.9)])


def swap_sides(keypoints, frames):
    keypoints[frames] = keypoints[frames][:, COCO.flip_indices]
    return keypoints


def iterate_frames(*people, fps=30, length=0):
    """Yields (poses, time). Each person is keypoints, or (id, first frame, keypoints)."""
    people = [person if isinstance(person, tuple) else (index + 1, 0, person) for index, person in enumerate(people)]
    for index in range(max(length, *(first + len(keypoints) for _, first, keypoints in people))):
        seen = {id: keypoints[index - first] for id, first, keypoints in people if 0 <= index - first < len(keypoints)}
        rows = np.array(list(seen.values()), np.float32).reshape(-1, 17, 3)
        points, scores = rows[..., :2], rows[..., 2]
        boxes = np.hstack([np.nanmin(points, 1) - 10, np.nanmax(points, 1) + 10])
        yield Poses(points, scores, boxes, scores.mean(1), ids=np.array(list(seen), int), image_size=SIZE), index / fps


def run_workout(*people, exercise=None, fps=30, length=0):
    """The finished workout, with its `events`."""
    workout = Workout(exercise)
    events = [event for frame in iterate_frames(*people, fps=fps, length=length) for event in workout.update(*frame)]
    workout.events = events + workout.finish()
    return workout


def make_random_set(name, rng, repetitions):
    """(keypoints, fps) in a random style, view, pace and frame rate, with noise, lost joints and swapped sides."""
    fps = int(rng.choice([10, 15, 24, 30, 60]))
    joints = make_motion(
        name, list(rng.uniform(0.85, 1, repetitions)), rng.uniform(1.2, 4), fps, rng.uniform(0, 1), rng
    )
    keypoints = project_joints(
        joints, rng.uniform(0, 360), rng.uniform(0.3, 1.7), rng.uniform(3, 5), 1.5, rng.integers(2**31)
    )
    keypoints[..., 2] *= rng.random(keypoints.shape[:2]) > 0.03
    return swap_sides(keypoints, rng.random(len(keypoints)) < 0.05), fps
