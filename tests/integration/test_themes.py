"""The PNGs that a crawl writes for each theme."""

from io import BytesIO

from PIL import Image

from tests.support.shapes import ADAPTIVE, BLACK, LIME, WHITE, build_disc, rasterize_svg
from tests.support.web import link, page


def test_a_crawl_writes_each_themes_png(web, dataset):
    black = rasterize_svg(build_disc("#000"))
    dark_link = link("/dark.png", media="(prefers-color-scheme: dark)")
    sites = [
        web.site({"/": page(link("/a")), "/a": rasterize_svg(build_disc("#0f0"))}),
        web.site({"/": page(link("/a")), "/a": black}),
        web.site({"/": page(link("/a")), "/a": ADAPTIVE}),
        web.site({"/": page(link("/a") + dark_link), "/a": black, "/dark.png": rasterize_svg(build_disc("#0f0"))}),
    ]  # fmt: skip
    dataset.list(*(site.url for site in sites))
    dataset.crawl(FAVICON_THEMES="light,dark", FAVICON_PNG_SIZES="32")
    icons = [row["icon"] for row in dataset.rows]

    def get_centers_and_tiles(field):
        images = [Image.open(BytesIO(dataset.read_file(icon[field]["32"]))) for icon in icons]
        return [(image.getpixel((16, 16)), image.getpixel((3, 3))[3] > 0) for image in images]

    unthemed = [(LIME, False), (BLACK, False), (BLACK, False), (BLACK, False)]
    assert get_centers_and_tiles("png") == get_centers_and_tiles("png_light") == unthemed
    assert get_centers_and_tiles("png_dark") == [(LIME, False), (BLACK, True), (WHITE, False), (LIME, False)]  # fmt: skip
    assert icons[0]["png_dark"] == icons[0]["png"]

    dataset.crawl(FAVICON_THEMES="dark")
    for icon in (row["icon"] for row in dataset.rows):
        assert (icon["png"], icon["png_light"], list(icon["png_dark"])) == ({}, {}, ["64"])
        assert Image.open(BytesIO(dataset.read_file(icon["png_dark"]["64"]))).size == (64, 64)
