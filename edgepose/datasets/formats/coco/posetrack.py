"""PoseTrack 2018 and 2021: COCO JSON with track ids, in one file or in a directory with a file for each video."""

from edgepose.datasets.dataset import Dataset
from edgepose.datasets.formats.coco.reader import Entry, get_entries, read_coco
from edgepose.datasets.formats.source import LabelSource, list_files, read_label_json


def read_posetrack(source: LabelSource) -> Dataset:
    """Read PoseTrack labels, or raise `LabelError`."""
    merged: dict[str, list[Entry]] = {"images": [], "annotations": []}
    for path in list_files(source.path, (".json",)) if source.is_directory else [source.path]:
        record = read_label_json(path) if source.is_directory else source.record
        merged["categories"] = get_entries(record, "categories", path)
        for key in ("images", "annotations"):
            merged[key] += get_entries(record, key, path)
    for entry in merged["annotations"]:
        # Here 1 means labeled; in COCO it means occluded.
        if isinstance(keypoints := entry.get("keypoints"), list):
            keypoints[2::3] = [2 if flag in (1, "1") else flag for flag in keypoints[2::3]]
    return read_coco(source, merged)
