"""Parsing URLs and host names according to the WHATWG URL standard."""

import base64
import re
from dataclasses import dataclass
from functools import cache, lru_cache
from ipaddress import ip_address
from typing import NamedTuple
from urllib.parse import unquote, unquote_to_bytes

import ada_url
from publicsuffixlist import PublicSuffixList

from faviconcrawl.core import addresses, limits

_SCHEME = re.compile(r"[a-z][a-z0-9+.-]*:(?=[/\\])|(?:javascript|mailto|data|about|place):", re.I)
_HOST = re.compile(r"\[[0-9a-f:]+\]|(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}\.?")
_ORIGIN_AND_REST = re.compile(r"^((?:[^/?#]*://)?[^/?#]*)([^#]*)")
# Matches a YAML key, or userinfo that is truncated at a / or # in its password.
_LABEL_WITH_EMPTY_PORT = re.compile(r"(?:https?://|(?!https?:))[^./?#:@]*:(?:[?#]|/(?!/)|$)", re.I)
# Matches most entries of a long list, which then need no parsing.
PLAIN_SEED = re.compile(r"(?:https?://)?(?:[a-z0-9_-]+\.)+[a-z]+(?:/[\w./~%?&=+-]*)?", re.A)


class UrlParts(NamedTuple):
    scheme: str
    host: str
    origin: str
    path: str  # with the query

    @property
    def authority(self) -> str:
        """The host, with its port unless that is the scheme's default."""
        return self.origin.partition("://")[2]

    @property
    def port_suffix(self) -> str:
        """Such as ":8080", or empty for the scheme's default port."""
        return self.authority.removeprefix(self.host)


@lru_cache(maxsize=4096)
def split_url(url: str) -> UrlParts:
    """Split an HTTP(S) URL that `resolve_url` or `parse_seed` has normalised."""
    scheme, _, authority, path = url.split("/", 3)
    host = authority if authority.endswith("]") else authority.rsplit(":", 1)[0]
    return UrlParts(scheme[:-1], host, f"{scheme}//{authority}", f"/{path}")


def resolve_url(base: str, reference: str) -> str | None:
    """Return the absolute URL without fragment or credentials, or None if it is invalid."""
    if reference.lstrip()[:5].lower() == "data:":
        return "data:" + reference.strip()[5:]
    try:
        url: str = ada_url.join_url(base, reference).partition("#")[0]
    except ValueError:
        return None
    if "@" in url and is_http_url(url):
        return str(ada_url.replace_url(url, username="", password=""))
    return url


def is_http_url(url: str) -> bool:
    return url.startswith(("https://", "http://"))


def shorten_url(url: str) -> str:
    """Truncate a URL for reports. A `data:` URL can contain a whole file."""
    max_length = 64 if url.startswith("data:") else limits.MAX_URL_CHARACTERS
    return url if len(url) <= max_length else f"{url[:max_length]}…({len(url)} characters)"


def format_host(host: str) -> str:
    """Return the host for display: in Unicode, without `www.`."""
    return str(ada_url.idna_to_unicode(host.removeprefix("www.")))


def parse_address(host: str) -> addresses.Address | None:
    """Return the address if `host` is an IP literal."""
    if not (host[-1:].isdigit() or host.startswith("[")):
        return None
    try:
        return ip_address(host.strip("[]"))
    except ValueError:
        return None


@cache
def _load_public_suffixes() -> PublicSuffixList:
    return PublicSuffixList(accept_unknown=False)


@lru_cache(maxsize=4096)
def is_local(host: str) -> bool:
    """Return whether `host` is not on the public internet, by its name and without DNS."""
    if address := parse_address(host):
        return addresses.get_scope(address) is not addresses.Scope.PUBLIC
    host = host.rstrip(".")
    is_local_name = "." not in host or host.endswith(".home.arpa")
    return is_local_name or not _load_public_suffixes().publicsuffix(host)


@lru_cache(maxsize=4096)
def get_registrable_domain(host: str) -> str:
    """Return the registrable domain, the unit of rate limiting, sharding and `shared_by`."""
    if parse_address(host):
        return host
    host = host.rstrip(".")
    return _load_public_suffixes().privatesuffix(host) or ".".join(host.split(".")[-2:])


def get_parent_domain(host: str) -> str | None:
    """Return the registrable domain of a subdomain: example.com for docs.example.com.

    Return None for example.com itself, and for alice.github.io, whose parent is a public suffix.
    """
    host = host.rstrip(".")
    is_suffix = _load_public_suffixes().publicsuffix(host) == host
    return None if is_suffix or (domain := get_registrable_domain(host)) == host else domain


@dataclass(frozen=True, slots=True)
class SeedTarget:
    """A parsed seed. `urls` are the start URLs to try, in order."""

    urls: tuple[str, ...]
    login: tuple[str, str] | None = None

    @property
    def host(self) -> str:
        return split_url(self.urls[0]).host

    @property
    def has_path(self) -> bool:
        return split_url(self.urls[0]).path.partition("?")[0] != "/"


def parse_seed(seed: str) -> SeedTarget:
    """Parse a seed. Raise ValueError with a message that never quotes it."""
    if not seed:
        raise ValueError("The entry is empty.")
    if len(seed) > limits.MAX_URL_CHARACTERS:
        raise ValueError(f"The entry is longer than {limits.MAX_URL_CHARACTERS} characters.")
    if "\ufffd" in seed.partition("//")[2 if "//" in seed else 0].partition("/")[0]:
        raise ValueError("The entry is not in the list's encoding. Save the list as UTF-8.")
    has_scheme = bool(_SCHEME.match(seed))
    if not has_scheme and seed.count(":") > 1 and parse_address(f"[{seed}]"):
        seed = f"[{seed}]"
    rest = seed.removeprefix("//")
    try:
        parsed = ada_url.URL(seed if has_scheme else f"https://{rest}")
    except ValueError:
        raise ValueError("The entry is not a domain, an address or a URL.") from None
    url, login = parsed.href, None
    if not is_http_url(url):
        raise ValueError(f"Only http and https are fetched, not {parsed.protocol}")
    if "@" in url and (parsed.username or parsed.password):
        if not has_scheme and not parsed.password:
            raise ValueError("The entry is an email address, not a site.")
        login = (unquote(parsed.username), unquote(parsed.password))
        parsed.username = parsed.password = ""
        url = parsed.href
    url = url.partition("#")[0]
    host = split_url(url).host
    if len(host) > 254 or not _HOST.fullmatch(host) or _LABEL_WITH_EMPTY_PORT.match(seed):
        raise ValueError("The entry's host is not a valid name.")
    if host[-1].isdigit() and parse_address(host) and host not in seed:
        raise ValueError("The entry is a number, not a site.")
    return SeedTarget((url,) if has_scheme else _expand_schemeless_url(url, rest), login)


def _expand_schemeless_url(https_url: str, seed_text: str) -> tuple[str, ...]:
    """Return the https and http URLs, then both with `www.`. Port 80 or 443 fixes the scheme."""
    parts = split_url(https_url)
    port = parts.port_suffix
    if port == ":80":
        schemes, port = ["http"], ""
    elif not port and re.match(r"[^/?#]*:443(?:[/?#]|$)", seed_text):
        schemes = ["https"]
    else:
        schemes = ["https", "http"]
    hosts = [parts.host]
    if "." in parts.host and not parts.host.startswith("www.") and not parse_address(parts.host):
        hosts.append(f"www.{parts.host}")
    return tuple(f"{scheme}://{host}{port}{parts.path}" for host in hosts for scheme in schemes)


def is_valid_seed(seed: str) -> bool:
    try:
        return bool(PLAIN_SEED.fullmatch(seed) or parse_seed(seed))
    except ValueError:
        return False


def normalize_site_key(seed: str) -> str:
    """Return the key that duplicate entries share. It runs on every entry, so avoid parsing."""
    if "/" not in seed and "?" not in seed:
        return seed.lower()
    # The path and the query are case-sensitive; the scheme and the host are not.
    origin, rest = _ORIGIN_AND_REST.findall(seed)[0]
    return str(origin.lower() + ("" if rest == "/" else rest))


def decode_data_url(url: str) -> bytes | None:
    """Return the bytes of a `data:` URL, or None if it is malformed."""
    header, comma, text = url.partition("#")[0].partition(",")
    data = unquote_to_bytes(text)
    if not re.search(r";\s*base64\s*$", header, re.I):
        return data if comma else None
    try:
        return base64.b64decode(data + b"==")
    except ValueError:
        return None
