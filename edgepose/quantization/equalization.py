"""Channel equalization of a Keras model whose batch norms are folded."""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import keras
import numpy as np
from keras import layers

from edgepose.quantization import channels
from edgepose.quantization.channels import ChannelGraph, ChannelStats, Convolution
from edgepose.quantization.folding import GraphNode, list_nodes

BATCH_SIZE = 16


def equalize_model(model: keras.Model, samples: np.ndarray) -> None:
    """Equalizes the channels of a model in place.

    Args:
        model: A model from `fold_batch_norm`.
        samples: A batch of model inputs. About 100 are sufficient.
    """
    graph = build_channel_graph(model)
    channels.equalize_channels(graph, collect_stats(model, samples))
    set_weights(model, graph)


def get_tensor_names(model: keras.Model) -> dict[Hashable, str]:
    """Names the tensors of a model for diagnostics.

    Args:
        model: A functional model.

    Returns:
        For each tensor key, the name of its producer, or of the layer before it if the producer is an activation.
    """
    names: dict[Hashable, str] = {id(tensor): tensor.name for tensor in model.inputs}
    for node in list_nodes(model):
        name = names[id(node.inputs[0])] if _is_activation(node.operation) else node.operation.name
        names.update({id(tensor): name for tensor in node.outputs})
    return names


def collect_stats(model: keras.Model, samples: np.ndarray) -> dict[Hashable, ChannelStats]:
    """Measures every tensor that an int8 graph stores, which excludes the inputs of fused ReLUs.

    Args:
        model: A functional model.
        samples: A batch of model inputs.

    Returns:
        The per-channel statistics for each tensor key.
    """
    stored = [
        tensor for node in list_nodes(model) if _get_relu_ceiling(node.operation) is None for tensor in node.inputs
    ]
    tensors = {
        id(tensor): tensor for tensor in (*stored, *model.outputs) if "float" in tensor.dtype and len(tensor.shape) > 1
    }
    probe = keras.Model(model.inputs[0], list(tensors.values()))
    size = model.inputs[0].shape[0] or min(BATCH_SIZE, len(samples))
    parts = defaultdict(list)
    for start in range(0, len(samples) - size + 1, size):
        results = keras.tree.flatten(probe(samples[start : start + size].astype(np.float32), training=False))
        for key, values in zip(tensors, results, strict=True):
            parts[key].append(ChannelStats.from_values(np.asarray(values, np.float32)))
    return {key: ChannelStats.merge(stats) for key, stats in parts.items()}


def build_channel_graph(model: keras.Model) -> ChannelGraph:
    """Traces which channels of a model can be scaled, and which must share a gain.

    Args:
        model: A model from `fold_batch_norm`.

    Returns:
        The channel graph, keyed by the `id` of each symbolic tensor.
    """
    graph = ChannelGraph()
    for tensor in model.inputs:
        graph.pin_tensor(id(tensor), _get_channel_count(tensor))
    for node in list_nodes(model):
        if not (
            _trace_convolution(graph, node)
            or _trace_relu(graph, node)
            or _trace_add(graph, node)
            or _trace_passthrough(graph, node)
        ):
            for tensor in (*node.inputs, *node.outputs):
                graph.pin_tensor(id(tensor), _get_channel_count(tensor))
    for tensor in model.outputs:
        graph.pin_tensor(id(tensor))
    return graph


def set_weights(model: keras.Model, graph: ChannelGraph) -> None:
    """Copies the kernels and biases of a channel graph into the model that it was built from.

    Args:
        model: The model to modify.
        graph: The result of `build_channel_graph(model)`.
    """
    for layer in model.layers:
        if convolution := graph.convolutions.get(layer.name):
            layer.set_weights([convolution.kernel.reshape(layer.kernel.shape), convolution.bias])


def _get_channel_count(tensor: Any) -> int:
    return (tensor.shape[-1] or 0) if tensor.shape else 0


def _is_activation(operation: Any) -> bool:
    return isinstance(operation, layers.Activation | layers.PReLU | layers.LeakyReLU | layers.ReLU)


def _get_function_ceiling(function: Any) -> float | None:
    return {keras.activations.relu: np.inf, keras.activations.relu6: 6.0}.get(function)


def _get_relu_ceiling(operation: Any) -> float | None:
    """Returns the clip value of a ReLU, or None for any other operation."""
    if isinstance(operation, layers.ReLU) and not (operation.threshold or operation.negative_slope):
        return operation.max_value or np.inf
    if isinstance(operation, layers.Activation):
        return _get_function_ceiling(operation.activation)
    return {"Relu": np.inf, "Relu6": 6.0}.get(type(operation).__name__)


def _trace_convolution(graph: ChannelGraph, node: GraphNode) -> bool:
    layer, source, target = node.operation, node.inputs[0], node.outputs[0]
    depthwise = isinstance(layer, layers.DepthwiseConv2D) and layer.depth_multiplier == 1
    regular = (isinstance(layer, layers.Conv2D) and layer.groups == 1) or isinstance(layer, layers.Dense)
    if not (depthwise or regular) or getattr(layer, "data_format", None) == "channels_first":
        return False
    kernel, bias = layer.get_weights()
    kernel = kernel.reshape(-1, 1 if depthwise else _get_channel_count(source), _get_channel_count(target))
    graph.convolutions[layer.name] = Convolution(id(source), id(target), kernel, bias, depthwise)
    graph.add_tensor(id(target), _get_channel_count(target))
    if ceiling := _get_function_ceiling(layer.activation):
        graph.ceilings[id(target)] = ceiling
    elif layer.activation is not keras.activations.linear:
        graph.pin_tensor(id(target))
    return True


def _trace_relu(graph: ChannelGraph, node: GraphNode) -> bool:
    ceiling = _get_relu_ceiling(node.operation)
    if ceiling:
        graph.channels[id(node.outputs[0])] = graph.channels[id(node.inputs[0])]
        graph.ceilings[id(node.outputs[0])] = ceiling
    return bool(ceiling)


def _trace_add(graph: ChannelGraph, node: GraphNode) -> bool:
    if (
        type(node.operation).__name__ != "Add"
        or len(node.inputs) < 2
        or len(set(map(_get_channel_count, node.inputs))) > 1
    ):
        return False
    first = graph.channels[id(node.outputs[0])] = graph.channels[id(node.inputs[0])]
    for other in node.inputs[1:]:
        graph.tie_channels(first, graph.channels[id(other)])
    return True


def _trace_passthrough(graph: ChannelGraph, node: GraphNode) -> bool:
    """Traces channels through a node that preserves gains: pooling, resizing, splits, shuffles and gates.

    The node is run on probe inputs, which covers custom layers and `keras.ops` calls.
    """
    tensors = (*node.inputs, *node.outputs)
    if not all("float" in tensor.dtype and len(tensor.shape) > 1 and all(tensor.shape[1:]) for tensor in tensors):
        return False
    if not any(graph.channels[id(tensor)].any() for tensor in node.inputs):
        return False
    # Either the gains of all inputs pass through, or those of the largest input do and the other inputs are gates.
    largest = max(node.inputs, key=lambda tensor: np.prod(tensor.shape[1:]))
    for scaled_inputs in [node.inputs, [largest]][: len(node.inputs)]:
        if (source_channels := _find_source_channels(node, scaled_inputs)) is not None:
            ids = np.concatenate([graph.channels[id(tensor)] for tensor in scaled_inputs])
            graph.channels.update(
                {id(tensor): ids[indices] for tensor, indices in zip(node.outputs, source_channels, strict=True)}
            )
            for gate in set(map(id, node.inputs)) - set(map(id, scaled_inputs)):
                graph.pin_tensor(gate)
            return True
    return False


def _find_source_channels(node: GraphNode, scaled_inputs: list[Any]) -> list[np.ndarray] | None:
    """Returns the input channel whose gain each output channel has, or None if gains do not pass through."""
    rng = np.random.default_rng(0)
    edges = np.cumsum([_get_channel_count(tensor) for tensor in scaled_inputs])
    # Irrational spacing keeps the product of two gains, which a multiplication outputs, distinct from every gain.
    gains = np.linspace(np.pi / 10, np.e, edges[-1], dtype=np.float32)
    input_gains = dict(zip(map(id, scaled_inputs), np.split(gains, edges[:-1]), strict=True))
    noise = {id(tensor): rng.standard_normal((2, *tensor.shape[1:]), np.float32) * 10 for tensor in node.inputs}
    try:
        unscaled, scaled = (
            keras.tree.flatten(node.call([keras.ops.convert_to_tensor(tensor) for tensor in inputs]))
            for inputs in (
                [noise[id(tensor)] for tensor in node.inputs],
                [noise[id(tensor)] * input_gains.get(id(tensor), np.float32(1)) for tensor in node.inputs],
            )
        )
    except Exception:  # a node that cannot run in isolation, for any reason, is not scaled
        return None
    source_channels = []
    for before, after in zip(unscaled, scaled, strict=True):
        before, after = (np.asarray(tensor).reshape(-1, tensor.shape[-1]) for tensor in (before, after))
        ratio = np.abs(after).sum(0) / (np.abs(before).sum(0) + 1e-30)
        source_channels.append(np.abs(ratio[:, None] - gains).argmin(1))
        if not np.allclose(before, after / gains[source_channels[-1]], rtol=1e-4, atol=1e-4 * np.abs(before).max()):
            return None
    return source_channels
