"""The interface of a model to convert, independent of its file format."""

import shutil
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from edgepose.errors import ModelError, summarize_error
from edgepose.model_store.manifest import Precision
from edgepose.quantization import channels
from edgepose.quantization.channels import ChannelGraph, ChannelStats
from edgepose.runtimes.protocol import Tensors

MAX_MODEL_BYTES = 2**30
FLOAT16_MAX = 65504.0
LIKELY_LAYER_COUNT = 3
MAX_STATS_SAMPLE_COUNT = 128
Size = tuple[int, int]  # width and height


class GraphStats(NamedTuple):
    """The channel structure of a graph, and the statistics of its tensors on sample input."""

    channel_graph: ChannelGraph
    tensor_stats: dict[Hashable, ChannelStats]
    layer_names: Mapping[Hashable, str]  # tensor -> the name of its layer in the user's model


class ModelSource:
    """A loaded model. `run` executes it as given; `to_onnx` and `to_tflite` include any int8 preparation.

    Args:
        path: The model file.
    """

    input_shape: tuple[int, ...]
    input_range: tuple[float, float] | None = None  # the real values that a quantized input can hold
    is_quantization_aware = False

    def __init__(self, path: Path) -> None:
        self.path = path

    def run(self, tensor: np.ndarray) -> Tensors:
        """Returns the original model's outputs for a batch of one."""
        raise NotImplementedError

    def to_onnx(self) -> Any:
        """Returns a normalized float `onnx.ModelProto`, which the caller may modify."""
        raise NotImplementedError

    def to_tflite(self) -> bytes:
        """Returns a float TFLite flatbuffer."""
        raise NotImplementedError

    def find_onnx2tf_reason(self) -> str | None:
        """Returns the operator for which `to_tflite` needs onnx2tf, or None if it does not."""
        return None

    def read_license(self) -> str:
        """Returns the license that the file's metadata states, or ""."""
        return ""

    def copy_files(self, path: Path) -> list[Path]:
        """Writes the model in its own format and precision to `path`, and returns that and any companion files."""
        return [shutil.copyfile(self.path, path)]

    def collect_stats(self, samples: np.ndarray) -> GraphStats:
        """Measures the graph that is to be exported on a batch of inputs."""
        return GraphStats(ChannelGraph(), {}, {})

    def set_weights(self, channel_graph: ChannelGraph) -> None:
        """Replaces the exported weights with those of `channel_graph`."""

    def prepare_for_int8(self, samples: np.ndarray) -> None:
        """Equalizes the channels and rounds the weights, unless the model was trained quantization-aware."""
        if self.is_quantization_aware:
            return
        channel_graph, tensor_stats, _ = self.collect_stats(samples[:: -(-len(samples) // MAX_STATS_SAMPLE_COUNT)])
        equalized_stats = channels.equalize_channels(channel_graph, tensor_stats)
        channels.round_weights(channel_graph.convolutions.values(), equalized_stats)
        self.set_weights(channel_graph)

    def find_likely_layers(self, samples: np.ndarray, precision: Precision) -> list[str]:
        """Returns the layers that `precision` most probably damages, worst first, each with its measurement."""
        channel_graph, tensor_stats, layer_names = self.collect_stats(samples[:32])
        if precision == "int8":
            noise = channels.estimate_rounding_noise(channel_graph, tensor_stats)
            noisiest = sorted(noise, key=noise.__getitem__, reverse=True)[:LIKELY_LAYER_COUNT]
            return [f"{layer_names[key]} (rounding error {noise[key]:.0%} of its signal)" for key in noisiest]
        peaks = {layer_names[key]: stats.peak.max() for key, stats in tensor_stats.items()}
        peaks |= {f"{name}'s weights": np.abs(layer.kernel).max() for name, layer in channel_graph.convolutions.items()}
        # An overflow corrupts every later layer, so the first one is the cause.
        overflows = [name for name, peak in peaks.items() if not peak <= FLOAT16_MAX]
        largest = overflows or sorted(peaks, key=peaks.__getitem__, reverse=True)
        return [f"{name} (reaches {peaks[name]:.3g})" for name in largest[:LIKELY_LAYER_COUNT]]


def measure_channel_stats(observations: Iterable[Mapping[Any, np.ndarray]], axis: int) -> dict[Any, ChannelStats]:
    """Returns the statistics of each tensor with a channel `axis`, given its values for each sample."""
    sample_stats = defaultdict(list)
    for tensors in observations:
        for key, values in tensors.items():
            if values.ndim > 1:
                sample_stats[key].append(ChannelStats.from_values(values, axis))
    return {key: ChannelStats.merge(parts) for key, parts in sample_stats.items()}


def validate_model_file(path: Path) -> None:
    """Checks that `path` is readable, not empty and at most `MAX_MODEL_BYTES` long.

    Raises:
        ModelError: If it is not.
    """
    try:
        size_bytes = path.stat().st_size
        path.open("rb").close()
    except OSError as error:
        raise ModelError(f"cannot read {path}: {summarize_error(error)}") from error
    if not size_bytes:
        raise ModelError(f"cannot read {path}: the file is empty")
    if size_bytes > MAX_MODEL_BYTES:
        raise ModelError(f"cannot read {path}: it is larger than the limit of {MAX_MODEL_BYTES // 2**20} MB")


def resolve_input_shape(path: Path, shape: tuple[int | None, ...], size: Size | None) -> tuple[int, ...]:
    """Resolves the dynamic axes of an image input.

    Args:
        path: The file that errors name.
        shape: The declared shape, with None for a dynamic axis.
        size: The width and height that the user gave, if any.

    Returns:
        The shape for a batch of one.

    Raises:
        ModelError: If the input is not one color image, or its size is unknown or contradicts `size`.
    """
    if len(shape) != 4 or 3 not in (shape[1], shape[3]):
        raise ModelError(f"{path} takes {shape}, not a color image as (1, height, width, 3) or (1, 3, height, width)")
    if shape[0] not in (None, 1):
        raise ModelError(f"{path} has a fixed batch of {shape[0]}; export it with a batch of 1, or a dynamic one")
    is_channels_last = shape[3] == 3
    height, width = shape[1:3] if is_channels_last else shape[2:]
    if size is not None:
        if (width or size[0], height or size[1]) != size:
            raise ModelError(f"{path} has a fixed input of {width}x{height}, not {size[0]}x{size[1]}")
        width, height = size
    if not (width and height):
        raise ModelError(f"{path} has a dynamic input shape, {shape}: give its size with --size WIDTHxHEIGHT")
    return (1, height, width, 3) if is_channels_last else (1, 3, height, width)
