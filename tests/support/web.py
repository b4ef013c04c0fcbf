"""HTTP, TLS and DNS servers on loopback. A site is a dict of routes by path."""

import asyncio
import contextlib
import hashlib
import inspect
import socket
import ssl
import threading
import time
import warnings
from collections.abc import AsyncIterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from tests.support.certificates import Authority
from tests.support.dns import DnsServer


@dataclass
class Response:
    """`body` may be an async iterable. `raw` is sent verbatim, then the connection is closed."""

    body: object = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    delay: float = 0
    raw: bytes | None = None


HANG = Response(delay=3600)


def redirect(location, status=302, **headers):
    return Response(status=status, headers={"Location": location, **headers})


def page(head="", body="", title="A site"):
    return (
        f"<!doctype html><html><head><title>{title}</title>{head}</head><body>{body}</body></html>"
    )


def link(href, rel="icon", **attributes):
    extra_attributes = "".join(f' {name}="{value}"' for name, value in attributes.items())
    return f'<link rel="{rel}" href="{href}"{extra_attributes}>'


@dataclass
class Request:
    path: str
    headers: dict
    at: float
    concurrency: int
    status: int | None = None


class Site:
    """`routes` maps a path, or `*`, to text, bytes, a Response or a function of the Request."""

    def __init__(self, web, host, routes, scheme, port):
        self.web, self.host, self.routes, self.port = web, host, routes, port
        self.server = host if port in (80, 443) else f"{host}:{port}"
        self.origin = f"{scheme}://{self.server}"
        self.url = f"{self.origin}/"
        self.requests, self.active = [], 0

    @property
    def paths(self):
        return [request.path for request in self.requests if request.path != "/robots.txt"]

    async def answer(self, hit):
        route = self.routes.get(hit.path) if hit.path in self.routes else self.routes.get("*")
        if callable(route):
            route = route(hit)
            route = await route if inspect.isawaitable(route) else route
        if route is None:
            return Response("Not found", 404)
        if isinstance(route, Response):
            return route
        etag = f'"{hashlib.md5(route.encode() if isinstance(route, str) else route).hexdigest()}"'
        if hit.headers.get("if-none-match") == etag:
            return Response(status=304)
        return Response(route, headers={"ETag": etag})


class LocalWeb:
    def __init__(self, directory):
        self.directory, self.authority = Path(directory), Authority()
        self.ca_file = self.directory / "ca.pem"
        self.ca_file.write_bytes(self.authority.pem)
        self.active = self.max_concurrency = 0
        # May return a Response that overrides the site's route.
        self.intercept = lambda site, request: None
        self.default_sites = {}  # by address and port: the site that answers for unknown hosts
        self._sites, self._contexts, self._shared_ports, self._servers = {}, {}, {}, []
        self._loop = asyncio.new_event_loop()
        self._loop.set_exception_handler(lambda *_: None)  # Ignore client disconnects.
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        _, self.names = self.run(self._loop.create_datagram_endpoint(DnsServer, ("127.0.0.1", 0)))

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def site(
        self, routes=None, host=None, *, tls=True, port=None, address="127.0.0.1", **certificate
    ):
        """Add a site. Sites share a port unless `port` is set; 0 selects a free port."""
        host = host or f"site{len(self._sites)}.test"
        if port is None and (address, tls) in self._shared_ports:
            bound = self._shared_ports[address, tls]
        else:
            context = self._create_tls_context(host, **certificate) if tls else None
            if context and port is None:
                context = self._create_tls_context("unknown.test")
                context.sni_callback = self._choose_certificate
            bound = self.listen(
                partial(self._serve_connection, address), address, port or 0, ssl=context
            )
            if port is None:
                self._shared_ports[address, tls] = bound
        self._contexts[host] = partial(self._create_tls_context, host, **certificate)
        self.names.answers[host] = address
        site = Site(self, host, {} if routes is None else routes, "https" if tls else "http", bound)
        self._sites[host, bound] = site
        return site

    @property
    def sites(self):
        return self._sites.values()

    def listen(self, handle, address="127.0.0.1", port=0, **options):
        start = asyncio.start_server(handle, address, port, backlog=1024, limit=1 << 20, **options)
        self._servers.append(self.run(start))
        return self._servers[-1].sockets[0].getsockname()[1]

    def reserve_closed_port(self, kind=socket.SOCK_STREAM):
        """Bind a port without listening on it, so that connections to it are refused."""
        self._servers.append(reserved := socket.socket(type=kind))
        reserved.bind(("127.0.0.1", 0))
        if kind == socket.SOCK_DGRAM:
            reserved.connect(reserved.getsockname())  # Rejects datagrams from other peers.
        return reserved.getsockname()[1]

    def close(self):
        async def stop_servers():
            for server in (*self._servers, self.names.transport):
                server.close()
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

        self.run(stop_servers())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _create_tls_context(self, host, name=None, legacy=None, authority=None, **options):
        pem = self.directory / "leaf.pem"
        pem.write_bytes((authority or self.authority).issue(name or host, **options))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        if legacy:
            with warnings.catch_warnings(action="ignore"):
                context.minimum_version = context.maximum_version = ssl.TLSVersion.TLSv1
            context.set_ciphers(f"{legacy}:@SECLEVEL=0")
        context.load_cert_chain(pem)
        return context

    def _choose_certificate(self, connection, name, _):
        if callable(context := self._contexts.get(name)):
            context = self._contexts[name] = context()
        connection.context = context or connection.context

    async def _serve_connection(self, address, reader, writer):
        port = writer.get_extra_info("sockname")[1]
        with (
            contextlib.closing(writer),
            contextlib.suppress(OSError, EOFError, asyncio.CancelledError),
        ):
            while first_byte := await reader.readexactly(1):
                if first_byte != b"G":  # TLS on a plain port
                    writer.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")
                    return
                request, *lines = (
                    (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")
                )
                headers = {
                    name.lower(): value
                    for name, _, value in (line.partition(": ") for line in lines)
                }
                host = headers["host"].removesuffix(f":{port}")
                site = self._sites.get((host, port)) or self.default_sites[address, port]
                if not await self._send_response(site, request.split()[1], headers, writer):
                    return

    async def _send_response(self, site, path, headers, writer):
        """Send the response for `path`. Return whether the connection stays open."""
        site.active += 1
        self.active += 1
        self.max_concurrency = max(self.max_concurrency, self.active)
        site.requests.append(request := Request(path, headers, time.monotonic(), site.active))
        try:
            response = self.intercept(site, request) or await site.answer(request)
            await asyncio.sleep(response.delay)
        finally:
            site.active -= 1
            self.active -= 1
        request.status, body, fields = response.status, response.body, {}
        if response.raw is not None:
            writer.write(response.raw)
            return False
        if isinstance(body, str):
            body, fields["Content-Type"] = body.encode(), "text/html; charset=utf-8"
        is_stream = isinstance(body, AsyncIterable)
        fields |= {"Connection": "close"} if is_stream else {"Content-Length": len(body)}
        head = "".join(
            f"{name}: {value}\r\n" for name, value in (fields | response.headers).items()
        )
        writer.write(
            f"HTTP/1.1 {response.status} X\r\n{head}\r\n".encode() + (b"" if is_stream else body)
        )
        if is_stream:
            async for chunk in body:
                writer.write(chunk)
                await writer.drain()
        return not is_stream
