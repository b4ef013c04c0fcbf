"""`faviconcrawl show`."""

import json
from argparse import Namespace
from typing import Any

from faviconcrawl.cli import terminal
from faviconcrawl.cli.datasets import open_dataset
from faviconcrawl.core.sanitize import sanitize_seed

_MATCH_LABELS = {
    "path": "by its path",
    "host": "by its host",
    "moved": "because it moved to that host",
    "parent": "as a parent domain",
}


def run_command(arguments: Namespace) -> int:
    with open_dataset(arguments.directory) as dataset:
        site = dataset.show(arguments.url)
    if site is None:
        url = sanitize_seed(arguments.url)
        terminal.print_diagnostic(f"No seed in {arguments.directory} matches {url}.")
        return 1
    print(json.dumps(site, indent=2) if arguments.json else _format_site(site))
    return 0


def _format_site(site: dict[str, Any]) -> str:
    icon = site["icon"] or {}
    fields = {
        "seed": f"{site['seed']} (matched {_MATCH_LABELS[site['match']]})",
        "final URL": site["final_url"],
        "title": site["title"],
        "status": site["status"],
        "cause": site["cause"],
        "detail": site["detail"],
        "change": site["change"],
        "checked": site["checked_at"],
        "icon": _format_icon(site["icon"]) or "none",
        "file": icon.get("path"),
        "label": icon.get("label"),
        "legible on": ", ".join(icon.get("legible_on", ())),
        "shared by": f"{icon['shared_by']:,} domains" if (icon.get("shared_by") or 0) > 1 else None,
        "dark icon": _format_icon(site["dark_icon"]),
        "fallback": site["fallback_url"],
    }
    sections = [terminal.format_table((name, value) for name, value in fields.items() if value)]
    if site["candidates"]:
        sections.append(terminal.format_candidates(site["candidates"]))
    changes = [
        (item["at"], item["change"], *map(_format_file, (item["icon"], item["previous_icon"])))
        for item in site["history"]
    ]
    history = terminal.format_table([("WHEN", "CHANGE", "ICON", "PREVIOUS ICON"), *changes])
    sections.append(history if changes else "No icon changes are recorded.")
    return "\n\n".join(sections)


def _format_icon(icon: dict[str, Any] | None) -> str | None:
    if icon is None:
        return None
    properties = icon["format"], terminal.format_dimensions(icon), f"from {icon['source']}"
    text = ", ".join(filter(None, properties))
    return f"{icon['url']} ({text})" if icon["url"] else text


def _format_file(icon: dict[str, Any] | None) -> str | None:
    """Abbreviate the file's path to a prefix that a shell can complete."""
    if icon is None:
        return None
    name = f"{icon['path'][:21]}*" if icon["path"] else icon["sha256"][:12]
    return " ".join(filter(None, (name, icon["format"], terminal.format_dimensions(icon))))
