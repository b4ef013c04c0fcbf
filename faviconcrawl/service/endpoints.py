"""Icon endpoints that are compatible with other services, and the parsing of their parameters."""

import re
from typing import NamedTuple

from starlette.exceptions import HTTPException
from starlette.requests import Request

from faviconcrawl.core import limits
from faviconcrawl.core.rows import THEMES
from faviconcrawl.images.render import MAX_PNG_SIZE

_SIZE_PATTERN = re.compile(r"([0-9]{1,6})(?:\.\.([0-9]{1,6})\.\.([0-9]{1,6}))?")


class Endpoint(NamedTuple):
    path: str
    site_parameters: tuple[str, ...]  # Empty if the host is a path parameter.
    default_size: int
    miss_status: int  # The status that the replaced service returns for a miss.


ENDPOINTS = (
    Endpoint("/icon", ("url",), 32, 200),  # besticon
    Endpoint("/s2/favicons", ("domain", "domain_url"), 16, 404),  # Google
    Endpoint("/faviconV2", ("url",), 16, 404),  # Google
    Endpoint("/ip3/{host}.ico", (), 32, 404),  # DuckDuckGo
    Endpoint("/{host}/icon.png", (), 32, 200),  # Bitwarden
    Endpoint("/icons/{host}/icon.png", (), 32, 200),  # Vaultwarden
)


class IconRequest(NamedTuple):
    url: str  # Not validated: an invalid URL gives a placeholder, which clients can display.
    size: int
    theme: str | None


def parse_icon_request(request: Request, endpoint: Endpoint) -> IconRequest:
    """Raise HTTPException if a parameter is missing or invalid."""
    query = request.query_params
    size, theme = query.get("size") or query.get("sz"), query.get("theme") or None
    if theme and theme not in THEMES:
        raise HTTPException(400, "The theme must be light or dark.")
    url = get_site_url(request, endpoint.site_parameters)
    return IconRequest(url, _parse_size(size) if size else endpoint.default_size, theme)


def get_site_url(request: Request, parameters: tuple[str, ...]) -> str:
    values = map(request.query_params.get, parameters)
    url = next(filter(None, values), "") if parameters else request.path_params["host"]
    if not url:
        raise HTTPException(400, f"The {' or '.join(parameters)} parameter is missing.")
    if len(url) > limits.MAX_URL_CHARACTERS:
        raise HTTPException(414, f"The URL is longer than {limits.MAX_URL_CHARACTERS} characters.")
    return url


def _parse_size(size: str) -> int:
    """Parse a size or besticon's `minimum..target..maximum`. The target can always be rendered."""
    if match := _SIZE_PATTERN.fullmatch(size):
        minimum, target, maximum = map(int, match.groups(default=match[1]))
        if minimum <= target <= maximum and 1 <= target <= MAX_PNG_SIZE:
            return target
    ranges = "an ascending range around one, such as 16..32..64"
    raise HTTPException(400, f"The size must be a number from 1 to {MAX_PNG_SIZE}, or {ranges}.")
