"""ncnn, on the CPU. It reads its own `.param` and `.bin` files, and TFLite files by translating them at load."""

import re
from pathlib import Path

import numpy as np

from edgepose.errors import InputError, ModelError, import_optional
from edgepose.runtimes.ncnn.writer import PARAM_MAGIC, WEIGHT_TAGS
from edgepose.runtimes.protocol import LoadOptions, Tensors


class Ncnn:
    """One network. See `Runtime`. ncnn's tensors have no batch axis, so it is removed and added here."""

    name = "ncnn"
    device = "cpu"

    def __init__(self, path: Path, options: LoadOptions) -> None:
        self._ncnn = import_optional("ncnn", "ncnn")
        if path.suffix.lower() == ".tflite":
            from edgepose.runtimes.ncnn.translation import translate_tflite

            param, weights, stored = translate_tflite(path.read_bytes())
        else:
            param, weights = path.read_text(encoding="utf-8"), path.with_suffix(".bin").read_bytes()
            stored = next((name for name, tag in WEIGHT_TAGS.items() if weights.startswith(tag)), "fp32")
        if not param.startswith(PARAM_MAGIC):
            raise ValueError(f"the file does not start with {PARAM_MAGIC}")
        # By default, ncnn computes in fp16 wherever the CPU can, whatever the file says.
        is_fp16 = stored != "fp32" and self._ncnn.cpu_support_arm_asimdhp()
        float_precision = "fp16" if is_fp16 else "fp32"
        self.compute_precision = None if stored in ("int8", float_precision) else float_precision
        self._net = self._ncnn.Net()
        settings = self._net.opt
        settings.num_threads, settings.use_vulkan_compute, settings.use_bf16_storage = options.threads, False, False
        settings.use_fp16_packed = settings.use_fp16_storage = settings.use_fp16_arithmetic = bool(is_fp16)
        settings.openmp_blocktime = 0  # the detector and the pose network alternate, so idle threads must not spin
        if self._net.load_param_mem(param):
            raise ValueError("the .param file is invalid")
        if path.suffix.lower() == ".tflite":
            self._net.load_model_mem(weights)
        elif self._net.load_model(str(path.with_suffix(".bin"))):  # unlike load_model_mem, it detects a short file
            raise ValueError("the .bin file is invalid")
        self.inputs = {
            name: (1, *(int(size) for _, size in sorted(re.findall(r"(\d)=(\d+)", sizes), reverse=True)))
            for name, sizes in re.findall(r"(?m)^Input +\S+ +0 +1 +(\S+)(.*)", param)
        }
        self._output_names = list(self._net.output_names())
        zeros = {name: np.zeros(shape, np.float32) for name, shape in self.inputs.items()}
        self.outputs = {name: values.shape for name, values in self.run(zeros).items()}

    def run(self, inputs: Tensors) -> dict[str, np.ndarray]:
        extractor, outputs = self._net.create_extractor(), {}
        for name in self.inputs:
            values = np.ascontiguousarray(inputs[name][0], np.float32)
            extractor.input(name, self._ncnn.Mat(values).clone())
        for name in self._output_names:
            status, matrix = extractor.extract(name)
            if status:
                raise ModelError(f"ncnn failed to compute the output {name!r}: status {status}")
            outputs[name] = np.array(matrix, np.float32)[None]
        return outputs

    def close(self) -> None:
        self._net = None


def load(path: Path, options: LoadOptions) -> Ncnn:
    """Loads a `.param` or TFLite file. See `open_runtime`."""
    if options.device not in (None, "cpu"):
        raise InputError(f"ncnn's device must be cpu, got {options.device!r}")
    return Ncnn(path, options)
