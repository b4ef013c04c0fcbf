"""An icon's accent colour and perceptual hash."""

from io import BytesIO
from itertools import combinations

import pytest
from PIL import Image, ImageDraw, ImageOps

from faviconcrawl.images import icons
from faviconcrawl.images.phash import is_same_shape
from tests.support.images import decode_icon, encoded, logo, png

TRANSPARENT = (0, 0, 0, 0)


def draw_disc(background, color, radius=14):
    image = Image.new("RGBA", (64, 64), background)
    ImageDraw.Draw(image).circle((32, 32), radius, color)
    return image


@pytest.mark.parametrize(
    ("background", "glyph", "expected"),
    [
        ("white", "#cc3300", "#cc3300"),
        ("#f5f0e6", "#cc3300", "#cc3300"),
        ("black", "#cc3300", "#cc3300"),
        ("#1e64dc", "white", "#1e64dc"),
        ("white", "black", "#000000"),
        ("black", "white", "#000000"),
        (TRANSPARENT, "white", "#ffffff"),
        (TRANSPARENT, (204, 51, 0, 60), "#cc3300"),
    ],
)
def test_accent_color_ignores_neutral_background(background, glyph, expected):
    assert decode_icon(encoded(draw_disc(background, glyph)))[0].color == expected


def compute_phash(image):
    return int(icons.compute_phash(encoded(image)), 16)


def flatten_on_white(image):
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)


TRANSFORMS = {
    "flattened": flatten_on_white,
    "recompressed": lambda image: Image.open(BytesIO(encoded(flatten_on_white(image), "JPEG", quality=40))),
    "padded": lambda image: ImageOps.expand(image, (10, 30, 40, 20), TRANSPARENT),
    "padded with white": lambda image: ImageOps.expand(flatten_on_white(image), 32, "white"),
    "shrunk": lambda image: image.resize((32, 32), Image.Resampling.LANCZOS),
}  # fmt: skip
LOGOS = [logo(seed) for seed in range(20)]


@pytest.mark.parametrize("name", TRANSFORMS)
def test_phash_of_copy_differs_by_at_most_ten_bits(name):
    assert (
        max(
            (compute_phash(image) ^ compute_phash(TRANSFORMS[name](image))).bit_count()
            for image in LOGOS
        )
        <= 10
    )


def test_phashes_of_unrelated_images_differ_by_over_ten_bits():
    pairs = combinations(map(compute_phash, LOGOS), 2)
    assert min((first ^ second).bit_count() for first, second in pairs) > 10


def test_shape_matches_copies_but_not_unrelated_images():
    shapes = [icons.compute_shape(encoded(image)) for image in LOGOS]
    assert not any(is_same_shape(*pair) for pair in combinations(shapes, 2))
    for transform in TRANSFORMS.values():
        assert is_same_shape(shapes[0], icons.compute_shape(encoded(transform(LOGOS[0]))))


def test_color_and_phash_are_independent_of_size():
    small, large = (decode_icon(png(side, color="#cc3300"))[0] for side in (64, 256))
    assert small.color == large.color == "#cc3300"
    assert (int(small.phash, 16) ^ int(large.phash, 16)).bit_count() <= 10


def test_a_white_glyph_is_hashed_by_its_shape():
    def hash_in_color(image, color):
        glyph = Image.new("RGBA", image.size, color)
        glyph.putalpha(image.getchannel("A"))
        return compute_phash(glyph)

    assert hash_in_color(LOGOS[0], "white") == hash_in_color(LOGOS[0], "black")
    assert (hash_in_color(LOGOS[0], "white") ^ hash_in_color(LOGOS[1], "white")).bit_count() > 10


def test_phash_is_stable_across_releases():
    """Datasets keep their hashes, so a change here needs an upgrade step."""
    pixels = bytes(index * index // 7 % 256 for index in range(16 * 16 * 3))
    assert (
        icons.compute_phash(encoded(Image.frombytes("RGB", (16, 16), pixels))) == "f6ba215bb24a5000"
    )
