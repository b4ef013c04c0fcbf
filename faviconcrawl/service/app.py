"""The service's routes."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from importlib.resources import files as get_package_files
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from faviconcrawl.core.errors import InputError
from faviconcrawl.core.options import Options
from faviconcrawl.lookup.dataset import Dataset
from faviconcrawl.service.cache import DiskCache
from faviconcrawl.service.endpoints import ENDPOINTS, Endpoint, get_site_url, parse_icon_request
from faviconcrawl.service.fetcher import Fetcher
from faviconcrawl.service.rendering import Renderer
from faviconcrawl.service.responses import IconResponse, ResponseCache, build_match_header
from faviconcrawl.service.sources import Resolution, SiteResolver

# The URLs are untrusted, and any request may specify the dark theme.
FETCH_DEFAULTS: dict[str, Any] = {"local_seeds": False, "concurrency": 64, "themes": "light,dark"}
_PAGE_POLICY = "default-src 'self'; img-src blob: data:; style-src 'unsafe-inline'"
_PAGE_HEADERS = {"content-security-policy": _PAGE_POLICY}
_ERRORS_BY_MISS_REASON = {
    "unknown": (404, "The dataset has no row for this site."),
    "invalid_seed": (400, "The url is not a domain, an address or a URL."),
    "pending": (503, "The visit to this site is in progress. Retry shortly."),
    "busy": (503, "Too many visits are pending. Retry later."),
}

type StrPath = str | os.PathLike[str]


def create_app(
    directory: StrPath | None = None,
    *,
    fetch: bool = False,
    cache: StrPath | None = None,
    cache_size: int = 256,
    **options: Any,
) -> Starlette:
    """Return the service for a dataset, to run or to mount. Raises InputError.

    With `fetch`, sites that the dataset lacks are visited with the library's `options`, and the
    results are stored in the directory `cache`, up to `cache_size` MB.
    """
    fetch_options = Options.parse(FETCH_DEFAULTS | options)
    return build_app(directory, fetch_options if fetch else None, cache, cache_size)


def build_app(
    directory: StrPath | None, fetch_options: Options | None, cache: StrPath | None, cache_size: int
) -> Starlette:
    if directory is None and fetch_options is None:
        raise InputError("There is nothing to serve. Pass a dataset's directory, or fetch=True.")
    dataset = None if directory is None else Dataset(directory)
    fetcher = None
    if fetch_options:
        fetcher = Fetcher(fetch_options, DiskCache(cache, cache_size * 1_000_000))
    resolver, renderer = SiteResolver(dataset, fetcher), Renderer(dataset)
    response_cache = ResponseCache(resolver)
    assets = get_package_files(__package__)
    page, script = ((assets / name).read_bytes() for name in ("front.html", "front.js"))

    @asynccontextmanager
    async def run_lifespan(_: Starlette) -> AsyncIterator[None]:
        """Only clean up: a mounted app receives no lifespan events, so startup cannot need them."""
        # A forced shutdown cancels this task, which the server would log as a crash.
        with suppress(asyncio.CancelledError):
            yield
            renderer.close()
            resolver.close()

    async def get_icon(endpoint: Endpoint, request: Request) -> IconResponse:
        version, icon_request = resolver.get_version(), parse_icon_request(request, endpoint)
        resolution = await resolver.resolve_url(icon_request.url)
        rendering = await renderer.render_png(resolution.result, icon_request)
        if rendering.has_timed_out:
            resolution = Resolution(None, "busy", expires=0)
        response = IconResponse(resolution, rendering, endpoint.miss_status)
        response_cache.store_response(version, request.scope, response)
        return response

    async def get_row(request: Request) -> Response:
        resolution = await resolver.resolve_url(get_site_url(request, ("url",)))
        if resolution.result is None:
            raise HTTPException(*_ERRORS_BY_MISS_REASON[resolution.miss_reason])
        headers = {"cache-control": "no-cache", **build_match_header(resolution)}
        return JSONResponse(resolution.result.to_dict(), headers=headers)

    async def get_health(_: Request) -> Response:
        health = {"status": "ok", "run": resolver.get_version(), "fetch": bool(fetcher)}
        return JSONResponse(health, headers={"cache-control": "no-store"})

    return Starlette(
        routes=[
            *(Route(item.path, partial(get_icon, item), name=item.path) for item in ENDPOINTS),
            Route("/row", get_row),
            Route("/health", get_health),
            Route("/", lambda _: HTMLResponse(page, headers=_PAGE_HEADERS)),
            Route("/front.js", lambda _: Response(script, media_type="text/javascript")),
        ],
        middleware=[Middleware(response_cache.wrap_app)],
        lifespan=run_lifespan,
        exception_handlers={HTTPException: _handle_http_error},
    )


async def _handle_http_error(_: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    headers = {"cache-control": "no-store", **(error.headers or {})}
    return JSONResponse({"error": error.detail}, error.status_code, headers)
