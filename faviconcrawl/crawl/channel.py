"""The asynchronous end of a pipe from `core.processes`, for typed messages."""

import asyncio
import os
import socket
from multiprocessing.connection import Connection
from typing import Any, Self

from msgspec import msgpack

_BATCH_SECONDS = 0.05


class Channel:
    """Messages travel in lists, framed as `Connection.send_bytes` does: after their length."""

    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, message_type: Any
    ) -> None:
        self._reader, self._writer = reader, writer
        self._decode = msgpack.Decoder(list[message_type]).decode
        self._outgoing: list[object] = []

    @classmethod
    async def from_connection(cls, connection: Connection, message_type: Any) -> Self:
        """`message_type` is the type of the messages that this end receives."""
        with connection:
            end = socket.socket(fileno=os.dup(connection.fileno()))
        return cls(*await asyncio.open_unix_connection(sock=end), message_type)

    def send_message(self, message: object) -> None:
        if not self._outgoing:  # Messages are batched, so that the other side wakes less often.
            asyncio.get_running_loop().call_later(_BATCH_SECONDS, self.flush_messages)
        self._outgoing.append(message)

    def flush_messages(self) -> None:
        if self._outgoing and not self._writer.is_closing():
            data = msgpack.encode(self._outgoing)
            self._writer.write(len(data).to_bytes(4) + data)
        self._outgoing = []

    async def receive_messages(self) -> list[Any]:
        """Raises EOFError if the other side is gone."""
        try:
            size = int.from_bytes(await self._reader.readexactly(4))
            return self._decode(await self._reader.readexactly(size))
        except ConnectionError:
            raise EOFError from None

    def close(self) -> None:
        self._writer.close()
