"""Generate the simulated sites on disk, and the expected result for each."""

import gzip
import hashlib
import json
import random
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypedDict

from bench.content import generate_filler_markup, generate_image_file, truncate_lines
from bench.hosting import HostingConfig

TARGET_SIZE_PX = 128
CDN_HOSTS = [f"static.cdn{n}.test" for n in range(20)]
HOST_STATE_WEIGHTS = {
    "live": 86,
    "no_dns": 10,
    "refused": 2.5,
    "silent_dns": 0.75,
    "silent_http": 0.75,
}
IMAGE_COUNT = 48


class SiteSpec(TypedDict):
    """One entry of truth.json. The field names are the keys in that file."""

    fate: str  # A key of HOST_STATE_WEIGHTS.
    right: list[str]  # SHA-256 digests of the icons that count as correct.
    address: str | None  # None means a dedicated address.
    latency: float  # Multiplier of the round-trip time.
    crawl_delay: int  # Seconds.


@dataclass
class SiteBuilder:
    """Write the files of one site and collect the tags for its <head>."""

    www_directory: Path
    host: str
    cdn_host: str | None
    image_id: int
    head_tags: list[str] = field(default_factory=list)
    # SHA-256 of each discoverable icon -> its size, capped at TARGET_SIZE_PX.
    icon_sizes: dict[str, int] = field(default_factory=dict)

    def write_file(self, path: str, data: bytes, *, use_cdn: bool = False) -> str:
        """Write a file and return its URL. With `use_cdn`, use the site's CDN if it has one."""
        host, url = self.host, path
        if use_cdn and self.cdn_host:
            host, path = self.cdn_host, f"/{self.host}{path}"
            url = f"https://{host}{path}"
        file_path = self.www_directory / host / path.lstrip("/")
        file_path.parent.mkdir(parents=True, exist_ok=True)
        file_path.write_bytes(data)
        return url

    def write_icon(self, path: str, size_px: int, *, use_cdn: bool = False) -> str:
        data = generate_image_file(
            self.image_id, path.rsplit(".", 1)[1], size_px, size_px, self.host + path
        )
        self.icon_sizes[hashlib.sha256(data).hexdigest()] = min(size_px, TARGET_SIZE_PX)
        return self.write_file(path, data, use_cdn=use_cdn)

    def add_icon_link(
        self, rel: str, path: str, size_px: int, *, declare_size: bool = True
    ) -> None:
        sizes = f' sizes="{size_px}x{size_px}"' if declare_size else ""
        url = self.write_icon(path, size_px, use_cdn=True)
        self.head_tags.append(f'<link rel="{rel}"{sizes} href="{url}">')

    def add_manifest(self) -> None:
        icons = [
            {
                "src": self.write_icon(f"/app/icon-{size_px}.png", size_px),
                "sizes": f"{size_px}x{size_px}",
            }
            for size_px in (192, 512)
        ]
        url = self.write_file("/site.webmanifest", json.dumps({"icons": icons}).encode())
        self.head_tags.append(f'<link rel="manifest" href="{url}">')


def _add_favicon_generator_icons(site: SiteBuilder) -> None:
    site.add_icon_link("apple-touch-icon", "/i/touch.png", 180)
    site.add_icon_link("icon", "/i/32.png", 32)
    site.add_icon_link("icon", "/i/16.png", 16)
    site.add_manifest()
    site.write_icon("/favicon.ico", 48)


def _add_blog_icons(site: SiteBuilder) -> None:
    site.add_icon_link("icon", "/uploads/mark-32.png", 32)
    site.add_icon_link("icon", "/uploads/mark-192.png", 192)
    site.add_icon_link("apple-touch-icon", "/uploads/mark-180.png", 180, declare_size=False)
    tile_url = site.write_icon("/uploads/mark-270.png", 270, use_cdn=True)
    site.head_tags.append(f'<meta name="msapplication-TileImage" content="{tile_url}">')


def _add_single_small_icon(site: SiteBuilder) -> None:
    site.add_icon_link("shortcut icon", "/theme/favicon.ico", 32, declare_size=False)


def _add_undeclared_touch_icon(site: SiteBuilder) -> None:
    site.head_tags.append(f'<link rel="icon" href="{site.write_icon("/favicon.ico", 48)}">')
    site.write_icon("/apple-touch-icon.png", 180)


def _add_svg_icon(site: SiteBuilder) -> None:
    site.add_icon_link("icon", "/i/mark.svg", TARGET_SIZE_PX, declare_size=False)
    site.write_icon("/favicon.ico", 32)


def _add_all_icon_sizes(site: SiteBuilder) -> None:
    for size_px in (57, 60, 72, 76, 114, 120, 144, 152, 180):
        site.add_icon_link("apple-touch-icon", f"/i/apple-{size_px}.png", size_px)
    for size_px in (192, 32, 96, 16):
        site.add_icon_link("icon", f"/i/icon-{size_px}.png", size_px)
    site.write_icon("/favicon.ico", 16)


def _add_web_app_icons(site: SiteBuilder) -> None:
    site.head_tags.append(f'<link rel="icon" href="{site.write_icon("/favicon.ico", 48)}">')
    site.add_manifest()


def _add_root_favicon(site: SiteBuilder) -> None:
    site.write_icon("/favicon.ico", 16)


def _add_broken_link(site: SiteBuilder) -> None:
    site.head_tags.append('<link rel="apple-touch-icon" sizes="180x180" href="/old/touch.png">')
    site.write_icon("/favicon.ico", 32)


def _add_no_icons(site: SiteBuilder) -> None:
    pass


# Percentage of the live sites that declare their icons in each style.
ICON_STYLE_WEIGHTS = {
    _add_favicon_generator_icons: 18,
    _add_blog_icons: 20,
    _add_single_small_icon: 21,
    _add_undeclared_touch_icon: 5,
    _add_svg_icon: 7,
    _add_all_icon_sizes: 7,
    _add_web_app_icons: 4,
    _add_root_favicon: 8,
    _add_broken_link: 3,
    _add_no_icons: 7,
}


def _write_site(
    www_directory: Path, domain: str, config: HostingConfig, rng: random.Random
) -> list[str]:
    """Write one live site. Return the SHA-256 digests of the icons that count as correct."""
    host = f"www.{domain}" if rng.random() < 0.5 else domain
    cdn_host = rng.choice(CDN_HOSTS) if rng.random() < 0.3 else None
    site = SiteBuilder(www_directory, host, config.cdn_host or cdn_host, rng.randrange(IMAGE_COUNT))
    [add_icons] = rng.choices(list(ICON_STYLE_WEIGHTS), list(ICON_STYLE_WEIGHTS.values()))
    add_icons(site)
    if site.icon_sizes and rng.random() < 0.6:
        url = site.write_file(
            "/share.jpg", generate_image_file(site.image_id, "jpg", 1200, 630, host), use_cdn=True
        )
        site.head_tags.append(f'<meta property="og:image" content="{url}">')
    if rng.random() < 0.8 or config.crawl_delay_seconds:
        rules = "User-agent: *\nDisallow: /admin/\nDisallow: /search\nAllow: /\n"
        delay = f"Crawl-delay: {config.crawl_delay_seconds}\n" if config.crawl_delay_seconds else ""
        site.write_file("/robots.txt", (rules + delay).encode())
    head, body = generate_filler_markup()
    page = (
        f'<!doctype html>\n<html lang="en"><head><meta charset="utf-8"><title>{domain}</title>\n'
        f"{truncate_lines(head, rng.lognormvariate(9.7, 1.0))}{''.join(site.head_tags)}</head>\n"
        f"<body>{truncate_lines(body, rng.lognormvariate(11.4, 0.9))}</body></html>"
    ).encode()
    site.write_file("/index.html.gz", gzip.compress(page, 4, mtime=0))
    best_size = max(site.icon_sizes.values(), default=0)
    return [digest for digest, size_px in site.icon_sizes.items() if size_px == best_size]


def write_sites(
    directory: Path, configs: list[HostingConfig], random_seed: int, *, has_dead_hosts: bool
) -> dict[str, SiteSpec]:
    """Write one site per config under `directory`/www. Return the specs by domain."""
    rng = random.Random(random_seed)
    specs: dict[str, SiteSpec] = {}
    for index, config in enumerate(configs):
        domain = f"site{index}.test"
        state = "live"
        if has_dead_hosts:
            [state] = rng.choices(list(HOST_STATE_WEIGHTS), list(HOST_STATE_WEIGHTS.values()))
        digests = _write_site(directory / "www", domain, config, rng) if state == "live" else []
        specs[domain] = {
            "fate": state,
            "right": digests,
            "address": config.address,
            "latency": config.latency_multiplier,
            "crawl_delay": config.crawl_delay_seconds,
        }
    return specs
