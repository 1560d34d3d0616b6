"""Tracks one person with LiteRT and OpenCV alone. Usage: track.py POSE.tflite DETECTOR.tflite VIDEO"""

import json
import sys

import cv2
import numpy as np
from ai_edge_litert.interpreter import Interpreter

pose, detector = (Interpreter(path).get_signature_runner() for path in sys.argv[1:3])
pose_size, detector_size = (model.get_input_details()["image"]["shape"][2:0:-1] for model in (pose, detector))


def fit_crop(low: np.ndarray, high: np.ndarray, input_size: np.ndarray, margin: float) -> np.ndarray:
    """Returns the (origin, size) of the crop that contains a box and has the aspect ratio of `input_size`."""
    size = input_size * max((high - low) / input_size) * margin
    return np.array([(low + high - size) / 2, size])


def warp_crop(frame: np.ndarray, crop: np.ndarray, input_size: np.ndarray) -> np.ndarray:
    scale = crop[1] / input_size
    matrix = np.c_[np.diag(scale), crop[0] + scale / 2 - 0.5]
    pixels = cv2.warpAffine(frame, matrix, input_size.tolist(), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)[None]


video, crop = cv2.VideoCapture(sys.argv[3]), None
while (frame := video.read()[1]) is not None:
    if crop is None:
        view = fit_crop(np.zeros(2), np.array(frame.shape[1::-1]), detector_size, 1.0)
        people = detector(image=warp_crop(frame, view, detector_size))
        crop = fit_crop(*(view[0] + view[1] * people["boxes"][0, 0].reshape(2, 2)), pose_size, 1.1)
    outputs = pose(image=warp_crop(frame, crop, pose_size))
    points, scores = crop[0] + crop[1] * outputs["keypoints"][0, :, :2], outputs["keypoints"][0, :, 2]
    is_visible = np.sort(scores)[-7:].mean() > 0.5
    print(json.dumps(np.c_[points, scores].round(2).tolist() if is_visible else None))
    low, high = crop[0] + crop[1] * outputs["next_box"].reshape(2, 2)
    crop = fit_crop(low, high, pose_size, 1.0) if is_visible else None
