"""The images that a run crops from, and their cache in host memory."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from edgepose.datasets.dataset import Dataset
from edgepose.errors import InputError, SourceError
from edgepose.media.sources.photos import is_photo, read_photo, read_photo_size
from edgepose.training.data.prefetch import allocate_shared_array

MAX_USEFUL_SCALE = 0.75  # an image is not resized for a smaller saving than this


def list_background_images(directory: Path | None) -> list[Path]:
    """Lists the images under a directory, recursively.

    Args:
        directory: The value of `--backgrounds`.

    Returns:
        The sorted paths; none if `directory` is None.

    Raises:
        InputError: If the directory is missing or has no images.
    """
    if directory is None:
        return []
    visible = (path for path in directory.rglob("*") if "/." not in f"/{path.relative_to(directory).as_posix()}")
    if paths := sorted(path for path in visible if path.is_file() and is_photo(path)):
        return paths
    raise InputError(f"backgrounds must be a directory of images with no subject, got {directory}")


class ImageTable:
    """The images of a data set followed by subject-free images, each downscaled to the resolution that training uses.

    Args:
        dataset: The labeled images.
        backgrounds: The subject-free images.
        subject_sizes: For each labeled image, the size in pixels of the smallest region that fills a network input.
        target_size: The size in pixels to which that region, or a whole background, may be downscaled.

    Attributes:
        sizes: (N, 2) original widths and heights.
        stored_sizes: (N, 2) widths and heights after downscaling.
    """

    def __init__(
        self, dataset: Dataset, backgrounds: Sequence[Path], subject_sizes: np.ndarray, target_size: float
    ) -> None:
        self._dataset, self._backgrounds = dataset, backgrounds
        background_sizes = np.array([read_photo_size(path) for path in backgrounds], int).reshape(-1, 2)
        self.sizes = np.vstack([dataset.image_sizes, background_sizes])
        scales = target_size / np.concatenate([subject_sizes, background_sizes.max(1)]).clip(1)
        scales = np.where(scales < MAX_USEFUL_SCALE, scales, 1.0)
        self.stored_sizes = np.rint(self.sizes * scales[:, None]).astype(np.int64).clip(1)

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def byte_count(self) -> int:
        """The memory that all decoded images take."""
        return 3 * int(self.stored_sizes.prod(1).sum())

    def decode(self, index: int) -> np.ndarray:
        """Reads one image.

        Args:
            index: The image's row in the table.

        Returns:
            RGB uint8 pixels at the stored size.

        Raises:
            SourceError: If the file is unreadable, or its size has changed.
        """
        labeled_count = len(self._dataset)
        path = (
            self._dataset.get_image_path(index) if index < labeled_count else self._backgrounds[index - labeled_count]
        )
        image, stored_size = read_photo(path), tuple(self.stored_sizes[index].tolist())
        if image.shape[1::-1] != tuple(self.sizes[index]):
            raise SourceError(f"cannot read {path}: its decoded size differs from the size in its header")
        if image.shape[1::-1] != stored_size:
            image = cv2.resize(image, stored_size, interpolation=cv2.INTER_AREA)
        return cv2.cvtColor(image, cv2.COLOR_BGR2RGB)


class HostImageStore:
    """Warps images with OpenCV. The images that fit in `cache_bytes` are decoded once, and shared by forked workers."""

    def __init__(self, images: ImageTable, cache_bytes: float = 0) -> None:
        self._images = images
        # Each image has a fixed offset, so workers need no lock: at worst, two of them write the same pixels.
        ends = np.cumsum(3 * images.stored_sizes.prod(1))
        self._offsets = [0, *ends[ends <= cache_bytes].tolist()]
        self._pixels = allocate_shared_array((self._offsets[-1],))
        self._is_cached = allocate_shared_array((len(self._offsets) - 1,), bool)

    def warp(self, image_indices: np.ndarray, matrices: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """Samples a batch bilinearly, repeating each image's edge pixels beyond its border.

        Args:
            image_indices: (B, G, G) the image of each tile.
            matrices: (B, G, G, 2, 3) affine maps from output coordinates to stored image coordinates.
            size: The output's (width, height).

        Returns:
            (B, height, width, 3) RGB uint8.
        """
        batch_size, tile_count, _ = image_indices.shape
        tile_width, tile_height = size[0] // tile_count, size[1] // tile_count
        tiles = np.empty((batch_size, tile_count, tile_height, tile_count, tile_width, 3), np.uint8)
        flags, loaded_index, image = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, None, None
        for (sample, row, column), index in np.ndenumerate(image_indices):
            if index != loaded_index:
                loaded_index, image = index, self._load(int(index))
            # OpenCV's coordinates are pixel indices, which are 0.5 less than those of the pixel centers.
            matrix = matrices[sample, row, column].copy()
            matrix[:, 2] = matrix @ (column * tile_width + 0.5, row * tile_height + 0.5, 1) - 0.5
            tiles[sample, row, :, column] = cv2.warpAffine(
                image, matrix, (tile_width, tile_height), flags=flags, borderMode=cv2.BORDER_REPLICATE
            )
        return tiles.reshape(batch_size, size[1], size[0], 3)

    def _load(self, index: int) -> np.ndarray:
        if index >= len(self._is_cached):
            return self._images.decode(index)
        width, height = self._images.stored_sizes[index].tolist()
        image = self._pixels[self._offsets[index] : self._offsets[index + 1]].reshape(height, width, 3)
        if not self._is_cached[index]:
            image[:] = self._images.decode(index)
            self._is_cached[index] = True
        return image
