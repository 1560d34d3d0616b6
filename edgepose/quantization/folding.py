"""Node-by-node rebuilding of a Keras model, and batch norm folding."""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import layers

_FOLDABLE = (layers.Conv2D, layers.DepthwiseConv2D, layers.SeparableConv2D, layers.Conv2DTranspose, layers.Dense)


class GraphNode(NamedTuple):
    """One call of a layer or `keras.ops` function, with its symbolic input and output tensors."""

    operation: Any
    inputs: list[Any]
    outputs: list[Any]
    keras_node: Any

    def call(self, values: list[Any], operation: Any = None) -> Any:
        """Repeats the call with `values` as its inputs, on `operation` if one is given."""
        args, kwargs = self.keras_node.arguments.fill_in(dict(zip(map(id, self.inputs), values, strict=True)))
        kwargs = {key: value for key, value in kwargs.items() if key not in ("training", "mask")}
        return (self.operation if operation is None else operation)(*args, **kwargs)


def _get_functional(model: Any) -> Any:
    graph = getattr(model, "_functional", None) or model  # a Sequential wraps one
    return graph if hasattr(graph, "_nodes_by_depth") else None


def list_nodes(model: keras.Model) -> list[GraphNode]:
    """Lists the calls of a model.

    Args:
        model: A functional or sequential model.

    Returns:
        The nodes in topological order, without input nodes.
    """
    # Keras has no public API for the nodes: `layer.input` and `layer.output` cover only a layer's first call.
    # pyproject.toml bounds the Keras version for this reason.
    by_depth = _get_functional(model)._nodes_by_depth
    nodes = [node for depth in sorted(by_depth, reverse=True) for node in by_depth[depth] if not node.is_input]
    return [GraphNode(node.operation, list(node.input_tensors), list(node.outputs), node) for node in nodes]


def rebuild_model(model: keras.Model, call: Callable[[GraphNode, list[Any]], Any]) -> keras.Model:
    """Builds a new model by transforming each node. Nested models are flattened.

    Args:
        model: A functional or sequential model.
        call: Takes a node and its new input tensors, and returns its new outputs.

    Returns:
        A functional model with the same input and output structure.
    """

    def replay_graph(graph: Any, inputs: list[Any]) -> list[Any]:
        tensors = dict(zip(map(id, graph.inputs), inputs, strict=True))
        for node in list_nodes(graph):
            values, nested = [tensors[id(tensor)] for tensor in node.inputs], _get_functional(node.operation)
            results = replay_graph(nested, values) if nested else keras.tree.flatten(call(node, values))
            tensors.update(zip(map(id, node.outputs), results, strict=True))
        return [tensors[id(tensor)] for tensor in graph.outputs]

    graph = _get_functional(model)
    inputs = [keras.Input(batch_shape=tensor.shape, name=tensor.name) for tensor in graph.inputs]
    outputs = keras.tree.pack_sequence_as(graph._outputs_struct, replay_graph(graph, inputs))
    return keras.Model(inputs[0] if len(inputs) == 1 else inputs, outputs, name=model.name)


def fold_batch_norm(model: keras.Model) -> keras.Model:
    """Folds each batch norm that follows a convolution or dense layer into that layer, which keeps its name.

    Args:
        model: A functional or sequential model. It is not modified.

    Returns:
        A flat float32 copy with the same inference results, in which every convolution has a bias.
    """
    flat = _clone_model(model, {})
    nodes = list_nodes(flat)
    consumer_counts = Counter(id(tensor) for node in nodes for tensor in node.inputs) + Counter(map(id, flat.outputs))
    producers = {id(node.outputs[0]): node.operation for node in nodes}
    norms = {}
    for node in nodes:
        norm, producer = node.operation, producers.get(id(node.inputs[0]))
        if (
            isinstance(norm, layers.BatchNormalization)
            and norm.axis in (-1, len(node.inputs[0].shape) - 1)
            and isinstance(producer, _FOLDABLE)
            and getattr(producer, "data_format", "channels_last") == "channels_last"
            and producer.activation is keras.activations.linear
            and consumer_counts[id(node.inputs[0])] == 1
        ):
            norms[producer.name] = norm
    return _clone_model(flat, norms) if norms else flat


def _clone_model(model: keras.Model, norms: dict[str, Any]) -> keras.Model:
    """Clones a model with one layer per call, folding `norms[name]` into the layer of that name."""
    call_counts: Counter[str] = Counter()
    folded_ids = {id(norm) for norm in norms.values()}

    def clone_node(node: GraphNode, inputs: list[Any]) -> Any:
        layer = node.operation
        if id(layer) in folded_ids:
            return inputs
        if not isinstance(layer, layers.Layer):
            return node.call(inputs)
        call_counts[layer.name] += 1
        name = layer.name if call_counts[layer.name] == 1 else f"{layer.name}_use{call_counts[layer.name]}"
        config, weights = {**layer.get_config(), "name": name, "dtype": "float32"}, layer.get_weights()
        if isinstance(layer, _FOLDABLE) and not layer.use_bias:
            config["use_bias"] = True
            channels_first = getattr(layer, "data_format", None) == "channels_first"
            weights.append(np.zeros(node.outputs[0].shape[1 if channels_first else -1], np.float32))
        if layer.name in norms:
            weights = _fold_weights(layer, weights, norms[layer.name])
        for key in ("kernel_initializer", "depthwise_initializer"):
            if key in config:
                config[key] = "zeros"  # random initialization is most of the cost of building a layer
        clone = type(layer).from_config(config)
        outputs = node.call(inputs, clone)
        clone.set_weights(weights)
        return outputs

    return rebuild_model(model, clone_node)


def _fold_weights(layer: Any, weights: list[np.ndarray], norm: Any) -> list[np.ndarray]:
    *other_weights, kernel, bias = weights
    values = norm.get_weights()
    gamma, beta = values[0] if norm.scale else 1.0, values[-3] if norm.center else 0.0
    gain = gamma / np.sqrt(values[-1] + norm.epsilon)
    if isinstance(layer, layers.DepthwiseConv2D):
        kernel = kernel * gain.reshape(kernel.shape[2:])
    else:
        kernel = kernel * (gain[:, None] if isinstance(layer, layers.Conv2DTranspose) else gain)
    return [*other_weights, kernel, (bias - values[-2]) * gain + beta]
