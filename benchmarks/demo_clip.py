"""Renders the clip that `edgepose demo` counts, with ffmpeg: python -m benchmarks.demo_clip

The figure is a few hundred spheres along its bones. Their normals are blended by depth, which makes one smooth skin.
"""

import subprocess
from collections.abc import Iterator
from functools import cache

import cv2
import numpy as np

from benchmarks.environment import ROOT
from edgepose.datasets.synthetic.exercises import synthesize_exercise
from edgepose.spatial.camera import Camera

CLIP = ROOT / "edgepose" / "samples" / "squats.mp4"
SIZE, FPS, OVERSAMPLING = (720, 540), 25, 2
DEPTHS, REPETITION_FRAMES, WAIT_FRAMES = (1.0, 1.0, 0.77, 1.0), 44, 8  # the third is shallow, to show a cue
BLEND_M = 0.006
CAMERA = Camera.from_look_at((2.3, 1.25, 3.3), (0, 0.88, 0.1), (SIZE[0] * OVERSAMPLING, SIZE[1] * OVERSAMPLING), 39)
LIGHT = np.array([-0.45, -0.6, -0.66])  # towards it, in the camera's axes

# Blue, green, red.
SKIN, LIPS, HAIR, WHITE = (128, 164, 216), (104, 110, 178), (34, 40, 56), (238, 238, 238)
SHIRT, SHORTS = (84, 78, 226), (78, 56, 44)
WALL, FLOOR, MAT = (236, 229, 222), (168, 192, 214), (128, 112, 72)

Sphere = tuple[np.ndarray, float, tuple[int, int, int]]


def normalize(vector: np.ndarray) -> np.ndarray:
    return vector / np.linalg.norm(vector, axis=-1, keepdims=True)


def sample_limb(
    start: np.ndarray, end: np.ndarray, radii_cm: list[float], color: tuple[int, int, int]
) -> Iterator[Sphere]:
    for fraction in np.linspace(0, 1, 2 + int(np.linalg.norm(end - start) / 0.012)):
        yield (
            start + fraction * (end - start),
            np.interp(fraction, np.linspace(0, 1, len(radii_cm)), radii_cm) / 100,
            color,
        )


def build_figure(joints: np.ndarray) -> Iterator[Sphere]:
    head, neck, pelvis = joints[3:5].mean(0), joints[5:7].mean(0), joints[11:13].mean(0)
    left, spine = normalize(joints[5] - joints[6]), normalize(neck - pelvis)
    forward = normalize(np.array([0, -0.3 * spine[2], 1]))
    axes = np.array([left, np.cross(forward, left), forward]) / 100

    def offset_from_head(*offset_cm: float) -> np.ndarray:
        return head + np.array(offset_cm) @ axes

    yield from sample_limb(neck - 0.02 * spine, offset_from_head(0, -3, -1), [5.6, 4.6, 4.8], SKIN)
    yield from sample_limb(offset_from_head(0, 2.5, 0.6), offset_from_head(0, -6.6, 4.2), [8.2, 7.5, 4.2], SKIN)
    yield from sample_limb(offset_from_head(0, 6.2, 0), offset_from_head(0, 2, -2.4), [7.3, 8.2, 7.8], HAIR)
    yield from sample_limb(offset_from_head(0, 1.5, 8.3), offset_from_head(0, -1.8, 9.6), [0.8, 1.4], SKIN)
    yield from sample_limb(offset_from_head(-2, -4.9, 8.7), offset_from_head(2, -4.9, 8.7), [0.4, 0.9, 0.4], LIPS)
    for side, sign in enumerate((1, -1)):
        shoulder, elbow, wrist, hip, knee, ankle = joints[5 + side :: 2]
        out = sign * left
        yield from sample_limb(
            offset_from_head(sign * 7.7, 0.5, 0), offset_from_head(sign * 7.2, -1.8, 0.6), [1.6, 1.1], SKIN
        )
        yield offset_from_head(sign * 3.1, 1.3, 8), 0.0095, HAIR
        yield from sample_limb(
            offset_from_head(sign * 1.8, 3.5, 8.7), offset_from_head(sign * 4.6, 3.3, 7.6), [0.4, 0.45, 0.3], HAIR
        )
        for across in (0.15, 0.6, 1):
            top, bottom = neck - 0.075 * spine + 0.08 * across * out, pelvis + 0.1 * spine + 0.055 * across * out
            yield from sample_limb(top, bottom, [9.4, 10.4, 9.2, 8.9, 9.8], SHIRT)
        yield from sample_limb(neck + 0.012 * spine + 0.04 * out, shoulder - 0.03 * spine, [5.2, 5.4], SHIRT)
        yield from sample_limb(shoulder - 0.03 * spine, (shoulder + elbow) / 2, [5.7, 5.6, 5.1], SHIRT)
        yield from sample_limb(0.8 * shoulder + 0.2 * elbow, elbow, [4.2, 4.6, 4.5, 3.7], SKIN)
        yield from sample_limb(elbow, wrist, [3.7, 4, 3.1, 2.4], SKIN)
        yield from sample_limb(wrist, wrist + 0.13 * normalize(wrist - elbow), [2.4, 3.3, 2.9, 1.6], SKIN)
        yield from sample_limb(pelvis + 0.03 * spine, hip - 0.02 * out, [9.6, 9.8], SHORTS)
        yield from sample_limb(hip - 0.015 * out, hip + 0.55 * (knee - hip), [9.4, 8.8, 7.8], SHORTS)
        yield from sample_limb(hip, knee, [7.6, 7.4, 6.6, 5.2], SKIN)
        yield from sample_limb(knee, ankle, [5.2, 5.7, 4.9, 3.7, 3.2], SKIN)
        heel = np.array([ankle[0], 0.042, ankle[2] - 0.02])
        yield from sample_limb(heel, heel + np.array([0.04 * sign, -0.01, 0.18]), [4.4, 4.7, 3.9, 3.2], WHITE)


def project_floor(points: list[tuple[float, float]]) -> np.ndarray:
    return CAMERA.project(np.insert(np.array(points, float), 1, 0, axis=1)).round().astype(np.int32)


@cache
def render_room() -> np.ndarray:
    width, height = CAMERA.size
    image = np.full((height, width, 3), WALL, np.uint8)
    cv2.fillPoly(image, [project_floor([(-2.2, -1.6), (2.5, -1.6), (2.5, 2), (-2.2, 2)])], FLOOR, cv2.LINE_AA)
    for x in np.arange(-2.2, 2.5, 0.22):
        cv2.polylines(
            image, [project_floor([(x, -1.6), (x, 2)])], False, [0.93 * channel for channel in FLOOR], 2, cv2.LINE_AA
        )
    cv2.polylines(image, [project_floor([(-2.2, 2), (-2.2, -1.6), (2.5, -1.6)])], False, WHITE, 10, cv2.LINE_AA)
    cv2.fillPoly(image, [project_floor([(-0.8, -0.35), (0.8, -0.35), (0.8, 0.45), (-0.8, 0.45)])], MAT, cv2.LINE_AA)
    y, x = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
    return (image * (1.02 - 0.11 * (x**2 + y**2))[..., None]).astype(np.float32)


@cache
def render_frame(phase: float) -> np.ndarray:
    width, height = CAMERA.size
    nearest, shadow = np.full((height, width), 9, np.float32), np.zeros((height, width), np.float32)
    normals, colors = np.zeros((height, width, 3)), np.zeros((height, width, 3), np.float32)
    for center, radius_m, color in build_figure(synthesize_exercise("squat", np.array([phase]))[0]):
        (x, y), distance = CAMERA.project(center), CAMERA.to_camera(center)[2]
        radius = radius_m * CAMERA.focal_px / distance
        region = np.s_[int(y - radius) : int(y + radius) + 1, int(x - radius) : int(x + radius) + 1]
        down, across = (np.mgrid[region] - np.array([y, x])[:, None, None]) / radius
        out = np.sqrt(np.maximum(1 - down**2 - across**2, 0))
        depth = np.where(out > 0, distance - out * radius_m, 9)
        normals[region] += np.dstack([across, down, -out]) * (np.exp((4 - depth) / BLEND_M) * (out > 0))[..., None]
        colors[region][depth < nearest[region]] = color
        nearest[region] = np.minimum(nearest[region], depth)
        shadow_center = project_floor([(center[0] + 0.1 * center[1], center[2] - 0.3 * center[1])])[0].tolist()
        cv2.ellipse(shadow, shadow_center, (int(1.3 * radius), int(0.5 * radius)), 0, 0, 360, 1.0, -1)
    body = nearest < 9
    facing = normalize(normals[body])
    occlusion = (nearest - cv2.GaussianBlur(np.minimum(nearest, 4.15), (0, 0), 9))[body]
    light = (0.52 + 0.55 * np.maximum(facing @ LIGHT, 0) - 0.05 * facing[:, 1]) * (1 - np.clip(4 * occlusion, 0, 0.3))
    image = render_room() * (1 - 0.3 * cv2.GaussianBlur(shadow, (0, 0), 9))[..., None]
    image[body] = colors[body] * light[:, None] + 45 * (1 + facing[:, 2:]) ** 3
    return cv2.resize(image, SIZE, interpolation=cv2.INTER_AREA).clip(0, 255).astype(np.uint8)


def main() -> None:
    cycle = (1 - np.cos(np.linspace(0, 2 * np.pi, REPETITION_FRAMES))) / 2
    phases = np.concatenate([np.pad(depth * cycle, (WAIT_FRAMES, 0)) for depth in DEPTHS] + [np.zeros(2 * WAIT_FRAMES)])
    source = f"-f rawvideo -pix_fmt bgr24 -s {SIZE[0]}x{SIZE[1]} -r {FPS} -i -"
    command = f"ffmpeg -v error -y {source} -c:v libx264 -crf 23 -pix_fmt yuv420p -movflags +faststart -bitexact"
    frames = b"".join(render_frame(round(phase, 4)).tobytes() for phase in phases)
    subprocess.run([*command.split(), CLIP], input=frames, check=True)


if __name__ == "__main__":
    main()
