"""Turning a visit's result into an observation, whose files are verified and stored."""

from msgspec.structs import replace

from faviconcrawl.core.causes import Cause
from faviconcrawl.core.options import Options
from faviconcrawl.core.records import Observation, VisitResult
from faviconcrawl.core.rows import CandidateResult, Icon
from faviconcrawl.storage.icon_store import IconStore, get_icon_path, is_intact_icon


def store_observation(result: VisitResult, store: IconStore, options: Options) -> Observation:
    """A row gets a `path` only for a file whose bytes match its hash, new or stored before."""

    def store_part(part: Icon | CandidateResult) -> str | None:
        path, data = get_icon_path(part), result.files.get(part.sha256 or "")
        if store.has_icon(part):
            return path
        if not (data and is_intact_icon(part, data)):
            return None
        store.write_file(path, data)
        return path

    row = result.row.with_paths(options.keep, store_part)
    if row.icon and not row.icon.path:  # A 304 confirmed it, and the file was damaged meanwhile.
        row = replace(row.with_cause(Cause.FILE_DAMAGED), icon=None, dark_icon=None)
    return Observation(row, replace(result.state, settings_digest=options.settings_digest))
