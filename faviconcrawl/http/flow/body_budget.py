"""A limit on the bytes of the response bodies that the visits of a process hold."""

import asyncio

from faviconcrawl.core import limits
from faviconcrawl.http.visit_context import VisitContext

MAX_HELD_BYTES = 24 * limits.MIB
_MIN_COUNTED_BYTES = 64 * 1024


class BodyBudget:
    """A large body counts from when it is loaded until its visit ends."""

    def __init__(self) -> None:
        self._held: dict[VisitContext, int] = {}
        self._total = 0
        self._released = asyncio.Event()

    def is_exhausted(self, visit: VisitContext) -> bool:
        """It is never exhausted for the oldest holder, or holders would deadlock."""
        return self._total > MAX_HELD_BYTES and visit is not next(iter(self._held))

    async def wait_for_bytes(self, visit: VisitContext) -> None:
        while self.is_exhausted(visit):
            self._released.clear()
            await self._released.wait()

    def add_bytes(self, visit: VisitContext, size: int) -> None:
        if size > _MIN_COUNTED_BYTES:
            self._held[visit] = self._held.get(visit, 0) + size
            self._total += size

    def release_bytes(self, visit: VisitContext) -> None:
        if size := self._held.pop(visit, 0):
            self._total -= size
            self._released.set()
