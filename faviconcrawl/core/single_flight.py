"""Running a coroutine once for all the tasks that need its result at the same time."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import Any

_FAILED = sentinel("_FAILED")

type WaitWrapper = Callable[[Awaitable[Any]], Awaitable[Any]]


class SingleFlight[T]:
    def __init__(self) -> None:
        self._followers: dict[Hashable, list[asyncio.Future[Any]]] = {}

    async def run(
        self, key: Hashable, work: Callable[[], Awaitable[T]], wait: WaitWrapper | None = None
    ) -> T:
        """Return the result of `work`, or of the call that is already running for `key`.

        The work runs in the first caller's task. If that raises or is cancelled, the next caller
        runs its own. `wait` wraps the waiting of the others.
        """
        while key in self._followers:
            future = asyncio.get_running_loop().create_future()
            self._followers[key].append(future)
            shared: T = await (wait(future) if wait else future)
            if shared is not _FAILED:
                return shared
        self._followers[key] = []
        outcome: object = _FAILED
        try:
            outcome = result = await work()
            return result
        finally:
            for future in self._followers.pop(key):
                if not future.done():
                    future.set_result(outcome)
