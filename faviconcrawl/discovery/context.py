"""The state that the parts of one visit share, and the download of one candidate."""

from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from faviconcrawl.core import urls
from faviconcrawl.core.options import Options
from faviconcrawl.core.rows import Icon, format_timestamp
from faviconcrawl.core.tracebacks import ExceptionReport
from faviconcrawl.core.visits import Candidate, PreviousVisit
from faviconcrawl.discovery.decoding import IconDecoder, IconDownload
from faviconcrawl.discovery.failures import find_failure
from faviconcrawl.discovery.labels import Labels
from faviconcrawl.discovery.strategies import SearchPlan
from faviconcrawl.http.errors import FetchError
from faviconcrawl.http.resources import ICON
from faviconcrawl.http.session import Session, get_validators


class Attempt(NamedTuple):
    """A candidate and its result. `download` is None if the candidate was not needed."""

    candidate: Candidate
    download: IconDownload | None


@dataclass(slots=True)
class SearchContext:
    options: Options
    plan: SearchPlan
    labels: Labels
    decoder: IconDecoder
    keeps_unselected: bool  # whether the data of unselected icons is needed
    session: Session
    previous: PreviousVisit
    exceptions: list[ExceptionReport] = field(default_factory=list)  # caught during the visit

    def is_expected(self, candidate: Candidate | None) -> bool:
        """Return False for a common path, unless the previous visit found an icon there."""
        if candidate is None or not is_common_path(candidate):
            return True
        return candidate.url == self.previous.icon_url or candidate.url in self.previous.state.icons

    async def download_icon(self, candidate: Candidate, *, robots: bool = True) -> IconDownload:
        url, source = candidate.url, candidate.source
        if url.startswith("data:"):
            return await self.decode_icon(urls.decode_data_url(url) or b"", url, source)
        cached = self.previous.state.icons.get(url)
        retry = self.is_expected(candidate)  # Some servers return 500 for every missing path.
        try:
            response = await self.session.fetch_url(url, ICON, cached, retry=retry, robots=robots)
        except FetchError as error:
            return IconDownload(reason=error.detail, failure=error.copy(url))
        if cached and response.status == 304:
            icon = self._annotate_icon(cached.value, url, source)
            return IconDownload(icon, validators=cached.validators)
        if not response.ok:
            failure = find_failure(url, response)
            reason = failure.detail if failure and not failure.http_status else None
            return IconDownload(reason=reason or f"HTTP {response.status}", failure=failure)
        if failure := response.truncated_by:  # Many formats decode even if truncated.
            reason = f"truncated: {failure.detail}" if failure.is_transient else failure.detail
            return IconDownload(reason=reason, failure=failure)
        download = await self.decode_icon(response.body, url, source)
        if not download.icon and (failure := find_failure(url, response)):
            return IconDownload(reason=failure.detail, failure=failure)
        return replace(download, validators=get_validators(response))

    async def decode_icon(self, data: bytes, url: str | None, source: str) -> IconDownload:
        download = await self.decoder.decode_icon(data, self.session.timer)
        if download.exception:
            self.exceptions.append(download.exception)
        icon = download.icon and self._annotate_icon(download.icon, url, source)
        return replace(download, icon=icon)

    def _annotate_icon(self, icon: Icon, url: str | None, source: str) -> Icon:
        """Set the fields that belong to this visit, and not to the file."""
        url, label = url and urls.shorten_url(url), self.labels.find_label(icon.md5, icon.mmh3)
        return replace(icon, url=url, source=source, label=label, fetched_at=format_timestamp())


def is_common_path(candidate: Candidate) -> bool:
    """Return whether most sites lack this path. That excludes /favicon.ico, which browsers use."""
    return candidate.source == "common_path"
