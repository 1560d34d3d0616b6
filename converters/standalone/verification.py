"""Checks a standalone file against the Python decoder."""

from collections.abc import Sequence

import numpy as np

from edgepose.errors import ConversionError
from edgepose.keypoints.crop import to_tensor
from edgepose.keypoints.decoders import DECODERS
from edgepose.model_store.manifest import Manifest
from edgepose.runtimes.protocol import Runtime, Tensors

MAX_ERROR_PX = 0.1
MAX_SCORE_ERROR = 0.005
# Float rounding can change which of two nearly equal cells is the peak.
MAX_MISMATCH_FRACTION = 0.02


def verify_standalone(standalone: Runtime, network: Runtime, manifest: Manifest, crops: Sequence[np.ndarray]) -> float:
    """Compares a standalone graph with the same network followed by the Python decoder.

    Args:
        standalone: The standalone file, loaded.
        network: The network that it contains, loaded on the same runtime.
        manifest: The network's description.
        crops: BGR crops of the input's size.

    Returns:
        The mean distance between the two results, in input pixels.

    Raises:
        ConversionError: If more than `MAX_MISMATCH_FRACTION` of the joints or boxes differ.
    """
    spec = manifest.input
    assert spec is not None
    [image_name], [network_input] = standalone.inputs, network.inputs
    position_errors, score_errors = [np.zeros(1)], [np.zeros(1)]
    for crop in crops:
        outputs = network.run({network_input: to_tensor(crop, spec)})
        expected, expected_scores, *_ = DECODERS[manifest.decoding.kind](outputs, manifest.decoding, spec)
        actual, scores = _split_outputs(standalone.run({image_name: np.ascontiguousarray(crop[None, ..., ::-1])}))
        count = min(len(expected), len(actual))
        actual_px = actual[:count] * np.resize((spec.width, spec.height), actual.shape[1])
        position_errors.append(np.abs(actual_px - expected[:count]).max(1, initial=0))
        score_errors.append(np.abs(scores[:count] - expected_scores[:count]))
    errors_px = np.concatenate(position_errors)
    mismatch_fraction = 1 - np.mean((errors_px <= MAX_ERROR_PX) & (np.concatenate(score_errors) <= MAX_SCORE_ERROR))
    if mismatch_fraction > MAX_MISMATCH_FRACTION:
        raise ConversionError(
            f"the standalone graph of {manifest.name} differs from the Python decoder on {mismatch_fraction:.0%} of "
            f"its results (limit: {MAX_MISMATCH_FRACTION:.0%}); convert without --standalone, or in another precision"
        )
    return round(float(errors_px.mean()), 5)


def _split_outputs(outputs: Tensors) -> tuple[np.ndarray, np.ndarray]:
    if "boxes" in outputs:
        return outputs["boxes"][0], outputs["scores"][0]
    return outputs["keypoints"][0, :, :2], outputs["keypoints"][0, :, 2]
