"""`python -m benchmarks.peers.plain_loop NAME CLIP OUT`: the OpenCV loop of a peer's user, writing JSON Lines."""

import json
import sys
from pathlib import Path

from benchmarks.environment import read_clip
from benchmarks.peers.contenders import create_contender

if __name__ == "__main__":
    name, clip, out = sys.argv[1:]
    contender, (frames, fps) = create_contender(name), read_clip(clip)
    with Path(out).open("w") as file:
        for index, frame in enumerate(frames):
            pose = contender.extract_pose(contender.track_frame(frame, index / fps), frame)
            print(json.dumps({"frame": index, "keypoints": None if pose is None else pose.tolist()}), file=file)
