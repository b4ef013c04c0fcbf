"""The headers that depend on where a request goes, set anew for each hop."""

from collections.abc import Mapping

from msgspec.structs import replace

from faviconcrawl.core import urls
from faviconcrawl.http.messages import FetchRequest, FetchResponse, Send
from faviconcrawl.http.resources import ResourceType


class HeadersMiddleware:
    """Adds the default headers, the Referer and the conditional headers."""

    def __init__(
        self,
        send: Send,
        default_headers: Mapping[ResourceType, dict[str, str]],
        is_host_public: Mapping[str, bool],
    ) -> None:
        self._send, self._default_headers = send, default_headers
        self._is_host_public = is_host_public
        self.page_url: str | None = None

    async def send(self, request: FetchRequest) -> FetchResponse:
        resource, validators = request.resource, request.validators
        headers = self._default_headers[resource].copy()
        if resource.is_subresource and (referer := self._get_referer(request)):
            headers["referer"] = referer
        if validators and validators.url == request.url:
            if validators.etag:
                headers["if-none-match"] = validators.etag
            if validators.last_modified:
                headers["if-modified-since"] = validators.last_modified
        return await self._send(replace(request, headers=headers))

    def _get_referer(self, request: FetchRequest) -> str | None:
        """Follow browsers' policy, except that a private host is not named to another domain."""
        if self.page_url is None:
            return None
        page, target = urls.split_url(self.page_url), request.parts
        if page.origin == target.origin:
            return self.page_url
        if (page.scheme, target.scheme) == ("https", "http"):
            return None
        get_domain = urls.get_registrable_domain
        if self._is_host_public.get(page.host) or get_domain(page.host) == get_domain(target.host):
            return f"{page.origin}/"
        return None
