"""Loads ImageNet weights for a backbone from timm's repositories on the Hugging Face Hub."""

from pkgutil import resolve_name

import keras
import numpy as np

from edgepose.errors import ModelError, import_optional, summarize_error
from edgepose.networks.catalog import ImagenetWeights

_BATCH_NORM_KEYS = ("weight", "bias", "running_mean", "running_var")
_MEAN, _STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def load_imagenet_weights(model: keras.Model, source: ImagenetWeights) -> None:
    """Assigns pretrained weights to the backbone's convolutions and batch norms.

    The safetensors file is downloaded once and cannot contain code.

    Args:
        model: A model whose first convolution is named "stem".
        source: The repository and the layer name mapping.

    Raises:
        ModelError: If the download fails.
        DependencyError: If the `train` extra is not installed.
    """
    hub, safetensors = import_optional("huggingface_hub", "train"), import_optional("safetensors.numpy", "train")
    try:
        weights = safetensors.load_file(hub.hf_hub_download(source.repository, "model.safetensors"))
    except Exception as error:  # the hub client raises the errors of whichever HTTP library it uses
        raise ModelError(
            f"cannot download {source.repository}: {summarize_error(error)}; or train with --start scratch"
        ) from error
    get_timm_names = resolve_name(source.name_mapper)
    for layer in model.layers:
        if names := get_timm_names(layer.name, weights):
            kernel, norm = weights[f"{names[0]}.weight"], [weights[f"{names[1]}.{key}"] for key in _BATCH_NORM_KEYS]
            if layer.name == "stem":  # timm's stem takes standardized pixels; this one takes pixels in -1..1
                norm[2] = norm[2] - kernel.sum((2, 3)) @ ((0.5 - _MEAN) / _STD)
                kernel = kernel * (0.5 / _STD)[:, None, None]
            layer.set_weights([kernel.transpose(2, 3, 1, 0).reshape(layer.kernel.shape)])
            model.get_layer(f"{layer.name}_bn").set_weights(norm)
