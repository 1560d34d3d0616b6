"""The hardware and software description that is recorded with measurements."""

import platform
import re
from contextlib import suppress
from importlib import metadata

from edgepose import __version__
from edgepose.boards.sensors import Sensors, read_cpu_governor, read_jetpack_version, read_memory_mb, read_power_mode
from edgepose.hardware import count_usable_cores, detect_instruction_set, read_hardware_identity, read_system_file
from edgepose.runtimes.engines import ENGINES

OPENCV_DISTRIBUTIONS = (
    "opencv-python-headless",
    "opencv-python",
    "opencv-contrib-python",
    "opencv-contrib-python-headless",
)
RUNTIME_DISTRIBUTIONS = (
    *(library.replace("_", "-") for engine in ENGINES.values() for library in engine.libraries),
    "onnxruntime-gpu",
)


def read_library_versions() -> dict[str, str]:
    """Returns the versions of edgepose, Python and the installed inference libraries, without importing them."""
    versions = {"edgepose": __version__, "python": platform.python_version()}
    for name in ("numpy", *OPENCV_DISTRIBUTIONS, *RUNTIME_DISTRIBUTIONS, "cuda-bindings", "picamera2"):
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def describe_system(sensors: Sensors) -> dict[str, str | None]:
    """Describes this machine.

    Args:
        sensors: The discovered sensors.

    Returns:
        Display text for the hardware, OS and power settings, with None for what the board does not report.
    """
    os_name = re.search(r'^PRETTY_NAME="?([^"\n]+)', read_system_file("etc/os-release"), re.MULTILINE)
    identity, total_mb = read_hardware_identity(), read_memory_mb()
    return {
        "hardware": read_system_file("proc/device-tree/model") or identity.cpu or None,
        "cores": f"{count_usable_cores()} ({identity.machine})",
        "instruction_set": detect_instruction_set(),
        "memory": f"{total_mb:.0f} MB" if total_mb else None,
        "os": ", ".join(filter(None, [os_name[1] if os_name else platform.system(), read_jetpack_version()])),
        "power_mode": read_power_mode(),
        "governor": read_cpu_governor(),
        "power_sensor": sensors.power_sensor,
    }
