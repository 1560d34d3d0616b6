from dataclasses import replace

import cv2
import numpy as np
import pytest

pytest.importorskip("keras")

import keras

from edgepose.errors import ModelError
from edgepose.networks.catalog import BACKBONES, Architecture
from edgepose.networks.imagenet import load_imagenet_weights
from edgepose.networks.presets import assemble_network
from tests.support import PORTRAIT

hub = pytest.importorskip("huggingface_hub")
PRETRAINED = [
    pytest.param(name, marks=[pytest.mark.slow] * (name == "simplebaseline_50"))
    for name, backbone in BACKBONES.items()
    if backbone.imagenet
]


@pytest.fixture(scope="module")
def reachable_hub():
    """Skips only if a fixed file cannot be fetched, so that a wrong repository or layer name still fails."""
    try:
        hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    except hub.errors.LocalEntryNotFoundError:
        pytest.skip("cannot reach the Hugging Face Hub")


@pytest.mark.usefixtures("reachable_hub")
@pytest.mark.parametrize("backbone", PRETRAINED)
def test_activations_match_the_pretrained_batch_norm_statistics(backbone):
    """A wrong layer, axis order or input scale would move the variances far from the stored ones."""
    model = assemble_network("test", Architecture(backbone, "heatmap"), (224, 224)).model
    load_imagenet_weights(model, BACKBONES[backbone].imagenet)
    image = cv2.resize(cv2.imread(str(PORTRAIT)), (224, 224))[None, ..., ::-1].astype(np.float32)
    norms = [layer for layer in model.layers if layer.name.startswith(("stem", "b")) and layer.name.endswith("_bn")]
    probe = keras.Model(model.input, [norm.input for norm in norms])
    for norm, values in zip(norms, probe(image), strict=True):
        assert (norm.moving_variance.numpy() != 1).any(), norm.name
        ratios = np.asarray(values).var((0, 1, 2)) / (norm.moving_variance.numpy() + 1e-9)
        assert 0.1 < np.quantile(ratios, 0.75) < 4, norm.name


def test_failed_download_names_the_alternative():
    source = replace(BACKBONES["mobilenet_v2"].imagenet, repository="not a repository name")
    with pytest.raises(ModelError, match="--start scratch"):
        load_imagenet_weights(keras.Sequential(), source)
