"""The label formats. Readers are imported on use, so that the command line's help loads neither numpy nor OpenCV."""

from collections.abc import Callable
from dataclasses import dataclass

from edgepose.datasets.formats.source import YAML_SUFFIXES, LabelSource


@dataclass(frozen=True)
class LabelFormat:
    title: str  # for help text and error messages
    reader: str  # `module:function`, from a `LabelSource` to a `Dataset`
    matches: Callable[[LabelSource], bool]


# `read_dataset` uses the first row that matches, so COCO's dialects precede COCO.
LABEL_FORMATS = {
    "wholebody": LabelFormat(
        "COCO-WholeBody",
        "edgepose.datasets.formats.coco.whole_body:read_coco_wholebody",
        lambda source: "face_kpts" in source.get_first_entry("annotations"),
    ),
    "halpe": LabelFormat(
        "Halpe",
        "edgepose.datasets.formats.coco.whole_body:read_halpe",
        lambda source: not source.joint_names and source.keypoint_count in (26, 136),
    ),
    "human36m": LabelFormat(
        "Human3.6M",
        "edgepose.datasets.formats.coco.human36m:read_human36m",
        lambda source: len(source.joint_names) == 17 and source.joint_names[7:10] == ["spine", "thorax", "neck_base"],
    ),
    "posetrack": LabelFormat(
        "PoseTrack",
        "edgepose.datasets.formats.coco.posetrack:read_posetrack",
        lambda source: "vid_id" in source.get_first_entry("images") or source.has_json_files_with("vid_id"),
    ),
    "labelme": LabelFormat(
        "LabelMe",
        "edgepose.datasets.formats.labelme:read_labelme",
        lambda source: (
            (isinstance(source.record, dict) and "shapes" in source.record) or source.has_json_files_with("imagePath")
        ),
    ),
    "coco": LabelFormat(
        "COCO",
        "edgepose.datasets.formats.coco.reader:read_coco",
        lambda source: isinstance(source.record, dict),
    ),
    "deeplabcut": LabelFormat(
        "DeepLabCut",
        "edgepose.datasets.formats.deeplabcut:read_deeplabcut",
        lambda source: (
            source.suffix in (".csv", ".tsv")
            or source.has_yaml_key("bodyparts")
            or source.has_files("labeled-data", "CollectedData_*", "*/CollectedData_*")
        ),
    ),
    "matlab": LabelFormat(
        "MPII or LSP .mat",
        "edgepose.datasets.formats.mpii:read_mat",
        lambda source: source.suffix == ".mat",
    ),
    "mpii": LabelFormat(
        "MPII .json",
        "edgepose.datasets.formats.mpii:read_mpii_json",
        lambda source: source.has_entries_with("image"),
    ),
    "yolo": LabelFormat(
        "YOLO-pose",
        "edgepose.datasets.formats.yolo.reader:read_yolo",
        lambda source: source.is_directory or source.suffix in YAML_SUFFIXES,
    ),
}
FORMAT_TITLES = ", ".join(sorted(label_format.title for label_format in LABEL_FORMATS.values()))
