"""Board detection. Board files are read as data, so the library and the commands get the same defaults."""

import os
import platform
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from edgepose.errors import InputError
from edgepose.files import get_user_directory, read_toml
from edgepose.records import from_record

VERSION = 1
MAX_THREADS = 256
# By flag in /proc/cpuinfo, most capable first. Those with VNNI or "dot product" in the name have int8 dot products.
_INSTRUCTION_SETS = {
    "avx512_vnni": "AVX-512 VNNI",
    "avx_vnni": "AVX-VNNI",
    "avx512f": "AVX-512",
    "avx2": "AVX2",
    "asimddp": "NEON dot product",
    "asimd": "NEON",
    "neon": "NEON",
}


@dataclass(frozen=True)
class HardwareIdentity:
    """The device tree entries, CPU model name and architecture that the kernel reports."""

    compatible: tuple[str, ...]  # from the device tree, most specific first
    cpu: str
    machine: str


@dataclass(frozen=True)
class MatchRule:
    """Shell-style patterns for the fields of `HardwareIdentity`. Every non-empty list must match."""

    compatible: tuple[str, ...] = ()
    cpu: tuple[str, ...] = ()
    machine: tuple[str, ...] = ()

    def compute_specificity(self, identity: HardwareIdentity) -> tuple[int, ...] | None:
        """Scores how specifically this rule matches a machine.

        Args:
            identity: The machine to test.

        Returns:
            One score for each field, which compares greater for a more specific match, or None for no match.
        """
        field_values = (identity.compatible, (identity.cpu,), (identity.machine,))
        scores = []
        for patterns, names in zip((self.compatible, self.cpu, self.machine), field_values, strict=True):
            match_ranks = [
                len(names) - index
                for index, name in enumerate(names)
                if any(fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns)
            ]
            if patterns and not match_ranks:
                return None
            scores.append(max(match_ranks, default=0))
        return tuple(scores) if any(scores) else None


@dataclass(frozen=True)
class CameraDefaults:
    """The source, frame size and frame rate that the SOURCE `camera` opens."""

    source: str | int = "0"  # a SOURCE argument
    width: int = 1280
    height: int = 720
    fps: float = 30.0

    def __post_init__(self) -> None:
        if not (16 <= self.width <= 8192 and 16 <= self.height <= 8192 and 0 < self.fps <= 1000):
            raise ValueError("width and height must be from 16 to 8192, and fps above 0 and at most 1000")


@dataclass(frozen=True)
class Board:
    """The contents of one board file. `name` is the file's stem."""

    title: str
    runtime: Literal["litert", "tflite", "openvino", "onnxruntime", "onnx", "tensorrt", "ncnn"] = "litert"
    precision: Literal["int8", "fp16", "fp32"] = "int8"
    threads: int = 1
    advice: str = ""
    match: MatchRule = MatchRule()
    camera: CameraDefaults = CameraDefaults()
    select_by_cpu: bool = False  # whether `auto` may prefer a runtime that is faster on the CPU's instruction set
    name: str = field(default="unknown", init=False)

    def __post_init__(self) -> None:
        if not 1 <= self.threads <= MAX_THREADS:
            raise ValueError(f"threads must be from 1 to {MAX_THREADS}, got {self.threads}")

    @property
    def target(self) -> str:
        """The `convert --to` target whose artifacts this board's runtime loads."""
        return {"litert": "tflite", "onnxruntime": "onnx"}.get(self.runtime, self.runtime)


def get_system_root() -> Path:
    """Returns the directory that holds proc, sys, dev and etc: `$EDGEPOSE_SYSROOT`, or `/`."""
    return Path(os.environ.get("EDGEPOSE_SYSROOT") or "/")


def read_system_file(path: str | Path, limit_bytes: int = 4096) -> str:
    """Reads the start of a kernel or system file.

    Args:
        path: The file, relative to the system root or absolute.
        limit_bytes: The maximum number of bytes to read.

    Returns:
        The stripped text, or "" if the file is missing, unreadable or offline.
    """
    try:
        with (get_system_root() / path).open("rb", buffering=0) as file:
            return (file.read(limit_bytes) or b"").decode(errors="replace").strip("\0\n ")
    except OSError:
        return ""


def read_hardware_identity() -> HardwareIdentity:
    """Returns this machine's identity, from the device tree and /proc/cpuinfo."""
    compatible = read_system_file("proc/device-tree/compatible") or read_system_file(
        "sys/firmware/devicetree/base/compatible"
    )
    # Only the first core's entry is read: the kernel takes milliseconds to describe them all.
    lines = (line.partition(":") for line in read_system_file("proc/cpuinfo", 512).splitlines())
    cpu = next((value.strip() for key, _, value in lines if key.strip() == "model name"), "")
    return HardwareIdentity(tuple(filter(None, compatible.split("\0"))), cpu, platform.machine())


def can_int8_saturate() -> bool:
    """Returns whether this may be an x86 CPU without VNNI, whose int8 multiply-add saturates at 16 bits."""
    return platform.machine().lower() in ("x86_64", "amd64") and "vnni" not in read_system_file("proc/cpuinfo")


def detect_instruction_set() -> str:
    """Returns the CPU's most capable instruction set for int8 inference, or the machine type where it is unknown."""
    flags = read_system_file("proc/cpuinfo").split()
    return next((name for flag, name in _INSTRUCTION_SETS.items() if flag in flags), platform.machine())


def lacks_vnni() -> bool:
    """Returns whether this is known to be an x86 CPU with AVX2 and without int8 dot products."""
    return detect_instruction_set() in ("AVX2", "AVX-512")


def count_usable_cores() -> int:
    """Returns the number of cores in this process's CPU affinity mask."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def read_board(path: Path) -> Board:
    """Parses a board file.

    Args:
        path: A TOML file.

    Returns:
        The board, named after the file's stem.

    Raises:
        InputError: The file is unreadable or invalid.
    """
    board = from_record(Board, read_toml(path), path, version=VERSION)
    object.__setattr__(board, "name", path.stem)
    return board


def get_user_board_directory() -> Path:
    """Returns the directory of the user's board files."""
    return get_user_directory("config") / "boards"


def _read_board_directory(directory: Path) -> list[Board]:
    return [read_board(path) for path in sorted(directory.glob("[!.]*.[tT][oO][mM][lL]"))]


@cache
def _load_shipped_boards() -> list[Board]:
    spec = find_spec("edgepose.boards")
    assert spec is not None and spec.origin is not None
    return _read_board_directory(Path(spec.origin).parent)


def load_boards() -> dict[str, Board]:
    """Loads the shipped board files and then the user's, which override shipped boards of the same name.

    Returns:
        The boards by name.

    Raises:
        InputError: A board file is invalid.
    """
    user_boards = {board.name: board for board in _read_board_directory(get_user_board_directory())}
    return {board.name: board for board in _load_shipped_boards() if board.name not in user_boards} | user_boards


def find_board(name: str) -> Board:
    """Looks a board up.

    Args:
        name: A board name, or the path of a `.toml` board file.

    Returns:
        The board.

    Raises:
        InputError: `name` is unknown, or a board file is invalid.
    """
    if name.lower().endswith(".toml"):
        return read_board(Path(name))
    boards = load_boards()
    if name not in boards:
        raise InputError(
            f"unknown board {name!r}; choose from {', '.join(boards)}, or add a file to {get_user_board_directory()}"
        )
    return boards[name]


def detect_board() -> Board:
    """Identifies this machine's board.

    Returns:
        The board that `$EDGEPOSE_BOARD` names, else the most specific match (a user's file wins a tie), else a board
        with default settings.

    Raises:
        InputError: `$EDGEPOSE_BOARD` is unknown, or a board file is invalid.
    """
    if name := os.environ.get("EDGEPOSE_BOARD"):
        return find_board(name)
    identity = read_hardware_identity()
    scores = {
        board: score
        for board in reversed(load_boards().values())
        if (score := board.match.compute_specificity(identity))
    }
    return max(scores, key=scores.__getitem__, default=Board(f"Unknown {identity.machine} machine"))
