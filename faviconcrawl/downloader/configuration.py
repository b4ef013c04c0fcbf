"""From Scrapy's settings to our options, and to other processes."""

import pickle

from scrapy.settings import SETTINGS_PRIORITIES, BaseSettings

from faviconcrawl.core.errors import InputError
from faviconcrawl.core.options import AUTO, Options
from faviconcrawl.downloader.exceptions import list_retried_causes
from faviconcrawl.seeds.seed_list import SeedList

# Above the command line's priority, for what a process must have whatever the user has set.
FORCED = SETTINGS_PRIORITIES["cmdline"] + 10

_PER_IP = "CONCURRENT_REQUESTS_PER_IP"
_VERIFY = "DOWNLOAD_VERIFY_CERTIFICATES"
_HIDDEN_PER_IP = "FAVICONCRAWL_REQUESTS_PER_IP"
_MAIN_PROCESS_ONLY = (
    "ITEM_PIPELINES",
    "EXTENSIONS",
    "FEEDS",
    "ADDONS",
    "SPIDER_MODULES",
    "ITEM_PROCESSOR",
    "FEED_STORAGES",
    "FEED_EXPORTERS",
)


def read_options(settings: BaseSettings) -> Options:
    """A setting that is still at Scrapy's default gets ours, such as 10 s for DOWNLOAD_TIMEOUT."""
    known_names = set(Options.get_setting_names().values())
    values = {
        name: settings[name]
        for name in map(str, settings)
        if (name in known_names or name.upper().startswith(("FAVICON_", "FAVICONS_")))
        and settings.getpriority(name) != SETTINGS_PRIORITIES["default"]
    }
    if _HIDDEN_PER_IP in settings:
        values[_PER_IP] = settings[_HIDDEN_PER_IP]
    if "RETRY_EXCEPTIONS" in values:
        values["RETRY_EXCEPTIONS"] = list_retried_causes(settings.getlist("RETRY_EXCEPTIONS"))
    if not settings.getbool("REDIRECT_ENABLED"):
        values["REDIRECT_MAX_TIMES"] = 0
    is_set = settings.getpriority(_VERIFY) != SETTINGS_PRIORITIES["default"]
    if is_set and not settings.getbool(_VERIFY):
        values["FAVICON_INSECURE_HOSTS"] = "*"
    return Options.parse(values, as_settings=True)


def resolve_local_seeds(settings: BaseSettings, seed_list: SeedList) -> None:
    """Apply FAVICON_LOCAL_SEEDS=auto to the settings, which workers and shards inherit."""
    if seed_list.is_mostly_local and read_options(settings).local_seeds == AUTO:
        settings.set("FAVICON_LOCAL_SEEDS", True, FORCED)


def hide_per_ip_limit(settings: BaseSettings) -> None:
    """Our limiter enforces it. Scrapy would warn of it, and apply it to each host instead."""
    if settings[_PER_IP] is not None:
        settings.set(_HIDDEN_PER_IP, settings[_PER_IP], FORCED)
        settings.set(_PER_IP, 0, FORCED)


def pickle_settings(settings: BaseSettings, *, is_complete: bool = False) -> bytes:
    """A worker runs none of the user's pipelines, extensions and feeds, so those are left out.

    A cluster's task is a crawl of its own, so it needs `is_complete`.
    """
    copy = type(settings)()
    for name in settings:
        if is_complete or name not in _MAIN_PROCESS_ONLY:
            copy.set(name, settings[name], settings.getpriority(name) or 0)
    return pickle_for_workers(copy, "A setting")


def pickle_for_workers(value: object, subject: str) -> bytes:
    """Raises InputError, with a sentence about `subject`."""
    try:
        data = pickle.dumps(value)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise InputError(f"{subject} cannot be sent to the workers: {error}.") from None
    if b"__main__" in data:
        raise InputError(f"{subject} names code in the script itself, which workers cannot import.")
    return data
