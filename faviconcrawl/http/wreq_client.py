"""The fast HTTP client, with one small client for each route."""

import errno
import os
import re
from datetime import timedelta
from functools import cache, lru_cache, partial
from typing import Any, Self

import wreq
from wreq import exceptions
from wreq.dns import DnsOptions
from wreq.http1 import Http1Options
from wreq.runtime import Runtime
from wreq.tls import CertStore, TlsOptions, TlsVersion

from faviconcrawl.core import limits, urls
from faviconcrawl.core.causes import Cause
from faviconcrawl.core.errors import InputError
from faviconcrawl.http import trust
from faviconcrawl.http.bodies import IncomingResponse
from faviconcrawl.http.connections import IDLE_PER_ORIGIN, ClientPool
from faviconcrawl.http.errors import FetchError
from faviconcrawl.http.lenient import MAX_HEAD_BYTES
from faviconcrawl.http.messages import FetchRequest, Headers
from faviconcrawl.http.routes import Route

_HTTP1 = Http1Options(
    max_buf_size=64 * 1024,  # longer headers are left to the lenient client
    max_headers=limits.MAX_RESPONSE_HEADERS,
    allow_spaces_after_header_name_in_responses=True,
    allow_obsolete_multiline_headers_in_responses=True,
    ignore_invalid_headers_in_responses=True,
)
# Some embedded servers know a header only in its usual spelling.
_NAMES = "Host User-Agent Accept Accept-Language Accept-Encoding Referer Authorization Cookie"
_HEADER_CASING = wreq.OrigHeaderMap([*_NAMES.split(), "If-None-Match", "If-Modified-Since"])
_MODERN = TlsOptions(min_tls_version=TlsVersion.TLS_1_2, curves_list="X25519:P-256:P-384:P-521")
_LEGACY = TlsOptions(min_tls_version=TlsVersion.TLS_1_0, cipher_list="ALL", renegotiation=True)
_ERRORS = tuple(getattr(exceptions, name) for name in exceptions.__all__)
_PROXY_FAILURE = re.compile(r"ConnectFailed|ProxyConnect\(|Auth|InvalidResponseVersion")
_LOCAL_ERRNOS = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM, errno.EADDRINUSE)


class StrictClientError(FetchError):
    """The client refused something that browsers may accept, so the lenient client tries."""


@cache
def _get_runtime(pid: int) -> Runtime:
    """One thread: more cores are used by more processes. A forked child needs its own."""
    return Runtime(workers=1, work_steal=False)


@lru_cache(maxsize=8)
def load_certificate_store(ca_files: tuple[str, ...]) -> CertStore:
    try:
        return CertStore.from_pem_stack("".join(trust.load_ca_certificates(ca_files)).encode())
    except exceptions.TlsError:
        raise InputError(f"The CA file {ca_files[-1]} holds a damaged certificate.") from None


class WreqClient:
    def __init__(self, ca_files: tuple[str, ...], max_visits: int) -> None:
        store = load_certificate_store(ca_files)
        self._clients = ClientPool(partial(_create_client, store), max_visits)

    async def send(self, request: FetchRequest, route: Route) -> IncomingResponse:
        client = self._clients.get_client(route, request.visit.connections)
        try:
            if request.method == "GET" and not request.body:
                response = await client.get(request.url, headers=request.headers)
            else:
                method, url = getattr(wreq.Method, request.method), request.url
                response = await client.request(
                    method, url, headers=request.headers, body=request.body
                )
        except _ERRORS as error:
            raise _classify_error(error, request.url, route) from None
        headers: Headers = {}
        for name, value in response.headers:
            headers.setdefault(name.tobytes(), []).append(value.tobytes())
        chunks = _Chunks(response, request.url, route)
        return IncomingResponse(response.status.as_int(), headers, chunks)

    def close(self) -> None:
        self._clients.close()


def _create_client(store: CertStore, route: Route) -> wreq.Client:
    dns_options = DnsOptions(system_dns=True)
    if route.addresses:  # socks4 and socks5 proxies are given an address too
        dns_options.add_resolve(urls.split_url(route.origin + "/").host, route.addresses)
    proxy_options: dict[str, Any] = {"no_proxy": True}
    if route.proxy:
        login: Any = {"custom_http_auth": auth} if (auth := route.proxy_authorization) else {}
        proxy_options = {"proxies": [wreq.Proxy.all(route.proxy, **login)]}
    return wreq.Client(
        runtime=_get_runtime(os.getpid()),
        dns_options=dns_options,
        tls_verify=store if route.verify else False,
        tls_verify_hostname=route.verify,
        tls_options=_LEGACY if route.legacy else _MODERN,
        http1_only=True,
        http1_options=_HTTP1,
        orig_headers=_HEADER_CASING,
        pool_max_idle_per_host=IDLE_PER_ORIGIN,
        pool_idle_timeout=timedelta(seconds=15),
        gzip=False,
        brotli=False,
        deflate=False,
        zstd=False,
        **proxy_options,
    )


class _Chunks:
    """Not a generator, which would cost a task to close when it is left unfinished."""

    def __init__(self, response: wreq.Response, url: str, route: Route) -> None:
        self._response, self._url, self._route = response, url, route

    def __aiter__(self) -> Self:
        self._stream = self._response.stream()
        return self

    async def __anext__(self) -> bytes:
        try:
            chunk = await anext(self._stream)
        except _ERRORS as error:
            raise _classify_error(error, self._url, self._route) from None
        return chunk.tobytes() if isinstance(chunk, memoryview) else b""  # or trailers


def _classify_error(error: Exception, url: str, route: Route) -> FetchError:
    """wreq gives the cause only as text. The URL in it is the site's, and is removed first."""
    text = re.sub(r"uri: \S+", "", str(error))
    code = int(match[1]) if (match := re.search(r"Os \{ code: (\d+)", text)) else None
    if code in _LOCAL_ERRNOS:
        return FetchError(Cause.SOCKET_ERROR, url, reason=os.strerror(code))
    if isinstance(error, exceptions.ProxyConnectionError):
        if _PROXY_FAILURE.search(text):
            reason = "cannot be reached, or rejects our login"
            return FetchError(Cause.PROXY_UNUSABLE, url, reason=reason)
        return FetchError(Cause.PROXY_CONNECTION_FAILED, url)
    if "CERTIFICATE_VERIFY_FAILED" in text:
        # wreq does not say why, and lets no wildcard match a label with an underscore.
        note = trust.make_certificate_error(Cause.CERTIFICATE_UNTRUSTED, url).note
        return StrictClientError(
            Cause.CERTIFICATE_UNTRUSTED, url, note=note, reason="verification failed"
        )
    if "WRONG_VERSION_NUMBER" in text:
        return FetchError(Cause.NOT_TLS, url)
    if "SSL routines" in text or "SYSCALL" in text:
        match = re.search(r'reason: "(\w+)"', text)
        reason = match[1].lower().replace("_", " ") if match else "the server closed the connection"
        note = "" if route.legacy else "If the server is old, list it in FAVICON_LEGACY_TLS_HOSTS."
        return StrictClientError(Cause.TLS_HANDSHAKE_FAILED, url, note=note, reason=reason)
    if "tcp connect" in text:
        reason = os.strerror(code).lower() if code else "no route"
        return FetchError(Cause.CONNECTION_FAILED, url, reason=reason)
    if "TooLarge" in text:
        limit = f"{limits.MAX_RESPONSE_HEADERS} headers or {limits.format_size(MAX_HEAD_BYTES)}"
        return StrictClientError(
            Cause.RESPONSE_TOO_LARGE, url, resource="header section", limit=limit
        )
    if "Parse(" in text or "Invalid chunk" in text:
        return StrictClientError(Cause.INVALID_RESPONSE, url)
    if isinstance(error, exceptions.BuilderError):
        return FetchError(Cause.INVALID_URL, url, reason="or a header is not valid in HTTP")
    return FetchError(Cause.CONNECTION_CLOSED, url)
