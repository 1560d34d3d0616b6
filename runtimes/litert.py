"""LiteRT, or tflite-runtime where LiteRT has no wheel. Both run on the CPU through XNNPACK."""

import ctypes
import platform
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from edgepose.errors import DependencyError, InputError
from edgepose.hardware import lacks_vnni
from edgepose.runtimes.protocol import LoadOptions, Tensors
from edgepose.runtimes.tensors import INT8_PIXELS, UNQUANTIZED, read_tensor, write_tensor

TensorDetails = dict[str, dict[str, Any]]
_BANNER_PENDING = threading.Lock()


def import_interpreter_module() -> Any:
    """Returns the `interpreter` module of LiteRT or tflite-runtime.

    Raises:
        DependencyError: If neither is installed.
    """
    for library in ("ai_edge_litert", "tflite_runtime"):
        if find_spec(library):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", FutureWarning)  # LiteRT announces the end of Python 3.10 support
                return import_module(f"{library}.interpreter")
    raise DependencyError("LiteRT is not installed: run `pip install ai-edge-litert`")


def read_tensor_details(path: Path) -> tuple[TensorDetails, TensorDetails]:
    """Returns the details of a TFLite file's inputs and outputs, by name, without compiling the graph."""
    module = import_interpreter_module()
    resolver = module.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    return _get_tensor_details(
        module.Interpreter(model_content=path.read_bytes(), experimental_op_resolver_type=resolver)
    )


def _get_tensor_details(interpreter: Any) -> tuple[TensorDetails, TensorDetails]:
    """The converter may reorder and rename tensors, so a signature's names take precedence."""
    if signatures := interpreter.get_signature_list():
        runner = interpreter.get_signature_runner(next(iter(signatures)))
        return runner.get_input_details(), runner.get_output_details()
    inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()
    return {tensor["name"]: tensor for tensor in inputs}, {tensor["name"]: tensor for tensor in outputs}


@contextmanager
def _discard_delegate_banner() -> Iterator[None]:
    """Discards the line that XNNPACK prints once per process, for which Python has no log level.

    glibc lets a program assign its `stderr` stream. File descriptor 2 and `sys.stderr` are not affected.
    """
    if sys.platform != "linux" or not _BANNER_PENDING.acquire(blocking=False) or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.fmemopen.restype = ctypes.c_void_p
    stream = ctypes.c_void_p.in_dll(libc, "stderr")
    original = stream.value
    # Never closed, because another thread may still hold the pointer.
    stream.value = libc.fmemopen(None, ctypes.c_size_t(1024), b"w") or original
    try:
        yield
    finally:
        stream.value = original


class LiteRT:
    """One interpreter. See `Runtime`."""

    name = "litert"
    device = "cpu"

    def __init__(self, path: Path, options: LoadOptions) -> None:
        content, module = path.read_bytes(), import_interpreter_module()
        self._interpreter = module.Interpreter(model_content=content, num_threads=options.threads)  # validates it
        float_content = bypassed_content = None
        if find_spec("flatbuffers"):  # a dependency of LiteRT, but not of tflite-runtime
            from edgepose.runtimes.tflite_patches import bypass_input_rescaling, dequantize_graph

            # Without VNNI, XNNPACK widens int8 to 16 bits, which is slower than its fp32 kernels.
            float_content = dequantize_graph(content) if options.allow_float and lacks_vnni() else None
            bypassed_content = None if float_content else bypass_input_rescaling(content)
        if patched := float_content or bypassed_content:
            self._interpreter = module.Interpreter(model_content=patched, num_threads=options.threads)
        self.compute_precision = "fp32" if float_content else None
        with _discard_delegate_banner():
            inputs, outputs = _get_tensor_details(self._interpreter)
            self._interpreter.allocate_tensors()
        for tensor in (*inputs.values(), *outputs.values()) if float_content else ():
            tensor["quantization"] = UNQUANTIZED
        for tensor in inputs.values() if bypassed_content else ():
            tensor["quantization"] = INT8_PIXELS
        self.inputs = {name: tuple(tensor["shape"].tolist()) for name, tensor in inputs.items()}
        self.outputs = {name: tuple(tensor["shape"].tolist()) for name, tensor in outputs.items()}
        self._inputs, self._outputs = (
            [(name, self._interpreter.tensor(tensor["index"]), tensor["quantization"]) for name, tensor in side.items()]
            for side in (inputs, outputs)
        )

    def run(self, inputs: Tensors) -> dict[str, np.ndarray]:
        for name, get_buffer, quantization in self._inputs:
            write_tensor(inputs[name], get_buffer(), quantization)
        self._interpreter.invoke()
        return {name: read_tensor(get_buffer(), quantization) for name, get_buffer, quantization in self._outputs}

    def close(self) -> None:
        self._inputs, self._outputs, self._interpreter = [], [], None


def load(path: Path, options: LoadOptions) -> LiteRT:
    """Loads a TFLite file. See `open_runtime`."""
    if options.device not in (None, "cpu"):
        raise InputError(f"LiteRT's device must be cpu, got {options.device!r}")
    return LiteRT(path, options)
