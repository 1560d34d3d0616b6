"""The manual's Python examples run, its commands parse, and its links resolve."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec

import cv2
import pytest
import typer.main

from edgepose.cli.main import build_app
from edgepose.keypoints.skeleton import COCO
from tests.support import PORTRAIT, ROOT, require_hands_wheel, run_cli

PAGES = {
    str(path.relative_to(ROOT)): path.read_text(encoding="utf-8")
    for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("edgepose/models/*.md")]
}


# An example that contains a key needs that optional module. No other reason skips an example.
OPTIONAL_MODULES = {
    "edgepose.networks": "keras",
    "edgepose.training": "keras",
    "edgepose.converters": "tensorflow",
    "edgepose.evaluation": "pycocotools",
    'runtime="openvino"': "openvino",
    'runtime="onnxruntime"': "onnxruntime",
}


def extract_python_blocks(text):
    return re.findall(r"^```python\n(.*?)^```", text, re.S | re.M)


def extract_commands(text):
    script = "".join(re.findall(r"^```sh\n(.*?)^```", text, re.S | re.M)).replace("\\\n", " ")
    for command in re.findall(r"(?:^|&& |bin/)edgepose (.*?)(?= \| | &&| >|$)", script, re.M):
        yield shlex.split(command, comments=True)


def find_missing_requirements(code):
    missing = {module for text, module in OPTIONAL_MODULES.items() if text in code and find_spec(module) is None}
    if "HandTracker(" in code and not os.environ.get("EDGEPOSE_TEST_HANDS"):
        missing.add("the hand models (EDGEPOSE_TEST_HANDS)")
    return missing


def write_example_inputs(directory, code):
    """Create the files that the examples read."""
    for name in ("photo.jpg", "photos/1.jpg", "photos/2.jpg", "images/1.jpg", "images/2.jpg"):
        (directory / name).parent.mkdir(exist_ok=True)
        shutil.copy(PORTRAIT, directory / name)
    clip = cv2.VideoWriter(str(directory / "clip.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 30, (512, 512))
    for _ in range(10):
        clip.write(cv2.imread(str(PORTRAIT)))
    clip.release()
    pose = [value for joint in range(len(COCO)) for value in (150 + 5 * joint, 100 + 20 * joint, 2)]
    labels = {
        "categories": [{"id": 1, "name": "person", "keypoints": COCO.joints}],
        "images": [{"id": index, "file_name": f"{index}.jpg"} for index in (1, 2)],
        "annotations": [{"id": index, "image_id": index, "category_id": 1, "keypoints": pose} for index in (1, 2)],
    }
    for name in ("labels.json", "keypoints.json"):
        (directory / name).write_text(json.dumps(labels))
    if "mine.keras" in code:
        from tests.converters.tiny import write_keras_model, write_portraits

        write_keras_model(directory / "mine.keras")
        shutil.rmtree(directory / "photos")
        write_portraits(directory / "photos")  # int8 calibration needs at least 10 images
    if "HandTracker(" in code:
        assert run_cli("models", "add", "hands", require_hands_wheel()).returncode == 0


@pytest.mark.parametrize("page", sorted(name for name, text in PAGES.items() if extract_python_blocks(text)))
def test_python_examples_run(page, tmp_path):
    blocks = extract_python_blocks(PAGES[page])
    code = "\n".join(block for block in blocks if not find_missing_requirements(block))
    write_example_inputs(tmp_path, code)
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    if missing := find_missing_requirements("".join(blocks)):
        pytest.skip(f"some examples need {', '.join(sorted(missing))}")


@pytest.mark.parametrize("page", sorted(name for name, text in PAGES.items() if any(extract_commands(text))))
def test_commands_parse(page):
    root = typer.main.get_command(build_app())
    for words in extract_commands(PAGES[page]):
        command = root
        while words and words[0] in getattr(command, "commands", ()):
            command = command.commands[words.pop(0)]
        assert command is not root or words[0].startswith("--"), words
        if not {"--help", "--version"} & set(words):
            command.make_context("edgepose", words)


@pytest.mark.parametrize("page", sorted(PAGES))
def test_links_resolve(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", re.sub(r"```.*?```", "", PAGES[page], flags=re.S))
    assert [target for target in targets if not (ROOT / page).parent.joinpath(target).exists()] == []
