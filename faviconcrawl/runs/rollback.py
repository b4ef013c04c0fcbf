"""Publishing a retained run again."""

from contextlib import ExitStack, closing

from msgspec.structs import replace

from faviconcrawl.core.errors import InputError
from faviconcrawl.runs import publishing
from faviconcrawl.storage.directory import OutputDirectory
from faviconcrawl.storage.file_store import convert_storage_errors
from faviconcrawl.storage.icon_store import IconStore
from faviconcrawl.storage.state import DamagedError, RunInfo, State


def list_runs(location: str) -> tuple[list[RunInfo], RunInfo]:
    """Return the runs that the directory retains, newest first, and the published one."""
    with convert_storage_errors(location, InputError):
        state = OutputDirectory(location).read_visible_state()
    if state.published is None:
        raise InputError(f"{location} holds no published run, or its state/ is lost or damaged.")
    return state.list_runs(), state.published


def roll_back(location: str, number: int | None) -> RunInfo:
    """Publish the run with that sequence number, or else the one before the published run."""
    list_runs(location)  # Locking would create the directory.
    with convert_storage_errors(location), ExitStack() as resources:
        directory = OutputDirectory(location)
        resources.callback(directory.release_lock)
        icons = resources.enter_context(closing(IconStore(directory.store)))
        directory.acquire_lock()
        resources.callback(directory.clear_scratch)
        incoming = directory.state.incoming
        if number is None and incoming and incoming.published and not incoming.is_delivering:
            number = incoming.published.sequence  # Repeating a killed rollback completes it.
        publishing.settle_publication(directory, icons)
        state = directory.state
        target = _select_run(state, number, location)
        try:
            run = publishing.rewrite_reports(directory, icons, target)
        except DamagedError as error:
            raise InputError(
                f"The database of run {target.sequence} cannot be used: {error}. "
                "Select another run with --to."
            ) from None
        retained = [other for other in state.list_runs() if other is not target]
        unfinished = None if state.is_delivering else state.unfinished
        state = replace(state, published=run, retained=retained, unfinished=unfinished)
        publishing.publish_state(directory, state)
    return run


def _select_run(state: State, number: int | None, location: str) -> RunInfo:
    assert state.published
    runs = state.list_runs()
    for run in runs:
        if run.sequence < state.published.sequence if number is None else run.sequence == number:
            return run
    if number is None:
        raise InputError(f"{location} retains no earlier run (FAVICON_KEEP_RUNS).")
    numbers = ", ".join(str(run.sequence) for run in runs)
    raise InputError(f"{location} does not retain run {number}. It retains: {numbers}.")
