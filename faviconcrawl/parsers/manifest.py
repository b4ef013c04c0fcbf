"""Extracting candidates from a web app manifest."""

import json

from faviconcrawl.core import urls
from faviconcrawl.core.visits import Candidate, Role
from faviconcrawl.parsers.sizes import estimate_size

_ROLES = {"any": Role.ORDINARY, "maskable": Role.MASKABLE, "monochrome": Role.MASK}


def read_manifest(body: bytes, url: str) -> list[Candidate]:
    """Return the manifest's candidates. Skip malformed entries, as the standard requires."""
    entries = parse_json_object(body).get("icons")
    candidates = []
    for entry in entries if isinstance(entries, list) else []:
        strings = get_string_members(entry) if isinstance(entry, dict) else {}
        purposes = strings.get("purpose", "any").lower().split()
        role = next((role for purpose, role in _ROLES.items() if purpose in purposes), None)
        target = urls.resolve_url(url, strings["src"]) if "src" in strings else None
        if target and role:
            size = estimate_size(target, strings.get("sizes"), strings.get("type"))
            candidates.append(Candidate(target, "manifest", size, role=role))
    return candidates


def parse_json_object(body: bytes) -> dict[str, object]:
    """Return the parsed object, or an empty dict if `body` is not a JSON object."""
    try:
        value = json.loads(body.decode("utf-8-sig", "replace"))
    except ValueError, RecursionError:
        return {}
    return value if isinstance(value, dict) else {}


def get_string_members(members: dict[str, object]) -> dict[str, str]:
    """Return the non-blank string members. Replace lone surrogates, which UTF-8 cannot encode."""
    return {
        name: value.encode(errors="replace").decode()
        for name, value in members.items()
        if isinstance(value, str) and value.strip()
    }
