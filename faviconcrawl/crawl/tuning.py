"""Tuning the process itself, for a crawl that owns it."""

import gc
import os
import resource
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from scrapy.settings import BaseSettings
from scrapy.utils.reactor import is_reactor_installed

# glibc keeps the memory of one page's body for the next, on huge pages where Linux offers them.
_TUNABLES = "hugetlb=1 tcache_count=256 arena_max=2 mmap_threshold=1048576 trim_threshold=8388608"
WORKER_ENVIRONMENT = {
    "GLIBC_TUNABLES": ":".join(f"glibc.malloc.{name}" for name in _TUNABLES.split())
}
_COMPONENT_SETTINGS = (
    "ADDONS",
    "DOWNLOADER_MIDDLEWARES",
    "EXTENSIONS",
    "FEED_STORAGES",
    "ITEM_PIPELINES",
)


def choose_event_loop(
    settings: BaseSettings, custom_settings: Mapping[str, Any] | None = None
) -> None:
    """Use uvloop, and Twisted's reactor only if one of the user's components may need it."""
    if not is_reactor_installed():
        has_components = any(
            settings.getdict(name) or (custom_settings or {}).get(name)
            for name in _COMPONENT_SETTINGS
        )
        values = {"TWISTED_REACTOR_ENABLED": has_components, "ASYNCIO_EVENT_LOOP": "uvloop.Loop"}
        settings.setdict(values, "command")


def tune_process() -> None:
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    for max_files in (65536, 10240, hard_limit):  # macOS allows less than its hard limit says
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(max_files, soft_limit), hard_limit))
            break
    # A woken network thread then does not preempt us, and handles several requests at once.
    if hasattr(os, "SCHED_BATCH") and os.sched_getscheduler(0) == os.SCHED_OTHER:
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    # Visits live for seconds, so frequent collections would only scan them again and again.
    gc.freeze()
    gc.set_threshold(20_000, 5, 5)
