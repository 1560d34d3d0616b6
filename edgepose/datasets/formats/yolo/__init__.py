"""YOLO-pose, as Ultralytics, CVAT and Roboflow export it: a `data.yaml`, and a text file for each image."""
