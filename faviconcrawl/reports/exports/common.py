"""Read the published rows, and write export files atomically through the file store."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from faviconcrawl.core.errors import InputError
from faviconcrawl.core.remote import is_url, open_filesystem
from faviconcrawl.core.rows import Row
from faviconcrawl.storage.directory import OutputDirectory
from faviconcrawl.storage.file_store import FileStore, open_store
from faviconcrawl.storage.migrations import RowUpgrader
from faviconcrawl.storage.state import DATABASE_FORMAT


def iter_report_rows(dataset: OutputDirectory) -> Iterator[Row]:
    decode = msgspec.json.Decoder(Row).decode
    try:
        with dataset.store.open_file("report.jsonl") as lines:
            rows, run = map(decode, lines), dataset.state.published
            is_current = run and run.database_format == DATABASE_FORMAT and run.settings_digest
            yield from rows if is_current else map(RowUpgrader().upgrade_row, rows)
    except FileNotFoundError, NotADirectoryError:
        raise InputError(f"{dataset.location} holds no report.jsonl.") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{dataset.location}/report.jsonl is damaged: {error}.") from None


def resolve_location(location: str) -> Path | str:
    """Return the real path of a local path or a `file://` URL, or else the canonical URL."""
    if is_url(location):
        filesystem, path = open_filesystem(location)
        location = filesystem.unstrip_protocol(path).removeprefix("file://")
    return location if is_url(location) else Path(location).expanduser().resolve()


@contextmanager
def create_staging_directory(store: FileStore) -> Iterator[Path]:
    """Yield a temporary directory under `store.root`, so that a local rename from it is atomic."""
    store.root.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".faviconcrawl-staging-", dir=store.root) as directory:
        yield Path(directory)


@contextmanager
def stage_file(location: str) -> Iterator[Path]:
    """Yield a temporary path that replaces the file at `location` unless the block raises."""
    name = location.rpartition("/")[2]
    parent = location.removesuffix(name)
    store, target = open_store(parent), resolve_location(location)
    is_bucket = parent.endswith("://")
    is_local_directory = isinstance(target, Path) and target.is_dir()
    if not name or is_bucket or is_local_directory or store.list_children(name):
        raise InputError(f"{location} is a directory. Specify a file.")
    with create_staging_directory(store) as staging:
        yield staging / name
        store.replace_files(staging, [name])
