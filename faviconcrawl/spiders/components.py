"""The settings that the favicons spider brings to whichever project or script runs it."""

from typing import Any

from scrapy.settings import SETTINGS_PRIORITIES, BaseSettings

from faviconcrawl.core.options import Options

# Any setting that the user gives takes precedence over these.
_DEFAULTS: dict[str, Any] = {
    "CONCURRENT_REQUESTS": Options.concurrency,
    "CONCURRENT_REQUESTS_PER_DOMAIN": Options.per_host,
    "DOWNLOAD_TIMEOUT": Options.timeout,
    "ROBOTSTXT_OBEY": Options.obey_robots,
    "USER_AGENT": Options.user_agent,
    "FEED_EXPORT_ENCODING": "utf-8",
    "FEED_MODE": "append",
    "LOG_LEVEL": "INFO",
    "LOGSTATS_INTERVAL": 10.0,
}
_VERBOSE_LIBRARIES = ("protego", "PIL", "botocore", "aiobotocore", "s3fs", "fsspec")

# Ours are in the *_BASE settings, so that ITEM_PIPELINES and the like add to them.
_COMPONENTS: dict[str, Any] = {
    "EXTENSIONS_BASE": {
        "faviconcrawl.extensions.RunExtension": -100,
        "faviconcrawl.extensions.CloseSpider": 0,
        "scrapy.extensions.corestats.CoreStats": 0,
        "scrapy.extensions.logcount.LogCount": 0,
        "scrapy.extensions.memdebug.MemoryDebugger": 0,
        "scrapy.extensions.memusage.MemoryUsage": 0,
        "scrapy.extensions.feedexport.FeedExporter": 0,
        "scrapy.extensions.throttle.AutoThrottle": 0,
        "faviconcrawl.extensions.WorkersExtension": 1_000_000,
    },
    "ITEM_PIPELINES_BASE": {"faviconcrawl.pipelines.RunDatabasePipeline": -10},
    # Robots, retries, redirects, cookies, proxies and decompression are in faviconcrawl.http,
    # which the library shares.
    "DOWNLOADER_MIDDLEWARES_BASE": {
        "scrapy.downloadermiddlewares.httpcache.HttpCacheMiddleware": 900
    },
    "DOWNLOAD_HANDLERS_BASE": dict.fromkeys(
        ["http", "https"], "faviconcrawl.downloader.handler.DownloadHandler"
    ),
    "SPIDER_MIDDLEWARES_BASE": {},
}
_FEED_COMPONENTS = {
    "FEED_EXPORTERS_BASE": {
        "csv": "faviconcrawl.exporters.CsvExporter",
        "xml": "faviconcrawl.exporters.XmlExporter",
    },
    "FEED_STORAGES_BASE": dict.fromkeys(["", "file"], "faviconcrawl.exporters.FileFeedStorage"),
}


def add_defaults(settings: BaseSettings) -> None:
    settings.setdict(_DEFAULTS, "addon")
    # Scrapy's own start-up lines appear once the user has set a level explicitly.
    level, priority = settings["LOG_LEVEL"], settings.getpriority("LOG_LEVEL") or 0
    is_explicit = level != _DEFAULTS["LOG_LEVEL"] or priority > SETTINGS_PRIORITIES["project"]
    levels = {"scrapy": level if is_explicit else "WARNING"}
    levels |= dict.fromkeys(_VERBOSE_LIBRARIES, "WARNING")
    settings.set("LOG_LEVELS", levels | settings.getdict("LOG_LEVELS"), "cmdline")


def add_components(settings: BaseSettings) -> None:
    settings.setdict(_COMPONENTS, "spider")
    for name, components in _FEED_COMPONENTS.items():
        settings.set(name, settings.getdict(name) | components, "spider")
    # A visit holds one response while it awaits the next, so Scrapy's limit would stall it.
    settings.set("RESPONSE_MAX_ACTIVE_SIZE", 0, "addon")
