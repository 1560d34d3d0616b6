"""Sinks that write annotated photos. Drawing and encoding run on a background thread."""

import hashlib
import os
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from edgepose.errors import OutputError
from edgepose.files import OverwritePolicy, atomic_file, wrap_write_errors, write_bytes
from edgepose.media.codecs.images import encode_photo
from edgepose.media.frames import FrameResult
from edgepose.media.sinks.outputs import OutputWriter
from edgepose.media.sinks.overlay import render_overlay
from edgepose.media.sources.photos import WRITABLE_SUFFIXES

_MAX_PENDING_FRAMES = 2


class AnnotatedSink(OutputWriter):
    """Base class of the sinks that render each result and save it.

    Args:
        path: The output.
        mirror: Whether to flip the image and the poses horizontally.
        policy: Decides whether an existing output is replaced.

    Attributes:
        problems: Why the output is incomplete, where that did not end the run.
    """

    def __init__(self, path: Path, mirror: bool = False, policy: OverwritePolicy | None = None) -> None:
        self.path, self._mirror, self._policy = path, mirror, policy
        self.problems: list[str] = []
        self._pending: deque[Future[None]] = deque()

    def _acquire_resources(self, stack: ExitStack) -> None:
        self._open(stack)
        self._worker = stack.enter_context(ThreadPoolExecutor(1, "edgepose-writer"))
        stack.push(self._drain)

    def write(self, result: FrameResult) -> None:
        self._pending.append(self._worker.submit(self._save, result))
        if len(self._pending) > _MAX_PENDING_FRAMES:
            with wrap_write_errors(self.path):
                self._pending.popleft().result()

    def _drain(self, kind: Any, *_: Any) -> None:
        while self._pending and kind is None:
            self._pending.popleft().result()

    def _open(self, stack: ExitStack) -> None:
        """Creates the output, so that a bad path fails before any work is done."""
        raise NotImplementedError

    def _save(self, result: FrameResult) -> None:
        raise NotImplementedError


class AnnotatedPhotoSink(AnnotatedSink):
    """Writes one photo, in the format that the suffix of `path` selects."""

    def _open(self, stack: ExitStack) -> None:
        self._temporary_path = stack.enter_context(atomic_file(self.path, self._policy))

    def _save(self, result: FrameResult) -> None:
        self._temporary_path.write_bytes(encode_photo(render_overlay(result, self._mirror), self.path))


class AnnotatedDirectorySink(AnnotatedSink):
    """Writes each photo under its own name. It replaces only its earlier annotation of the same photo.

    Args:
        path: The output directory.
        photos: The input photos.
        mirror: Whether to flip the image and the poses horizontally.
        policy: Decides whether an earlier annotation is replaced.

    Raises:
        OutputError: On entry, before anything is written, if an output name is taken by any other file.
    """

    def __init__(
        self, path: Path, photos: list[Path], mirror: bool = False, policy: OverwritePolicy | None = None
    ) -> None:
        super().__init__(path, mirror, policy)
        self._photos = photos

    def _open(self, stack: ExitStack) -> None:
        photo_by_output: dict[Path, Path] = {}
        for photo in self._photos:
            output = self._get_output_path(photo)
            if (other := photo_by_output.setdefault(output, photo)) != photo:
                raise OutputError(f"cannot write {output}: it would hold both {other.name} and {photo.name}")
            if output.exists() and not _ends_with(output, _make_trailer(photo)):
                reason = "the input" if output.samefile(photo) else f"a file that is not an annotated copy of {photo}"
                raise OutputError(f"cannot write {output}: it would replace {reason}; name another output directory")
        self.path.mkdir(parents=True, exist_ok=True)

    def _get_output_path(self, photo: Path) -> Path:
        return self.path / (photo.name + ("" if photo.suffix.lower() in WRITABLE_SUFFIXES else ".jpg"))

    def _save(self, result: FrameResult) -> None:
        photo = Path(result.frame.source)
        output = self._get_output_path(photo)
        content = encode_photo(render_overlay(result, self._mirror), output)
        write_bytes(output, content + _make_trailer(photo), self._policy)


def _make_trailer(photo: Path) -> bytes:
    """Returns the bytes that mark a file as the annotation of `photo`. Decoders ignore them, and editors drop them."""
    return b"edgepose:" + hashlib.sha256(os.fsencode(photo.resolve())).hexdigest()[:16].encode()


def _ends_with(path: Path, trailer: bytes) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - len(trailer)))
        return file.read() == trailer
