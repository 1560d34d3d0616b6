"""Memory over a long run of the fitness command, with a viewer on its live page. Needs the ffmpeg program."""

import json
import re
import subprocess
import sys
from pathlib import Path
from urllib.request import urlopen

from benchmarks.commands import INPUT_DIRECTORY, create_clip, measure_command
from benchmarks.environment import print_table

FRAME_COUNT = 100_000
SAMPLED_FRAMES = (1000, 25_000, 50_000, 75_000, 99_000)


def read_resident_mb(pid: int) -> float:
    return int(re.findall(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


if __name__ == "__main__":
    INPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    short_clip, long = create_clip("360p", "scale=640:360", 1800)[0], INPUT_DIRECTORY / "long.mp4"
    measure_command(
        ["ffmpeg", "-y", "-stream_loop", -1, "-i", short_clip, "-frames:v", FRAME_COUNT, "-c", "copy", long]
    )
    command = [sys.executable, "-m", "edgepose", "fitness", long, "--serve", "--no-pace", "--port", "0"]
    readings: list[tuple[int, str]] = []
    with (
        (INPUT_DIRECTORY / "long.txt").open("w") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process,
    ):
        url = process.stdout.readline().split()[-1]
        drain = subprocess.Popen(["cat"], stdin=process.stdout, stdout=log)
        for line in urlopen(f"{url}events?video=1"):
            frame = json.loads(line[5:]).get("frame", 0) if line.startswith(b"data:") else 0
            if len(readings) < len(SAMPLED_FRAMES) and frame >= SAMPLED_FRAMES[len(readings)]:
                readings.append((frame, f"{read_resident_mb(process.pid):.1f}"))
        drain.wait()
    print_table("`fitness --serve`, with a viewer", ["Frame", "Resident MB"], readings)
