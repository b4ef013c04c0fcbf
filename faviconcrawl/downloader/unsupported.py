"""Refusing the Scrapy settings that would have no effect on the favicons spider."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from scrapy.settings import SETTINGS_PRIORITIES, BaseSettings, default_settings

from faviconcrawl.core.errors import InputError

# Patterns of names, with the reason or the alternative. Any other setting takes effect.
UNSUPPORTED_SETTINGS = {
    "JOBDIR*": "the same command resumes from the output directory",
    "SCHEDULER* DUPEFILTER_* DEPTH_* *_PRIORITY_ADJUST": "visits bypass Scrapy's scheduler",
    "SPIDER_MIDDLEWARES HTTPERROR_* STICKY_META_KEYS URLLENGTH_LIMIT": (
        "a spider middleware could drop an item before its row is recorded"
    ),
    "DOWNLOAD_HANDLERS DOWNLOAD_HANDLERS_BY_NAME HTTP2_* HTTPX_* FTP_USER FTP_PASS*": (
        "our own download handler holds the address guard"
    ),
    "DOWNLOAD_BIND_ADDRESS": "choose the source address by routing, or use a proxy",
    "HTTPAUTH_*": "use FAVICON_CREDENTIALS",
    "HTTPPROXY_AUTH_ENCODING": "percent-encode the login in the proxy URL",
    "DNS_* DNSCACHE_* TWISTED_DNS_RESOLVER": "use FAVICON_DNS_SERVERS and DOWNLOAD_TIMEOUT",
    "DOWNLOADER_CLIENT* DOWNLOAD_TLS_*": "use FAVICON_CA_FILE and FAVICON_LEGACY_TLS_HOSTS",
    "DOWNLOAD_MAXSIZE DOWNLOAD_WARNSIZE DOWNLOAD_FAIL_ON_DATALOSS RESPONSE_* SCRAPER_SLOT_*": (
        "each type of resource has a fixed size limit"
    ),
    (
        "COMPRESSION_* CONNECTION_* CONCURRENT_CONNECTIONS_* COOKIES_DEBUG DOWNLOADER_STATS "
        "JSONVALIDATION_* METAREFRESH_* REDIRECT_HTTP_CODES REFERRER_* RETRY_GIVE_UP_* "
        "ROBOTSTXT_PARSER UPLOAD_TIMEOUT"
    ): "our HTTP client replaces the component that reads it",
    "TELNETCONSOLE_* REMOTE_CONTROL_*": "the crawl listens on no port",
    "EVENT_LOOP_LAG_*": "the crawl adapts its concurrency to the event loop's lag",
}
_DEFAULTS = vars(default_settings)
# The values that describe what we do, where those are not Scrapy's defaults.
_OUR_VALUES = {
    "TELNETCONSOLE_ENABLED": False,
    "REMOTE_CONTROL_ENABLED": False,
    "RESPONSE_MAX_ACTIVE_SIZE": 0,
}


def reject_unsupported_settings(settings: BaseSettings, locations: Iterable[object]) -> None:
    """Raise InputError for the first such setting. `locations` are the list's and the output's."""
    unsupported = dict(UNSUPPORTED_SETTINGS)
    if any(isinstance(item, str) and item.startswith("s3://") for item in locations):
        unsupported["AWS_*"] = "the list and the output use the AWS_* environment variables"
    for name in map(str, settings):
        is_set = settings.getpriority(name) != SETTINGS_PRIORITIES["default"]
        if is_set and name in _DEFAULTS and not _has_our_value(settings, name):
            for patterns, reason in unsupported.items():
                if any(fnmatchcase(name, pattern) for pattern in patterns.split()):
                    raise InputError(f"{name} is not supported: {reason}.")


def _has_our_value(settings: BaseSettings, name: str) -> bool:
    value, expected = settings[name], _OUR_VALUES.get(name, _DEFAULTS[name])
    try:
        if isinstance(expected, bool):
            return settings.getbool(name) == expected
        if isinstance(expected, dict):  # `None` disables a component, and we have none.
            return not any(item is not None for item in settings.getdict(name).values())
    except ValueError:
        return False
    return str(value) == str(expected) or (not expected and value in (None, "", 0, "0"))
