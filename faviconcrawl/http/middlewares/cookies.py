"""Cookies, for the length of one visit."""

from email.message import Message
from http.cookiejar import CookieJar
from types import SimpleNamespace
from typing import Any
from urllib.request import Request

from msgspec.structs import replace

from faviconcrawl.http.messages import FetchRequest, FetchResponse, Send

_MAX_COOKIES = 64  # from one response


class CookiesMiddleware:
    def __init__(self, send: Send) -> None:
        self._send = send
        self._jar: CookieJar | None = None

    async def send(self, request: FetchRequest) -> FetchResponse:
        if self._jar is not None and "cookie" not in request.headers:
            self._jar.add_cookie_header(urllib_request := Request(request.url))
            if (cookie := urllib_request.get_header("Cookie")) and cookie.isprintable():
                request = replace(request, headers=request.headers | {"cookie": cookie})
        response = await self._send(request)
        if lines := response.headers.get(b"set-cookie"):
            self._store_cookies(lines[:_MAX_COOKIES], request.url)
        return response

    def _store_cookies(self, lines: list[bytes], url: str) -> None:
        headers = Message()
        for line in lines:
            headers["Set-Cookie"] = line.decode(errors="replace")
        if self._jar is None:
            self._jar = CookieJar()
        urllib_response: Any = SimpleNamespace(info=lambda: headers)
        self._jar.extract_cookies(urllib_response, Request(url))
