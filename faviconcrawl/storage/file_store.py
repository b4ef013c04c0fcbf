"""Where a dataset's files are kept: a local directory, or anything that fsspec reaches."""

import hashlib
import io
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from itertools import batched, chain, islice
from pathlib import Path
from typing import IO

from faviconcrawl.core.errors import CrawlError
from faviconcrawl.core.remote import convert_to_os_errors, is_url, open_filesystem

SCRATCH_DIRECTORY = "state/tmp"
_INVENTORY = f"{SCRATCH_DIRECTORY}/inventory.sqlite"
_UPLOAD_BATCH_SIZE = 512
_MAX_PENDING_CALLS = 1024
_MAX_SINGLE_SYNCS = 1000


class FileStore:
    """The local backend. Paths are relative to the dataset, and every failure is an OSError.

    A run writes its files under `root`.
    """

    read_concurrency = 1

    def __init__(self, root: Path) -> None:
        self.root = root
        self.address = str(root)  # which means the same to another process
        self.local = self  # the store of the files under `root`

    def map_files[T, R](self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Map a function that uses this store, in threads if the store is remote."""
        return map(function, items)

    def read_file(self, path: str) -> bytes | None:
        """Return None if there is no such file."""
        try:
            with open(f"{self.address}/{path}", "rb", buffering=0) as file:  # noqa: PTH123
                return file.read()
        except FileNotFoundError, NotADirectoryError:
            return None

    def open_file(self, path: str) -> IO[bytes]:
        return (self.root / path).open("rb")

    def has_file(self, path: str) -> bool:
        return (self.root / path).exists()

    def list_children(self, directory: str) -> list[str]:
        try:
            return [f"{directory}/{name}" for name in os.listdir(self.root / directory)]  # noqa: PTH208
        except FileNotFoundError, NotADirectoryError:
            return []

    def fetch_file(self, path: str, target: Path) -> Path:
        """Return a local path that has the file: `target`, if it had to be downloaded."""
        return self.root / path

    def replace_files(self, drafts: Path, paths: Sequence[str], *, fsync: bool = True) -> None:
        """Replace these files, in order and each atomically, with those under `drafts`."""
        synced_paths = paths if fsync else ()
        for path in synced_paths:
            _sync_path(drafts / path)
        for path in paths:
            os.replace(f"{drafts}/{path}", f"{self.address}/{path}")  # noqa: PTH105
        for directory in {(self.root / path).parent for path in synced_paths}:
            _sync_path(directory)

    def persist_files(self, written_paths: Iterable[str]) -> None:
        """Make files that were written under `root` survive a power loss."""
        paths = [Path(path) for path in islice(written_paths, _MAX_SINGLE_SYNCS + 1)]
        if len(paths) > _MAX_SINGLE_SYNCS:
            os.sync()  # Flushing everything once is much faster than flushing so many files.
            return
        directories = {directory for path in paths for directory in path.parents}
        for path in chain(paths, directories):
            with suppress(FileNotFoundError):
                _sync_path(self.root / path)

    def move_file(self, path: str, target: str) -> None:
        (self.root / target).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).rename(self.root / target)

    def remove_files(self, paths: Sequence[str]) -> None:
        for path in paths:
            (self.root / path).unlink(missing_ok=True)
        for directory in {(self.root / path).parent for path in paths}:
            with suppress(OSError):  # It still holds other files.
                directory.rmdir()

    def build_inventory(self) -> None:
        """Prepare for `get_remote_size`, in any process, until the run ends."""

    def get_remote_size(self, path: str) -> int | None:
        """Return the size of an icon or a rendition that is stored, but not under `root`."""
        return None

    def upload_icons(self) -> None:
        """Free the space under `root` that icons take, if they belong elsewhere."""

    def close(self) -> None:
        pass


class RemoteFileStore(FileStore):
    """`root` is a cache, which lets this machine resume. It holds what is not uploaded yet."""

    read_concurrency = 32

    def __init__(self, url: str) -> None:
        self.root, self.address = get_working_directory(url), url.rstrip("/")
        self._filesystem, self._prefix = open_filesystem(url)
        self.local = FileStore(self.root)
        self._inventory: sqlite3.Connection | None = None

    def map_files[T, R](self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        with ThreadPoolExecutor(self.read_concurrency) as executor:
            yield from executor.map(function, items, buffersize=_MAX_PENDING_CALLS)

    def read_file(self, path: str) -> bytes | None:
        with suppress(FileNotFoundError), convert_to_os_errors():
            return bytes(self._filesystem.cat_file(f"{self._prefix}/{path}"))
        return None

    def open_file(self, path: str) -> IO[bytes]:
        with convert_to_os_errors():  # fsspec's own files read lines slowly.
            file = self._filesystem.open(f"{self._prefix}/{path}", "rb")
            return io.BufferedReader(file, 1024 * 1024)

    def has_file(self, path: str) -> bool:
        """fsspec's `exists` would take any failure for a missing file."""
        with suppress(FileNotFoundError), convert_to_os_errors():
            return bool(self._filesystem.info(f"{self._prefix}/{path}"))
        return False

    def list_children(self, directory: str) -> list[str]:
        return list(self._list_sizes(directory))

    def fetch_file(self, path: str, target: Path) -> Path:
        with convert_to_os_errors():
            self._filesystem.get_file(f"{self._prefix}/{path}", str(target))
        return target

    def replace_files(self, drafts: Path, paths: Sequence[str], *, fsync: bool = True) -> None:
        for path in paths:
            self._upload_files(drafts, [path])

    def persist_files(self, written_paths: Iterable[str]) -> None:
        self.upload_icons()
        existing_paths = filter(self.local.has_file, written_paths)
        for paths in batched(existing_paths, _UPLOAD_BATCH_SIZE, strict=False):
            self._upload_files(self.root, paths)

    def move_file(self, path: str, target: str) -> None:
        with convert_to_os_errors():
            self._filesystem.makedirs(f"{self._prefix}/{target}".rpartition("/")[0], exist_ok=True)
            self._filesystem.mv(f"{self._prefix}/{path}", f"{self._prefix}/{target}")

    def remove_files(self, paths: Sequence[str]) -> None:
        for path in paths:
            with suppress(FileNotFoundError), convert_to_os_errors():
                self._filesystem.rm_file(f"{self._prefix}/{path}")
        self.local.remove_files(paths)

    def build_inventory(self) -> None:
        self._add_to_inventory(chain(self._walk_sizes("icons"), self._walk_sizes("png")))

    def get_remote_size(self, path: str) -> int | None:
        if self._inventory is None:
            uri = f"{(self.root / _INVENTORY).as_uri()}?mode=ro"
            self._inventory = sqlite3.connect(
                uri, uri=True, check_same_thread=False, cached_statements=0
            )
        found = self._inventory.execute("SELECT size FROM files WHERE path = ?", (path,)).fetchone()
        return found[0] if found else None

    def upload_icons(self) -> None:
        names = ("icons", "png", "gallery")
        written = chain.from_iterable((self.root / name).rglob("*.*") for name in names)
        for files in batched(written, _UPLOAD_BATCH_SIZE, strict=False):
            sizes = {str(file.relative_to(self.root)): file.stat().st_size for file in files}
            self._upload_files(self.root, list(sizes))
            self._add_to_inventory(sizes.items())
            for file in files:
                file.unlink()

    def close(self) -> None:
        if self._inventory:
            self._inventory.close()
            self._inventory = None

    def _upload_files(self, directory: Path, paths: Sequence[str]) -> None:
        """Object stores replace a file atomically. Elsewhere it is uploaded and then renamed."""
        targets = [f"{self._prefix}/{path}" for path in paths]
        sources = [str(directory / path) for path in paths]
        with convert_to_os_errors():
            if self._filesystem.async_impl:
                self._filesystem.put(sources, targets)
                return
            for source, target in zip(sources, targets, strict=True):
                self._filesystem.makedirs(target.rpartition("/")[0], exist_ok=True)
                self._filesystem.put_file(source, f"{target}.part")
                self._filesystem.mv(f"{target}.part", target)

    def _list_sizes(self, directory: str) -> dict[str, int | None]:
        """Return the size of each child by its path. A subdirectory has no size."""
        sizes = {}
        with suppress(FileNotFoundError), convert_to_os_errors():
            for info in self._filesystem.ls(f"{self._prefix}/{directory}", detail=True):
                path = info["name"].rstrip("/").removeprefix(f"{self._prefix}/")
                sizes[path] = None if info["type"] == "directory" else info["size"]
        sizes.pop(directory, None)  # Some stores list an object for the directory itself.
        return sizes

    def _walk_sizes(self, directory: str) -> Iterator[tuple[str, int]]:
        """fsspec's `walk` would hide failures."""
        for path, size in self._list_sizes(directory).items():
            yield from self._walk_sizes(path) if size is None else [(path, size)]

    def _add_to_inventory(self, sizes: Iterable[tuple[str, int]]) -> None:
        with closing(sqlite3.connect(self.root / _INVENTORY)) as inventory, inventory:
            inventory.execute(
                "CREATE TABLE IF NOT EXISTS files (path TEXT PRIMARY KEY, size INT) WITHOUT ROWID"
            )
            inventory.executemany("INSERT OR REPLACE INTO files VALUES (?, ?)", sizes)


def open_store(location: str) -> FileStore:
    if is_url(location):
        return RemoteFileStore(location)
    return FileStore(get_working_directory(location))


def get_working_directory(location: str) -> Path:
    """Return the `root` of the store at `location`."""
    if not is_url(location):
        return Path(location).expanduser().absolute()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "faviconcrawl" / hashlib.sha256(location.rstrip("/").encode()).hexdigest()[:20]


@contextmanager
def convert_storage_errors(
    location: str, error_type: type[CrawlError] = CrawlError
) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        reason = getattr(error, "strerror", None) or error
        raise error_type(f"Cannot use the output directory {location}: {reason}.") from None


def _sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
