"""c-ares, driven by the event loop. Its own thread would contend with the loop for the GIL."""

import asyncio
import socket
from collections.abc import Callable
from typing import Any

import pycares

from faviconcrawl.core.errors import InputError

_AI_NOSORT = 1 << 7  # from ares.h; sorting opens a socket for each address
_TIMEOUT_CHECK_SECONDS = 0.1


def open_ares(servers: tuple[str, ...], flags: int = 0, **options: Any) -> pycares.Channel:
    try:
        # c-ares shortens the timeout to fit the resolver's usual speed and doubles it each try,
        # so a slow name needs many tries. The request's deadline ends the wait.
        return pycares.Channel(
            servers=servers,
            flags=flags | pycares.ARES_FLAG_EDNS,
            timeout=1,
            tries=6,
            socket_receive_buffer_size=4 * 1024 * 1024,
            **options,
        )
    except pycares.AresError as error:
        raise InputError(f"The resolver cannot start; check FAVICON_DNS_SERVERS: {error}") from None


class AresChannel:
    def __init__(self, servers: tuple[str, ...], flags: int) -> None:
        self._loop = asyncio.get_running_loop()
        self._ares = open_ares(servers, flags, sock_state_cb=self._watch_socket)
        self._sockets: set[int] = set()
        self._timer: asyncio.TimerHandle | None = None
        self.pending_count = 0
        self._is_closed = False

    def lookup_host(
        self, host: str, family: socket.AddressFamily, callback: Callable[[Any, int | None], None]
    ) -> None:
        """`callback` gets the result or c-ares' error code, perhaps before this returns."""

        def on_result(result: Any, code: int | None) -> None:
            self.pending_count -= 1
            callback(result, code)

        self.pending_count += 1
        try:
            self._ares.getaddrinfo(host, None, family=family, flags=_AI_NOSORT, callback=on_result)
        except UnicodeError:  # a page can name a host that DNS cannot carry
            on_result(None, pycares.errno.ARES_EBADNAME)
        self._schedule_timeout_check()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        for descriptor in list(self._sockets):
            self._watch_socket(descriptor, False, False)
        self._is_closed = True
        self._ares.cancel()
        self._ares.close()

    def _schedule_timeout_check(self) -> None:
        if self.pending_count and self._timer is None:
            self._timer = self._loop.call_later(_TIMEOUT_CHECK_SECONDS, self._check_timeouts)

    def _check_timeouts(self) -> None:
        self._timer = None
        self._ares.process_fd(pycares.ARES_SOCKET_BAD, pycares.ARES_SOCKET_BAD)
        self._schedule_timeout_check()

    def _watch_socket(self, descriptor: int, readable: bool, writable: bool) -> None:
        if self._is_closed:  # pycares then calls from a thread of its own
            return
        loop = self._loop
        if descriptor in self._sockets:
            self._sockets.remove(descriptor)
            loop.remove_reader(descriptor)
            loop.remove_writer(descriptor)
        if readable:
            loop.add_reader(descriptor, self._ares.process_read_fd, descriptor)
        if writable:
            loop.add_writer(descriptor, self._ares.process_write_fd, descriptor)
        if readable or writable:
            self._sockets.add(descriptor)
