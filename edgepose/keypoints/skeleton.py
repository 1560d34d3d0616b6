"""A model's joint names, limbs and left-right pairs."""

import re
from dataclasses import dataclass
from functools import cached_property, lru_cache

from edgepose.errors import InputError, ModelError

DEFAULT_SIGMA = 0.07
_SYNONYMS = {"l": "left", "r": "right"}
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}
_SIDE_PREFIX = re.compile(r"^(left|right|[lr](?=(?:shoulder|elbow|wrist|hip|knee|ankle|eye)$))")


def normalize_joint_name(joint: str) -> str:
    """Returns the canonical name: `left_knee` for `Left Knee`, `left-knee`, `LKnee`, `leftknee` or `knee_l`."""
    return "_".join(sorted(_split_words(joint), key=lambda word: word not in ("left", "right")))


@lru_cache(1024)
def _split_words(joint: str) -> tuple[str, ...]:
    spaced = _SIDE_PREFIX.sub(r"\1 ", re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=^[LR])(?=[A-Z][a-z])", " ", joint).lower())
    return tuple(_SYNONYMS.get(word, word) for word in re.findall(r"[^\W_]+", spaced))


def _find_counterpart(joint: str, joints: tuple[str, ...]) -> tuple[int | None, str]:
    """Returns the index of the joint on the opposite side, if any, and this joint's side."""
    words = _split_words(joint)
    if sides := [word for word in words if word in _OTHER_SIDE]:
        other = tuple(_OTHER_SIDE.get(word, word) for word in words)
        return next((index for index, name in enumerate(joints) if _split_words(name) == other), None), sides[0][0]
    # In `lsho` or `FL_paw`, only the counterpart's presence shows that a letter is a side.
    name, names = joint.lower(), [other.lower() for other in joints]
    for side in re.finditer("left|right|l|r", name):
        if (swapped := name[: side.start()] + _OTHER_SIDE[side[0]] + name[side.end() :]) in names:
            return names.index(swapped), side[0][0]
    return None, ""


@dataclass(frozen=True)
class Skeleton:
    """The joints of a model.

    Attributes:
        joints: Unique names.
        limbs: Pairs of indices into `joints`.
        sigmas: Each joint's tolerance in COCO's object keypoint similarity.
        flips: Each joint's index after a horizontal flip, if the names do not determine it.

    Raises:
        InputError: If a name repeats, a limb index is out of range, or `sigmas` or `flips` does not match `joints`.
    """

    joints: tuple[str, ...]
    limbs: tuple[tuple[int, int], ...] = ()
    sigmas: tuple[float, ...] = ()
    flips: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        joint_count = len(self.joints)
        if not joint_count or len(set(self.joints)) != joint_count:
            raise InputError("a skeleton needs at least one joint, and each name once")
        if any(not 0 <= joint < joint_count for limb in self.limbs for joint in limb):
            raise InputError(f"limbs must index the joints, from 0 to {joint_count - 1}")
        if not self.sigmas:
            object.__setattr__(self, "sigmas", (DEFAULT_SIGMA,) * joint_count)
        if len(self.sigmas) != joint_count or min(self.sigmas) <= 0:
            raise InputError(f"sigmas must be {joint_count} positive numbers, one for each joint")
        if self.flips and sorted(self.flips) != list(range(joint_count)):
            raise InputError(f"flips must be a permutation of the {joint_count} joint indices")

    def __len__(self) -> int:
        return len(self.joints)

    def index(self, joint: str) -> int:
        """Returns a joint's index. Raises ModelError for an unknown name."""
        if joint not in self.joints:
            raise ModelError(f"the model's skeleton has no joint {joint!r}; it has {', '.join(self.joints)}")
        return self.joints.index(joint)

    @cached_property
    def flip_indices(self) -> tuple[int, ...]:
        """Each joint's counterpart, from `flips` or by name (`left_knee`, `L_Knee`, `lkne`), or its own index."""
        if self.flips:
            return self.flips
        counterparts = (_find_counterpart(joint, self.joints)[0] for joint in self.joints)
        return tuple(index if other is None else other for index, other in enumerate(counterparts))

    @cached_property
    def sides(self) -> tuple[str, ...]:
        """For each joint: "l", "r", or "" on the midline."""
        return tuple(_find_counterpart(joint, self.joints)[1] for joint in self.joints)


_PAIRS = {
    "eye": 0.025, "ear": 0.035, "shoulder": 0.079, "elbow": 0.072,
    "wrist": 0.062, "hip": 0.107, "knee": 0.087, "ankle": 0.089,
}  # fmt: skip

COCO = Skeleton(
    joints=("nose", *(f"{side}_{part}" for part in _PAIRS for side in ("left", "right"))),
    limbs=(
        (0, 1), (0, 2), (1, 3), (2, 4), (5, 6), (5, 7), (7, 9), (6, 8), (8, 10),
        (5, 11), (6, 12), (11, 12), (11, 13), (13, 15), (12, 14), (14, 16),
    ),
    sigmas=(0.026, *(sigma for sigma in _PAIRS.values() for _ in range(2))),
)  # fmt: skip
