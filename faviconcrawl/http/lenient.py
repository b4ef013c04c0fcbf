"""A slower second client, on the standard library, for malformed responses that browsers accept."""

import asyncio
import math
import re
import ssl
from collections.abc import AsyncGenerator
from functools import lru_cache

from faviconcrawl.core import limits, urls
from faviconcrawl.core.causes import Cause
from faviconcrawl.http import trust
from faviconcrawl.http.bodies import IncomingResponse
from faviconcrawl.http.errors import FetchError
from faviconcrawl.http.messages import FetchRequest, Headers
from faviconcrawl.http.routes import Route

# Few visits need it, and it is slow to load.
lazy from faviconcrawl.http import certificates

MAX_HEAD_BYTES = 256 * 1024
_ISSUER_IS_MISSING = (2, 20, 21)  # OpenSSL's X509_V_ERR_UNABLE_TO_* codes
_VERIFY_CAUSES = {9: Cause.CERTIFICATE_NOT_YET_VALID, 10: Cause.CERTIFICATE_EXPIRED}
_STATUS_LINE = re.compile(rb".{0,4}?HTTP/?[\d.]*[ \t]+(\d{3})", re.I | re.S)


async def send_leniently(
    request: FetchRequest, route: Route, ca_files: tuple[str, ...], strict_error: FetchError | None
) -> IncomingResponse:
    """Raises `strict_error`, the first client's, if this client fails too."""
    parts, url = request.parts, request.url
    strict_error = strict_error or FetchError(Cause.CONNECTION_CLOSED, url)
    context = None
    if parts.scheme == "https":
        context = _create_context(ca_files, route.verify, route.legacy, request.intermediates)
    try:
        reader, writer = await _open_connection(parts, route, context)
    except ssl.SSLCertVerificationError as error:
        cause = _VERIFY_CAUSES.get(error.verify_code, Cause.CERTIFICATE_UNTRUSTED)
        failure = trust.make_certificate_error(cause, url, error.verify_message)
        if error.verify_code in _ISSUER_IS_MISSING and not request.intermediates:
            failure.issuer_url = await _fetch_issuer_url(parts, route)
        raise failure from None
    except OSError, UnicodeError:
        raise strict_error from None
    try:
        verifies_name = context and route.verify
        if verifies_name and not certificates.matches_host(_get_leaf(writer), parts.host):
            raise trust.make_certificate_error(Cause.CERTIFICATE_WRONG_HOST, url)
        headers = {"host": parts.authority, **request.headers, "connection": "close"}
        if request.body:
            headers["content-length"] = str(len(request.body))
        lines = [f"{request.method} {parts.path} HTTP/1.0"]
        lines += [f"{name.title()}: {value}" for name, value in headers.items()]
        writer.write(("\r\n".join(lines) + "\r\n\r\n").encode() + request.body)
        status, received = await _read_head(reader)
    except BaseException as error:
        writer.transport.abort()
        if isinstance(error, OSError | ValueError):
            raise strict_error from None
        raise
    chunks = _iter_body(reader, received, url)
    return IncomingResponse(status, received, chunks, writer.transport.abort)


async def _open_connection(
    parts: urls.UrlParts, route: Route, context: ssl.SSLContext | None
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    port = parts.port_suffix[1:]
    return await asyncio.open_connection(
        str(route.addresses[0]),
        int(port or (443 if context else 80)),
        limit=MAX_HEAD_BYTES,
        ssl=context,
        server_hostname=parts.host.strip("[]") if context else None,
    )


async def _fetch_issuer_url(parts: urls.UrlParts, route: Route) -> str | None:
    """A failed handshake exposes no certificate, so make an unverified one and send nothing."""
    context = _create_context((), False, route.legacy, "")
    try:
        _, writer = await _open_connection(parts, route, context)
    except OSError:
        return None
    leaf = certificates.parse_certificate(_get_leaf(writer))
    writer.transport.abort()
    return certificates.get_issuer_url(leaf) if leaf else None


@lru_cache(maxsize=32)
def _create_context(
    ca_files: tuple[str, ...], verify: bool, legacy: bool, intermediates: str
) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False  # OpenSSL lets no wildcard match a label with an underscore.
    if verify:
        context.verify_flags &= ~ssl.VERIFY_X509_PARTIAL_CHAIN  # an intermediate is no root
        pem = "".join(trust.load_ca_certificates(ca_files)) + intermediates
        context.load_verify_locations(cadata=pem)
    else:
        context.verify_mode = ssl.CERT_NONE
    if legacy:
        context.minimum_version = ssl.TLSVersion.MINIMUM_SUPPORTED
        context.set_ciphers("ALL:!aNULL:@SECLEVEL=0")
        context.options |= ssl.OP_LEGACY_SERVER_CONNECT
    return context


def _get_leaf(writer: asyncio.StreamWriter) -> bytes:
    return bytes(writer.get_extra_info("ssl_object").getpeercert(binary_form=True))


async def _read_head(reader: asyncio.StreamReader) -> tuple[int, Headers]:
    if not (status := _STATUS_LINE.match(await reader.readline())):
        raise ValueError("no status line")
    headers: Headers = {}
    size = count = 0
    while line := (await reader.readline()).strip():
        size, count = size + len(line), count + 1
        if size > MAX_HEAD_BYTES or count > limits.MAX_RESPONSE_HEADERS:
            raise ValueError("headers too long")
        name, _, value = line.partition(b":")
        headers.setdefault(name.strip().lower(), []).append(value.strip())
    return int(status[1]), headers


async def _iter_body(
    reader: asyncio.StreamReader, headers: Headers, url: str
) -> AsyncGenerator[bytes]:
    chunked = b"chunked" in b"".join(headers.get(b"transfer-encoding", [])).lower()
    length = headers.get(b"content-length", [b""])[0]
    remaining = float(length) if length.isdigit() and not chunked else math.inf
    try:
        while True:
            if chunked:
                line = (await reader.readline()).strip() or await reader.readline()
                if not (remaining := int(line.partition(b";")[0], 16)):
                    return
            while remaining > 0 and (data := await reader.read(int(min(remaining, 65536)))):
                remaining -= len(data)
                yield data
            if 0 < remaining < math.inf:
                raise ValueError("the body is shorter than its stated length")
            if not chunked:
                return
    except OSError, ValueError:
        raise FetchError(Cause.CONNECTION_CLOSED, url) from None
