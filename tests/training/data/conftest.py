import pytest

from edgepose.datasets.read import read_dataset
from tests.training.figures import write_figures


@pytest.fixture(scope="package")
def figures(tmp_path_factory):
    return read_dataset(write_figures(tmp_path_factory.mktemp("figures"), depths=True))
