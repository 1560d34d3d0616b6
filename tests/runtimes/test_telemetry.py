import os
import subprocess
import sys

import pytest

from edgepose.runtimes.engines import ENGINES

PROGRAM = """
import sys

def refuse(event, arguments):
    if event.startswith(("socket.connect", "socket.getaddrinfo", "urllib.Request", "os.fork")):
        print(event)
        raise RuntimeError(event)

sys.addaudithook(refuse)
import numpy, edgepose
edgepose.PoseEstimator("small", sys.argv[1])(numpy.zeros((64, 64, 3), "uint8"))
print(sys.modules.get("openvino_telemetry"), "tensorflow" in sys.modules)
"""


@pytest.mark.parametrize("engine", ["litert", "openvino", "onnxruntime", "ncnn"])
def test_inference_opens_no_connection_writes_no_file_and_imports_no_tensorflow(engine, tmp_path):
    if not ENGINES[engine].is_installed:
        pytest.skip(f"needs {engine}")
    copies = {name: value for name, value in os.environ.items() if name in ("PATH", "PYTHONPATH", "EDGEPOSE_HOME")}
    command, environment = [sys.executable, "-c", PROGRAM, engine], copies | {"HOME": str(tmp_path)}
    result = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (result.stdout, result.stderr) == ("None False\n", "")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("engine", ["litert", "onnxruntime"])
def test_loading_changes_only_the_engines_own_telemetry_variables(engine):
    if not ENGINES[engine].is_installed:
        pytest.skip(f"needs {engine}")
    program = (
        "import os, sys, cv2, edgepose; before = set(os.environ.items()); os.dup2 = None; "
        "edgepose.PoseEstimator('small', sys.argv[1]); "
        "print(*dict(set(os.environ.items()) - before), *(name for name in sys.modules if 'openvino' in name))"
    )
    environment = {name: os.environ[name] for name in ("PATH", "PYTHONPATH", "EDGEPOSE_HOME") if name in os.environ}
    result = subprocess.run([sys.executable, "-c", program, engine], env=environment, capture_output=True, text=True)
    assert (tuple(result.stdout.split()), result.stderr) == (ENGINES[engine].telemetry_variables, "")
