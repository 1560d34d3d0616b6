import pytest


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    from tests.converters.tiny import write_portraits

    return write_portraits(tmp_path_factory.mktemp("calibration") / "photos")


@pytest.fixture
def model(tmp_path):
    from tests.converters.tiny import write_onnx_model

    return write_onnx_model(tmp_path / "tiny.onnx")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"
