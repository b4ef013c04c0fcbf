"""Validating proxy URLs, and selecting the environment's proxy for a request."""

import re
import urllib.request
from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_network
from urllib.parse import quote, unquote, urlsplit

from faviconcrawl.core import urls
from faviconcrawl.core.errors import InputError
from faviconcrawl.core.options import Options

_SCHEMES = ("http", "https", "socks4", "socks4a", "socks5", "socks5h")
_SERVER = re.compile(r"(?:[a-z0-9_.-]+|\[[0-9a-f:.]+\])(?::\d+)?", re.I)


@lru_cache(maxsize=1024)
def normalize_proxy_url(url: str, setting_name: str) -> str:
    """Raise InputError for a URL that wreq cannot use, because wreq would bypass the proxy."""
    url = url.strip()
    with suppress(ValueError):
        parts = urlsplit(url if "://" in url else f"http://{url}")
        scheme = "socks5h" if parts.scheme == "socks" else parts.scheme  # a desktop convention
        login, _, server = parts.netloc.rpartition("@")
        has_suffix = parts.path.strip("/") or parts.query or parts.fragment
        if scheme in _SCHEMES and _SERVER.fullmatch(server) and parts.port != 0 and not has_suffix:
            login = ":".join(quote(unquote(part), safe="") for part in login.split(":", 1))
            return f"{scheme}://{login}@{server}" if login else f"{scheme}://{server}"
    # The message omits the URL, which can contain a password.
    raise InputError(
        f"{setting_name} is not a usable proxy URL: expected scheme://[user:password@]host:port, "
        f"with a percent-encoded password and one of the schemes {', '.join(_SCHEMES)}."
    )


class EnvironmentProxies:
    """`http_proxy`, `https_proxy`, `all_proxy` and `no_proxy`. Raises InputError if invalid."""

    def __init__(self, options: Options) -> None:
        self._variables = urllib.request.getproxies() if options.proxies else {}
        self.exclusions = self._variables.get("no", "")
        self._urls = {
            scheme: normalize_proxy_url(url, f"{scheme}_proxy")
            for scheme, url in self._variables.items()
            if scheme in ("http", "https", "all")
        }

    def __bool__(self) -> bool:
        return bool(self._urls)

    def get_url(self, scheme: str) -> str | None:
        return self._urls.get(scheme) or self._urls.get("all")

    def select_proxy(self, parts: urls.UrlParts) -> str | None:
        url = self.get_url(parts.scheme)
        return None if url is None or self._is_excluded(parts) else url

    def _is_excluded(self, parts: urls.UrlParts) -> bool:
        """Match against `no_proxy`: host names, domains and, as in curl, CIDR ranges."""
        if address := urls.parse_address(parts.host):
            for entry in self.exclusions.split(","):
                with suppress(ValueError):
                    if address in ip_network(entry.strip(), strict=False):
                        return True
        return bool(urllib.request.proxy_bypass_environment(parts.authority, self._variables))  # type: ignore[attr-defined]
