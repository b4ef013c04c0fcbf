"""Image validation, SVG sanitisation and renditions."""

import asyncio
import base64
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from io import BytesIO

import mmh3
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin

from faviconcrawl.images import decoding, icons, inspection, svg_cleaning
from faviconcrawl.images.formats import NotAnIconError
from faviconcrawl.images.letter import build_letter_svg
from faviconcrawl.images.sandbox import ResourceLimitError
from tests.support.images import (
    build_ico_from_entries,
    decode_icon,
    encoded,
    ico,
    picture,
    png,
    rendition,
    sha256,
    svg,
)

RECT = '<rect width="64" height="64" fill="teal"/>'
SAMPLES = {
    name: encoded(picture(48), name.upper())
    for name in ("png", "jpeg", "gif", "webp", "avif", "bmp")
}
SAMPLES |= {
    "ico": ico(48),
    "cur": build_ico_from_entries((48, png(48)), kind=2),
    "svg": svg(attributes='width="48" height="48"'),
}


def build_dib(side, pixel, mask_byte=0):
    header = struct.pack("<IiiHHIIiiII", 40, side, 2 * side, 1, 32, 0, 0, 0, 0, 0, 0)
    return header + bytes(pixel) * side * side + bytes([mask_byte]) * 4 * side


@pytest.mark.parametrize("format", SAMPLES)
def test_each_format_is_detected_stored_unchanged_and_rendered(format):
    icon, stored = decode_icon(SAMPLES[format])
    assert (icon.format, icon.width, icon.height, stored) == (format, 48, 48, SAMPLES[format])
    assert (icon.sha256, icon.stored_sha256) == (sha256(stored), None)
    rendered = rendition(stored)
    assert (rendered.mode, rendered.size, rendered.getpixel((24, 24))[3]) == ("RGBA", (32, 32), 255)


@pytest.mark.parametrize("format", SAMPLES)
def test_truncated_file_is_rejected(format):
    with pytest.raises(NotAnIconError):
        decode_icon(SAMPLES[format][: len(SAMPLES[format]) * 2 // 3])


@pytest.mark.parametrize("format", ["TIFF", "EPS", "PPM"])
def test_formats_unsupported_by_browsers_are_rejected(format):
    with pytest.raises(NotAnIconError, match="not an image"):
        decode_icon(encoded(picture().convert("RGB"), format))


def build_chunk(name, data, checksum=None):
    checksum = zlib.crc32(name + data) if checksum is None else checksum
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", checksum)


def insert_chunk(data, extra, offset=33):
    return data[:offset] + extra + data[offset:]


def replace_zlib_checksum(data):
    return data[:33] + build_chunk(b"IDAT", data[41:-20] + bytes(4)) + data[-12:]


HUGE_TEXT = build_chunk(b"zTXt", b"a\0\0" + zlib.compress(b"x" * 5_000_000))
BAD_TEXT = build_chunk(b"tEXt", b"a\0b", checksum=0)
NO_MASK = struct.pack("<IiiHHIIiiII", 40, 32, 64, 1, 24, 0, 0, 0, 0, 0, 0) + b"\x80\0\0" * 1024
RECOVERABLE_FILES = {
    "bad checksum on a comment": insert_chunk(png(), BAD_TEXT),
    "huge comment": insert_chunk(png(), HUGE_TEXT),
    "huge comment after the pixels": insert_chunk(png(), HUGE_TEXT, -12),
    "bad colour profile": insert_chunk(png(), build_chunk(b"iCCP", b"a\0\1xx")),
    "empty gamma": insert_chunk(png(), build_chunk(b"gAMA", b"")),
    "bad checksum on the pixels' zlib stream": replace_zlib_checksum(png()),
    "no end": png()[:-12],
    "bad PNG in an ICO": build_ico_from_entries((32, insert_chunk(png(), BAD_TEXT))),
    "ICO without its mask": build_ico_from_entries((32, NO_MASK)),
    "the same before another entry": build_ico_from_entries((32, NO_MASK), (16, png(16))),
    "GIF with a broken later frame": encoded(picture(), "GIF")[:-1] + b",abc",
}


@pytest.mark.parametrize("name", RECOVERABLE_FILES)
def test_corruption_that_browsers_tolerate_is_accepted(name):
    icon, stored = decode_icon(RECOVERABLE_FILES[name])
    rendered = rendition(stored)
    assert (icon.width, stored) == (32, RECOVERABLE_FILES[name])
    assert (rendered.getpixel((20, 20)), rendered.getextrema()[3]) == ((0, 0, 128, 255), (255, 255))


def test_png_repair_preserves_transparency():
    keyed = encoded(picture().convert("RGB"), transparency=(255, 255, 255))
    assert rendition(insert_chunk(keyed, BAD_TEXT)).getpixel((5, 5))[3] == 0


def test_largest_valid_ico_entry_is_selected():
    assert decode_icon(build_ico_from_entries((256, png(512))))[0].width == 512
    assert decode_icon(build_ico_from_entries((64, png(64)[:60]), (32, png(32))))[0].width == 32
    assert (
        decode_icon(build_ico_from_entries((32, build_dib(32, (0, 0, 0, 0), 0xFF)), (16, png(16))))[
            0
        ].width
        == 16
    )


def test_highest_bit_depth_is_selected_among_equal_sizes():
    paletted = encoded(picture(color="red").convert("P"))
    assert (
        decode_icon(build_ico_from_entries((32, paletted), (32, png(32, color="blue"))))[0].color
        == "#0000ff"
    )


def test_an_entry_without_alpha_uses_its_mask():
    rendered = rendition(build_ico_from_entries((32, build_dib(32, (0, 0, 255, 0), 0x0F))))
    assert (rendered.getpixel((0, 0)), rendered.getpixel((4, 0))) == (
        (255, 0, 0, 255),
        (0, 0, 0, 0),
    )


def test_ico_entry_nearest_to_target_size_is_rendered():
    data = build_ico_from_entries(
        (16, png(16, color="red")), (48, png(48, color="lime")), (256, png(256, color="blue"))
    )
    colors = [rendition(data, size).getpixel((size - 1, size - 1))[:3] for size in (16, 32, 512)]
    assert colors == [(255, 0, 0), (0, 255, 0), (0, 0, 255)]


@pytest.mark.parametrize(
    "data", [png(200, 100), svg('<rect width="20" height="10"/>', 'viewBox="0 0 20 10"')]
)
def test_a_wide_icon_is_padded(data):
    assert rendition(data, 64).getbbox() == (0, 16, 64, 48)


def test_16_bit_cmyk_and_blank_first_frame_render_correctly():
    grey = encoded(Image.new("I;16", (32, 32), 0x4000))
    assert rendition(grey).getpixel((5, 5)) == (64, 64, 64, 255)
    Image.new("CMYK", (32, 32), (0, 255, 255, 0)).save(cmyk := BytesIO(), "JPEG")
    assert rendition(cmyk.getvalue()).getpixel((5, 5))[:2] == pytest.approx((255, 0), abs=3)
    blank_first = encoded(
        Image.new("RGBA", (32, 32)), "GIF", save_all=True, append_images=[picture()]
    )
    assert rendition(blank_first).getbbox()


@pytest.mark.parametrize(
    ("chunks", "expected"),
    [
        ({b"gAMA": [100_000]}, 79),
        ({b"gAMA": [45_455]}, 20),
        ({b"gAMA": [45_455], b"cHRM": [31270, 32900, 64000, 33000, 30000, 60000, 15000, 6000]}, 12),
    ],
)
def test_gamma_is_applied_as_in_chromium(chunks, expected):
    info = PngImagePlugin.PngInfo()
    for name, numbers in chunks.items():
        info.add(name, struct.pack(f">{len(numbers)}I", *numbers))
    data = encoded(Image.new("RGB", (32, 32), (20, 20, 20)), pnginfo=info)
    assert rendition(data).getpixel((5, 5)) == (expected, expected, expected, 255)


def test_mmh3_matches_shodan():
    assert icons.compute_hashes(bytes(range(256))).mmh3 == -757223386
    for data in map(bytes, (0, 1, 56, 57, 58, 114)):  # 57 bytes fill one base64 line.
        assert icons.compute_hashes(data).mmh3 == mmh3.hash(base64.encodebytes(data))


EMBEDDED = "data:image/png;base64," + base64.b64encode(png()).decode()
SAFE_SVGS = [
    b'\xef\xbb\xbf<?xml version="1.0"?>\n<!--' + b"x" * 9000 + b"-->" + svg(),
    b'<!DOCTYPE svg PUBLIC "-//W3C//DTD SVG 1.1//EN" "http://www.w3.org/Graphics/SVG/1.1/DTD/svg11.dtd">'
    + svg(),
    b'<!DOCTYPE svg [<!ENTITY c "red">]>' + svg('<rect width="9" height="9" fill="&c;"/>'),
    svg(f'<image width="64" height="64" href="{EMBEDDED}"/>'),
    svg(
        '<g id="a">' + RECT + '</g><use xlink:href="#a" style="fill:url(#b)" transform="scale(2)"/>'
    ),
    svg('<text y="50" font-size="50">🎯</text>'),
]


@pytest.mark.parametrize("data", SAFE_SVGS, ids=range(len(SAFE_SVGS)))
def test_safe_svg_is_stored_unchanged(data):
    assert decode_icon(data)[1] == data


NESTED = "data:image/svg+xml;base64," + base64.b64encode(svg('<image href="/evil"/>')).decode()
UNSAFE_SVGS = [
    *(
        svg(RECT + part)
        for part in (
            "<script>evil()</script>",
            '<g onload="evil()"/>',
            '<a xlink:href=" javascript:evil()"><g/></a>',
            '<image href="/evil.png"/>',
            '<filter><feImage href="https://evil.test/"/></filter>',
            '<use href="//evil.test/a.svg#a"/>',
            "<foreignObject><p>evil</p></foreignObject>",
            '<h:iframe xmlns:h="http://www.w3.org/1999/xhtml" src="evil"/>',
            '<a><set attributeName="href" to="javascript:evil()"/></a>',
            "<style>@import 'https://evil.test/';</style>",
            "<style>@media all{g{fill:\\75rl(//evil.test)}}</style>",
            "<style>g{fill:ur<!-- -->l(//evil.test)}</style>",
            """<g style='background:image-set("evil.png" 1x)' fill="URL( evil#a )"/>""",
        )
    ),
    b'<?xml-stylesheet href="evil.xsl"?>' + svg(),
    b'<!DOCTYPE svg [<!ATTLIST svg onload CDATA "evil()">]>' + svg(),
    svg(f'{RECT}<image href="{NESTED}" id="n"/>'),
]


@pytest.mark.parametrize("data", UNSAFE_SVGS, ids=range(len(UNSAFE_SVGS)))
def test_svg_with_active_or_external_content_is_stored_sanitized(data):
    icon, stored = decode_icon(data)
    assert b"evil" not in stored
    assert NESTED.encode() not in stored
    assert (icon.sha256, icon.stored_sha256, icon.color) == (
        sha256(data),
        sha256(stored),
        "#008080",
    )
    assert not svg_cleaning.sanitize_svg(svg_cleaning.parse_svg(stored))


def test_an_svg_cannot_read_a_local_file(tmp_path):
    (tmp_path / "own.png").write_bytes(png())
    with pytest.raises(NotAnIconError, match="transparent"):
        decode_icon(svg(f'<image width="64" height="64" href="{tmp_path}/own.png"/>'))
    with pytest.raises(NotAnIconError):
        decode_icon(
            f'<!DOCTYPE svg [<!ENTITY e SYSTEM "{__file__}">]>'.encode() + svg("<text>&e;</text>")
        )


MALICIOUS_SVGS = {
    "slow filter": svg(
        '<filter id="f">'
        + '<feTurbulence baseFrequency=".9" numOctaves="999999"/>' * 9
        + "</filter>"
        '<rect width="64" height="64" filter="url(#f)"/>'
    ),
    "huge pattern": svg(
        '<pattern id="p" width="900000" height="900000" patternUnits="userSpaceOnUse">'
        + RECT
        + '</pattern><rect width="64" height="64" fill="url(#p)"/>'
    ),
    "entity bomb": b'<!DOCTYPE svg [<!ENTITY a0 "aaaaaaaaaa">'
    + b"".join(b'<!ENTITY a%d "%s">' % (n + 1, b"&a%d;" % n * 10) for n in range(9))
    + b"]>"
    + svg("<text>&a9;</text>"),
}


@pytest.mark.parametrize("name", ["huge pattern", "entity bomb"])
def test_malicious_svg_is_rejected_and_next_file_decodes(name):
    with pytest.raises(NotAnIconError):
        decode_icon(MALICIOUS_SVGS[name])
    assert decode_icon(svg())[0].format == "svg"


def test_slow_file_does_not_block_other_files():
    async def is_fast_file_done_first():
        await icons.decode_icon_file(svg(), None, "test")
        slow = asyncio.ensure_future(
            icons.decode_icon_file(MALICIOUS_SVGS["slow filter"], None, "test")
        )
        await asyncio.sleep(0.05)
        await icons.decode_icon_file(svg(), None, "test")
        was_pending = not slow.done()
        with pytest.raises(ResourceLimitError):
            await slow
        return was_pending

    assert asyncio.run(is_fast_file_done_first())


def test_concurrent_threads_receive_their_own_results():
    def render_red_level(level):
        data = svg(f'<rect width="64" height="64" fill="rgb({level},0,0)"/>')
        return Image.open(BytesIO(icons.render_png(data, 8))).getpixel((4, 4))[0]

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(render_red_level, range(100))) == list(range(100))


@pytest.mark.parametrize(
    ("name", "letter"),
    [("-éa", "É"), ("пример", "П"), ("例え", "例"), ("किताब", "कि"), ("<a", "&lt;"), ("", "?")],
)
def test_letter_icon_uses_first_letter_of_any_script(name, letter):
    data = build_letter_svg(name)
    assert f">{letter}</text>".encode() in data
    assert decode_icon(data)[1] == data


@given(
    st.sampled_from([ico(16, 32), png(), SAMPLES["jpeg"], SAMPLES["bmp"], SAMPLES["cur"]]),
    st.data(),
)
def test_corrupt_raster_is_measured_or_rejected(sample, data):
    corrupted = bytearray(sample)
    for offset in data.draw(st.lists(st.integers(2, 90), max_size=4)):
        corrupted[offset] = data.draw(st.integers(0, 255))
    with suppress(NotAnIconError, decoding.SandboxRequiredError):
        result = inspection.inspect_image(bytes(corrupted), sandboxed=False)
        assert 1 < result.width * result.height <= 1024 * 1024


@given(
    st.lists(
        st.sampled_from(
            [
                "url(",
                "URL( '",
                "//evil",
                "#a",
                ")",
                "'",
                '"',
                "@import",
                ";",
                "{",
                "}",
                "\\",
                "/*",
                "*/",
                " ",
                "f(",
            ]
        )
    )
)
def test_css_sanitization_is_idempotent(parts):
    root = svg_cleaning.parse_svg(svg(f"<style>{''.join(parts)}</style>"))
    svg_cleaning.sanitize_svg(root)
    assert not svg_cleaning.sanitize_svg(root)
