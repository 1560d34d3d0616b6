"""Color conversions that follow a video frame's color description."""

from functools import cache

import av
import cv2
import numpy as np

_PQ_TRANSFER, _HLG_TRANSFER, _BT2020_PRIMARIES = 16, 18, 9  # ITU-T H.273 code points
_BT2020_TO_BT709 = np.array([[1.119, -0.101, -0.018], [-0.008, 1.133, -0.125], [-0.073, -0.588, 1.661]])  # BGR order
_FULL_RANGE = 2
# The red and blue luma weights of each H.273 matrix. Like FFmpeg, an unspecified one is taken as BT.601.
_LUMA_WEIGHTS = {1: (0.2126, 0.0722), 7: (0.212, 0.087), 9: (0.2627, 0.0593), 10: (0.2627, 0.0593)}
_BT601_WEIGHTS = 0.299, 0.114


def build_yuv_matrix(frame: av.VideoFrame) -> np.ndarray:
    """Returns the (3, 4) affine map from the 8-bit YUV values of `frame` to BGR, for `cv2.transform`."""
    red, blue = _LUMA_WEIGHTS.get(frame.colorspace, _BT601_WEIGHTS)
    green, u_gain, v_gain = 1 - red - blue, 2 * (1 - blue), 2 * (1 - red)
    matrix = np.array([[1, u_gain, 0], [1, -u_gain * blue / green, -v_gain * red / green], [1, 0, v_gain]])
    is_full_range = frame.color_range == _FULL_RANGE or frame.format.name.startswith("yuvj")
    if not is_full_range:
        matrix *= 255 / 219, 255 / 224, 255 / 224
    return np.column_stack([matrix, -matrix @ (0 if is_full_range else 16, 128, 128)])


def map_to_sdr(image: np.ndarray, frame: av.VideoFrame) -> np.ndarray:
    """Maps a BGR `image` taken from an HDR or wide-gamut `frame` to BT.709. Any other image is returned as it is."""
    if frame.color_trc in (_PQ_TRANSFER, _HLG_TRANSFER):
        image = cv2.LUT(image, _build_tone_curve(frame.color_trc))
    if frame.color_primaries == _BT2020_PRIMARIES:
        image = cv2.transform(image, _BT2020_TO_BT709)  # on gamma-encoded values, which approximates the gamut map
    return image


@cache
def _build_tone_curve(transfer: int) -> np.ndarray:
    """Returns a 256-entry table from a PQ or HLG signal (ITU-R BT.2100) to BT.709 display values."""
    signal = np.linspace(0, 1, 256)
    if transfer == _PQ_TRANSFER:
        power = signal ** (1 / 78.84375)
        nits = 10_000 * (np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.1593017578125)
    else:
        scene = np.where(signal < 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        nits = 1000 * scene**1.2
    light = nits / 203  # BT.2408's reference white
    compressed = light / (1 + light**3) ** (1 / 3)  # linear in the midtones, with a soft shoulder for highlights
    return np.rint(255 * compressed ** (1 / 2.4)).astype(np.uint8)
