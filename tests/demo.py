"""`make demo`: serve sample sites on loopback and crawl them."""

import json
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

from PIL import Image, ImageDraw, ImageFont

from tests.support.commands import BIN, ROOT, build_setting_arguments, environment, read_jsonl
from tests.support.images import encoded, svg
from tests.support.web import LocalWeb, Response, link, page, redirect

# Each seed's icon source or, without an icon, its status.
EXPECTED_RESULTS = {
    "atlas.test": "icon",
    "bakery.test": "apple-touch-icon",
    "calendar.test": "manifest",
    "docs.test": "favicon_ico",
    "energy.test": "icon",
    "forum.test": "common_path",
    "garden.test": "icon",
    "health.test": "icon",
    "inbox.test": "icon",
    "jobs.test": "favicon_ico",
    "kitchen.test": "og:image",
    "library.test": "common_path",
    "music.test": "icon",
    "news.test": "icon",
    "office.test": "favicon_ico",
    "parked-one.test": "favicon_ico",
    "parked-two.test": "favicon_ico",
    "single-page-app.test": "no_icon",
    "firewall.test": "blocked",
    "private.test": "robots",
    "broken.test": "http_error",
    "self-signed.test": "tls_error",
    "gone.test": "dns_error",
    "http://[oops": "invalid_seed",
}


def draw_badge(letter, color, side, format="PNG", *, round=False, width=None):
    image = Image.new(
        "RGBA", (512 * (width or side) // side, 512), color if format == "JPEG" else 0
    )
    draw = ImageDraw.Draw(image)
    draw.rounded_rectangle((0, 0, image.width - 1, 511), 256 if round else 96, fill=color)
    draw.text((image.width / 2, 256), letter, "white", ImageFont.load_default(330), anchor="mm")
    return encoded(image.resize((width or side, side), Image.Resampling.LANCZOS), format)


def build_icon_routes(path, icon, **attributes):
    return {"/": page(link(path, **attributes)), path: icon}


def build_sample_sites():
    """Return routes by host. Each site demonstrates one icon source or failure status."""
    peak = svg(
        '<circle cx="32" cy="32" r="32" fill="#0f766e"/><path d="M12 44 28 18l8 13 5-7 11 20z" fill="#fff"/>'
    )
    heart = svg('<path d="M32 58 8 33a14 14 0 0 1 24-17 14 14 0 0 1 24 17z" fill="#e11d48"/>')
    bolt = svg('<script>alert(1)</script><path d="M38 2 10 37h18l-4 25 30-37H35z" fill="#111827"/>')
    manifest = json.dumps({"icons": [{"src": "192.png", "sizes": "192x192"}]})
    parked = {"/": page(title="For sale"), "/favicon.ico": draw_badge("$", "#64748b", 32, "ICO")}
    return {
        "atlas.test": build_icon_routes("/peak.svg", peak),
        "bakery.test": build_icon_routes(
            "/touch.png", draw_badge("B", "#b45309", 180), rel="apple-touch-icon"
        ),
        "calendar.test": {
            "/": page(link("/app/site.json", rel="manifest")),
            "/app/site.json": manifest,
            "/app/192.png": draw_badge("31", "#2563eb", 192),
        },
        "docs.test": {"/": page(), "/favicon.ico": draw_badge("D", "#7c3aed", 64, "ICO")},
        "energy.test": build_icon_routes("/bolt.svg", bolt),
        "forum.test": {
            "/": page(link("/16.png")),
            "/16.png": draw_badge("F", "#0891b2", 16, round=True),
            "/apple-touch-icon.png": draw_badge("F", "#0891b2", 180, round=True),
        },
        "garden.test": build_icon_routes(
            "/g.webp", draw_badge("G", "#16a34a", 256, "WEBP", round=True)
        ),
        "health.test": {"/": page(link(f"data:image/svg+xml,{quote(heart)}"))},
        "inbox.test": {
            "/": redirect("/login/"),
            "/login/": page(link("i.png")),
            "/login/i.png": draw_badge("@", "#dc2626", 128),
        },
        "jobs.test": {
            "/": page(link("/gone.png", sizes="192x192")),
            "/favicon.ico": draw_badge("J", "#4f46e5", 48, "ICO"),
        },
        "kitchen.test": {
            "/": page('<meta property="og:image" content="/card.jpg">'),
            "/card.jpg": draw_badge("Cook", "#ea580c", 315, "JPEG", width=600),
        },
        "library.test": {
            "/": page(),
            "/static/favicon.ico": draw_badge("L", "#9333ea", 64, "ICO", round=True),
        },
        "music.test": build_icon_routes(
            "/m.avif", draw_badge("M", "#db2777", 192, "AVIF", round=True)
        ),
        "news.test": {
            "/": page('<meta http-equiv="refresh" content="0; url=/today">'),
            "/today": page(link("/n.gif")),
            "/n.gif": draw_badge("N", "#334155", 128, "GIF"),
        },
        "office.test": {"/favicon.ico": draw_badge("O", "#0284c7", 128)},
        "parked-one.test": parked,
        "parked-two.test": parked,
        "single-page-app.test": {"*": page(body="<div id=app></div>")},
        "firewall.test": {"*": Response(page(title="Forbidden"), 403)},
        "private.test": {"/robots.txt": b"User-agent: *\nDisallow: /\n"},
        "broken.test": {"*": Response("Oops", 500)},
    }


def check_rows(rows):
    results = [row["icon"]["source"] if row["icon"] else row["status"] for row in rows]
    mismatches = [
        f"{seed}: expected {expected}, got {actual}"
        for (seed, expected), actual in zip(EXPECTED_RESULTS.items(), results, strict=True)
        if actual != expected
    ]
    if mismatches:
        sys.exit("\n".join(["The demo's rows differ from EXPECTED_RESULTS.", *mismatches]))


def main(output):
    if (output / "state/ledger.json").exists():  # The previous demo's seeds have other ports.
        shutil.rmtree(output)
    with tempfile.TemporaryDirectory() as temp_directory, closing(LocalWeb(temp_directory)) as web:
        seeds = [web.site(routes, host).server for host, routes in build_sample_sites().items()]
        seeds += [
            web.site({}, "self-signed.test", self_signed=True).url,
            "gone.test",
            "http://[oops",
        ]
        Path(temp_directory, "sites.txt").write_text("\n".join(seeds))
        command = [
            "crawl",
            "favicons",
            "-a",
            f"seeds={temp_directory}/sites.txt",
            "-a",
            f"output={output}",
        ]
        command += build_setting_arguments(web, FAVICON_PNG_SIZES="32,64")
        print(f"Serving {len(seeds)} sample seeds on loopback, and crawling them.", flush=True)
        subprocess.run([BIN / "scrapy", *command], cwd=ROOT, env=environment(), check=True)
    check_rows(read_jsonl(output / "report.jsonl"))
    print(f"Open the gallery: {(output / 'index.html').as_uri()}")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
