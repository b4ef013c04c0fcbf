"""Project settings under which fsspec fails to list the subdirectories of a file: URL's icons/."""

from fsspec.implementations.local import LocalFileSystem

from faviconcrawl.settings import *  # noqa: F403


def _list_directory(self, path, *arguments, ls=LocalFileSystem.ls, **options):
    if "/icons/" in path:
        raise OSError("The store is busy")
    return ls(self, path, *arguments, **options)


LocalFileSystem.ls = _list_directory
