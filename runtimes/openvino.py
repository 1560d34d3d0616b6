"""OpenVINO, on a CPU or on an Intel GPU or NPU. It reads its own IR, ONNX and TFLite."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from edgepose.errors import InputError, ModelError, import_optional
from edgepose.files import get_user_directory
from edgepose.hardware import can_int8_saturate
from edgepose.runtimes import litert
from edgepose.runtimes.engines import has_int8_headroom
from edgepose.runtimes.protocol import LoadOptions, Tensors
from edgepose.runtimes.tensors import UNQUANTIZED, Quantization, read_tensor, resolve_input_shape, write_tensor

_PRECISION_NAMES = {"f32": "fp32", "f16": "fp16"}
Ports = dict[str, tuple[int, Quantization]]  # tensor name -> port index and quantization


def get_compile_options(device: str, stored_precision: str, threads: int) -> dict[str, Any]:
    """Returns the options of `compile_model`.

    They fix the precision, because by default OpenVINO computes in bf16 or fp16 wherever the hardware can.

    Args:
        device: OpenVINO's name of the device, such as "CPU" or "GPU.1".
        stored_precision: The file's precision.
        threads: The number of CPU threads.
    """
    if device == "CPU":
        return {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False}
    if device.startswith("GPU"):
        return {"INFERENCE_PRECISION_HINT": "f32" if stored_precision == "fp32" else "f16"}
    return {}  # an NPU has no fp32


def _get_cache_options() -> dict[str, str]:
    """Enables the cache of compiled graphs, if it is writable. Compiling takes several times as long as importing."""
    directory = get_user_directory("cache") / "openvino"
    with suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
    return {"CACHE_DIR": str(directory)} if os.access(directory, os.W_OK) else {}


def detect_stored_precision(model: Any) -> str:
    operators = model.get_ops()
    if any(operator.get_type_name() == "FakeQuantize" for operator in operators):
        return "int8"
    constants = [operator for operator in operators if operator.get_type_name() == "Constant"]
    return "fp16" if any(constant.get_element_type().get_type_name() == "f16" for constant in constants) else "fp32"


def _get_port_name(port: Any) -> str:
    """A tensor can have several names. This prefers the exporter's own, and then the shortest."""
    declared = port.get_node().get_friendly_name().removesuffix("/sink_port_0")
    names = port.get_names()
    return declared if declared in names or not names else min(names, key=lambda name: (len(name), name))


def _list_ports(model: Any, path: Path) -> tuple[Ports, Ports]:
    """Returns the inputs and the outputs. OpenVINO drops a TFLite file's signature and scales, so LiteRT reads them."""
    sides = model.inputs, model.outputs
    if path.suffix.lower() != ".tflite":
        inputs, outputs = (
            {_get_port_name(port): (index, UNQUANTIZED) for index, port in enumerate(side)} for side in sides
        )
        return inputs, outputs

    def match_ports(side: list[Any], details: litert.TensorDetails) -> Ports:
        indices = {name: index for index, port in enumerate(side) for name in port.get_names()}
        return {name: (indices[tensor["name"]], tensor["quantization"]) for name, tensor in details.items()}

    inputs, outputs = map(match_ports, sides, litert.read_tensor_details(path))
    return inputs, outputs


def _get_input_shape(path: Path, name: str, port: Any) -> tuple[int, ...]:
    return resolve_input_shape(path, name, [size.is_static and size.get_length() for size in port.get_partial_shape()])


class OpenVino:
    """One compiled model and its inference request. See `Runtime`."""

    name = "openvino"

    def __init__(self, path: Path, threads: int, device: str) -> None:
        core = import_optional("openvino", "openvino").Core()
        if device != "CPU" and not any(device in (name, name.partition(".")[0]) for name in core.available_devices):
            raise InputError(
                f"OpenVINO finds no {device} here, only {', '.join(core.available_devices)}; "
                "install its driver, or use `--runtime openvino`"
            )
        model = core.read_model(str(path))
        inputs, self._outputs = _list_ports(model, path)
        self.inputs = {name: _get_input_shape(path, name, model.input(index)) for name, (index, _) in inputs.items()}
        if model.is_dynamic():
            model.reshape({inputs[name][0]: list(shape) for name, shape in self.inputs.items()})
        stored = detect_stored_precision(model)
        options = {"PERFORMANCE_HINT": "LATENCY"} | get_compile_options(device, stored, threads) | _get_cache_options()
        if (device, stored) == ("CPU", "int8") and can_int8_saturate() and not has_int8_headroom(path):
            options["LP_TRANSFORMS_MODE"] = "NO"  # float kernels: saturated sums would cost 5 AP
        compiled = core.compile_model(model, device, options)
        used = "f16" if device.startswith("NPU") else compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        used = _PRECISION_NAMES.get(used, used)
        self.device = device.lower()
        self.compute_precision = None if stored in ("int8", used) else used
        self._request = compiled.create_infer_request()
        self._inputs = {
            name: (self._request.get_input_tensor(index).data, quantization)
            for name, (index, quantization) in inputs.items()
        }
        zeros = {name: np.zeros(shape, np.float32) for name, shape in self.inputs.items()}
        self.outputs = {name: values.shape for name, values in self.run(zeros).items()}

    def run(self, inputs: Tensors) -> dict[str, np.ndarray]:
        for name, (buffer, quantization) in self._inputs.items():
            write_tensor(inputs[name], buffer, quantization)
        self._request.infer(share_outputs=True)
        return {
            name: read_tensor(self._request.get_output_tensor(index).data, quantization)
            for name, (index, quantization) in self._outputs.items()
        }

    def close(self) -> None:
        self._inputs, self._request = {}, None


def load(path: Path, options: LoadOptions) -> OpenVino:
    """Loads an IR, ONNX or TFLite file. See `open_runtime`."""
    try:
        return OpenVino(path, options.threads, (options.device or "cpu").upper())
    except RuntimeError as error:
        # Its messages start with a trace of source locations.
        reason = " ".join(re.sub(r"(Exception from|Check .* failed at) \S+", "", str(error)).split())
        raise ModelError(f"OpenVINO cannot load {path}: {reason[:400]}") from error
