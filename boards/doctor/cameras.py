"""Enumerates cameras without opening them, so that a running app keeps its camera."""

import os
import subprocess
import sys
from collections.abc import Iterator
from importlib.util import find_spec

from edgepose.boards.doctor.finding import Finding
from edgepose.boards.doctor.libraries import REINSTALL_HINT
from edgepose.hardware import Board, get_system_root, read_system_file

# Runs in a subprocess, because a numpy ABI mismatch can crash the import.
_LIST_PI_CAMERAS = """\
from picamera2 import Picamera2
for number, camera in enumerate(Picamera2.global_camera_info()):
    if "usb" not in camera.get("Id", ""):
        print(f"picamera:{number} ({camera['Model']})")
"""


def _run_command(*command: str) -> tuple[bool, list[str]]:
    """Returns whether the command succeeded, and the lines of its stdout or, if it failed, of its stderr."""
    try:
        process = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=60, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        return False, [str(error)]
    return not process.returncode, (
        process.stderr or "the process crashed" if process.returncode else process.stdout
    ).splitlines()


def _check_pi_cameras() -> Iterator[Finding]:
    if not find_spec("picamera2"):
        fix = "sudo apt install --no-install-recommends python3-picamera2"
        yield Finding("warning", "camera", "picamera2, which a Pi camera needs, is not installed", fix)
        return
    succeeded, lines = _run_command(sys.executable, "-c", _LIST_PI_CAMERAS)
    if not succeeded:
        yield Finding("problem", "camera", f"cannot import picamera2: {lines[-1]}", REINSTALL_HINT)
    else:
        yield from (Finding("ok", "camera", line) for line in lines)


def _check_csi_cameras() -> Iterator[Finding]:
    names = map(read_system_file, sorted(get_system_root().absolute().glob("sys/class/video4linux/*/name")))
    sensors = [name.removeprefix("vi-output, ") for name in names if name.startswith("vi-output")]
    yield from (Finding("ok", "camera", f"csi:{number} ({name})") for number, name in enumerate(sensors))
    if sensors and not _run_command("gst-inspect-1.0", "--exists", "nvarguscamerasrc")[0]:
        fix = "sudo apt install gstreamer1.0-tools nvidia-l4t-gstreamer"
        yield Finding("warning", "camera", "GStreamer's nvarguscamerasrc, which a CSI camera needs, is missing", fix)


def _check_usb_cameras() -> Iterator[Finding]:
    for link in sorted(get_system_root().glob("dev/v4l/by-id/*-video-index0")):
        if os.access(link, os.R_OK | os.W_OK):
            yield Finding("ok", "camera", f"/dev/v4l/by-id/{link.name} ({link.resolve().name})")
        else:
            fix = "sudo usermod -aG video $USER, then log in again"
            yield Finding("warning", "camera", f"this user may not open /dev/v4l/by-id/{link.name}", fix)


def check_cameras(board: Board) -> Iterator[Finding]:
    """Lists the cameras by their SOURCE names.

    Args:
        board: This board, whose default camera selects the camera stack to check.

    Yields:
        A finding for each camera and for each missing dependency.
    """
    camera_type = str(board.camera.source).partition(":")[0]
    findings = [
        *(_check_pi_cameras() if camera_type == "picamera" else _check_csi_cameras() if camera_type == "csi" else ()),
        *_check_usb_cameras(),
    ]
    fixes = {
        "picamera": "with the power off, reseat the ribbon cable; `rpicam-hello --list-cameras` must list it",
        "csi": "reseat the ribbon cable, and choose the sensor with `sudo /opt/nvidia/jetson-io/jetson-io.py`",
    }
    yield from findings or [Finding("absent", "camera", "no local camera was found", fixes.get(camera_type))]
