"""Access to object storage and other fsspec filesystems."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from faviconcrawl.core.errors import InputError


def is_url(location: str) -> bool:
    return bool(re.match(r"[a-z][a-z0-9+.-]+:(//|:)", location))


def open_filesystem(url: str) -> tuple[Any, str]:
    try:
        import fsspec

        filesystem, path = fsspec.url_to_fs(url, use_listings_cache=False)
    except ImportError as error:
        hint = 'Install the "s3" extra, or fsspec with the package for that scheme.'
        raise InputError(f"{url.split(':')[0]} URLs cannot be opened: {error}. {hint}") from None
    except ValueError as error:
        raise InputError(f"The URL cannot be opened: {error}.") from None
    with convert_to_os_errors():
        filesystem.exists(path)  # detects missing credentials before the first read
    return filesystem, path.rstrip("/")


@contextmanager
def convert_to_os_errors() -> Iterator[None]:
    """Convert the exception types of each storage library to OSError."""
    try:
        yield
    except OSError:
        raise
    except Exception as error:
        raise OSError(str(error)) from error
