"""The measurements of one contender. MediaPipe's run in a subprocess, in its own environment."""

import json
import subprocess
import sys
from functools import cache
from itertools import islice
from time import process_time
from typing import Any

import cv2
import numpy as np

from benchmarks.environment import ROOT, ensure_mediapipe_python, read_clip
from benchmarks.peers.contenders import MediaPipe, create_contender

FRAME_COUNT, FRAME_SIDE_PX, WARM_UP_FRAME_COUNT = 130, 640, 10
MAX_CLIP_TIME_S = 0.7  # of each clip, for slow contenders; a warm-up gets a quarter of it
NOISE_LEVELS = 3.0
get_contender = cache(create_contender)


def run_job(name: str, job: str, **arguments: Any) -> Any:
    """Calls the function of this module that is named `job`, for the contender `name`."""
    if name != "mediapipe":
        return JOBS[job](name, **arguments)
    command, request = [ensure_mediapipe_python(), "-m", __name__, name, job], json.dumps(arguments, default=str)
    result = subprocess.run(command, input=request, cwd=ROOT, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{name} failed at {job}:\n{result.stderr}")
    return json.loads(result.stdout)


def estimate_photos(name: str, paths: list[str], boxes: list[list[float] | None]) -> list[tuple[int, list, float]]:
    """Returns each pose, with its photo's index and its confidence."""
    contender = get_contender(name, still=True)
    results = (contender.estimate_photo(cv2.imread(str(path)), box) for path, box in zip(paths, boxes, strict=True))
    return [(index, pose.tolist(), confidence) for index, poses in enumerate(results) for pose, confidence in poses]


@cache
def load_frames(clip: str) -> tuple[list[np.ndarray], float]:
    """Returns the start of a clip at `FRAME_SIDE_PX`, and its frame rate."""
    frames, fps = read_clip(clip)
    first_frames = list(islice(frames, FRAME_COUNT))
    scale = FRAME_SIDE_PX / max(first_frames[0].shape)
    return [cv2.resize(frame, None, fx=scale, fy=scale) for frame in first_frames], fps


def time_frames(name: str, runtime: str, clip: str) -> float:
    """Returns the mean CPU milliseconds for a frame in memory."""
    frames, fps = load_frames(clip)
    contender, pending = get_contender(name, runtime), enumerate(frames)
    contender.reset()
    for sequence, limit_s in ((islice(pending, WARM_UP_FRAME_COUNT), MAX_CLIP_TIME_S / 4), (pending, MAX_CLIP_TIME_S)):
        start_s, frame_count = process_time(), 0
        for index, frame in sequence:
            contender.track_frame(frame, index / fps)
            frame_count += 1
            if process_time() - start_s > limit_s:
                break
    return 1000 * (process_time() - start_s) / frame_count


def measure_jitter(name: str, clips: list[str]) -> float:
    """Returns a body joint's mean step between frames over the body's size, on a frozen frame with sensor noise."""
    steps, random, contender = [], np.random.default_rng(0), get_contender(name)
    for clip in clips:
        frozen, poses = next(islice(read_clip(clip)[0], 30, None)), []
        contender.reset()
        for index in range(45):
            frame = (frozen + random.normal(0, NOISE_LEVELS, frozen.shape)).clip(0, 255).astype(np.uint8)
            poses.append(contender.extract_pose(contender.track_frame(frame, index / 30), frame))
        points = np.array([pose[5:, :2] for pose in poses[15:] if pose is not None])
        if len(points) > 1:
            steps.append(np.linalg.norm(np.diff(points, axis=0), axis=2).mean() / np.ptp(points[0], axis=0).max())
    return float(np.mean(steps))


def estimate_world_joints(name: str, clip: str) -> list[list | None]:
    """Returns MediaPipe's 3D pose for each frame."""
    poses = map(MediaPipe(still=False).estimate_3d, read_clip(clip)[0])
    return [None if pose is None else pose.tolist() for pose in poses]


JOBS: dict[str, Any] = {
    "photos": estimate_photos,
    "time": time_frames,
    "jitter": measure_jitter,
    "world_joints": estimate_world_joints,
}

if __name__ == "__main__":
    cv2.setNumThreads(1)
    print(json.dumps(JOBS[sys.argv[2]](sys.argv[1], **json.load(sys.stdin))))
