"""Passwords and extra headers, each bound to one origin."""

import asyncio
import base64
import json
import os
import tomllib
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from faviconcrawl.core import urls
from faviconcrawl.core.errors import InputError
from faviconcrawl.core.options import parse_headers
from faviconcrawl.core.sanitize import sanitize_seed

VARIABLE = "FAVICON_CREDENTIALS_JSON"


@dataclass(slots=True, repr=False)
class Credential:
    """`is_accepted` is None until the server accepts or rejects the login."""

    headers: dict[str, str]
    is_accepted: bool | None = None
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


def build_basic_auth(username: str, password: str) -> dict[str, str]:
    login = unicodedata.normalize("NFC", f"{username}:{password}")  # RFC 7617, section 2.1
    token = base64.b64encode(login.encode()).decode()
    return {"authorization": f"Basic {token}"}


def load_credentials(file: Path | None) -> dict[str, Credential]:
    """Return the credentials by origin. No error message quotes a value."""
    sources = [(VARIABLE, os.environ.get(VARIABLE, "").encode() or b"{}")]
    if file:
        sources.insert(0, (str(file), file.read_bytes()))
    credentials = {}
    for name, data in sources:
        try:
            text = data.decode("utf-8-sig")
            table = json.loads(text) if text.lstrip().startswith("{") else tomllib.loads(text)
        except UnicodeDecodeError:
            raise InputError(f"{name} is not saved as UTF-8.") from None
        except ValueError as error:
            raise InputError(f"{name} is not valid TOML or JSON: {error}.") from None
        for origin, entry in table.items():
            try:
                credentials[_parse_origin(origin)] = Credential(_parse_entry(entry))
            except (ValueError, TypeError) as error:
                shown = sanitize_seed(origin)
                raise InputError(
                    f"In {name}, the entry for {shown} is not valid: {error}"
                ) from None
    return credentials


def _parse_origin(text: str) -> str:
    """The scheme defaults to https."""
    return urls.split_url(urls.parse_seed(text).urls[0]).origin


def _parse_entry(entry: Any) -> dict[str, str]:
    if not isinstance(entry, dict) or not entry.keys() <= {"username", "password", "headers"}:
        raise ValueError('expected username, password or headers under a quoted ["origin"].')
    headers = dict(parse_headers(entry.get("headers", {})))
    if "username" in entry or "password" in entry:
        login = entry.get("username", ""), entry.get("password", "")
        if not all(isinstance(part, str) for part in login):
            raise ValueError("expected the username and the password in quotes.")
        headers |= build_basic_auth(*login)
    return headers
