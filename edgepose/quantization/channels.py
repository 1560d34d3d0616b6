"""Channel equalization and weight rounding on a framework-independent graph of Keras, ONNX or TFLite convolutions.

An int8 tensor has one scale for all channels, so a low-amplitude channel that the next layer amplifies is mostly
quantization noise. Scaling that channel up in its producer and down in its consumers leaves the float result unchanged.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field

import cv2
import numpy as np

# The fraction of an activation's clip value that a scaled channel may reach. The rest is margin for unseen input.
CEILING_FRACTION = 5 / 6
MAX_GAIN = 256.0
WEIGHT_LEVELS = 127
_STEP_FRACTIONS = np.geomspace(1, 1 / 4, 7, dtype=np.float32)


@dataclass(frozen=True)
class ChannelStats:
    """Per-channel statistics of a tensor on calibration input. Every array has shape (channels,)."""

    peak: np.ndarray  # maximum absolute value
    mean: np.ndarray
    variance: np.ndarray

    @classmethod
    def from_values(cls, values: np.ndarray, axis: int = -1) -> "ChannelStats":
        """Computes the statistics of `values`, whose channels lie along `axis`."""
        rows = np.moveaxis(values, axis, -1).reshape(-1, values.shape[axis])
        rows = np.ascontiguousarray(rows, np.float32)
        # numpy's reductions along a few long columns are ten times slower than these.
        mean = np.full(len(rows), 1 / len(rows), np.float32) @ rows
        deviations = rows - mean
        peak = cv2.reduce(np.abs(rows), 0, cv2.REDUCE_MAX).ravel()
        return cls(peak, mean, np.einsum("nc,nc->c", deviations, deviations) / len(rows))

    @classmethod
    def merge(cls, parts: list["ChannelStats"]) -> "ChannelStats":
        """Combines the statistics of equally sized batches."""
        peak, mean, variance = (np.array([vars(part)[key] for part in parts]) for key in ("peak", "mean", "variance"))
        return cls(peak.max(0), mean.mean(0), variance.mean(0) + mean.var(0))

    def scale_by(self, gain: np.ndarray) -> "ChannelStats":
        """Returns the statistics after each channel is multiplied by its `gain`."""
        return ChannelStats(self.peak * gain, self.mean * gain, self.variance * gain**2)


@dataclass
class Convolution:
    """The weights of a convolution or dense layer, and the keys of its input and output tensors."""

    source: Hashable
    target: Hashable
    kernel: np.ndarray  # (taps, inputs, outputs); (taps, 1, channels) if depthwise
    bias: np.ndarray
    depthwise: bool

    def compute_input_norms(self) -> np.ndarray:
        """Returns the L2 norm of the weights that read each input channel."""
        return np.sqrt(np.square(self.kernel).sum((0, 1 if self.depthwise else 2)))


@dataclass
class ChannelGraph:
    """Records which channels of a network must share a gain. Any hashable value may be a tensor's key."""

    convolutions: dict[str, Convolution] = field(default_factory=dict)
    channels: dict[Hashable, np.ndarray] = field(default_factory=dict)  # tensor -> channel ids
    ceilings: dict[Hashable, float] = field(default_factory=dict)  # tensor -> clip value of its activation
    _parents: list[int] = field(default_factory=lambda: [0])  # union-find forest; group 0 has a fixed gain of 1

    def add_tensor(self, tensor: Hashable, count: int) -> None:
        """Adds a tensor with `count` independently scalable channels."""
        self.channels[tensor] = np.arange(len(self._parents), len(self._parents) + count)
        self._parents += self.channels[tensor].tolist()

    def tie_channels(self, first: np.ndarray, second: np.ndarray) -> None:
        """Makes each channel id in `first` share a gain with the corresponding id in `second`."""
        for first_id, second_id in zip(first.tolist(), second.tolist(), strict=True):
            low, high = sorted((self._find_root(first_id), self._find_root(second_id)))
            self._parents[high] = low

    def pin_tensor(self, tensor: Hashable, count: int = 0) -> None:
        """Fixes the gains of a tensor at 1. An unknown tensor is added with `count` channels."""
        ids = self.channels.setdefault(tensor, np.zeros(count, int))
        self.tie_channels(ids, np.zeros_like(ids))

    def get_groups(self) -> np.ndarray:
        """Returns, for each channel id, the lowest id that shares its gain."""
        return np.array([self._find_root(channel) for channel in range(len(self._parents))])

    def _find_root(self, channel: int) -> int:
        while self._parents[channel] != channel:
            self._parents[channel] = channel = self._parents[self._parents[channel]]
        return channel


def equalize_channels(graph: ChannelGraph, stats: Mapping[Hashable, ChannelStats]) -> dict[Hashable, ChannelStats]:
    """Rescales the convolutions of a graph in place to minimize int8 noise.

    A gain g divides a channel's rounding noise by g, and multiplies the rounding noise of the weights that read it by
    g. The sum is minimal near sqrt(headroom * amplification). A channel of a residual stream has a different headroom
    in each of its tensors, and uses their geometric mean. No gain may push a channel to an activation's clip value.

    Args:
        graph: The channel graph, whose kernels and biases are replaced.
        stats: The statistics of each tensor before equalization.

    Returns:
        The statistics of each tensor after equalization.
    """
    groups = graph.get_groups()
    max_gains, log_sums, counts, amplification = np.full(len(groups), MAX_GAIN), *np.zeros((3, len(groups)))
    for tensor, tensor_stats in stats.items():
        limit = min(tensor_stats.peak.max(), CEILING_FRACTION * graph.ceilings.get(tensor, np.inf))
        members = groups[graph.channels[tensor]]
        tensor_headroom = ((limit + 1e-12) / (tensor_stats.peak + 1e-12)).clip(max=MAX_GAIN)
        np.add.at(log_sums, members, np.log(tensor_headroom))
        np.add.at(counts, members, 1)
        if np.isfinite(graph.ceilings.get(tensor, np.inf)):
            np.minimum.at(max_gains, members, tensor_headroom)
    headroom = np.minimum(max_gains, np.exp(log_sums / counts.clip(min=1)))
    for convolution in graph.convolutions.values():
        norms = convolution.compute_input_norms()
        np.maximum.at(amplification, groups[graph.channels[convolution.source]], norms / (np.median(norms) + 1e-12))
    group_gains = np.minimum(headroom, np.sqrt(headroom * amplification)).clip(min=1).astype(np.float32)
    group_gains[0] = 1
    gains = {tensor: group_gains[groups[ids]] for tensor, ids in graph.channels.items()}
    for convolution in graph.convolutions.values():
        input_gains, output_gains = gains[convolution.source], gains[convolution.target]
        kernel = convolution.kernel / (input_gains if convolution.depthwise else input_gains[:, None])
        convolution.kernel, convolution.bias = kernel * output_gains, convolution.bias * output_gains
    return {tensor: tensor_stats.scale_by(gains[tensor]) for tensor, tensor_stats in stats.items()}


def round_weights(convolutions: Iterable[Convolution], stats: Mapping[Hashable, ChannelStats]) -> None:
    """Rounds each kernel to its int8 grid in place, and corrects the bias for the mean rounding error.

    Every target quantizes kernels symmetrically per output channel, so its own rounding then changes nothing.

    Args:
        convolutions: The convolutions to modify.
        stats: The statistics of their input tensors.
    """
    for convolution in convolutions:
        kernel, input_stats = convolution.kernel, stats[convolution.source]
        steps = np.maximum(np.abs(kernel).max((0, 1)), 1e-12) / WEIGHT_LEVELS
        if not convolution.depthwise:
            steps = _find_best_steps(kernel, steps, input_stats)
        convolution.kernel = _quantize_kernel(kernel, steps)
        error = (kernel - convolution.kernel).sum(0)
        correction = error[0] * input_stats.mean if convolution.depthwise else input_stats.mean @ error
        convolution.bias = convolution.bias + correction


def _quantize_kernel(kernel: np.ndarray, steps: np.ndarray) -> np.ndarray:
    return np.rint(kernel / steps).clip(-WEIGHT_LEVELS, WEIGHT_LEVELS) * steps


def _find_best_steps(kernel: np.ndarray, max_steps: np.ndarray, stats: ChannelStats) -> np.ndarray:
    """Returns each output channel's step with the least error. Clipping a weight on a constant input costs little."""
    # At a padded border the input mean is absent, so the bias correction itself becomes an error.
    power = stats.variance + (0.1 * stats.mean**2 if len(kernel) > 1 else 0) + (stats.peak.max() / 1000) ** 2
    errors = [
        power @ np.square(kernel - _quantize_kernel(kernel, fraction * max_steps)).sum(0)
        for fraction in _STEP_FRACTIONS
    ]
    return max_steps * _STEP_FRACTIONS[np.argmin(errors, 0)]


def estimate_rounding_noise(graph: ChannelGraph, stats: Mapping[Hashable, ChannelStats]) -> dict[Hashable, float]:
    """Estimates how much int8 rounding degrades each tensor.

    Args:
        graph: The channel graph.
        stats: The statistics of each tensor.

    Returns:
        For each tensor, the RMS ratio of rounding error to signal, with channels weighted as its consumers read them.
    """
    consumer_weights = defaultdict(list)
    for convolution in graph.convolutions.values():
        consumer_weights[convolution.source].append(np.square(convolution.compute_input_norms()))
    noise = {}
    for tensor, tensor_stats in stats.items():
        variance = tensor_stats.variance
        # The rounding error of a channel cannot exceed its signal.
        error = np.minimum((tensor_stats.peak.max() / WEIGHT_LEVELS) ** 2 / 12, variance)
        ratios = [(weights @ error) / (weights @ variance + 1e-30) for weights in consumer_weights[tensor]]
        noise[tensor] = float(np.sqrt(max(ratios or [np.mean(error / (variance + tensor_stats.mean**2 + 1e-30))])))
    return noise
