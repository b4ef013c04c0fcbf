"""The outputs of shards, and the check that they belong together."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import datetime
from functools import cached_property
from pathlib import Path
from statistics import mode
from tempfile import TemporaryDirectory

from faviconcrawl.core.errors import InputError
from faviconcrawl.core.options import Options
from faviconcrawl.storage.directory import OutputDirectory
from faviconcrawl.storage.file_store import convert_storage_errors
from faviconcrawl.storage.recovery import fetch_database
from faviconcrawl.storage.state import DamagedError, RunInfo


class Part:
    """A shard's finished output. It is only ever read."""

    def __init__(self, location: str) -> None:
        with convert_storage_errors(location, InputError):
            self.directory = OutputDirectory(location)
        state, self.location = self.directory.state, location
        if state.unfinished:
            shard = "/".join(map(str, state.unfinished.shard or ()))
            raise InputError(f"{location} (shard {shard}) is unfinished.")
        if state.published is None:
            raise InputError(f"{location} holds no finished run.")
        if state.published.shard is None:
            raise InputError(f"{location} is a whole dataset, not a shard.")
        self.info: RunInfo = state.published
        self.was_refused, self.start_times = state.was_refused, state.start_times
        self.number, self.shard_count = state.published.shard
        self._resources = ExitStack()

    def __str__(self) -> str:
        return f"{self.location} (shard {self.number}/{self.shard_count})"

    @cached_property
    def database_path(self) -> Path:
        """It is fetched and verified once, and stays on this machine until `close`."""
        scratch = Path(self._resources.enter_context(TemporaryDirectory()))
        try:
            with convert_storage_errors(self.location, InputError):
                return fetch_database(self.directory, self.info, scratch)
        except DamagedError:
            raise InputError(f"The database of {self} is damaged. Run that shard again.") from None

    def close(self) -> None:
        self._resources.close()


def open_parts(locations: Sequence[str], options: Options) -> list[Part]:
    """Return the parts in order. Raises InputError, naming every problem, unless they match."""
    parts, problems = [], []
    for location in locations:
        try:
            parts.append(Part(location))
        except InputError as error:
            problems.append(str(error))
    for aspect, values in (
        ("number of shards", [str(part.shard_count) for part in parts]),
        ("list", [part.info.list_digest for part in parts]),
        ("settings", [part.info.settings_digest for part in parts]),
    ):
        problems += [
            f"{part} differs from the others in its {aspect}."
            for part, value in zip(parts, values, strict=True)
            if value != mode(values)
        ]
    ends = {part: datetime.fromisoformat(part.info.last_active_at).timestamp() for part in parts}
    problems += [
        f"{part} is from an earlier run, {part.info.last_active_at} (FAVICON_RESUME_WITHIN)."
        for part, end in ends.items()
        if max(ends.values()) - end > options.resume_within
    ]
    if len({part.shard_count for part in parts}) == 1:
        total, counts = parts[0].shard_count, Counter(part.number for part in parts)
        problems += [f"{part} is repeated." for part in parts if counts[part.number] > 1]
        if missing := [f"{number}/{total}" for number in range(1, total + 1) if not counts[number]]:
            problems.append(f"Missing shards: {', '.join(missing)}.")
    if problems:
        raise InputError(f"Nothing was merged. {' '.join(problems)}")
    return sorted(parts, key=lambda part: part.number)
