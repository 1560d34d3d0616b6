import pytest

from edgepose.errors import InputError
from edgepose.training.data.images import list_background_images


def test_backgrounds_are_listed_recursively_without_hidden_files(tmp_path):
    for name in ("b.JPG", "rooms/a.png", "rooms/._a.png", ".cache/c.png", "notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert list_background_images(tmp_path) == [tmp_path / "b.JPG", tmp_path / "rooms/a.png"]


@pytest.mark.parametrize("name", [".", "missing"])
def test_backgrounds_directory_without_images_is_rejected(tmp_path, name):
    with pytest.raises(InputError, match="backgrounds must be a directory of images"):
        list_background_images(tmp_path / name)
