import cv2
import pytest

from edgepose.errors import OutputError
from edgepose.media.sinks.factory import create_annotated_sink
from edgepose.media.sources.opening import open_source
from edgepose.media.sources.photos import WRITABLE_SUFFIXES, read_photo
from tests.media.clips import PICTURE, make_result, mean_difference, write_clip
from tests.support import PORTRAIT


def write_photos(directory, *names):
    directory.mkdir()
    for name in names:
        cv2.imwrite(str(directory / name), PICTURE)
    return directory


def annotate(source, output):
    with open_source(source) as opened, create_annotated_sink(output, opened) as sink:
        for frame in opened:
            sink.write(make_result(image=frame.image, source=frame.source))


def test_output_kind_must_match_source(tmp_path):
    clip = write_clip(tmp_path / "clip.mp4", 2)
    for source, name in ((PORTRAIT, "out.mp4"), (clip, "out.jpg"), (clip, "out"), (PORTRAIT.parent, "out.jpg")):
        with pytest.raises(OutputError, match=name):
            annotate(source, tmp_path / name)


def test_directory_output_replaces_its_own_annotations(tmp_path):
    photos = write_photos(tmp_path / "photos", *(f"a{suffix}" for suffix in WRITABLE_SUFFIXES))
    for _ in range(2):
        annotate(photos, tmp_path / "out")
    for photo in photos.iterdir():
        assert mean_difference(read_photo(tmp_path / "out" / photo.name), PICTURE) < 4


@pytest.mark.parametrize("source", ["photos", "photos/2.jpg"])
def test_directory_output_never_replaces_unrelated_photo(tmp_path, source):
    write_photos(tmp_path / "photos", "1.jpg", "2.jpg")
    annotate(write_photos(tmp_path / "album", "2.jpg"), tmp_path / "annotated-album")
    for output in (tmp_path / "album", tmp_path / "annotated-album"):
        content = (output / "2.jpg").read_bytes()
        with pytest.raises(OutputError, match=r"2\.jpg: it would replace a file"):
            annotate(tmp_path / source, output)
        assert [path.read_bytes() for path in output.iterdir()] == [content]
