"""Builds networks from the tables in `catalog`."""

from dataclasses import dataclass
from pkgutil import resolve_name

import keras

from edgepose.errors import InputError
from edgepose.keypoints.skeleton import COCO, Skeleton
from edgepose.model_store.manifest import Decoding, ImageInput, Manifest
from edgepose.networks import lifter
from edgepose.networks.catalog import BACKBONES, HEADS, PRESETS, Architecture


@dataclass(frozen=True)
class Network:
    """A Keras model with named outputs, and the manifest that specifies its input and decoding."""

    model: keras.Model
    manifest: Manifest
    architecture: Architecture | None = None  # None for the lifter
    quantization_aware: bool = False  # trained for int8 at its current channel scales, so it must not be equalized


def build_model(architecture: Architecture | None, manifest: Manifest) -> keras.Model:
    """Builds a randomly initialized Keras model.

    Args:
        architecture: The backbone and head, or None for a lifter.
        manifest: Supplies the task, the input size and the skeleton.

    Returns:
        The model. An image model takes "image", RGB in 0..255 of shape (batch, height, width, 3).

    Raises:
        InputError: If the backbone or head is unknown, or the backbone's stride does not divide the input size.
    """
    if manifest.task == "lifter":
        return lifter.build_model(manifest)
    if architecture is None or manifest.input is None:
        raise InputError(f"a {manifest.task} checkpoint requires the keys design and input")
    _validate_architecture(architecture)
    backbone, width, height = BACKBONES[architecture.backbone], manifest.input.width, manifest.input.height
    if width % backbone.stride or height % backbone.stride:
        raise InputError(f"input width and height must be multiples of {backbone.stride}, got {width}x{height}")
    joint_count = len(manifest.skeleton or ())
    image = keras.Input((height, width, 3), name="image")
    pixels, build_backbone = (
        keras.layers.Rescaling(1 / 127.5, -1.0, name="rescale")(image),
        resolve_name(backbone.builder),
    )
    features = build_backbone(pixels, max(joint_count, 1)) if backbone.predicts_heatmaps else build_backbone(pixels)
    outputs = resolve_name(HEADS[architecture.head].builder)(features, joint_count, (width, height))
    return keras.Model(image, outputs, name=architecture.backbone)


def build_network(
    name: str, skeleton: Skeleton = COCO, size: tuple[int, int] | None = None, head: str | None = None
) -> Network:
    """Builds a preset with randomly initialized weights.

    Args:
        name: A key of `PRESETS`.
        skeleton: The joints to predict.
        size: The input's (width, height). Defaults to the preset's.
        head: A key of `HEADS`. Defaults to the preset's.

    Returns:
        The network.

    Raises:
        InputError: If `name` or `head` is unknown, or `size` is invalid for the backbone.
    """
    if name not in PRESETS:
        raise InputError(f"preset must be one of {', '.join(PRESETS)}, got {name!r}")
    preset = PRESETS[name]
    architecture = Architecture(preset.architecture.backbone, head or preset.architecture.head)
    return assemble_network(name, architecture, size or preset.size, skeleton)


def assemble_network(
    name: str, architecture: Architecture, size: tuple[int, int], skeleton: Skeleton = COCO
) -> Network:
    """Builds any combination of backbone and head, with randomly initialized weights.

    Args:
        name: The model name for the manifest.
        architecture: The backbone and head.
        size: The input's (width, height).
        skeleton: The joints to predict. A detector head ignores it.

    Returns:
        The network.

    Raises:
        InputError: If the backbone or head is unknown, or `size` is invalid for the backbone.
    """
    _validate_architecture(architecture)
    head = HEADS[architecture.head]
    if head.task == "detector":
        manifest = Manifest(name, "detector", Decoding(head.decoding), ImageInput(*size))
    else:
        manifest = Manifest(name, "pose", Decoding(head.decoding), ImageInput(*size), skeleton, detector="detector")
    return Network(build_model(architecture, manifest), manifest, architecture)


def _validate_architecture(architecture: Architecture) -> None:
    for key, name, table in (("backbone", architecture.backbone, BACKBONES), ("head", architecture.head, HEADS)):
        if name not in table:
            raise InputError(f"{key} must be one of {', '.join(table)}, got {name!r}")
