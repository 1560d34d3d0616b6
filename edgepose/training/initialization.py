"""Builds the image network of a run and loads its initial weights."""

from dataclasses import dataclass, replace

import numpy as np

from edgepose.datasets.joints import match_joints
from edgepose.errors import InputError
from edgepose.keypoints.skeleton import Skeleton
from edgepose.networks.catalog import BACKBONES, PRESETS, Architecture
from edgepose.networks.checkpoint import find_checkpoint, get_named_weights, load_network
from edgepose.networks.heads import PER_JOINT_LAYERS
from edgepose.networks.imagenet import load_imagenet_weights
from edgepose.networks.presets import Network, assemble_network
from edgepose.training.options import TrainingOptions

IMAGENET, SCRATCH = "imagenet", "scratch"


@dataclass(frozen=True)
class Initialization:
    """A network with its initial weights, and how many of them are trained."""

    network: Network
    source: str  # a model, IMAGENET or SCRATCH
    has_backbone: bool  # every batch norm has trained statistics
    is_complete: bool  # every weight is trained, for the same joints and input size


def initialize_network(options: TrainingOptions, skeleton: Skeleton) -> Initialization:
    """Builds the network of `options.model` for a skeleton, and loads its initial weights.

    The source of the weights is `options.start`, or else the first that exists of the model's checkpoint, its
    preset's parent and ImageNet.

    Args:
        options: The run's options. `model` must be a preset or an image model's checkpoint.
        skeleton: The joints of the labels.

    Returns:
        The network and the origin of its weights.

    Raises:
        InputError: If the head or size is invalid, or the source has no weights for this network.
        ModelError: If the source cannot be loaded.
    """
    checkpoint = load_network(options.model) if find_checkpoint(options.model) else None
    if checkpoint and checkpoint.architecture and (spec := checkpoint.manifest.input):
        architecture, size, default_source = checkpoint.architecture, (spec.width, spec.height), options.model
    else:
        preset = PRESETS[options.model]
        architecture, size, default_source = preset.architecture, preset.size, preset.parent or ""
    architecture = Architecture(architecture.backbone, options.head or architecture.head)
    network = assemble_network(options.out.resolve().name, architecture, options.size or size, skeleton)
    imagenet = BACKBONES[architecture.backbone].imagenet
    source = options.start or default_source or (IMAGENET if imagenet else SCRATCH)
    if source == IMAGENET:
        if imagenet is None:
            raise InputError(f"backbone {architecture.backbone} has no ImageNet weights; use --start {SCRATCH}")
        load_imagenet_weights(network.model, imagenet)
    if source in (IMAGENET, SCRATCH):
        return Initialization(network, source, has_backbone=False, is_complete=False)
    pretrained = checkpoint if checkpoint and source == options.model else load_network(source)
    missing_keys = _transfer_weights(pretrained, network)
    if len(missing_keys) == len(network.model.weights):
        raise InputError(f"start={source} has no layer that matches {options.model}")
    if checkpoint:
        network = _inherit_manifest(checkpoint, network, keep_decoding=pretrained is checkpoint and not missing_keys)
    return Initialization(
        network,
        source,
        has_backbone=not any(key.endswith("moving_mean") for key in missing_keys),
        is_complete=not missing_keys and network.model.input.shape == pretrained.model.input.shape,
    )


def _inherit_manifest(checkpoint: Network, network: Network, keep_decoding: bool) -> Network:
    """Copies the box margin, the detector and optionally the decoding from a checkpoint of the same task."""
    old, new = checkpoint.manifest, network.manifest
    if old.task != new.task or old.input is None or new.input is None:
        return network
    spec = replace(new.input, box_margin=old.input.box_margin)
    decoding = old.decoding if keep_decoding else new.decoding
    return replace(network, manifest=replace(new, input=spec, decoding=decoding, detector=old.detector))


def _transfer_weights(source: Network, target: Network) -> list[str]:
    """Copies weights by name and shape, and a head's channels by joint. Returns the keys not copied in full."""
    source_weights, missing_keys = get_named_weights(source.model), []
    source_skeleton, target_skeleton = source.manifest.skeleton, target.manifest.skeleton
    for key, weight in get_named_weights(target.model).items():
        value = source_weights[key].numpy() if key in source_weights else None
        if value is not None and source_skeleton and target_skeleton and key.partition("/")[0] in PER_JOINT_LAYERS:
            target_joints, source_joints = match_joints(target_skeleton, source_skeleton)
            old = value.reshape(*value.shape[:-1], len(source_skeleton), -1)
            new = np.array(weight.numpy()).reshape(*weight.shape[:-1], len(target_skeleton), -1)
            if target_joints and (old.shape[:-2], old.shape[-1]) == (new.shape[:-2], new.shape[-1]):
                new[..., target_joints, :] = old[..., source_joints, :]
                weight.assign(new.reshape(weight.shape))
                if len(target_joints) == len(target_skeleton):
                    continue
        elif value is not None and value.shape == weight.shape:
            weight.assign(value)
            continue
        missing_keys.append(key)
    return missing_keys
