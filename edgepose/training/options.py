"""The options of a run. This module does not import Keras, so invalid options are rejected immediately."""

import itertools
import math
import os
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, Literal

from edgepose.errors import InputError, OutputError
from edgepose.files import read_json, read_toml, wrap_write_errors
from edgepose.networks.catalog import PRESETS
from edgepose.records import from_record, to_record

VERSION = 1
OPTIONS_FILE = "options.json"
DEFAULT_STEPS = 1000
MAX_VALIDATIONS, STEPS_PER_VALIDATION = 10, 100  # defaults; on a CPU, one validation costs about 20 steps
_PATH_OPTIONS = ("out", "annotations", "images", "val_annotations", "val_images", "mocap", "backgrounds")
NO_DETECTOR, TRAIN_DETECTOR = "none", "train"  # special values of `detector`
_MODEL_OPTIONS = ("model", "start", "detector")
_RESERVED_NAMES = (None, "lifter", "imagenet", "scratch", NO_DETECTOR, TRAIN_DETECTOR, *PRESETS)
_BUDGET_OPTIONS = ("steps", "minutes")
_MUTABLE_ON_RESUME = ("out", *_BUDGET_OPTIONS, "workers", "cache", "cache_gb", "devices")
_LIMITS = {
    "steps": (1, 10**7), "minutes": (0.01, 10**6), "batch_size": (1, 8192), "learning_rate": (1e-9, 1e9),
    "weight_decay": (0, 1), "box_margin": (0.5, 4), "validations": (1, 1000), "seed": (0, 2**32 - 1),
    "workers": (1, 256), "cache_gb": (0, 10**4), "devices": (1, 1024),
}  # fmt: skip


@dataclass(frozen=True)
class Schedule:
    """The settings of the training loop. The budget is `steps`, or `seconds` if that is None."""

    steps: int | None
    batch_size: int
    learning_rate: float
    seconds: float = math.inf
    weight_decay: float = 0.03
    optimizer: Literal["muon", "adamw"] = "muon"
    validations: int = MAX_VALIDATIONS
    keep: Literal["best", "last"] = "best"
    workers: int = 1


@dataclass(frozen=True)
class TrainingOptions:
    """The options of `edgepose train`, and the keys of its TOML file. None selects the task's default."""

    model: str
    out: Path
    annotations: Path | None = None
    images: Path | None = None
    category: str | None = None
    val_annotations: Path | None = None
    val_images: Path | None = None
    mocap: Path | None = None
    backgrounds: Path | None = None
    steps: int | None = None
    minutes: float | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    weight_decay: float = 0.03
    optimizer: Literal["muon", "adamw"] | None = None
    start: str | None = None
    head: str | None = None
    size: tuple[int, int] | None = None
    box_margin: float | None = None
    detector: str | None = None
    augment: bool = True
    quantization_aware: bool = False
    mixed_precision: bool = False
    validations: int | None = None
    keep: Literal["best", "last"] = "best"
    seed: int = 0
    devices: int = 1
    workers: int | None = None
    cache: Literal["auto", "device", "host"] = "auto"
    cache_gb: float = 1.0

    def __post_init__(self) -> None:
        for name, (low, high) in _LIMITS.items():
            if (value := getattr(self, name)) is not None and not low <= value <= high:
                raise InputError(f"{name} must be between {low} and {high}, got {value}")
        if self.steps and self.minutes:
            raise InputError("steps and minutes are mutually exclusive")
        if self.size and not 32 <= min(self.size) <= max(self.size) <= 1024:
            raise InputError(f"size must be between 32 and 1024 pixels per side, got {self.size[0]}x{self.size[1]}")
        if self.quantization_aware and self.mixed_precision:
            raise InputError("quantization_aware requires float32, so it excludes mixed_precision")

    def build_schedule(
        self, batch_size: int, learning_rate: float, optimizer: Literal["muon", "adamw"] = "muon"
    ) -> Schedule:
        """Builds the loop's settings.

        Args:
            batch_size: The task's default batch size.
            learning_rate: The task's default peak learning rate.
            optimizer: The task's default optimizer.

        Returns:
            The schedule, in which explicit options override those defaults.

        Raises:
            InputError: If the batch size is not a multiple of `devices`.
        """
        batch_size = self.batch_size or batch_size
        if batch_size % self.devices:
            raise InputError(f"batch_size must be a multiple of devices={self.devices}, got {batch_size}")
        steps = self.steps or DEFAULT_STEPS
        return Schedule(
            None if self.minutes else steps,
            batch_size,
            self.learning_rate or learning_rate,
            60 * (self.minutes or math.inf),
            self.weight_decay,
            self.optimizer or optimizer,
            self.validations or min(math.ceil(self.minutes or steps / STEPS_PER_VALIDATION), MAX_VALIDATIONS),
            self.keep,
            self.workers or min(max((os.cpu_count() or 1) // 2, 1), 12),
        )

    def to_dict(self) -> dict[str, Any]:
        """Returns the content of `options.json`, with absolute paths."""
        values = to_record(self, VERSION)
        directories = [
            name for name in _MODEL_OPTIONS if values.get(name) not in _RESERVED_NAMES and Path(values[name]).is_dir()
        ]
        values |= {name: str(Path(values[name]).resolve()) for name in directories}
        return values | {name: str(values[name].resolve()) for name in _PATH_OPTIONS if name in values}

    def format_command(self) -> str:
        """Returns the command that repeats the run. It is stored with the weights, so its paths are shortened."""
        paths = {name: getattr(self, name) for name in (*_PATH_OPTIONS, *_MODEL_OPTIONS)}
        paths = {name: Path(value).resolve() for name, value in paths.items() if value not in _RESERVED_NAMES}
        values = asdict(self) | {name: _shorten_path(path, paths.values()) for name, path in paths.items()}
        words = ["edgepose", "train", values["model"]]
        for field in fields(self)[2:]:
            value, flag = values[field.name], field.name.replace("_", "-")
            if value == field.default:
                continue
            if isinstance(value, bool):
                words.append(f"--{flag}" if value else f"--no-{flag}")
            else:
                words += [f"--{flag}", "x".join(map(str, value)) if isinstance(value, tuple) else str(value)]
        return shlex.join([*words, "--out", values["out"]])


def _shorten_path(path: Path, paths: Iterable[Path]) -> str:
    """Returns the fewest trailing components of `path` that distinguish it from the other `paths`."""
    others = [other.parts for other in paths if other != path]
    length = next(
        count for count in itertools.count(1) if all(parts[-count:] != path.parts[-count:] for parts in others)
    )
    return Path(*path.parts[-length:]).as_posix()


def resolve_options(overrides: Mapping[str, Any], config: Path | None = None, resume: bool = False) -> TrainingOptions:
    """Merges the command line, a TOML file and a resumed run's options, in that order of precedence.

    Args:
        overrides: Option values by name. None means unset.
        config: A TOML file of options.
        resume: Whether to start from the `options.json` in the output directory.

    Returns:
        The validated options.

    Raises:
        InputError: If an option is missing or invalid, or cannot change on resume.
    """
    values = _merge_values(
        _read_config(config) if config else {}, {name: value for name, value in overrides.items() if value is not None}
    )
    if "out" not in values:
        raise InputError("--out is required: the run's output directory")
    file = Path(values["out"]) / OPTIONS_FILE
    if not (resume and file.is_file()):
        if "model" not in values:
            raise InputError(
                f"{file.parent} contains no run to resume" if resume else "PRESET is required, such as small"
            )
        return from_record(TrainingOptions, values, config or "train", version=VERSION)
    stored = from_record(TrainingOptions, read_json(file), file, version=VERSION).to_dict()
    options = from_record(TrainingOptions, _merge_values(stored, values), config or "train", version=VERSION)
    for name, value in options.to_dict().items():
        if name not in _MUTABLE_ON_RESUME and value != stored.get(name):
            raise InputError(f"cannot resume {file.parent} with {name}={value}: the run has {name}={stored.get(name)}")
    return options


def _merge_values(defaults: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    replaced = _BUDGET_OPTIONS if any(name in overrides for name in _BUDGET_OPTIONS) else ()
    return {**{name: value for name, value in defaults.items() if name not in replaced}, **overrides}


def _read_config(path: Path) -> dict[str, Any]:
    """Reads a TOML file. Keys may contain hyphens, and paths are relative to the file's directory."""
    values = {key.replace("-", "_"): value for key, value in read_toml(path).items()}
    for name, value in values.items():
        if name in _PATH_OPTIONS and not isinstance(value, str):
            raise InputError(f"{path}: {name} must be a path in quotes, got {value!r}")
        if name in _PATH_OPTIONS:
            values[name] = path.parent / Path(value).expanduser()
        elif name in _MODEL_OPTIONS and isinstance(value, str) and "/" in value:
            values[name] = str(path.parent / Path(value).expanduser())
    return values


def check_output_directory(path: Path, resume: bool, overwrite: bool) -> None:
    """Checks that a run may write to a directory.

    Args:
        path: The output directory.
        resume: Whether a previous run may be continued.
        overwrite: Whether a previous run may be replaced.

    Raises:
        InputError: If both flags are set.
        OutputError: If `path` contains other files, or a previous run and neither flag is set.
    """
    if resume and overwrite:
        raise InputError("--resume and --overwrite are mutually exclusive")
    with wrap_write_errors(path):
        if (path / OPTIONS_FILE).is_file():
            if not (resume or overwrite):
                raise OutputError(f"{path} contains a previous run: add --resume or --overwrite, or change --out")
        elif path.exists() and any(not file.name.startswith(".") for file in path.iterdir()):
            raise OutputError(f"cannot write {path}: the directory contains other files; --out must be new or empty")
