"""Distinguishing a redirect to another site's sign-in or consent page from a site migration.

app.example → idp.example/authorize?client_id=…  is a sign-in, and the icon is app.example's.
old.example → new.example/login?next=/home       is a migration, and the icon is new.example's.
"""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

from faviconcrawl.core import urls
from faviconcrawl.core.causes import Cause
from faviconcrawl.http.errors import FetchError

# The query parameters that together start a sign-in in OAuth or OpenID, SAML and WS-Federation.
_PROTOCOL_PARAMETERS = (
    {"client_id", "redirect_uri"},
    {"client_id", "response_type"},
    {"client_id", "request_uri"},
    {"openid.mode"},
    {"samlrequest"},
    {"wtrealm"},
)
_RETURN_PARAMETER = re.compile(
    r"(?:\w+[._-])?(?:continue|next|return|redirect|redir|callback|back|goto|dest|destination"
    r"|target|service|done|rd|relaystate|wreply)(?:[_-]?(?:to|ur[il]))*"
)
# These identify the referrer, which redirects after a rebranding often include.
_REFERRAL_PARAMETER = re.compile(r"utm_\w+|ref|referr?er|source|src|via|(?:\w+[_-])?from")
_SIGN_IN_WORD = re.compile(
    r"\b(?:log[-_]?[io]n|sign[-_]?in|sso|oauth2?|auth|authorize|authenticate|saml2?|consent)\b"
)
_URL_AUTHORITY = re.compile(r"(?:https?:)?//([^/?#]+)")
_URL_HOST = re.compile(r"(?:https?:)?//([^/?#:]+)")


class SignIn(NamedTuple):
    site_url: str  # the last URL that belongs to the site
    failure: FetchError


def find_sign_in(chain: Sequence[str]) -> SignIn | None:
    """Find the redirect that leaves a domain for a sign-in page, if no later one returns."""
    if len(chain) < 2:
        return None
    domains = [urls.get_registrable_domain(urls.split_url(url).host) for url in chain]
    for index, (site_url, next_url) in enumerate(pairwise(chain)):
        site_domain, provider = domains[index : index + 2]
        if site_domain in domains[index + 1 :]:
            continue
        provider_urls = (url for n, url in enumerate(chain) if domains[n] == provider)
        if _is_sign_in_request(next_url, provider) or any(
            _has_return_address(url, site_url, site_domain) for url in provider_urls
        ):
            return _make_sign_in(site_url, next_url)
    return None


def find_shared_sign_in(chain: Sequence[str]) -> SignIn | None:
    """Find a redirect to a sign-in within one domain: wiki.corp.example → sso.corp.example.

    The target may be the app's own login page, or a portal that many apps share.
    """
    if len(chain) < 2:
        return None
    final_authority = _parse_authority(chain[-1])
    app_urls = [url for url in chain if _parse_authority(url) != final_authority]
    if not app_urls:
        return None
    app_url = app_urls[-1]
    authority, host = _parse_authority(app_url), urls.split_url(app_url).host.removeprefix("www.")
    if not urls.get_parent_domain(host) and urls.split_url(chain[-1]).host != host:
        return None  # The sign-in of example.com itself is on login.example.com.
    for url in chain[chain.index(app_url) + 1 :]:
        parameters = _parse_parameters(url)
        return_authorities = map(_parse_authority, _list_return_urls(parameters))
        if "samlrequest" in parameters or authority in return_authorities:
            return _make_sign_in(app_url, url)
    return None


def _make_sign_in(site_url: str, provider_url: str) -> SignIn:
    site_url = site_url.partition("#")[0]
    provider = urls.split_url(provider_url).host
    return SignIn(site_url, FetchError(Cause.SIGN_IN_REDIRECT, site_url, provider=provider))


def _parse_authority(text: str) -> str | None:
    """Return the host and port of a URL."""
    match = _URL_AUTHORITY.match(text)
    return match[1].removeprefix("www.") if match else None


def _is_sign_in_request(url: str, provider: str) -> bool:
    """Exclude a request that returns to `provider`, which is that site's own login page."""
    parameters = _parse_parameters(url)
    is_protocol = any(names <= parameters.keys() for names in _PROTOCOL_PARAMETERS)
    return is_protocol and _parse_domain(parameters.get("redirect_uri", "")) != provider


def _has_return_address(url: str, site_url: str, site_domain: str) -> bool:
    parameters = _parse_parameters(url)
    if site_domain in map(_parse_domain, _list_return_urls(parameters)):
        return True
    # Some providers use a custom format, such as /cdn-cgi/access/login/app.example.
    parts = urls.split_url(url)
    path = parts.path.partition("?")[0].lower()
    values = [text for name, text in parameters.items() if not _REFERRAL_PARAMETER.fullmatch(name)]
    words = re.split(r"[^\w.-]+", " ".join([path, *values]))
    return urls.split_url(site_url).host in words and bool(_SIGN_IN_WORD.search(parts.host + path))


def _parse_parameters(url: str) -> dict[str, str]:
    """Lowercase the parameters. Decode twice, because a return URL often passes two services."""
    base_url, _, fragment = url.partition("#")
    pairs = parse_qsl(base_url.partition("?")[2]) + parse_qsl(fragment.split("?", 1)[-1])
    return {name.lower(): unquote(value).lower() for name, value in pairs}


def _list_return_urls(parameters: dict[str, str]) -> list[str]:
    return [value for name, value in parameters.items() if _RETURN_PARAMETER.fullmatch(name)]


def _parse_domain(text: str) -> str | None:
    match = _URL_HOST.match(text)
    return urls.get_registrable_domain(match[1]) if match else None
