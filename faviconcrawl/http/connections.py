"""Keeping connections open for as long as a visit may use them, and no longer."""

from collections.abc import Callable, Hashable
from typing import Any
from weakref import WeakValueDictionary

from cachebox import LRUCache

ORIGINS_PER_VISIT = 3
IDLE_PER_ORIGIN = 4
_MAX_SHARED_CLIENTS = 64
FILES_PER_VISIT = 5  # a transfer, the visit's idle connections, and its part of the shared ones


class _ClientHandle[T]:
    __slots__ = ("__weakref__", "client")

    def __init__(self, client: T) -> None:
        self.client = client


class ClientPool[K: Hashable, T]:
    """A client lives while a visit holds it; its connections close with it.

    One that a second visit asks for, such as a CDN's, is also kept in an LRU cache.
    """

    def __init__(self, create: Callable[[K], T], max_visits: int) -> None:
        self._create = create
        self._alive: WeakValueDictionary[K, _ClientHandle[T]] = WeakValueDictionary()
        self._shared: LRUCache[K, _ClientHandle[T]] = LRUCache(
            max(1, min(max_visits // IDLE_PER_ORIGIN, _MAX_SHARED_CLIENTS))
        )

    def get_client(self, key: K, connections: dict[Any, Any]) -> T:
        """`connections` belongs to the visit, which clears it when it ends."""
        handle: _ClientHandle[T] | None = connections.get(key)
        if handle is None:
            if handle := self._alive.get(key):
                self._shared[key] = handle
            else:
                handle = self._alive[key] = _ClientHandle(self._create(key))
            if len(connections) == ORIGINS_PER_VISIT:
                del connections[next(iter(connections))]
            connections[key] = handle
        return handle.client

    def close(self) -> None:
        self._shared.clear()
