"""COCO keypoint JSON. Each dialect's module rewrites its record as plain COCO and passes it to `reader`."""
