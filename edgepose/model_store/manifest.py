"""The schema of `model.json`: everything that a program needs in order to use a model directory."""

from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Literal

from edgepose.keypoints.skeleton import Skeleton
from edgepose.keypoints.specs import Decoding, ImageInput

VERSION = 1
Task = Literal["pose", "detector", "lifter", "palm", "hand"]
Precision = Literal["int8", "fp16", "fp32"]


@dataclass(frozen=True)
class Artifact:
    """One runnable form of the network."""

    format: str  # the name of the conversion target that wrote it
    precision: Precision
    file: str
    sha256: str
    companions: dict[str, str] = field(default_factory=dict)  # other files that it needs -> SHA-256
    accuracy: dict[str, float] = field(default_factory=dict)  # measured: "ap" in 0..1, and the converter's figures
    standalone: str | None = None  # the same network with preprocessing and decoding; no runtime here loads it

    def __post_init__(self) -> None:
        for name in (self.file, *self.companions, self.standalone or ""):
            _validate_relative_path(name)


@dataclass(frozen=True)
class Reference:
    """One input and the float model's result for it, to check a runtime or a port against."""

    input: str
    result: str

    def __post_init__(self) -> None:
        _validate_relative_path(self.input)
        _validate_relative_path(self.result)


@dataclass(frozen=True)
class Manifest:
    """The content of `model.json`. docs/model-folder.md specifies each key."""

    name: str
    task: Task
    decoding: Decoding
    input: ImageInput | None = None  # None for a lifter
    skeleton: Skeleton | None = None  # None for a detector
    detector: str | None = None  # a model's name, or a relative directory; None: the whole image is the box
    origin: str = ""
    license: str = ""
    source_sha256: str | None = None  # of the weights that every artifact was made from
    artifacts: tuple[Artifact, ...] = ()
    reference: Reference | None = None

    def __post_init__(self) -> None:
        if self.input is None and self.task != "lifter":
            raise ValueError(f"a {self.task} model needs the key input")
        if self.skeleton is None and self.task in ("pose", "lifter", "hand"):
            raise ValueError(f"a {self.task} model needs the key skeleton")


def _validate_relative_path(name: str) -> None:
    path = PurePosixPath(name.replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts or ":" in name:
        raise ValueError(f"{name!r} must be a file inside the model directory")
