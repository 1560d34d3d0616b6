"""The table of inference engines. Importing it loads no engine and no array library."""

import os
import sys
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from edgepose.errors import EdgeposeError, InputError, ModelError, summarize_error

if TYPE_CHECKING:
    from edgepose.runtimes.pool import RuntimePool
    from edgepose.runtimes.protocol import Runtime

# ONNX metadata, set by `convert`: the int8 weights leave headroom for the fast kernels of x86 CPUs without VNNI.
HEADROOM_METADATA_KEY = "edgepose_int8_headroom"


@dataclass(frozen=True)
class Engine:
    """One value of `--runtime`.

    Attributes:
        name: The stored name, and the module in this package that defines `load(path, options)`.
        title: The name in messages.
        libraries: Top-level packages, any one of which provides the engine.
        formats: The artifact formats that it reads, in order of preference.
        extra: The extra of edgepose that installs it, or None for the base install.
        aliases: Other names that users may type.
        releases_gil: Whether other Python threads run during inference. If not, crops run in sequence.
        avx2_rank: For an engine that runs int8 faster than LiteRT on x86 without VNNI, its order of preference from 1.
        telemetry_variables: Environment variables that disable the library's telemetry when set to 1.
        telemetry_packages: Packages whose import is blocked, because some versions ignore those variables.
    """

    name: str
    title: str
    libraries: tuple[str, ...]
    formats: tuple[str, ...]
    extra: str | None = None
    aliases: tuple[str, ...] = ()
    releases_gil: bool = True
    avx2_rank: int = 0
    telemetry_variables: tuple[str, ...] = ()
    telemetry_packages: tuple[str, ...] = ()

    @property
    def is_installed(self) -> bool:
        return any(find_spec(library) for library in self.libraries)

    def disable_telemetry(self) -> None:
        """Disables this engine's telemetry. Call it before importing the library."""
        os.environ.update(dict.fromkeys(self.telemetry_variables, "1"))
        for package in self.telemetry_packages:
            sys.modules.setdefault(package, None)  # type: ignore[arg-type]


# In the order of `auto`'s fallback.
ENGINES = {
    engine.name: engine
    for engine in (
        Engine("litert", "LiteRT", ("ai_edge_litert", "tflite_runtime"), ("tflite",), aliases=("tflite",)),
        Engine(
            "openvino",
            "OpenVINO",
            ("openvino",),
            ("openvino", "onnx", "tflite", "tensorrt"),
            extra="openvino",
            avx2_rank=2,  # as fast as ONNX Runtime, but slower to load
            telemetry_variables=("OPENVINO_TELEMETRY_OPTOUT",),
            telemetry_packages=("openvino_telemetry",),
        ),
        Engine(
            "onnxruntime",
            "ONNX Runtime",
            ("onnxruntime",),
            ("onnx", "tensorrt"),
            extra="onnxruntime",
            aliases=("onnx",),
            avx2_rank=1,
            telemetry_variables=("ORT_DISABLE_TELEMETRY",),
        ),
        Engine("tensorrt", "TensorRT", ("tensorrt",), ("tensorrt",), extra="tensorrt"),
        Engine("ncnn", "ncnn", ("ncnn",), ("ncnn", "tflite"), extra="ncnn", releases_gil=False),
    )
}
ALIASES = {alias: engine.name for engine in ENGINES.values() for alias in engine.aliases}


def find_engine(name: str) -> Engine:
    """Looks up an engine.

    Args:
        name: Its name or an alias, in any case. A device suffix, as in `openvino:npu`, is ignored.

    Returns:
        The engine's record.

    Raises:
        InputError: If no engine has that name.
    """
    key = name.partition(":")[0].lower()
    engine = ENGINES.get(ALIASES.get(key, key))
    if engine is None:
        raise InputError(f"unknown runtime {name!r}; choose from {', '.join(ENGINES)}")
    return engine


def silence_telemetry() -> None:
    """Disables the telemetry of OpenVINO, NNCF and ONNX Runtime. Call it before importing any of them directly."""
    os.environ["NNCF_CI"] = "1"
    for engine in ENGINES.values():
        engine.disable_telemetry()


def has_int8_headroom(path: Path) -> bool:
    """Returns whether int8 sums are safe from saturation in an ONNX or IR file from `convert`, or an IR from NNCF.

    The answer selects the engine and its options, so the file is searched before any library has parsed it.
    """
    content = path.read_bytes() if path.is_file() else b""
    return HEADROOM_METADATA_KEY.encode() in content or (path.suffix.lower() == ".xml" and b"<nncf>" in content)


def open_runtime(name: str, path: Path, threads: int = 1, allow_float: bool = False) -> "RuntimePool":
    """Loads a graph.

    Args:
        name: An engine, or `engine:device`, such as `openvino:npu`.
        path: The graph's file.
        threads: The number of CPU threads for one run.
        allow_float: Whether the engine may compute an int8 graph in fp32 where that is faster.

    Returns:
        A thread-safe runtime.

    Raises:
        InputError: If the engine or the device is unknown.
        DependencyError: If the engine is not installed.
        ModelError: If the engine cannot load the file.
    """
    from edgepose.runtimes.pool import RuntimePool
    from edgepose.runtimes.protocol import LoadOptions

    engine, device = find_engine(name), name.partition(":")[2] or None
    engine.disable_telemetry()

    versions: set[tuple[int, int]] = set()

    def load_instance(thread_count: int) -> "Runtime":
        try:
            status = Path(path).stat()
            versions.add((status.st_mtime_ns, status.st_size))
            if len(versions) > 1:  # every instance of a pool must hold the same graph
                raise ModelError(f"{path} has changed since it was first loaded")
            options = LoadOptions(thread_count, device, allow_float)
            return import_module(f"edgepose.runtimes.{engine.name}").load(Path(path), options)
        except EdgeposeError:
            raise
        except Exception as error:  # each engine has its own exception types
            raise ModelError(f"{engine.title} cannot load {path}: {summarize_error(error)}") from error

    return RuntimePool(load_instance, threads)
