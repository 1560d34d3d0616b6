import os

import cv2
import numpy as np
import pytest

from edgepose.errors import InputError, SourceError
from edgepose.media.sources import SourceOptions
from edgepose.media.sources.opening import is_live, open_source
from tests.media.clips import (
    PICTURE,
    corrupt_file,
    mean_difference,
    read_all,
    run_ffmpeg,
    set_display_matrix,
    truncate_file,
    write_clip,
)
from tests.support import PORTRAIT, require_shared_file

H264 = ("-c:v", "libx264", "-preset", "veryfast", "-g", "10")
FORMATS = {
    "h264.mp4": (*H264, "-movflags", "faststart"),
    "fragmented.mp4": (*H264, "-movflags", "frag_keyframe+empty_moov"),
    "ten-bit.mkv": (*H264, "-pix_fmt", "yuv420p10le"),
    "h264.ts": H264,
    "camcorder.m2ts": H264,
    "hevc.MOV": (
        "-c:v",
        "libx265",
        "-preset",
        "ultrafast",
        "-x265-params",
        "log-level=none:keyint=5",
        "-movflags",
        "faststart",
    ),
    "vp9.webm": ("-c:v", "libvpx-vp9", "-deadline", "realtime", "-cpu-used", "8", "-g", "5"),
    "mjpeg.avi": ("-c:v", "mjpeg", "-q:v", "3"),
}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("clips") / "plain.mp4", count=40)


@pytest.fixture(scope="module", params=FORMATS)
def encoded(request, plain):
    return run_ffmpeg("-i", plain, *FORMATS[request.param], plain.with_name(request.param))


@pytest.fixture
def copy(encoded, tmp_path):
    (tmp_path / encoded.name).write_bytes(encoded.read_bytes())
    return tmp_path / encoded.name


def test_frames_have_file_timestamps(plain):
    frames, problems = read_all(plain)
    assert [frame.index for frame in frames] == list(range(40)) and not problems
    assert [frame.time_s for frame in frames] == pytest.approx(np.arange(40) / 10)
    assert read_all(plain, fps=240)[0][-1].time_s == 39 / 240


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_rotate_option_is_clockwise(tmp_path, degrees):
    path = write_clip(tmp_path / "phone.mp4", 2, picture=np.ascontiguousarray(np.rot90(PICTURE, degrees // 90)))
    assert mean_difference(read_all(path, rotate=degrees)[0][0].image, PICTURE) < 6


@pytest.mark.parametrize(
    ("matrix", "stored"),
    [
        ((0, 1, -1, 0), np.rot90(PICTURE)),
        ((-1, 0, 0, -1), PICTURE[::-1, ::-1]),
        ((0, -1, 1, 0), np.rot90(PICTURE, -1)),
        ((-1, 0, 0, 1), PICTURE[:, ::-1]),
        ((1, 0, 0, -1), PICTURE[::-1]),
        ((0, 1, 1, 0), PICTURE.swapaxes(0, 1)),
        ((0, -1, -1, 0), PICTURE[::-1, ::-1].swapaxes(0, 1)),
    ],
)
def test_display_matrix_rotates_and_flips(tmp_path, matrix, stored):
    path = set_display_matrix(write_clip(tmp_path / "phone.mp4", 2, picture=np.ascontiguousarray(stored)), *matrix)
    assert mean_difference(read_all(path)[0][0].image, PICTURE) < 6


def test_display_matrix_rotates_by_any_angle(tmp_path):
    tilted = cv2.warpAffine(PICTURE, cv2.getRotationMatrix2D((127.5, 95.5), 30, 1), (256, 192))
    path = set_display_matrix(write_clip(tmp_path / "a.mp4", 2, picture=tilted), 0.866, 0.5, -0.5, 0.866)
    assert mean_difference(read_all(path)[0][0].image[56:136, 88:168], PICTURE[56:136, 88:168]) < 10


@pytest.mark.system
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("wide.mp4", ("-vf", "scale=192:192")),
        ("tall.mkv", ("-vf", "scale=256:128")),
        ("container-only.mp4", ("-vf", "scale=128:192,setsar=1", "-aspect", "4:3")),
        ("full-range.mp4", ("-pix_fmt", "yuvj420p")),
        ("bt709.mp4", ("-vf", "scale=out_color_matrix=bt709", "-colorspace", "bt709")),
        ("raw.h264", ()),
        ("b-frames.avi", ("-x264-params", "b-adapt=0:bframes=2")),
    ],
)
def test_stored_variant_decodes_as_plain_clip(plain, tmp_path, name, options):
    frames, problems = read_all(run_ffmpeg("-i", plain, "-frames:v", 4, *options, *H264, "-crf", 10, tmp_path / name))
    assert [frame.time_s for frame in frames] == pytest.approx([0, 0.1, 0.2, 0.3]) and not problems
    assert mean_difference(frames[0].image, read_all(plain)[0][0].image) < 5


@pytest.mark.system
def test_aspect_ratio_is_applied_before_rotation(plain, tmp_path):
    path = run_ffmpeg("-i", plain, "-frames:v", 1, "-vf", "transpose=cclock,scale=96:256", *H264, tmp_path / "a.mp4")
    assert mean_difference(read_all(set_display_matrix(path, 0, 1, -1, 0))[0][0].image, PICTURE) < 10


@pytest.mark.system
@pytest.mark.parametrize("transfer", ["smpte2084", "arib-std-b67"])
def test_hdr_is_mapped_to_sdr(plain, tmp_path, transfer):
    to_hdr = f"zscale=min=470bg:tin=bt709:pin=bt709:m=2020_ncl:t={transfer}:p=bt2020:npl=203,format=yuv420p10le"
    tags = ("-color_trc", transfer, "-color_primaries", "bt2020", "-colorspace", "bt2020nc")
    path = run_ffmpeg("-i", plain, "-frames:v", 1, "-vf", to_hdr, *tags, *H264, "-crf", 10, tmp_path / "hdr.mp4")
    assert mean_difference(read_all(path)[0][0].image, read_all(plain)[0][0].image) < 10


@pytest.mark.system
def test_concatenated_segments_keep_first_size_and_rising_times(plain, tmp_path):
    parts = [run_ffmpeg("-i", plain, "-s", size, *H264, tmp_path / f"{size}.ts") for size in ("256x192", "128x96")]
    (tmp_path / "joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    frames, problems = read_all(tmp_path / "joined.ts")
    assert ({frame.image.shape for frame in frames}, problems) == ({PICTURE.shape}, [])
    assert [frame.time_s for frame in frames] == pytest.approx(np.arange(80) / 10)


@pytest.mark.system
def test_cover_art_is_not_video(tmp_path):
    inputs = ("-f", "lavfi", "-i", "sine=d=1", "-i", PORTRAIT, "-map", 0, "-map", 1)
    with pytest.raises(SourceError, match="not a photo or a video"):
        read_all(run_ffmpeg(*inputs, "-c:v", "copy", "-disposition:v", "attached_pic", tmp_path / "song.m4a"))


def test_metadata_in_legacy_encoding_is_ignored(tmp_path):
    path = write_clip(tmp_path / "a.avi", codec="MJPG")
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"Caf\xe9"))
    assert len(read_all(path)[0]) == 20


@pytest.mark.parametrize("name", ["mirror_tag.mp4", "anamorphic.mp4", "60fps.h264", "no_duration.webm"])
def test_real_variant_matches_clean_clip(name):
    frames, problems = read_all(require_shared_file(f"data/awkward/squats_{name}"))
    with open_source(require_shared_file("data/awkward/squats_clean.mp4")) as clean:
        expected = next(iter(clean)).image
    assert frames[-1].time_s == pytest.approx(14.4, abs=0.02) and not problems
    assert mean_difference(frames[0].image, expected[:, ::-1] if "mirror" in name else expected) < 4


def test_real_phone_clip_is_upright_and_complete():
    frames, problems = read_all(require_shared_file("data/awkward/phone_rotated_90.mp4"))
    assert (len(frames), frames[0].image.shape, problems) == (199, (832, 480, 3), [])


@pytest.mark.parametrize("name", ["a b.MP4", "動画.mp4", "concat:x.mp4", "clip%03d.mp4", os.fsdecode(b"caf\xe9.mp4")])
def test_any_name_opens(plain, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_bytes(plain.read_bytes())
    assert len(read_all(name)[0]) == 40


@pytest.mark.system
def test_format_decodes_as_plain_clip(encoded, plain):
    (frames, problems), (expected, _) = read_all(encoded), read_all(plain)
    assert not problems
    assert [frame.time_s for frame in frames] == pytest.approx([frame.time_s for frame in expected], abs=0.002)
    assert mean_difference(frames[25].image, expected[25].image) < 8


@pytest.mark.system
def test_truncation_is_reported(copy):
    frames, problems = read_all(truncate_file(copy, 0.8))
    assert 0 < len(frames) < 40
    assert len(problems) == 1 and "truncated" in problems[0]


@pytest.mark.system
@pytest.mark.parametrize("noise", [False, True])
def test_corruption_is_reported_without_stderr_output(copy, capfd, noise):
    frames, problems = read_all(corrupt_file(copy, 0.2, noise))
    assert frames and len(problems) == 1
    assert capfd.readouterr() == ("", "")


@pytest.mark.system
def test_variable_frame_rate_keeps_timestamps(plain, tmp_path):
    kept = ("-vf", "select='lt(n,10)+not(mod(n,5))'", "-vsync", "vfr")
    frames, problems = read_all(run_ffmpeg("-i", plain, *kept, *H264, tmp_path / "vfr.mp4"))
    assert [frame.time_s for frame in frames] == pytest.approx(np.array([*range(10), *range(10, 40, 5)]) / 10)
    assert not problems


@pytest.mark.system
def test_intact_file_with_misleading_length_has_no_problems(plain, tmp_path):
    trimmed = run_ffmpeg("-ss", "0.55", "-i", plain, "-c", "copy", tmp_path / "trimmed.mp4")
    long_sound = run_ffmpeg(
        "-i", plain, "-f", "lavfi", "-i", "sine=d=9", "-c:v", "copy", "-c:a", "mp2", tmp_path / "a.mkv"
    )
    with_trailer = tmp_path / "trailer.mp4"
    with_trailer.write_bytes(plain.read_bytes() + b"a phone's own trailer")
    remuxed = run_ffmpeg(
        "-i", run_ffmpeg("-i", plain, *H264, tmp_path / "b.mp4"), "-c", "copy", tmp_path / "remuxed.avi"
    )
    piped = run_ffmpeg("-i", plain, "-c:v", "mjpeg", "-seekable", "0", tmp_path / "piped.avi")
    browser = run_ffmpeg("-i", plain, *FORMATS["vp9.webm"], "-live", "1", tmp_path / "browser.webm")
    for path in (trimmed, long_sound, with_trailer, remuxed, piped, browser):
        assert read_all(path)[1] == []


@pytest.mark.system
def test_transport_stream_may_start_between_key_frames(plain, tmp_path):
    path = run_ffmpeg("-i", plain, *FORMATS["hevc.MOV"][:-2], tmp_path / "joined.ts")
    path.write_bytes(path.read_bytes()[188 * 8 :])
    frames, problems = read_all(path)
    assert 30 <= len(frames) < 40 and not problems


@pytest.mark.system
@pytest.mark.parametrize(("name", "packet_size"), [("clip.ts", 188), ("clip.m2ts", 192)])
def test_one_lost_transport_packet_is_reported(plain, tmp_path, name, packet_size):
    path = run_ffmpeg("-i", plain, *H264, tmp_path / name)
    content = bytearray(path.read_bytes())
    start = content.index(b"\x47\x40\x00", len(content) // 2) // packet_size * packet_size  # a program table
    content[start : start + packet_size] = bytes(packet_size)
    path.write_bytes(content)
    frames, problems = read_all(path)
    assert len(frames) == 40 and "damaged" in problems[0]


@pytest.mark.system
def test_truncated_stream_without_duration_is_reported(plain, tmp_path):
    path = run_ffmpeg("-i", plain, *FORMATS["vp9.webm"], "-live", "1", tmp_path / "browser.webm")
    assert read_all(path)[1] == []
    assert "truncated" in read_all(truncate_file(path))[1][0]


@pytest.mark.system
def test_odd_sides_are_kept(tmp_path):
    path = run_ffmpeg("-i", PORTRAIT, "-vf", "scale=131:97,setsar=1", "-c:v", "mjpeg", tmp_path / "odd.avi")
    assert read_all(path)[0][0].image.shape == (97, 131, 3)


def test_mp4_without_index_is_rejected(tmp_path):
    with pytest.raises(SourceError, match="truncated"):
        read_all(truncate_file(write_clip(tmp_path / "clip.mp4")))


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("clip.mp4", b"", "empty"),
        ("clip.mp4", b"<html>Not found</html>", "not a photo or a video"),
        ("notes.txt", b"Three sets of ten.\n" * 500, "not a photo or a video"),
    ],
    ids=["empty", "page", "text"],
)
def test_non_video_is_rejected(tmp_path, name, data, cause):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(SourceError, match=cause):
        read_all(tmp_path / name)


@pytest.mark.parametrize(
    "source", ["0", 2, "camera", "picamera:1", "csi", "/dev/video0", "/dev/v4l/by-id/x", "rtsp://x"]
)
def test_is_live_distinguishes_files(source):
    assert is_live(source)
    assert not is_live(f"./{source}") and not is_live(f"{source}.mp4".replace("/", ""))


@pytest.mark.parametrize("options", [{"rotate": 45}, {"fps": 0}, {"fps": float("nan")}, {"size": (0, 480)}])
def test_invalid_source_options_are_rejected(options):
    with pytest.raises(InputError, match=r"must be"):
        SourceOptions(**options)
