"""A naive spider with Scrapy's settings for broad crawls. A baseline, not an example to follow.

scrapy runspider plain_scrapy.py -a seeds=SEEDS -a out=OUT
"""

import hashlib
import io
import json
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import scrapy
from PIL import Image
from scrapy.http import Response

from faviconcrawl.core.options import COMMON_PATHS

ICON_PATHS = ["/favicon.ico", *COMMON_PATHS]


class PlainSpider(scrapy.Spider):
    name = "plain"
    seeds: str
    out: str
    best_icons: dict[str, tuple[int, str | None]]  # seed -> (width, SHA-256)
    custom_settings = {  # noqa: RUF012
        "CONCURRENT_REQUESTS": 256,
        "REACTOR_THREADPOOL_MAXSIZE": 64,
        "DOWNLOAD_TIMEOUT": 10,
        "RETRY_ENABLED": False,
        "COOKIES_ENABLED": False,
        "ROBOTSTXT_OBEY": True,
        "LOG_LEVEL": "CRITICAL",
        "TELNETCONSOLE_ENABLED": False,
        "REMOTE_CONTROL_ENABLED": False,
    }

    async def start(self) -> AsyncIterator[scrapy.Request]:
        Path(self.out).mkdir(parents=True, exist_ok=True)
        self.best_icons = dict.fromkeys(Path(self.seeds).read_text().split(), (0, None))
        for seed in self.best_icons:
            yield scrapy.Request(f"https://{seed}/", cb_kwargs={"seed": seed})

    def parse(self, response: Response, seed: str) -> Iterator[scrapy.Request]:
        for href in [*response.css("link[rel*=icon]::attr(href)").getall(), *ICON_PATHS]:
            yield response.follow(href, self.parse_icon, cb_kwargs={"seed": seed}, priority=1)

    def parse_icon(self, response: Response, seed: str) -> None:
        if response.url.endswith(".svg"):
            width = 9999
        else:
            image = Image.open(io.BytesIO(response.body))
            image.load()
            width = image.width
        if width > self.best_icons[seed][0]:
            digest = hashlib.sha256(response.body).hexdigest()
            Path(self.out, digest).write_bytes(response.body)
            self.best_icons[seed] = (width, digest)

    def closed(self, reason: str) -> None:
        rows = (
            {"seed": seed, "icon": {"sha256": digest}}
            for seed, (_, digest) in self.best_icons.items()
        )
        Path(self.out, "report.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
