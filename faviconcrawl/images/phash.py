"""A 64-bit perceptual hash: copies of one image have a small Hamming distance.

Stored hashes are compared with new ones, so any change here is a change of the output's format.
"""

import hashlib
import math
from functools import cache
from typing import cast

from PIL import Image, ImageChops

_GRID_SIZE = 11
_RESIZE_MARGIN = 4  # how many pixels beyond its box a bilinear resize may read
_NEIGHBOURS = [(index, index + 1) for index in range(_GRID_SIZE**2) if (index + 1) % _GRID_SIZE]
_NEIGHBOURS += [(index, index + _GRID_SIZE) for index in range(_GRID_SIZE**2 - _GRID_SIZE)]
_MIN_COSINE_SIMILARITY = 0.85
_SHAPE_BITS = 52
_HUE_BITS = 12
_LANE_BITS = 24
_MIN_FOREGROUND_LEVEL = 24
_DENOISE_TABLE = bytes(max(0, level - 2) for level in range(256))
_SQUARES = [index**2 for index in range(256)]
_TOP_BIT = b"0" * 128 + b"1" * 128
_HUES = [
    [math.cos(2 * math.pi * (step / _HUE_BITS - channel / 3) + 0.2) for channel in range(3)]
    for step in range(_HUE_BITS)
]


def compute_phash_and_shape(sample: Image.Image) -> tuple[str, bytes]:
    """Hash a small RGBA image, after flattening it on white as most copies have been.

    The shape is the greyscale grid that the hash is computed from, for `is_same_shape`.
    """
    flattened = Image.new("RGB", sample.size, (255, 255, 255))
    flattened.paste(sample, mask=sample)
    foreground = ImageChops.invert(flattened.convert("L"))
    if cast("float", foreground.getextrema()[1]) < _MIN_FOREGROUND_LEVEL:
        foreground = sample.getchannel("A")  # A white glyph is hashed as a black one would be.
    left, right = _find_central_range(foreground.reduce((1, foreground.height)))
    top, bottom = _find_central_range(foreground.reduce((foreground.width, 1)))
    # The central range of a hollow shape extends past the image; cropping pads it with zeros.
    x, y = math.floor(left) - _RESIZE_MARGIN, math.floor(top) - _RESIZE_MARGIN
    end = math.ceil(right) + _RESIZE_MARGIN, math.ceil(bottom) + _RESIZE_MARGIN
    foreground = foreground.crop((x, y, *end))
    box = (left - x, top - y, right - x, bottom - y)
    shape = foreground.resize((_GRID_SIZE, _GRID_SIZE), Image.Resampling.BILINEAR, box).tobytes()
    return f"{int(_compute_shape_bits(shape) + _compute_hue_bits(flattened), 2):016x}", shape


def is_same_shape(first: bytes, second: bytes) -> bool:
    """Test the cosine similarity that the hash's shape bits only estimate.

    Among a million icons, a few dozen have a hash near any given one by chance. This rejects them.
    """
    first_gradients, second_gradients = (
        [shape[a] - shape[b] for a, b in _NEIGHBOURS] for shape in (first, second)
    )
    norm_product = math.hypot(*first_gradients) * math.hypot(*second_gradients)
    return math.sumprod(first_gradients, second_gradients) >= _MIN_COSINE_SIMILARITY * norm_product


def _find_central_range(profile: Image.Image) -> tuple[float, float]:
    """Return the range within 1.5 standard deviations of the centroid along one axis.

    Unlike a bounding box, it is stable under blur and JPEG noise. It also excludes the edge of a
    disc or a tile, which thousands of unrelated icons have in common.
    """
    intensities = profile.tobytes().translate(_DENOISE_TABLE)
    if not (total := sum(intensities)):
        return 0, len(intensities)
    mean = math.sumprod(intensities, range(len(intensities))) / total
    mean_square = math.sumprod(intensities, _SQUARES[: len(intensities)]) / total
    radius = 1.5 * math.sqrt(mean_square - mean**2 + 1 / 12)
    return mean + 0.5 - radius, mean + 0.5 + radius


def _compute_shape_bits(shape: bytes) -> bytes:
    """Compute a SimHash: each bit is the sign of a fixed random projection of the gradients.

    The signs of DCT coefficients, as in the classic pHash, would be noise for a symmetric logo.
    """
    bias, weights = _build_projection()
    lanes = (bias + int(math.sumprod(shape, weights))).to_bytes(_SHAPE_BITS * _LANE_BITS // 8)
    return lanes[:: _LANE_BITS // 8].translate(_TOP_BIT)


@cache
def _build_projection() -> tuple[int, list[int]]:
    """Return a bias and each pixel's weights, packed as one integer lane per hash bit.

    One multiplication then computes all the bits, which is as fast as numpy without its memory use.
    A lane's bias is half its range, so that its top bit is the sign.
    """
    lanes = [1 << _LANE_BITS * bit for bit in range(_SHAPE_BITS)]
    weights = [0] * _GRID_SIZE**2
    for first, second in _NEIGHBOURS:
        random_bytes = hashlib.shake_128(bytes((first, second))).digest(_SHAPE_BITS)
        mix = int(math.sumprod(lanes, [1 if byte & 1 else -1 for byte in random_bytes]))
        weights[first] += mix
        weights[second] -= mix
    return sum(lanes) << _LANE_BITS - 1, weights


def _compute_hue_bits(flattened: Image.Image) -> bytes:
    """Return one bit for each of 12 hues, set if the mean colour is near it. Grey sets none.

    This separates unrelated icons of one shape, such as the same letter in two colours.
    """
    levels = flattened.reduce((flattened.width, 1)).tobytes()
    red, green, blue = [255 * flattened.height - sum(levels[channel::3]) for channel in range(3)]
    threshold = 0.04 * (red + green + blue)
    return bytes([b"01"[red * r + green * g + blue * b > threshold] for r, g, b in _HUES])
