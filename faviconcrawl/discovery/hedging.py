"""Hedged requests, so that an unresponsive URL does not delay the subsequent ones."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable, Iterable
from typing import Any, Self

from faviconcrawl.http.session import Session


class HedgedRequests[K: Hashable, T]:
    """Starts the queued requests early when the current one exceeds the hedge delay.

    Results are consumed in order, so the outcome is independent of the order of completion.
    Exiting the `async with` block cancels the unused requests.
    """

    def __init__(self, fetch: Callable[[K], Coroutine[Any, Any, T]], session: Session) -> None:
        self._fetch, self._timer, self._hedge_timer = fetch, session.timer, session.hedge_timer
        self._tasks: dict[K, asyncio.Task[T]] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks.values():
            task.cancel()
        if self._tasks:
            await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    async def fetch_result(self, key: K, list_next_keys: Callable[[], Iterable[K]] | None) -> T:
        """Return the result for `key`. Call `list_next_keys` only if the hedge delay expires."""
        request = self._tasks.pop(key, None) or self._fetch(key)
        if list_next_keys is None:
            return await request

        def start_next_requests() -> None:
            for next_key in list_next_keys():
                if next_key not in self._tasks:
                    self._tasks[next_key] = asyncio.create_task(self._fetch(next_key))

        timer, alarms = self._timer, self._hedge_timer.alarms
        alarms[start_next_requests] = timer, timer.get_elapsed() + self._hedge_timer.get_delay()
        try:
            return await request
        finally:
            alarms.pop(start_next_requests, None)
