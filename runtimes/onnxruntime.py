"""ONNX Runtime, on the CPU."""

from pathlib import Path

import numpy as np

from edgepose.errors import InputError, ModelError, import_optional
from edgepose.hardware import can_int8_saturate
from edgepose.runtimes.engines import has_int8_headroom
from edgepose.runtimes.protocol import LoadOptions, Tensors
from edgepose.runtimes.tensors import resolve_input_shape

_INPUT_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(uint8)": np.uint8}
_INPUT_TYPES |= {"tensor(int32)": np.int32, "tensor(double)": np.float64}
_LOG_FATAL_ONLY = 4  # other errors are also raised as exceptions


class OnnxRuntime:
    """One inference session. See `Runtime`."""

    name = "onnxruntime"
    device = "cpu"
    compute_precision: str | None = None

    def __init__(self, path: Path, threads: int) -> None:
        onnxruntime = import_optional("onnxruntime", "onnxruntime")
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
        options.log_severity_level = _LOG_FATAL_ONLY
        # The detector and the pose network alternate, so the idle session's threads must not spin.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if can_int8_saturate() and not has_int8_headroom(path):
            options.add_session_config_entry("session.x64quantprecision", "1")  # slower kernels that cannot saturate
        self._session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
        self._buffers = {}
        for tensor in self._session.get_inputs():
            if tensor.type not in _INPUT_TYPES:
                raise ModelError(f"the input {tensor.name!r} of {path} is a {tensor.type}, which cannot hold an image")
            shape = resolve_input_shape(path, tensor.name, tensor.shape)
            self._buffers[tensor.name] = np.zeros(shape, _INPUT_TYPES[tensor.type])
        self._output_names = [tensor.name for tensor in self._session.get_outputs()]
        self.inputs = {name: buffer.shape for name, buffer in self._buffers.items()}
        # A graph need not declare the shapes of its outputs.
        self.outputs = {name: values.shape for name, values in self.run(self._buffers).items()}

    def run(self, inputs: Tensors) -> dict[str, np.ndarray]:
        for name, buffer in self._buffers.items():
            buffer[...] = inputs[name]
        outputs = zip(self._output_names, self._session.run(self._output_names, self._buffers), strict=True)
        return {name: values.astype(np.float32, copy=False) for name, values in outputs}

    def close(self) -> None:
        self._session = None


def load(path: Path, options: LoadOptions) -> OnnxRuntime:
    """Loads an ONNX file. See `open_runtime`."""
    if options.device not in (None, "cpu"):
        raise InputError(f"ONNX Runtime's device must be cpu, got {options.device!r}")
    return OnnxRuntime(path, options.threads)
