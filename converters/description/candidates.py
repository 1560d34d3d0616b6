"""The normalizations, decodings and skeletons that a third-party model may have."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from edgepose.converters.description.records import Record
from edgepose.datasets.joints import CROWDPOSE_JOINTS, LSP_JOINTS, MAX_JOINTS, MPII_JOINTS, build_skeleton
from edgepose.errors import InputError
from edgepose.keypoints.decoders import DECODERS, Decoder
from edgepose.keypoints.decoders.base import propose_by_name, propose_single_map
from edgepose.keypoints.skeleton import COCO, Skeleton
from edgepose.keypoints.specs import Decoding, ImageInput
from edgepose.records import from_record, to_record
from edgepose.runtimes.protocol import Tensors

_IMAGENET_MEAN, _IMAGENET_STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
# The mean and the standard deviation, in RGB order.
NORMALIZATIONS = (
    ((0.0,) * 3, (1.0,) * 3),  # raw pixels
    (_IMAGENET_MEAN, _IMAGENET_STD),
    ((0.0,) * 3, (255.0,) * 3),  # 0..1
    ((127.5,) * 3, (127.5,) * 3),  # -1..1
    ((128.0,) * 3, (256.0,) * 3),  # -0.5..0.5, as in OpenPose
    (_IMAGENET_MEAN, (1.0,) * 3),  # as in Caffe
)
BOX_MARGINS = (1.25, 1.1, 1.5)
_MAX_RANGE_ERROR = 0.1  # as a fraction of a quantized input's range


def _name_limb_joints(*parts: str) -> list[str]:
    return [f"{side}_{part}" for side in ("right", "left") for part in parts]


_ARMS, _LEGS = _name_limb_joints("shoulder", "elbow", "wrist"), _name_limb_joints("hip", "knee", "ankle")
_FACE = (*_name_limb_joints("eye"), *_name_limb_joints("ear"))
_FEET = [f"{side}_{part}" for side in ("left", "right") for part in ("big_toe", "small_toe", "heel")]
JOINT_ORDERS = (
    COCO.joints,
    ("head_top", "neck", *_ARMS, *_LEGS),  # Convolutional Pose Machines
    (*_ARMS, *_LEGS, "head_top", "neck"),  # AI Challenger
    CROWDPOSE_JOINTS,
    LSP_JOINTS,
    MPII_JOINTS,
    ("pelvis", *_LEGS, "spine", "thorax", "neck", "head_top", *_ARMS[3:], *_ARMS[:3]),  # Human3.6M
    ("nose", "neck", *_ARMS, *_LEGS, *_FACE),  # OpenPose COCO
    ("nose", "neck", *_ARMS, "pelvis", *_LEGS, *_FACE, *_FEET),  # OpenPose BODY_25
)


def list_inputs(spec: ImageInput, given: Record, value_range: tuple[float, float] | None) -> list[ImageInput]:
    """Lists the candidate inputs, RGB first.

    Args:
        spec: The input, with the user's values applied.
        given: The `input` keys that the user gave, which are not varied.
        value_range: The real values that a quantized input can hold, which rules out most normalizations.
    """
    candidates = []
    for color in [spec.color] if "color" in given else ["RGB", "BGR"]:
        if given.keys() & {"mean", "std"}:
            candidates.append(replace(spec, color=color))  # type: ignore[arg-type]
            continue
        step = 1 if color == "RGB" else -1
        candidates += [replace(spec, color=color, mean=mean[::step], std=std[::step]) for mean, std in NORMALIZATIONS]  # type: ignore[arg-type]
    if value_range is None:
        return candidates

    def fills_range(candidate: ImageInput) -> bool:
        values = (np.array([[0], [255]]) - candidate.mean) / candidate.std
        error = np.abs(np.subtract((values.min(), values.max()), value_range)).max()
        return bool(error <= _MAX_RANGE_ERROR * (value_range[1] - value_range[0]))

    return list(filter(fills_range, candidates)) or candidates


def list_decodings(outputs: Tensors, spec: ImageInput, given: Record, given_by: object) -> list[Decoding]:
    """Lists the decodings that fit a network's outputs and the user's keys.

    Args:
        outputs: The network's outputs for one image.
        spec: The network's input.
        given: The `decoding` keys that the user gave.
        given_by: The file or options that errors name.

    Raises:
        InputError: If `given` is invalid.
    """
    kind = given.get("kind")
    if kind is not None and str(kind) not in DECODERS:
        raise InputError(f"{given_by}: decoding.kind must be one of {', '.join(DECODERS)}, got {kind!r}")
    named = from_record(Decoding, {**given, "kind": kind or ""}, given_by).outputs
    if not set(named.values()) <= outputs.keys():
        return []
    # The decoders see a named output under its role, and no other output once their roles are named.
    by_role = {role: outputs[name] for role, name in named.items()}
    unnamed = {name: values for name, values in outputs.items() if name not in named.values()}
    decodings: list[Decoding] = []
    for decoder in [DECODERS[kind]] if kind else [decoder for decoder in DECODERS.values() if decoder.is_automatic]:
        if named and not kind and named.keys().isdisjoint(decoder.roles):
            continue
        visible = by_role if by_role.keys() >= set(decoder.roles) else unnamed | by_role
        for proposal in _propose_decodings(decoder, visible, spec, is_forced=kind is not None):
            names = {role: named.get(name, name) for role, name in proposal.outputs.items()} | named
            record = (
                to_record(proposal) | given | {"outputs": {role: name for role, name in names.items() if role != name}}
            )
            if (decoding := from_record(Decoding, record, given_by)) not in decodings:
                decodings.append(decoding)
    return decodings


def _propose_decodings(decoder: Decoder[Any], outputs: Tensors, spec: ImageInput, is_forced: bool) -> list[Decoding]:
    proposals = list(decoder.propose(outputs, spec))
    if proposals or not is_forced:
        return proposals
    if by_name := propose_by_name(decoder.kind, decoder.roles, outputs, spec):
        return by_name
    takes_one_map = decoder.result == "pose" and decoder.roles in (("heatmaps",), ("volumes",))
    return propose_single_map(decoder.kind, decoder.roles[0], outputs, spec) if takes_one_map else []


def iterate_skeletons(joint_count: int) -> Iterator[Skeleton]:
    """Yields the published skeletons with `joint_count` joints."""
    yield from (build_skeleton(joints) for joints in JOINT_ORDERS if len(joints) == joint_count)
    if len(COCO) < joint_count <= MAX_JOINTS:  # Halpe and COCO-WholeBody start with COCO's joints
        yield build_skeleton([*COCO.joints, *(f"joint_{index}" for index in range(len(COCO), joint_count))])


def create_default_skeleton(joint_count: int) -> Skeleton:
    """Returns the skeleton of a model whose joints match no reference: COCO's for 17 joints, or numbered joints."""
    return COCO if joint_count == len(COCO) else Skeleton(tuple(f"joint_{index}" for index in range(joint_count)))
