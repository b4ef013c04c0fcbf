"""Build published directories from rows, for reader tests that a crawl cannot set up."""

import asyncio
import secrets
from contextlib import closing
from functools import cache

from msgspec import json
from msgspec.structs import replace

from faviconcrawl.core import urls
from faviconcrawl.core.causes import Status
from faviconcrawl.core.rows import Row
from faviconcrawl.core.sanitize import sanitize_row
from faviconcrawl.images.icons import decode_icon_file
from faviconcrawl.lookup.index import INDEX_FILE, IndexWriter
from faviconcrawl.storage.icon_store import get_icon_path
from tests.support.images import png

_FILES = {}


@cache
def decode_icon(data):
    icon, stored = asyncio.run(decode_icon_file(data, "https://cdn.test/icon", "icon"))
    _FILES[get_icon_path(icon)] = stored
    return replace(icon, path=get_icon_path(icon))


def build_row(seed, image=png(), **fields):  # noqa: B008
    fields = {"status": Status.OK if image else Status.NO_ICON} | fields
    url = urls.parse_seed(seed).urls[0]
    return Row(seed=seed, url=url, icon=image and decode_icon(image), **fields)


def publish(directory, rows):
    """Write the icon files, then rename the index and the report into position, as a run does."""
    staging = directory / "drafts"
    staging.mkdir(parents=True, exist_ok=True)
    for path in {path for row in rows for path in row.collect_paths()} & _FILES.keys():
        if not (directory / path).exists():
            (directory / path).parent.mkdir(parents=True, exist_ok=True)
            (directory / path).write_bytes(_FILES[path])
    lines = [json.encode(sanitize_row(row)) + b"\n" for row in rows]
    (staging / "report.jsonl").write_bytes(b"".join(lines))
    with closing(IndexWriter(staging / INDEX_FILE, target_size=128)) as index:
        for row, line in zip(rows, lines, strict=True):
            index.add_row(row, [], line)
        index.finish_index(staging / "report.jsonl", secrets.token_hex(4))
    for name in (INDEX_FILE, "report.jsonl"):
        (staging / name).replace(directory / name)
    staging.rmdir()
    return directory
