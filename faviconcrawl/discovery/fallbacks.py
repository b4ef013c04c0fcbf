"""Icons that are not the site's own: an override, or a fallback for a site that has none."""

import dataclasses
from contextlib import aclosing, closing

from msgspec.structs import replace

from faviconcrawl.core import urls
from faviconcrawl.core.options import Plugin, get_plugin_name
from faviconcrawl.core.tracebacks import report_exception
from faviconcrawl.core.visits import Candidate
from faviconcrawl.discovery import outcomes
from faviconcrawl.discovery.context import Attempt, SearchContext
from faviconcrawl.discovery.decoding import IconDownload
from faviconcrawl.discovery.search import IconSearch, search_site
from faviconcrawl.discovery.strategies import call_plugin
from faviconcrawl.http.errors import FetchError
from faviconcrawl.images.letter import build_letter_svg

# The images that the services return for an unknown host, sometimes with HTTP 200.
PLACEHOLDER_MD5S = {"b8a0bf372c762e966cc99ede8682bc71", "ab1fb25b83d4b333ea661a84bd298b2e"}


class FallbackFetcher:
    def __init__(self, target: urls.SeedTarget, search: IconSearch) -> None:
        self._context, self._site = search.context, search.site
        host, is_public = search.site.host, search.context.session.budget.is_host_public
        hosts = [host, target.host] if search.page.status else [target.host, host]
        if search.page.declared.feed_site:  # A feed's own host is often a feed service.
            hosts = [host]
        # Only these host names may be disclosed to a service.
        self._public_hosts = [name for name in dict.fromkeys(hosts) if is_public.get(name)]
        self.attempts: list[Attempt] = []
        self.failed_urls: list[str] = []
        self.may_improve = False

    def list_service_urls(self, service: str) -> list[str]:
        options = self._context.options
        template = options.google_url if service == "google" else options.duckduckgo_url
        template = template.replace("{size}", str(options.fallback_size))
        return [template.replace("{host}", host) for host in self._public_hosts]

    async def fetch_first_icon(self) -> IconDownload | None:
        for fallback in self._context.options.fallbacks:
            try:
                if download := await self._run_fallback(fallback):
                    return download
            except FetchError:
                continue
            except Exception as error:
                self._context.exceptions.append(report_exception(error))
        return None

    async def load_icon(self, item: str | bytes, source: str, is_configured: bool) -> IconDownload:
        """Load a URL or a file's data. A configured URL may be local, even if the seed is not."""
        url = (urls.resolve_url(self._site.url, item) or "") if isinstance(item, str) else ""
        is_local = self._context.session.is_local
        if is_configured and urls.is_http_url(url):
            is_local = urls.is_local(urls.split_url(url).host)
        context = self._create_context(is_local)
        with closing(context.session):
            if isinstance(item, bytes):
                return await context.decode_icon(item, None, source)
            candidate = Candidate(url, source)
            download = await context.download_icon(candidate, robots=not is_configured)
        if download.icon and download.icon.md5 in PLACEHOLDER_MD5S:
            download = IconDownload(reason="the service's placeholder")
        if failure := download.failure:
            self.failed_urls += [url] if failure.is_transient else []
            self.may_improve |= failure.is_retryable
        self.attempts.append(Attempt(candidate, download))
        return download

    async def _run_fallback(self, fallback: Plugin) -> IconDownload | None:
        if fallback == "parent":
            return await self._fetch_parent_icon()
        source, is_configured = get_plugin_name(fallback), not callable(fallback)
        function = fallback if callable(fallback) else lambda _: self._list_items(fallback)
        async with aclosing(call_plugin(function, self._site)) as items:
            async for item in items:
                item = item.url if isinstance(item, Candidate) else item
                if (download := await self.load_icon(item, source, is_configured)).icon:
                    return download
        return None

    def _list_items(self, fallback: str) -> list[str] | list[bytes]:
        if fallback == "letter":
            return [build_letter_svg(urls.format_host(self._site.host))]
        return self.list_service_urls(fallback)

    async def _fetch_parent_icon(self) -> IconDownload | None:
        """Search the registrable domain, on the same port."""
        parts = urls.split_url(self._site.url)
        if (domain := urls.get_parent_domain(parts.host)) is None:
            return None
        target = urls.parse_seed(domain + parts.port_suffix)
        if target.urls[0] in self._site.fetched_page.redirect_chain:
            return None
        context = self._create_context(self._context.session.is_local)
        context.options = dataclasses.replace(context.options, keep="best", themes=())
        with closing(context.session):
            search = await search_site(target, context)
        self.failed_urls += outcomes.list_failed_urls(search)
        self.may_improve |= outcomes.can_retry_improve(search)
        if search.best is None:
            return None
        url = search.best.candidate.url
        download = replace(search.downloads[url], icon=replace(search.best.icon, source="parent"))
        self.attempts.append(Attempt(Candidate(url, "parent"), download))
        return download

    def _create_context(self, is_local: bool) -> SearchContext:
        """Use a new session, because the site's timeout may have expired."""
        session = self._context.session.create_sibling(is_local=is_local)
        return dataclasses.replace(self._context, session=session)
