"""The options of a crawl or a library call, validated once at parse time."""

import difflib
import hashlib
import json
import math
import pkgutil
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from ipaddress import ip_network
from pathlib import Path
from types import FunctionType, MethodType
from typing import Any, Self

from faviconcrawl.core import urls
from faviconcrawl.core.addresses import Network
from faviconcrawl.core.causes import Cause
from faviconcrawl.core.errors import InputError
from faviconcrawl.core.version import __version__

type Plugin = str | Callable[..., Any]

AUTO = "auto"
STRATEGIES = ("page", "manifest", "root_page", "favicon_ico", "common_paths", "social")
FALLBACKS = ("duckduckgo", "google", "letter", "parent")
LOGO_PATHS = ("/logo.png", "/logo.svg")
COMMON_PATHS = (
    "/favicon.png",
    "/favicon.svg",
    "/apple-touch-icon.png",
    "/apple-touch-icon-precomposed.png",
    "/android-chrome-192x192.png",
    "/icon.png",
    "/icon.svg",
    "/assets/favicon.ico",
    "/static/favicon.ico",
    "/images/favicon.ico",
    *LOGO_PATHS,
)
_SECONDS_PER_UNIT = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def _make_int_parser(minimum: int, maximum: float = math.inf) -> Callable[[Any], int]:
    def parse(value: Any) -> int:
        if not re.fullmatch(r"\d+", str(value).strip()) or not minimum <= int(value) <= maximum:
            upper_bound = "" if maximum == math.inf else f" and <= {maximum}"
            raise ValueError(f"expected an integer >= {minimum}{upper_bound}")
        return int(value)

    return parse


def _parse_duration(value: Any) -> float:
    if not (match := re.fullmatch(r"(\d+\.?\d*|\.\d+) *([smhd]?)", str(value).strip().lower())):
        raise ValueError("expected seconds, or a number with s, m, h or d, such as 90m")
    return float(match[1]) * _SECONDS_PER_UNIT[match[2]]


def _parse_timeout(value: Any) -> float:
    if not (seconds := _parse_duration(value)):
        raise ValueError("expected more than 0 seconds")
    return seconds


def _parse_fraction(value: Any) -> float:
    if not re.fullmatch(r"[01]?\.?\d*", text := str(value).strip()) or not 0 <= float(text) <= 1:
        raise ValueError("expected a number from 0 to 1, such as 0.5")
    return float(text)


def _parse_bool(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise ValueError("expected true or false")
    return word in ("1", "true", "yes", "on")


def _parse_bool_or_auto(value: Any) -> bool | str:
    try:
        return AUTO if str(value).strip().lower() == AUTO else _parse_bool(value)
    except ValueError:
        raise ValueError("expected true, false or auto") from None


def _make_choice_parser(*choices: str) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        if (word := str(value).strip().lower()) not in choices:
            raise ValueError(f"expected {' or '.join(choices)}")
        return word

    return parse


def _make_list_parser[T](parse: Callable[[Any], T]) -> Callable[[Any], tuple[T, ...]]:
    def parse_list(value: Any) -> tuple[T, ...]:
        if isinstance(value, str):
            value = [word for part in value.split(",") if (word := part.strip())]
        items = value if isinstance(value, Iterable) else [value]
        return tuple(dict.fromkeys(map(parse, items)))

    return parse_list


def _make_plugin_parser(names: tuple[str, ...]) -> Callable[[Any], Plugin]:
    def parse(value: Any) -> Plugin:
        if callable(value) or value in names:
            return value  # type: ignore[no-any-return]
        if "." not in str(value):
            raise ValueError(f"{value} is not one of {', '.join(names)}, or a dotted path")
        try:
            function: Plugin = pkgutil.resolve_name(value)
        except Exception as error:
            raise ValueError(f"cannot import {value} ({error})") from None
        if not callable(function):
            raise ValueError(f"{value} is not callable")
        return function

    return parse


def _parse_strategies(value: Any) -> tuple[Plugin, ...]:
    if not (strategies := _make_list_parser(_make_plugin_parser(STRATEGIES))(value)):
        raise ValueError("expected at least one strategy")
    return strategies


def _parse_file(value: Any) -> Path:
    if not (path := Path(value).expanduser().absolute()).is_file():
        raise ValueError("no such file")
    return path


def _parse_template(value: Any) -> str:
    if not urls.is_http_url(text := str(value)) or "{host}" not in text:
        raise ValueError("expected an http or https URL that contains {host}")
    return text


def _parse_workers(value: Any) -> int | None:
    return None if str(value).lower() == AUTO else _make_int_parser(1, 256)(value)


def _parse_host_pattern(value: Any) -> str:
    """Normalize a host name, with an optional `*.` prefix. `*` matches every host."""
    if (text := str(value)) == "*":
        return text
    wildcard = "*." if text.startswith("*.") else ""
    target = urls.parse_seed(text.removeprefix(wildcard))
    return wildcard + urls.split_url(target.urls[0]).authority


def _parse_header_text(value: Any) -> str:
    text = value.decode() if isinstance(value, bytes) else str(value)
    if not text.isprintable():
        raise ValueError("a header cannot contain line breaks or control characters")
    return text


def parse_headers(value: Any) -> tuple[tuple[str, str], ...]:
    table = json.loads(value) if isinstance(value, str) else value
    pairs = [(_parse_header_text(name).lower(), text) for name, text in dict(table).items()]
    if not all(re.fullmatch(r"[a-z0-9!#$%&'*+.^_`|~-]+", name) for name, _ in pairs):
        raise ValueError("a header name is not valid")
    return tuple((name, _parse_header_text(text)) for name, text in pairs if text is not None)


_parse_fallbacks = _make_list_parser(_make_plugin_parser(FALLBACKS))
_parse_service = _make_choice_parser("duckduckgo", "google")
_parse_site_paths = _make_list_parser(lambda path: "/" + str(path).lstrip("/\\"))
_parse_sizes = _make_list_parser(_make_int_parser(1, 1024))
_parse_themes = _make_list_parser(_make_choice_parser("light", "dark"))
_parse_networks = _make_list_parser(partial(ip_network, strict=False))
_parse_host_patterns = _make_list_parser(_parse_host_pattern)
_parse_http_statuses = _make_list_parser(_make_int_parser(100, 999))


def _define_option[T](
    default: T, parse: Callable[[Any], Any], setting: str = "", *, affects_rows: bool = False
) -> T:
    metadata = {"parse": parse, "setting": setting, "affects_rows": affects_rows}
    return field(default=default, metadata=metadata)


def _define_row_option[T](default: T, parse: Callable[[Any], Any], setting: str = "") -> T:
    """Define an option that affects rows, so that changing it invalidates the previous rows."""
    return _define_option(default, parse, setting, affects_rows=True)


@dataclass(frozen=True)
class Options:
    """Each field maps to the setting FAVICON_<NAME>, unless it specifies a Scrapy setting."""

    size: int = _define_row_option(128, _make_int_parser(0, 4096))
    keep: str = _define_row_option("best", _make_choice_parser("best", "all"))
    strategies: tuple[Plugin, ...] = _define_row_option(STRATEGIES, _parse_strategies)
    common_paths: tuple[str, ...] = _define_row_option(COMMON_PATHS, _parse_site_paths)
    site_timeout: float = _define_option(30.0, _parse_timeout)

    fallbacks: tuple[Plugin, ...] = _define_row_option((), _parse_fallbacks)
    fallback_service: str = _define_row_option("duckduckgo", _parse_service)
    fallback_size: int = _define_row_option(128, _make_int_parser(16, 1024))
    duckduckgo_url: str = _define_row_option(
        "https://icons.duckduckgo.com/ip3/{host}.ico", _parse_template
    )
    google_url: str = _define_row_option(
        "https://www.google.com/s2/favicons?domain={host}&sz={size}", _parse_template
    )
    overrides: Path | None = _define_option(None, _parse_file)  # the dataset tracks these per site
    png_sizes: tuple[int, ...] = _define_row_option((), _parse_sizes)
    themes: tuple[str, ...] = _define_row_option((), _parse_themes)
    fingerprints: tuple[Path, ...] = _define_row_option((), _make_list_parser(_parse_file))
    data_uri: bool = _define_row_option(False, _parse_bool)

    allow_networks: tuple[Network, ...] = _define_row_option((), _parse_networks)
    # A crawl replaces AUTO with True for a mostly local list. Only True fetches local seeds.
    local_seeds: bool | str = _define_row_option(AUTO, _parse_bool_or_auto)
    ca_file: Path | None = _define_row_option(None, _parse_file)
    insecure_hosts: tuple[str, ...] = _define_row_option((), _parse_host_patterns)
    legacy_tls_hosts: tuple[str, ...] = _define_row_option((), _parse_host_patterns)
    credentials: Path | None = _define_row_option(None, _parse_file)
    dns_servers: tuple[str, ...] = _define_option((), _make_list_parser(str))

    workers: int | None = _define_option(None, _parse_workers)
    stale_days: int = _define_row_option(30, _make_int_parser(0))
    history_days: int = _define_option(30, _make_int_parser(0))
    keep_runs: int = _define_option(3, _make_int_parser(1))
    forget: tuple[str, ...] = _define_option((), _make_list_parser(str))
    max_loss: float = _define_option(0.5, _parse_fraction)
    max_age: float = _define_option(0.0, _parse_duration)
    time_limit: float = _define_option(0.0, _parse_duration)
    resume_within: float = _define_option(20 * 3600.0, _parse_duration)
    allow_outage: bool = _define_option(False, _parse_bool)
    allow_shrink: bool = _define_option(False, _parse_bool)

    concurrency: int = _define_option(2048, _make_int_parser(1), "CONCURRENT_REQUESTS")
    per_host: int = _define_option(4, _make_int_parser(1), "CONCURRENT_REQUESTS_PER_DOMAIN")
    # 0 disables the limit.
    per_ip: int = _define_option(32, _make_int_parser(0), "CONCURRENT_REQUESTS_PER_IP")
    delay: float = _define_option(0.0, _parse_duration, "DOWNLOAD_DELAY")
    timeout: float = _define_option(10.0, _parse_timeout, "DOWNLOAD_TIMEOUT")
    retry: bool = _define_option(True, _parse_bool, "RETRY_ENABLED")
    retry_times: int = _define_option(2, _make_int_parser(0), "RETRY_TIMES")
    retry_codes: tuple[int, ...] = _define_option(
        (408, 429, 500, 502, 503, 504, 522, 524), _parse_http_statuses, "RETRY_HTTP_CODES"
    )
    retry_causes: tuple[str, ...] = _define_option(
        (Cause.CONNECTION_CLOSED,), _make_list_parser(str), "RETRY_EXCEPTIONS"
    )
    max_redirects: int = _define_row_option(20, _make_int_parser(0), "REDIRECT_MAX_TIMES")
    obey_robots: bool = _define_row_option(True, _parse_bool, "ROBOTSTXT_OBEY")
    robots_user_agent: str | None = _define_row_option(
        None, _parse_header_text, "ROBOTSTXT_USER_AGENT"
    )
    user_agent: str = _define_row_option(
        f"Mozilla/5.0 (compatible; faviconcrawl/{__version__})", _parse_header_text, "USER_AGENT"
    )
    headers: tuple[tuple[str, str], ...] = _define_row_option(
        (("accept-language", "en"),), parse_headers, "DEFAULT_REQUEST_HEADERS"
    )
    cookies: bool = _define_row_option(True, _parse_bool, "COOKIES_ENABLED")
    proxies: bool = _define_option(True, _parse_bool, "HTTPPROXY_ENABLED")
    referer: bool = _define_option(True, _parse_bool, "REFERER_ENABLED")
    redacts_addresses: bool = False  # not a setting: the service omits IP addresses from its rows

    @classmethod
    def get_setting_names(cls) -> dict[str, str]:
        """Return the Scrapy setting name of each field."""
        return {
            option.name: option.metadata["setting"] or f"FAVICON_{option.name.upper()}"
            for option in fields(cls)
            if option.metadata
        }

    @classmethod
    def parse(cls, values: Mapping[str, Any], *, as_settings: bool = False) -> Self:
        """Build options from text or Python values, keyed by field or by setting."""
        known = {
            setting if as_settings else name: cls.__dataclass_fields__[name]
            for name, setting in cls.get_setting_names().items()
        }
        parsed = {}
        for name, value in values.items():
            if name not in known:
                matches = difflib.get_close_matches(name.upper() if as_settings else name, known, 1)
                hint = f" Did you mean {matches[0]}?" if matches else ""
                kind = "setting" if as_settings else "option"
                raise InputError(f"{name} is not a known {kind}.{hint}")
            option = known[name]
            if value is None or (value == "" and not option.default):
                continue
            try:
                parsed[option.name] = option.metadata["parse"](value)
            except (ValueError, TypeError) as error:
                subject = name if option.name in ("headers", "credentials") else f"{name}={value}"
                raise InputError(f"{subject} is not valid: {str(error).rstrip('.')}.") from None
        return cls(**parsed)

    @cached_property
    def max_retries(self) -> int:
        return self.retry_times if self.retry else 0

    @cached_property
    def has_plugins(self) -> bool:
        """Whether any strategy or fallback is a user-defined callable."""
        return any(map(callable, (*self.strategies, *self.fallbacks)))

    @cached_property
    def settings_digest(self) -> str:
        """A digest of the options that affect rows, identical on every machine."""
        names = [item.name for item in fields(self) if item.metadata.get("affects_rows")]
        return self.compute_digest(*names)

    def compute_digest(self, *names: str) -> str:
        text = repr([_normalize_value(name, getattr(self, name)) for name in names])
        return hashlib.sha256(text.encode()).hexdigest()[:12]


def _normalize_value(name: str, value: Any) -> Any:
    if isinstance(value, tuple):
        return [_identify_plugin(item) if callable(item) else item for item in value]
    if isinstance(value, Path):
        # No digest of a password is stored.
        return True if name == "credentials" else hashlib.sha256(value.read_bytes()).hexdigest()
    return value


def _identify_plugin(value: Any, depth: int = 4) -> Any:
    """Return a value that distinguishes plugins, and is stable across processes."""
    if value is None or isinstance(value, str | bytes | int | float | Path | re.Pattern):
        return value
    if depth == 0:
        return None
    parts: list[Any] = []
    if isinstance(value, list | tuple):
        parts = list(value)
    elif isinstance(value, partial):
        parts = [value.func, value.args, *value.keywords.items()]
    elif isinstance(value, MethodType):
        parts = [value.__self__]
    elif isinstance(value, FunctionType) and "<" in value.__qualname__:
        # A lambda or a nested function shares its name with its siblings.
        code, cells = value.__code__, value.__closure__ or ()
        parts = [code.co_firstlineno, code.co_names, code.co_consts, value.__defaults__]
        parts += [cell.cell_contents for cell in cells]
    elif callable(value) and not hasattr(value, "__qualname__"):
        parts = sorted(getattr(value, "__dict__", {}).items())
    definition = value if hasattr(value, "__qualname__") else type(value)
    name = f"{definition.__module__}.{definition.__qualname__}"
    return [name, *(_identify_plugin(part, depth - 1) for part in parts)]


def get_plugin_name(plugin: Plugin) -> str:
    return plugin if isinstance(plugin, str) else getattr(plugin, "__name__", type(plugin).__name__)
