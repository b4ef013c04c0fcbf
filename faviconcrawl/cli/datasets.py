"""Open a dataset for a command."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from faviconcrawl.core.errors import InputError
from faviconcrawl.lookup.dataset import Dataset
from faviconcrawl.storage.file_store import convert_storage_errors


@contextmanager
def open_dataset(directory: str) -> Iterator[Dataset]:
    """Yield the dataset, and report each warning or read error as one line."""
    logging.basicConfig(format="faviconcrawl: %(message)s")
    with convert_storage_errors(directory, InputError), Dataset(directory) as dataset:
        yield dataset
