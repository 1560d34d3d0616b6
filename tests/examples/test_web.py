"""examples/web, built as its README says and run in Chromium."""

import base64
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from benchmarks.browser import serve_directory
from edgepose.tracking.smoothing import OneEuroFilter
from tests.browser import expect, launch_chromium, open_tab
from tests.support import ROOT, require_program

pytest.importorskip("tensorflow")
pytestmark = pytest.mark.system

CLIP = ROOT / "edgepose/samples/squats.mp4"
FRAME_COUNT = 12
# Wraps the tracker, to record the first frames that it gets, its crops and its results.
RECORD_FRAMES = """async (frameCount) => {
    const { prototype } = (await import("./tracker.js")).PoseTracker, update = prototype.update;
    window.recorded = [];
    prototype.update = async function (canvas) {
        const png = recorded.length < frameCount && canvas.toDataURL(), { crop } = this;
        const joints = await update.call(this, canvas);
        if (png) recorded.push({ png, crop, rgb: this.poseModel.rgb.toBase64(), joints });
        return joints;
    };
}"""


def build_site(directory, *options):
    shutil.copytree(ROOT / "examples/web", directory / "web", ignore=shutil.ignore_patterns("node_modules", "dist"))
    command = [require_program("npm"), "--prefix", "web", "run", "build", "--", "--out", "site", *options]
    subprocess.run(command, cwd=directory, check=True)
    return directory / "site"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Converts in this process, which saves the build two imports of TensorFlow."""
    from edgepose.converters.conversion import Request, convert

    directory = tmp_path_factory.mktemp("web")
    for name in ("small", "detector"):
        convert(Request(name, "tflite", directory / name, standalone=True))
    models = ("--model", "small/standalone_int8.tflite", "--detector", "detector/standalone_int8.tflite")
    return build_site(directory, *models)


def write_camera_file(path):
    """Writes two seconds of the sample clip as Y4M, which Chromium's fake camera plays in a loop."""
    capture = cv2.VideoCapture(str(CLIP))
    frames = [cv2.cvtColor(cv2.resize(capture.read()[1], (640, 480)), cv2.COLOR_BGR2YUV_I420) for _ in range(50)]
    path.write_bytes(b"YUV4MPEG2 W640 H480 F25:1 Ip C420jpeg\n" + b"".join(b"FRAME\n" + f.tobytes() for f in frames))


def run_python_example(site, recorded, directory):
    for index, frame in enumerate(recorded):
        (directory / f"{index:03}.png").write_bytes(base64.b64decode(frame["png"].partition(",")[2]))
    arguments = [site / "pose.tflite", site / "detector.tflite", directory / "%03d.png"]
    output = subprocess.check_output([sys.executable, ROOT / "examples/python/track.py", *arguments], text=True)
    return np.array([json.loads(line) for line in output.splitlines()])


def assert_matches_litert_on_the_same_crop(site, frame):
    """The page's crop is OpenCV's up to rounding, and every joint that it returns is LiteRT's for those pixels."""
    from ai_edge_litert.interpreter import Interpreter

    model = Interpreter(str(site / "pose.tflite")).get_signature_runner()
    pixels = np.frombuffer(base64.b64decode(frame["rgb"]), np.uint8).reshape(
        model.get_input_details()["image"]["shape"]
    )
    (origin, corner), input_size = np.reshape(frame["crop"], (2, 2)), pixels.shape[2:0:-1]
    scale = (corner - origin) / input_size
    image = cv2.imdecode(
        np.frombuffer(base64.b64decode(frame["png"].partition(",")[2]), np.uint8), cv2.IMREAD_COLOR_RGB
    )
    matrix = np.c_[np.diag(scale), origin + scale / 2 - 0.5]
    expected_pixels = cv2.warpAffine(image, matrix, input_size, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
    assert np.abs(pixels[0].astype(int) - expected_pixels).mean() < 1
    expected = origin + (corner - origin) * model(image=pixels)["keypoints"][0, :, :2]
    assert np.linalg.norm(np.array(frame["joints"])[:, :2] - expected, axis=1).max() < 2


def test_page_matches_python_on_a_camera_and_plays_a_file(site, tmp_path):
    write_camera_file(tmp_path / "camera.y4m")
    flags = ["--use-fake-ui-for-media-stream", "--use-fake-device-for-media-stream"]
    with (
        serve_directory(site.parent) as url,
        launch_chromium(*flags, f"--use-file-for-fake-video-capture={tmp_path / 'camera.y4m'}") as browser,
        open_tab(browser) as tab,
    ):
        request_urls = []
        tab.on("request", lambda request: request_urls.append(request.url))
        tab.goto(f"{url}site/")
        tab.evaluate(RECORD_FRAMES, FRAME_COUNT)
        tab.get_by_text("Front camera").click()
        tab.wait_for_function(f"recorded.length === {FRAME_COUNT}")
        recorded = tab.evaluate("recorded.splice(0)")
        expect(tab.locator("#status")).to_have_text(re.compile(r"\d+ fps, \d+ ms per frame$"))

        tab.set_input_files("#file", CLIP)
        tab.wait_for_function("view.width === 720 && /ms per frame$/.test(document.getElementById('status').value)")
        (tmp_path / "text.mp4").write_text("not a video")
        tab.set_input_files("#file", tmp_path / "text.mp4")
        expect(tab.locator("#status")).to_contain_text("Error")
    assert all(request_url.startswith((f"{url}site/", "blob:", "data:")) for request_url in request_urls)

    for frame in recorded[1:]:
        assert_matches_litert_on_the_same_crop(site, frame)
    actual, expected = np.array([frame["joints"] for frame in recorded]), run_python_example(site, recorded, tmp_path)
    distances_px = np.linalg.norm(actual[..., :2] - expected[..., :2], axis=-1)[expected[..., 2] > 0.3]
    assert distances_px.size > 10 * FRAME_COUNT
    # Each crop follows the previous pose, so two loops drift apart as far as one gray level of noise moves them.
    assert np.percentile(distances_px, 75) < 2


def test_smoothing_matches_the_library():
    points = np.random.default_rng(0).normal(0, 3, (20, 2, 2)).cumsum(axis=0)
    script = f"""
        const {{ OneEuroFilter }} = await import({json.dumps((ROOT / "examples/web/src/smoothing.js").as_uri())});
        const filter = new OneEuroFilter();
        console.log(JSON.stringify({points.tolist()}.map((joints, index) => filter.update(joints, index / 30, 200))));
    """
    actual = json.loads(subprocess.check_output([require_program("node"), "--input-type=module", "-e", script]))
    reference = OneEuroFilter(points[0], 0.0)
    expected = [reference(frame, index / 30, 200) for index, frame in enumerate(points)]
    np.testing.assert_allclose([[joint[:2] for joint in frame] for frame in actual], expected, atol=1e-6)


@pytest.mark.slow
def test_build_converts_shipped_models(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    site = build_site(tmp_path)
    assert all((site / name).read_bytes()[4:8] == b"TFL3" for name in ("pose.tflite", "detector.tflite"))
