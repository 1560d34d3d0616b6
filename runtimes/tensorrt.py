"""TensorRT 10 and 11. The file is ONNX with its precision in the graph; the engine is built here and cached."""

import hashlib
import logging
import re
import weakref
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from edgepose.errors import DependencyError, InputError, ModelError, OutputError, summarize_error
from edgepose.files import compute_sha256, get_user_directory, write_bytes
from edgepose.runtimes.cuda import Buffer, Stream
from edgepose.runtimes.protocol import LoadOptions, Tensors

log = logging.getLogger(__name__)
_DIGEST_BYTES = 32


@cache
def _get_logger(trt: Any) -> Any:
    """TensorRT reports errors only to a logger, and keeps the first one for the life of the process."""

    class Logger(trt.ILogger):
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.last_error = "no error was logged"

        def log(self, severity: Any, message: str) -> None:
            log.debug("TensorRT: %s", message)
            if severity in (trt.ILogger.Severity.ERROR, trt.ILogger.Severity.INTERNAL_ERROR):
                self.last_error = " ".join(message.split())

    return Logger()


def build_plan(trt: Any, path: Path, configure: Callable[[Any], None] | None = None) -> bytes:
    """Parses an ONNX file and builds its serialized engine.

    Args:
        trt: The `tensorrt` module, or TensorRT-RTX's, whose builder needs no GPU once `configure` has named one.
        path: The ONNX file.
        configure: Called with the builder's config before the build.

    Returns:
        The serialized engine.

    Raises:
        ModelError: If the graph cannot be parsed or built, or has a dynamic input.
    """
    logger = _get_logger(trt)
    builder = trt.Builder(logger)
    # Version 10 needs the flag to take precision from the graph. Version 11 always does, and ignores it.
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(path.read_bytes(), str(path)):
        reason = " ".join(str(parser.get_error(0)).split()) if parser.num_errors else logger.last_error
        raise ModelError(f"TensorRT cannot parse {path}: {reason}")
    for index in range(network.num_inputs):
        if -1 in tuple((tensor := network.get_input(index)).shape):
            raise ModelError(f"the input {tensor.name!r} of {path} has no fixed size; fix it with `edgepose convert`")
    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)  # on by default, and cuts fp32 to 10 bits
    if configure:
        configure(config)
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise ModelError(f"TensorRT cannot build an engine from {path}: {logger.last_error}")
    return bytes(plan)


def get_plan_path(path: Path, version: str, gpu: str) -> Path:
    """Returns the cache path of a graph's engine, which is specific to the TensorRT version and the GPU model."""
    setup = re.sub(r"[^\w.]+", "-", f"{version} {gpu}")
    return get_user_directory("cache") / "tensorrt" / setup / f"{compute_sha256(path)[:32]}.plan"


def _read_cached_plan(plan_path: Path) -> bytes | None:
    try:
        content = plan_path.read_bytes()
    except OSError:
        return None
    digest, plan = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
    return plan if hashlib.sha256(plan).digest() == digest else None


def _load_engine(trt: Any, runtime: Any, path: Path, gpu: str) -> Any:
    plan_path = get_plan_path(path, trt.__version__, gpu)
    if (plan := _read_cached_plan(plan_path)) and (engine := runtime.deserialize_cuda_engine(plan)) is not None:
        return engine
    log.warning("building a TensorRT engine for %s; this happens once and can take minutes", path)
    plan = build_plan(trt, path)
    if (engine := runtime.deserialize_cuda_engine(plan)) is None:
        raise ModelError(f"TensorRT cannot load the engine that it built from {path}: {_get_logger(trt).last_error}")
    try:
        write_bytes(plan_path, hashlib.sha256(plan).digest() + plan)
    except OutputError as error:  # a read-only board can still run
        log.warning("%s; the engine will be built again next time", error)
    return engine


def _release_resources(resources: list[Any], stream: Stream) -> None:
    """Destroys TensorRT's objects in reverse order of creation, and then the memory that they point to."""
    while resources:
        resources.pop()
    stream.close()


class TensorRT:
    """One engine, with its execution context, stream and buffers. See `Runtime`."""

    name = "tensorrt"
    device = "gpu"
    compute_precision: str | None = None

    def __init__(self, trt: Any, path: Path, ordinal: int) -> None:
        self._stream, self._logger = Stream(ordinal), _get_logger(trt)
        self._resources: list[Any] = []
        self._release = weakref.finalize(self, _release_resources, self._resources, self._stream)
        self._resources.append(trt.Runtime(self._logger))
        self._resources.append(engine := _load_engine(trt, self._resources[0], path, self._stream.gpu_name))
        self._resources.append(context := engine.create_execution_context())
        if context is None:
            raise ModelError(f"TensorRT cannot prepare {path} to run: {self._logger.last_error}")
        self._inputs: dict[str, Buffer] = {}
        self._outputs: dict[str, Buffer] = {}
        for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
            shape, dtype = tuple(engine.get_tensor_shape(name)), np.dtype(trt.nptype(engine.get_tensor_dtype(name)))
            if -1 in shape:
                raise ModelError(f"the output {name!r} of {path} has no fixed size, which TensorRT needs here")
            side = self._inputs if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT else self._outputs
            side[name] = self._stream.allocate_buffer(shape, dtype)
            if not context.set_tensor_address(name, side[name].device_address):
                raise ModelError(f"TensorRT cannot bind {name!r} of {path}: {self._logger.last_error}")
        self.inputs = {name: buffer.host.shape for name, buffer in self._inputs.items()}
        self.outputs = {name: buffer.host.shape for name, buffer in self._outputs.items()}

    def run(self, inputs: Tensors) -> dict[str, np.ndarray]:
        self._stream.activate()
        for name, buffer in self._inputs.items():
            buffer.host[...] = inputs[name]
            self._stream.upload(buffer)
        if not self._resources[-1].execute_async_v3(self._stream.handle):
            raise ModelError(f"TensorRT failed to run the engine: {self._logger.last_error}")
        for buffer in self._outputs.values():
            self._stream.download(buffer)
        self._stream.synchronize()
        return {name: buffer.host.astype(np.float32) for name, buffer in self._outputs.items()}

    def close(self) -> None:
        self._inputs, self._outputs = {}, {}
        self._release()


def load(path: Path, options: LoadOptions) -> TensorRT:
    """Loads an ONNX file, and builds its engine unless it is cached. See `open_runtime`."""
    device = options.device
    if device not in (None, "gpu") and not str(device).isdecimal():
        raise InputError(f"TensorRT takes a GPU's number, as in tensorrt:0, not {device!r}")
    try:
        trt = import_module("tensorrt")
    except ImportError as error:
        raise DependencyError(
            f"cannot import tensorrt ({summarize_error(error)}): on a Jetson it comes with JetPack, so make the "
            "environment with --system-site-packages; elsewhere run `pip install tensorrt`"
        ) from error
    if int(trt.__version__.partition(".")[0]) < 10:
        raise DependencyError(f"TensorRT {trt.__version__} is too old: edgepose needs 10 (JetPack 6.1) or later")
    return TensorRT(trt, path, int(device) if device and device.isdecimal() else 0)
