"""`python -m benchmarks.spatial`: the figures of docs/3d.md."""

import argparse
from dataclasses import replace
from pathlib import Path
from time import thread_time

import numpy as np

from benchmarks import mocap, multiview
from benchmarks.environment import pin_to_one_core, print_table, read_clip, require_data
from benchmarks.peers.worker import run_job
from edgepose import Lifter, Poses, PoseTracker
from edgepose.datasets.mocap import read_mocap
from edgepose.keypoints.depth import compute_mid_hip

CAMERAS_PER_SEQUENCE = 5  # with one for each sequence, the draw alone moves the result by 2 mm
CONDITIONS = {
    "30 frames a second": {},
    "10 frames a second": {"every": 3},
    "single photos": {"every": 3, "photos": True},
    "a 45 degree lens, without --fov": {"fov_deg": 45},
    "an 80 degree lens, without --fov": {"fov_deg": 80},
}


def measure_mocap(lifter: Lifter) -> None:
    sequences = read_mocap(require_data("data/mocap/val.npz")) * CAMERAS_PER_SEQUENCE
    results = {name: mocap.measure(lifter, sequences, **options) for name, options in CONDITIONS.items()}
    rows = [(name, f"{a:.1f}", f"{b:.1f}", f"{distance:.1%}") for name, (a, b, distance) in results.items()]
    print_table("Motion capture", ["Condition", "MPJPE, mm", "PA-MPJPE, mm", "Distance error, height known"], rows)


def measure_postures(lifter: Lifter, mocap_path: Path) -> None:
    errors_mm = mocap.measure_by_posture(lifter, read_mocap(mocap_path) * CAMERAS_PER_SEQUENCE)
    rows = [(name, len(errors) // CAMERAS_PER_SEQUENCE, f"{errors.mean():.1f}") for name, errors in errors_mm.items()]
    print_table(f"Postures in {mocap_path.name}", ["Posture", "Frames", "MPJPE, mm"], rows)


def _run_mediapipe(take: multiview.Take, camera: int) -> np.ndarray:
    """Its world landmarks, in the frames where it is on the subject and not on the bystander."""
    frames = run_job("mediapipe", "world_joints", clip=require_data(f"data/multiview/{take.cameras[camera].name}.mp4"))
    predicted = np.array([np.full((17, 6), np.nan) if frame is None else frame for frame in frames])
    hips = take.cameras[camera].project(compute_mid_hip(take.joints))
    return np.where(
        np.abs(compute_mid_hip(predicted[..., :2]) - hips).max(2, keepdims=True) < 150, predicted[..., 3:], np.nan
    )


def measure_multiview(lifter: Lifter) -> None:
    take = multiview.record(require_data("data/multiview"))
    row = [f"{np.nanmedian(take.errors_px):.1f}", f"{take.limb_variation():.1%}"]
    print_table("Four cameras, base", ["Median reprojection error, px", "Median limb's variation"], [row])
    cameras = range(len(take.cameras))
    predicted = {
        "edgepose base": [take.lifted(index, lifter) for index in cameras],
        "MediaPipe": [_run_mediapipe(take, index) for index in cameras],
    }
    rows = []
    for name, views in predicted.items():
        errors = [take.pa_mpjpe_mm(joints) for joints in views]
        frames = sum(int((~np.isnan(joints).all((1, 2))).sum()) for joints in views)
        rows.append([name, *(f"{error:.0f}" for error in (*errors, np.mean(errors))), frames])
    columns = ["", *(camera.name for camera in take.cameras), "Mean", "Frames"]
    print_table("One camera against the four: PA-MPJPE, mm", columns, rows)


def timing(lifter: Lifter) -> None:
    """Decoding and the pose network push the lifter out of the CPU's caches, so it is timed with and without them."""

    def measure_update_ms(poses: Poses, time_s: float) -> float:
        started_at = thread_time()
        lifter.update(poses, time_s)
        return 1000 * (thread_time() - started_at) / len(poses)

    rows = []
    for people in (1, 5):
        (frames, fps), tracker = read_clip(require_data("data/exercise/squat_06.mp4")), PoseTracker(max_people=1)
        calls, in_loop = [], []
        for index, frame in enumerate(frames):
            if len(poses := tracker.update(frame, index / fps)):
                calls.append((replace(poses[[0] * people], ids=np.arange(people)), index / fps))
                in_loop.append(measure_update_ms(*calls[-1]))
        rows.append(
            [people, f"{np.median([measure_update_ms(*call) for call in calls]):.3f}", f"{np.median(in_loop):.3f}"]
        )
    print_table("Lifter.update on one core, ms for each person", ["People", "Alone", "In the tracking loop"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postures", type=Path, metavar="MOCAP", help="print only this file's error by posture")
    if mocap_path := parser.parse_args().postures:
        measure_postures(Lifter(), mocap_path)
        return
    measure_mocap(Lifter())
    measure_multiview(Lifter())
    with pin_to_one_core():
        timing(Lifter())


if __name__ == "__main__":
    main()
