"""Detecting an image format from a file's content."""

import re

from faviconcrawl.core.tracebacks import ExceptionReport

_SIGNATURES = re.compile(
    rb"(?P<png>\x89PNG\r\n\x1a\n)|(?P<ico>\0\0\x01\0)|(?P<cur>\0\0\x02\0)|(?P<jpeg>\xff\xd8\xff)"
    rb"|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)|(?P<bmp>BM.{12}[\x0c-\x7c]\0\0\0)"
    rb"|(?P<avif>....ftyp(?:....){0,12}?avi[fs])",
    re.S,
)
_MARKUP = re.compile(rb"(?:\xef\xbb\xbf)?\s*<|\xff\xfe<\0|\xfe\xff\0<")
_HTML = re.compile(rb"(?:\xef\xbb\xbf)?\s*<(?:!doctype\s+html|html|head|body)", re.I)


class NotAnIconError(Exception):
    """The message is a short reason. `exception` is set if an internal error is the cause."""

    def __init__(self, reason: str, exception: ExceptionReport | None = None) -> None:
        super().__init__(reason)
        self.exception = exception


def detect_format(data: bytes) -> str:
    """Return the format's name. For markup, `svg` means only that it may parse as SVG."""
    if match := _SIGNATURES.match(data):
        return str(match.lastgroup)
    if not data.strip():
        raise NotAnIconError("empty file")
    if _HTML.match(data):
        raise NotAnIconError("HTML, not an image")
    if _MARKUP.match(data):
        return "svg"
    raise NotAnIconError("not an image")
