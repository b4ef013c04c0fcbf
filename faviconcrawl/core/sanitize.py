"""Removing credentials from seeds, URLs and rows. docs/lists.md states the rules."""

import re
from functools import lru_cache
from urllib.parse import unquote

from msgspec.structs import replace

from faviconcrawl.core import urls
from faviconcrawl.core.rows import Icon, IconChange, Row
from faviconcrawl.core.visits import CacheEntry, VisitState

# These mark a credential anywhere in a parameter's name, as in `csrfmiddlewaretoken`.
_CREDENTIAL_SUBSTRING = re.compile(
    r"token|secret|passw|pass(?:code|phrase|key)|pwd|signature|session|sess(?:id|key)|credential"
    r"|jwt|hmac|oauth|saml|authori[sz]ation|ticket"
)
# These do so only as a whole word, so that `keyword`, `zipcode` and `author` are kept.
_CREDENTIAL_WORD = re.compile(
    r"(?:api|app|access|auth|client|private|user|licen[cs]e|share|resource|feed|rss|rl|subscription"
    r"|oob|otp|invite|login|reset|verify|verification|confirm|confirmation|activation|security)?"
    r"(?:key|code)s?|auth|bearer|sig|sign|hash|nonce|sid|sess|cfid|pass|pw|psk|pin|t?otp"
)
_NON_CREDENTIAL_NAME = re.compile(
    r"(?:country|region|area|zip|post|postal|lang|language|locale|currency|product|sort)"
    r"[_-]?(?:code|key)"
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_PARAMETER_NAME = re.compile(r"[?&;#]([^?&;#=]*)=")
# A JSON Web Token under any name, or a nested URL that has a password.
_CREDENTIAL_VALUE = re.compile(r"=eyJ[\w-]+\.[\w-]+\.|://[^/?#:@]*:[^/?#@]*@")
_PARAMETER_START = re.compile(r"[?;&]|%3[BbFf]")
_PATH_PARAMETERS = re.compile(r"(?:[;&]|%3[Bb])[^/]*|%3[Ff].*", re.S)

_OPAQUE_SCHEMES = ("javascript:", "mailto:", "data:", "about:", "place:")
_OTHER_SCHEME = re.compile(
    r"(?!https?:)(?:[a-z][a-z0-9+.-]*:(?://[^\s/\\?#;]*|(?=[/\\]))"
    rf"|{'|'.join(_OPAQUE_SCHEMES)})",
    re.I,
)
_PASSWORD_IN_URL = re.compile(r"^((?:[a-z]+:[/\\]+)?[^:/?#]*):[^/?#]*@", re.I)
# An unescaped / or # in a password makes the URL invalid, and the rest is still a password.
_PASSWORD_IN_TEXT = re.compile(
    r"^((?:[a-z][a-z0-9+.-]*:[/\\]+)?[^:/?#]*):(?![/\\]{2}).*@", re.I | re.S
)
# A user name this long is an access token, which Git hosts and APIs accept as userinfo.
_TOKEN_AS_USER = re.compile(r"^((?:[a-z]+:[/\\]+)?)[^:/?#]{20,}@", re.I)
_URL_IN_TEXT = re.compile(r"https?://\S+")


def has_credential(url: str) -> bool:
    """Return whether a query or path parameter of `url`, or of a URL nested in one, is a secret."""
    if (start := _PARAMETER_START.search(url)) is None:
        return False
    parameters = unquote(unquote(url[start.start() :]))
    if _CREDENTIAL_VALUE.search(parameters):
        return True
    return any(map(_is_credential_name, _PARAMETER_NAME.findall(parameters)))


def sanitize_url(url: str) -> str:
    """Drop the fragment and, if any parameter is a credential, the query and path parameters."""
    url = url.partition("#")[0]
    return _PATH_PARAMETERS.sub("", url.partition("?")[0]) if has_credential(url) else url


def sanitize_seed(seed: str) -> str:
    """Return the form of `seed` that may be stored, logged and published.

    Only the scheme and host remain of a URL that is not HTTP(S): the rest can be a command line,
    a script or a local path.
    """
    seed = _remove_password(seed)
    if other_scheme := _OTHER_SCHEME.match(seed):
        return other_scheme[0]
    return sanitize_url(seed)


def sanitize_seed_keeping_login(seed: str) -> str:
    """Return `seed` for a visit: sanitised, but with its login for basic authentication."""
    return sanitize_seed(seed) if _remove_password(seed) == seed else sanitize_url(seed)


def sanitize_text(text: str) -> str:
    """Apply `sanitize_url` to each HTTP(S) URL in `text`."""
    return _URL_IN_TEXT.sub(lambda url: sanitize_url(url[0]), text) if "://" in text else text


def sanitize_row(row: Row) -> Row:
    """Sanitise the seed, the page URLs and the messages that quote them.

    Icon URLs stay whole, because a signed one does not load without its query, unless the page
    has a credential in its own URL, which they may repeat.
    """
    if has_credential(row.seed) or has_credential(row.final_url or ""):
        row = replace(
            row,
            icon=_sanitize_icon(row.icon),
            dark_icon=_sanitize_icon(row.dark_icon),
            previous_icon=_sanitize_icon(row.previous_icon),
            candidates=[replace(item, url=sanitize_text(item.url)) for item in row.candidates],
        )
    return replace(
        row,
        seed=sanitize_seed(row.seed),
        url=row.url and sanitize_url(row.url),
        final_url=row.final_url and sanitize_url(row.final_url),
        detail=row.detail and sanitize_text(row.detail),
        candidates=[
            replace(item, outcome=sanitize_text(item.outcome)) if "://" in item.outcome else item
            for item in row.candidates
        ],
    )


def sanitize_state(state: VisitState) -> VisitState:
    """Drop the cached responses whose URL has a credential. They are fetched in full next time."""
    pages = _drop_secret_urls(state.pages)
    return replace(
        state,
        failed_urls=list(map(sanitize_url, state.failed_urls)),
        pages={
            url: page for url, page in pages.items() if not has_credential(page.value.refresh or "")
        },
        manifests=_drop_secret_urls(state.manifests),
        icons=_drop_secret_urls(state.icons),
    )


def sanitize_change(change: IconChange) -> IconChange:
    icon, previous_icon = _sanitize_icon(change.icon), _sanitize_icon(change.previous_icon)
    return replace(change, icon=icon, previous_icon=previous_icon)


def _drop_secret_urls[T](cache: dict[str, CacheEntry[T]]) -> dict[str, CacheEntry[T]]:
    return {
        url: cached
        for url, cached in cache.items()
        if not (has_credential(url) or has_credential(cached.validators.url))
    }


def _sanitize_icon(icon: Icon | None) -> Icon | None:
    return icon and replace(icon, url=icon.url and sanitize_text(icon.url))


@lru_cache(maxsize=1024)
def _is_credential_name(name: str) -> bool:
    if _CREDENTIAL_SUBSTRING.search(lower_name := name.lower()):
        return True
    words = (*_WORD.findall(name), lower_name)
    is_credential = any(_CREDENTIAL_WORD.fullmatch(word.lower()) for word in words)
    return is_credential and not _NON_CREDENTIAL_NAME.fullmatch(lower_name)


def _remove_password(seed: str) -> str:
    # In `javascript:f("a@b")` the colon ends a scheme, and what follows is not a login.
    if "@" not in seed or seed.lower().startswith(_OPAQUE_SCHEMES):
        return seed
    try:
        login = urls.parse_seed(seed).login
    except ValueError:
        return _PASSWORD_IN_TEXT.sub(r"\1@", seed)
    return _TOKEN_AS_USER.sub(r"\1", _PASSWORD_IN_URL.sub(r"\1@", seed)) if login else seed
