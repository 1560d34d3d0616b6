import pytest

from edgepose.errors import InputError, OutputError
from edgepose.files import (
    OverwritePolicy,
    atomic_directory,
    atomic_file,
    read_json,
    read_text,
    read_toml,
    write_bytes,
    write_text,
)


def test_failed_write_preserves_existing_file(tmp_path):
    path = tmp_path / "out.txt"
    write_text(path, "earlier")
    with pytest.raises(KeyboardInterrupt), atomic_file(path) as temporary_path:
        temporary_path.write_text("half")
        raise KeyboardInterrupt
    assert (path.read_text(), list(tmp_path.iterdir())) == ("earlier", [path])


def test_unwritable_path_raises_output_error(tmp_path):
    (tmp_path / "file").touch()
    for path in (tmp_path, tmp_path / "file" / "out.txt"):
        with pytest.raises(OutputError, match="cannot write"):
            write_text(path, "text")


def test_atomic_directory_replaces_only_previous_output(tmp_path):
    for text in ("first", "second"):
        with atomic_directory(tmp_path / "out", "marker") as temporary_path:
            (temporary_path / "marker").write_text(text)
    with pytest.raises(KeyboardInterrupt), atomic_directory(tmp_path / "out", "marker"):
        raise KeyboardInterrupt
    assert (tmp_path / "out" / "marker").read_text() == "second"
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    with pytest.raises(OutputError, match="other files"), atomic_directory(tmp_path, "marker"):
        pass


def test_overwrite_policy_redirects_partial_result_unless_run_wrote_file(tmp_path):
    earlier, own, problems = tmp_path / "earlier.txt", tmp_path / "own.txt", []
    write_text(earlier, "whole")
    policy = OverwritePolicy(lambda: bool(problems))
    write_bytes(own, b"so far", policy)
    problems.append("lost")
    write_bytes(own, b"partial", policy)
    write_bytes(earlier, b"partial", policy)
    assert [path.read_text() for path in (earlier, own, policy.get_written_path(earlier))] == [
        "whole",
        "partial",
        "partial",
    ]


def test_read_toml_accepts_bom_and_crlf(tmp_path):
    (tmp_path / "a.toml").write_bytes(b'\xef\xbb\xbfname = "caf\xc3\xa9"\r\n')
    assert read_toml(tmp_path / "a.toml") == {"name": "café"}


@pytest.mark.parametrize(
    ("content", "words"), [(b"", "empty"), (b"{", "not valid JSON"), ("{}".encode("utf-16"), "UTF-8")]
)
def test_read_json_error_names_cause(tmp_path, content, words):
    (tmp_path / "a.json").write_bytes(content)
    with pytest.raises(InputError, match=words):
        read_json(tmp_path / "a.json")


def test_read_text_rejects_file_over_limit(tmp_path):
    (tmp_path / "a").write_bytes(b"x" * (2**20 + 1))
    with pytest.raises(InputError, match="limit of 1 MB"):
        read_text(tmp_path / "a", limit_bytes=2**20)
