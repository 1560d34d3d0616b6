"""Installs edgepose on this board and runs the demo. In a clone: `python3 boards/install.py`.

Each run builds a new release under ~/.edgepose, which replaces the one in use only after it passes its check. The
system's numpy, picamera2 and TensorRT are used as they are. `edgepose deploy` runs this same file over ssh.
"""

import sys

# This file runs before anything is installed: it uses the standard library only, in syntax that Python 3.6 can parse.
if sys.version_info < (3, 10):  # noqa: UP036
    sys.exit(
        f"error: edgepose needs Python 3.10 or newer, and this is {sys.version.split()[0]}. Use Raspberry Pi OS "
        "Bookworm, JetPack 6 or later. The 2019 Jetson Nano stops at JetPack 4 and is not supported"
    )

import argparse
import json
import os
import platform
import re
import shutil
import subprocess
import tempfile
import time
import venv
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

ROOT = Path.home() / ".edgepose"
LAUNCHER = "current/venv/bin/edgepose"
MIN_AARCH64_GLIBC = (2, 34)  # libLiteRt.so links against it, although the wheel is tagged manylinux_2_27
MIN_BUILD_PIP_VERSION = 23
SOURCE_FILE_NAME = "service-source"
ARGUS_PACKAGES = ("gstreamer1.0-tools", "gstreamer1.0-plugins-base", "nvidia-l4t-gstreamer")


class SetupError(Exception):
    """An installation step failed."""


def print_line(text: str) -> None:
    """Prints a line and flushes it, so that it is streamed over ssh."""
    sys.stdout.write(text + "\n")
    sys.stdout.flush()


def read_system_file(path: str) -> str:
    """Returns the text of a file under the system root, or "" if it is missing."""
    file = Path(os.environ.get("EDGEPOSE_SYSROOT") or "/", path)
    return file.read_text(errors="replace") if file.is_file() else ""


def detect_board_family() -> str:
    """Returns `raspberry-pi`, `jetson`, `intel` or `generic`."""
    compatible = read_system_file("proc/device-tree/compatible")
    if "raspberrypi," in compatible:
        return "raspberry-pi"
    if "nvidia,tegra" in compatible:
        return "jetson"
    return "intel" if "GenuineIntel" in read_system_file("proc/cpuinfo") else "generic"


def parse_version(text: str) -> tuple[int, ...]:
    """Returns the major and minor numbers of a version string."""
    return tuple(map(int, re.findall(r"\d+", text)[:2]))


def compute_constraints(
    board_family: str, python: tuple[int, int], system_numpy: str | None, l4t: int | None
) -> list[str]:
    """Computes pip constraints under which the system's extension modules, built against its numpy, still load.

    Args:
        board_family: The result of `detect_board_family`.
        python: The major and minor Python version.
        system_numpy: The version of the system's numpy, if it is installed.
        l4t: The major L4T release of a Jetson.

    Returns:
        Requirement specifiers.
    """
    numpy = parse_version(system_numpy or "")
    constraints = []
    if numpy >= (1, 24):
        constraints.append(f"numpy=={system_numpy}")
    elif numpy or (board_family in ("raspberry-pi", "jetson") and python < (3, 13)):
        # The system's numpy is too old for edgepose, or may be installed later. Either is a 1.x.
        constraints.append("numpy<2")
    if constraints and numpy < (2,):
        constraints.append("opencv-python-headless<4.12")  # later ones need numpy 2
    if l4t is not None:
        constraints.append("cuda-bindings==12.*" if l4t <= 36 else "cuda-bindings>=13")
    return constraints


def check_platform() -> None:
    """Rejects systems on which the wheels would install but not load.

    Raises:
        SetupError: The userland is 32-bit on a 64-bit Arm kernel, or its glibc is too old for LiteRT.
    """
    if platform.machine() != "aarch64":
        return
    if sys.maxsize < 2**32:
        raise SetupError("this is a 32-bit system on a 64-bit kernel, where pip picks wrong wheels; use a 64-bit OS")
    glibc = platform.libc_ver()[1]
    if glibc and parse_version(glibc) < MIN_AARCH64_GLIBC:
        raise SetupError(
            "LiteRT needs glibc {}.{} or newer, and this system has {}, whichever Python is used. Use Raspberry Pi OS "
            "Bookworm, JetPack 6 or later. The 2019 Jetson Nano is not supported".format(*MIN_AARCH64_GLIBC, glibc)
        )


def collect_board_facts() -> dict[str, Any]:
    """Collects the properties that determine this board's wheels.

    Returns:
        The family, extras, constraints (`pins`), Python version, architecture and glibc version.

    Raises:
        SetupError: The platform is unsupported.
    """
    check_platform()
    numpy = next((distribution.version for distribution in metadata.distributions(name="numpy")), None)
    l4t = re.match(r"# R(\d+)", read_system_file("etc/nv_tegra_release"))
    return {
        "family": detect_board_family(),
        "extras": {"jetson": ["tensorrt"], "intel": ["openvino"]}.get(detect_board_family(), []),
        "pins": compute_constraints(detect_board_family(), sys.version_info[:2], numpy, int(l4t[1]) if l4t else None),
        "python": platform.python_version(),
        "machine": platform.machine(),
        "glibc": platform.libc_ver()[1],
    }


def list_missing_packages() -> list[str]:
    """Returns the apt packages that this board family needs and that are not installed."""
    requirements = [(find_spec("pip") or find_spec("ensurepip"), ["python3-pip"])]
    if detect_board_family() == "raspberry-pi":
        requirements.append((find_spec("picamera2"), ["python3-picamera2"]))
    if detect_board_family() == "jetson":
        requirements.append((find_spec("tensorrt"), ["python3-libnvinfer"]))
        if not shutil.which("gst-launch-1.0"):
            requirements.append((None, list(ARGUS_PACKAGES)))
    return [package for is_installed, packages in requirements if not is_installed for package in packages]


def install_system_packages() -> None:
    """Installs the missing apt packages in an interactive terminal, and otherwise prints the command."""
    packages = list_missing_packages()
    if not packages:
        return
    command = ["sudo", "apt-get", "install", "-y", "--no-install-recommends", *packages]
    if not (sys.stdin.isatty() and shutil.which("sudo") and shutil.which("apt-get")):
        print_line(f"Some system packages are missing. On the board, run: {' '.join(command)}")
        return
    print_line(" ".join(command))
    if subprocess.call(["sudo", "apt-get", "update"]) or subprocess.call(command):
        print_line("apt failed; continuing without those packages.")


def run_step(step: str, *command: str | Path) -> None:
    """Runs a command and writes its output to install.log.

    Args:
        step: A verb phrase for the error message.
        *command: The program and its arguments.

    Raises:
        SetupError: The command exits with a non-zero status.
    """
    log = ROOT / "install.log"
    # In the caller's directory, `-m` could import a clone's package in place of the installed one.
    process = subprocess.run(
        command, cwd=ROOT, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    output = re.sub(r"://[^/\s]*@", "://", process.stdout + process.stderr)  # an index's URL may hold a password
    log.write_text(output)
    if process.returncode:
        lines = output.strip().splitlines() or [f"exit status {process.returncode}"]
        cause = next((line[7:] for line in lines if line.startswith("ERROR: ")), lines[-1])
        hint = "; without internet on the board, use `edgepose deploy --offline`" * ("from versions: none" in cause)
        raise SetupError(f"cannot {step}: {cause[:300]}{hint} (the full output is in {log})")


def find_pip(python: Path, wheels: Path | None) -> list[str | Path]:
    """Returns the command that runs pip under `python`, preferring a pip wheel in the `wheels` directory."""
    pip_wheels = sorted(wheels.glob("pip-*.whl")) if wheels else []
    if pip_wheels:
        return [python, pip_wheels[0] / "pip"]
    if not find_spec("pip"):
        run_step("find pip (`sudo apt-get install python3-pip` adds it)", python, "-m", "ensurepip")
    return [python, "-m", "pip"]


def build_wheel(pip: list[str | Path], source: Path, output_directory: Path) -> Path:
    """Builds the wheel of a clone.

    Args:
        pip: The command that runs pip in the release's environment.
        source: The clone.
        output_directory: An empty directory.

    Returns:
        The wheel's path.

    Raises:
        SetupError: pip fails.
    """
    # JetPack 6's pip 22.0 lets the system's setuptools 59.6 into the isolated build. That version ignores the
    # [project] table and builds an empty UNKNOWN-0.0.0 wheel. The upgrade changes only the release's environment.
    run_step("upgrade pip", *pip, "install", f"pip>={MIN_BUILD_PIP_VERSION}")
    run_step("build edgepose", *pip, "wheel", "--no-deps", "--wheel-dir", output_directory, source)
    (wheel,) = output_directory.glob("*.whl")
    return wheel


def build_environment(release: Path, source: Path, extras: list[str], wheels: Path | None) -> None:
    """Creates a release's virtual environment and installs edgepose into it.

    Args:
        release: The release directory.
        source: A clone or a wheel.
        extras: Extras in addition to the board family's.
        wheels: A directory of wheels to use instead of the package index.

    Raises:
        SetupError: pip fails.
    """
    board = collect_board_facts()
    print_line(f"Installing for {board['family']}, Python {board['python']}, {', '.join(board['pins']) or 'no pins'}")
    venv.create(release / "venv", system_site_packages=True, symlinks=True)
    constraints = release / "constraints.txt"
    constraints.write_text("".join(f"{pin}\n" for pin in board["pins"]))
    # The pins also hold for whatever is added to the environment later.
    (release / "venv" / "pip.conf").write_text(f"[install]\nconstraint = {constraints.as_uri()}\n")
    pip = [*find_pip(release / "venv" / "bin" / "python", wheels), "--disable-pip-version-check"]
    with tempfile.TemporaryDirectory(dir=release) as build_directory:
        if source.is_dir():
            source = build_wheel(pip, source, Path(build_directory))
        # Installed separately first, because a system edgepose of the same version would satisfy the requirement.
        run_step("install edgepose", *pip, "install", "--no-index", "--no-deps", "--ignore-installed", source)
        index = ["--no-index", "--find-links", wheels.as_uri()] if wheels else []
        extra_names = ",".join(sorted({*board["extras"], *extras}))
        target = f"{source}[{extra_names}]" if extra_names else source
        run_step("install the libraries", *pip, "install", "--only-binary=:all:", "-c", constraints, *index, target)


def activate_release(release: Path) -> int:
    """Verifies and activates `release` with its own edgepose, and returns the exit status."""
    return subprocess.call([release / "venv" / "bin" / "python", "-m", "edgepose.boards.release", release], cwd=ROOT)


def install_release(source: Path, extras: list[str]) -> int:
    """Builds and activates a new release.

    Args:
        source: A clone, a wheel, or the directory that `edgepose deploy` uploaded.
        extras: Extras in addition to the board family's.

    Returns:
        The exit status of the activation.

    Raises:
        SetupError: `source` is missing, the platform is unsupported, or pip fails.
    """
    if not source.exists():
        raise SetupError(f"cannot install {source}: there is no such clone or wheel")
    check_platform()
    install_system_packages()
    release = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=ROOT / "releases"))
    wheels = None
    if (source / "release.json").is_file():
        for name in ("release.json", "files", SOURCE_FILE_NAME):
            if (source / name).exists():
                shutil.move(source / name, release / name)
        wheels = source / "wheels" if (source / "wheels").is_dir() else None
        (source,) = source.glob("*.whl")
    build_environment(release, source, extras, wheels)
    return activate_release(release)


def roll_back_release() -> int:
    """Activates the previous release, and returns the exit status."""
    if not (ROOT / "previous").exists():
        raise SetupError("cannot roll back: the board has no earlier release")
    return activate_release((ROOT / "previous").resolve())


def change_release(options: argparse.Namespace) -> int:
    """Installs or rolls back under a lock, deletes unreferenced releases, and returns the exit status."""
    import fcntl

    (ROOT / "releases").mkdir(parents=True, exist_ok=True)
    with (ROOT / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SetupError("another installation is running on this board; wait for it to finish") from None
        try:
            return roll_back_release() if options.rollback else install_release(options.source.resolve(), options.extra)
        finally:
            referenced = {(ROOT / link).resolve() for link in ("current", "previous")}
            for release in {path.resolve() for path in (ROOT / "releases").iterdir()} - referenced:
                shutil.rmtree(release, ignore_errors=True)


def main() -> int:
    """Runs the command line, and returns the exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    clone = Path(__file__).resolve().parent.parent
    parser.add_argument("source", nargs="?", type=Path, default=clone, help="a clone or a wheel (default: this clone)")
    parser.add_argument("--extra", action="append", default=[], help="an extra to add, such as onnxruntime")
    parser.add_argument("--no-demo", action="store_true", help="install only")
    parser.add_argument("--rollback", action="store_true", help="go back to the release before this one")
    parser.add_argument("--facts", action="store_true", help="print what this board needs, and change nothing")
    options = parser.parse_args()
    if options.facts:
        print_line(json.dumps(collect_board_facts()))
        return 0
    status = change_release(options)
    if status or options.rollback or options.no_demo:
        return status
    status = subprocess.call([ROOT / LAUNCHER, "demo"])
    print_line(f"Next: {ROOT / LAUNCHER} profile --html report.html")
    return status


if __name__ == "__main__":
    if sys.prefix != sys.base_prefix:  # inspect the system's packages, not those of an active virtual environment
        base = Path(sys.base_prefix, "bin", f"python{sys.version_info.major}.{sys.version_info.minor}")
        os.execv(base, [str(base), *sys.argv])
    try:
        sys.exit(main())
    except (SetupError, OSError) as error:
        sys.exit(f"error: {error}")
