"""Fusion of nearest-neighbor upsampling in ONNX graphs.

Lite-HRNet upsamples with concatenations and a reshape, because XNNPACK has no nearest resize. In a channels-first graph
that form needs transposes, which a single Resize does not.
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper

_TO_CHANNELS_LAST = [0, 2, 3, 1]


def fuse_nearest_upsampling(model: onnx.ModelProto) -> bool:
    """Replaces each Reshape(Transpose(Concat(...))) that repeats the cells of a map with Transpose(Resize).

    Args:
        model: A float graph with inferred shapes. It is changed in place.

    Returns:
        Whether anything was replaced.
    """
    graph, nodes, is_changed = model.graph, [], False
    writers = {name: node for node in graph.node for name in node.output}
    shapes = {
        tensor.name: [size.dim_value for size in tensor.type.tensor_type.shape.dim]
        for tensor in (*graph.input, *graph.value_info, *graph.output)
    }

    def skip_self_concatenations(name: str, axis: int) -> tuple[str, int]:
        """Returns the tensor that `name` repeats along `axis`, and the number of copies."""
        copy_count = 1
        while (node := writers.get(name)) and node.op_type == "Concat" and len(set(node.input)) == 1:
            if node.attribute[0].i != axis:
                break
            name, copy_count = node.input[0], copy_count * len(node.input)
        return name, copy_count

    for node in graph.node:
        nodes.append(node)
        transpose = writers.get(node.input[0]) if node.op_type == "Reshape" else None
        if not transpose or transpose.op_type != "Transpose":
            continue
        widened, row_factor = skip_self_concatenations(transpose.input[0], axis=3)
        source, column_factor = skip_self_concatenations(widened, axis=1)
        factors = np.array([1, 1, row_factor, column_factor])
        if (
            [list(attribute.ints) for attribute in transpose.attribute] != [_TO_CHANNELS_LAST]
            or factors.max() == 1
            or len(shapes.get(source, ())) != 4
            or shapes.get(node.output[0]) != np.multiply(shapes[source], factors)[_TO_CHANNELS_LAST].tolist()
        ):
            continue
        scales, resized = f"{node.output[0]}/scales", f"{node.output[0]}/resized"
        graph.initializer.append(numpy_helper.from_array(factors.astype(np.float32), scales))
        rounding = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        nodes[-1:] = [
            helper.make_node("Resize", [source, "", scales], [resized], resized, mode="nearest", **rounding),
            helper.make_node("Transpose", [resized], node.output, node.name, perm=_TO_CHANNELS_LAST),
        ]
        is_changed = True
    if is_changed:
        needed, kept = {tensor.name for tensor in graph.output}, []
        for node in reversed(nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                kept.append(onnx.NodeProto.FromString(node.SerializeToString()))
        del graph.node[:]
        graph.node.extend(reversed(kept))
    return is_changed
