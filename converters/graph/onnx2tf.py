"""ONNX to TFLite translation through onnx2tf, for the operators that `onnx_to_tflite` does not cover.

onnx2tf pins exact library versions that conflict with edgepose's and have no Python 3.14 builds. It is therefore
installed without its dependencies into a cache directory, and run in a subprocess on this environment's libraries.
"""

import itertools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from edgepose.errors import ConversionError, DependencyError
from edgepose.files import get_user_directory, lock_directory, wrap_write_errors
from edgepose.runtimes import litert
from edgepose.runtimes.engines import open_runtime

# Only its float32 result is used: its int8 and fp16 results are unreliable.
RELEASE = "2.6.9"
DISK_MB = 20
_PACKAGES = (f"onnx2tf=={RELEASE}", "sng4onnx==2.0.1", "sne4onnx==2.0.1", "tqdm")
_INSTALLED_MARKER = "ready"


class ConsentError(DependencyError):
    """The conversion needs onnx2tf, and the user has not allowed its download.

    Attributes:
        requirement: What is needed and why, without the remedy.
    """

    def __init__(self, source_path: Path, reason: str) -> None:
        location = get_install_directory()
        self.requirement = f"{source_path} needs onnx2tf, a download of {DISK_MB} MB into {location} ({reason})"
        super().__init__(f"{self.requirement}; add --yes to allow that")


def get_install_directory() -> Path:
    """Returns the cache directory that holds onnx2tf."""
    return get_user_directory("cache") / f"onnx2tf-{RELEASE}"


def is_installed() -> bool:
    """Returns whether `install_packages` has completed."""
    return (get_install_directory() / _INSTALLED_MARKER).is_file()


def install_packages() -> None:
    """Downloads onnx2tf from the configured package index. Call it only with the user's consent.

    Raises:
        DependencyError: If the installation fails.
    """
    directory = get_install_directory()
    with wrap_write_errors(directory):
        directory.parent.mkdir(parents=True, exist_ok=True)
    with lock_directory(directory.parent):
        if is_installed():
            return
        shutil.rmtree(directory, ignore_errors=True)
        uv = shutil.which("uv")
        installer = (
            [uv, "pip", "install", "--python", sys.executable] if uv else [sys.executable, "-m", "pip", "install"]
        )
        result = _run_command([*installer, "--no-deps", "--target", directory, *_PACKAGES], directory.parent)
        if result.returncode:
            shutil.rmtree(directory, ignore_errors=True)
            reason = _extract_error_line(result.stdout)
            raise DependencyError(f"cannot install onnx2tf {RELEASE} in {directory}: {reason}")
        (directory / _INSTALLED_MARKER).touch()


def translate_model(model: Any, source_path: Path) -> bytes:
    """Translates an ONNX model to float TFLite.

    Args:
        model: The normalized `onnx.ModelProto`.
        source_path: The file that errors name.

    Returns:
        A TFLite flatbuffer with the ONNX model's input and output names and layouts.

    Raises:
        ConversionError: If onnx2tf fails.
    """
    with TemporaryDirectory() as name:
        onnx_path, tflite_path = Path(name, "model.onnx"), Path(name, "model_float32.tflite")
        onnx_path.write_bytes(model.SerializeToString())
        command = [sys.executable, "-m", "onnx2tf", "-i", onnx_path.name, "-o", ".", "--not_use_onnxsim"]
        result = _run_command(command, Path(name))
        if not tflite_path.is_file():
            raise ConversionError(
                f"onnx2tf cannot translate {source_path}: {_extract_error_line(result.stdout)}; "
                "replace that operator, or choose another target"
            )
        return restore_onnx_interface(tflite_path, onnx_path, source_path)


def restore_onnx_interface(tflite_path: Path, onnx_path: Path, source_path: Path) -> bytes:
    """Undoes onnx2tf's renaming, reordering and transposing of inputs and outputs, found by running both graphs.

    Args:
        tflite_path: The translated graph.
        onnx_path: The graph that it was translated from.
        source_path: The file that errors name.

    Returns:
        The TFLite flatbuffer with the ONNX graph's interface.

    Raises:
        ConversionError: If an ONNX output has no counterpart.
    """
    from edgepose.converters.graph.flatbuffer import Flatbuffer

    original, translated = open_runtime("onnxruntime", onnx_path), open_runtime("litert", tflite_path)
    [(name, shape)], [(translated_name, translated_shape)] = original.inputs.items(), translated.inputs.items()
    input_axes = (0, 1, 2, 3) if shape == translated_shape else (0, 2, 3, 1)
    image = np.random.default_rng(0).random(shape, np.float32) * 2
    expected, actual = original.run({name: image}), translated.run({translated_name: image.transpose(input_axes)})
    graph, output_details = Flatbuffer(tflite_path.read_bytes()), litert.read_tensor_details(tflite_path)[1]
    outputs = {}
    for output_name, values in expected.items():
        matches = [
            (float(np.abs(candidate.transpose(axes) - values).mean()), key, axes)
            for key, candidate in actual.items()
            for axes in itertools.permutations(range(candidate.ndim))
            if candidate.transpose(axes).shape == values.shape
        ]
        if not matches:
            raise ConversionError(f"onnx2tf dropped the output {output_name} of {source_path}; choose another target")
        _, key, axes = min(matches)
        outputs[output_name] = graph.transpose_output(output_details[key]["index"], axes)
    graph.set_signature({name: graph.transpose_input(graph.graph.inputs[0], input_axes)}, outputs)
    return bytes(graph)


def _run_command(command: list[Any], working_directory: Path) -> subprocess.CompletedProcess[str]:
    search_path = os.pathsep.join(filter(None, [str(get_install_directory()), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"NO_COLOR": "1", "PYTHONPATH": search_path, "ORT_DISABLE_TELEMETRY": "1"}
    streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(command, cwd=working_directory, env=environment, text=True, errors="replace", **streams)


def _extract_error_line(log: str) -> str:
    """Returns the log line that best names the cause, without color codes or URLs, which may hold a password."""
    lines = [re.sub(r"\x1b\[[\d;]*m|\w+://\S+", "", line).strip() for line in log.splitlines() if line.strip()]
    for pattern in (r"not yet implemented|[uU]nsupported|onnx_op_name", r"(?i)error"):
        if matches := [line for line in lines if re.search(pattern, line)]:
            return matches[-1][:300]
    return lines[-1][:300] if lines else "it exited without a message"
