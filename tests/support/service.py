"""A sample dataset, a client and response checks for the service's tests."""

import socket
import threading
from contextlib import closing, contextmanager
from io import BytesIO
from types import SimpleNamespace

import httpx
import uvicorn
from PIL import Image
from starlette.applications import Starlette
from starlette.routing import Mount

from tests.support.commands import (
    Dataset,
)
from tests.support.images import png, svg
from tests.support.web import LocalWeb, link, page

MARKUP = "<img src=x onerror=alert(1)>"


@contextmanager
def mount_service(service):
    """Yield a client of an in-process Starlette app that mounts `service`."""
    app = Starlette(
        routes=[Mount("/my/favicons", service)], lifespan=service.router.lifespan_context
    )
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        base_url = f"http://127.0.0.1:{listener.getsockname()[1]}/my/favicons"
        try:
            with httpx.Client(base_url=base_url, timeout=60) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


def open_png(response):
    assert response.headers["content-type"] == "image/png"
    return Image.open(BytesIO(response.content), formats=["PNG"])


def get_outcome(response):
    """Return `hit`, or the cause of a miss."""
    open_png(response).load()
    is_hit = {"hit": True, "miss": False}[response.headers["x-favicon"]]
    return "hit" if is_hit else response.headers["x-favicon-cause"]


@contextmanager
def crawl_sample_dataset(directory):
    """Crawl sample sites into `directory`. Yield the sites, `web`, `output` and `rows`."""
    with closing(LocalWeb(directory)) as web:
        black = svg('<circle cx="32" cy="32" r="12"/>')
        sites = {
            "black": web.site({"/": page(link("/i.svg"), title=MARKUP.replace("<", "&lt;")), "/i.svg": black}),
            "iconless": web.site({"/": page()}, "bare.test"),
            "damaged": web.site({"/favicon.ico": png(50)}),
        }  # fmt: skip
        # Overrides provide icons for hosts without a port, which is how clients request them.
        (directory / "navy.png").write_bytes(png(64))
        (directory / "pins.csv").write_text("example.com,navy.png\nbücher.example,navy.png\n")
        dataset = Dataset(web, directory).list(*sites.values(), "example.com", "bücher.example")
        rows = dataset.crawl(FAVICON_OVERRIDES=directory / "pins.csv", FAVICON_PNG_SIZES=32)
        (dataset.output / rows[2]["icon"]["path"]).write_bytes(b"\x89PNG\r\n\x1a\n cut")
        yield SimpleNamespace(**sites, web=web, output=dataset.output, rows=rows)
