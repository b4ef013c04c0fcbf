"""Forward proxies on loopback. They connect only to the sites of the local web."""

import asyncio
import base64
from contextlib import closing


def encode_login(login):
    return "Basic " + base64.b64encode(login.encode()).decode()


async def copy_stream(reader, writer):
    with closing(writer):
        while data := await reader.read(65536):
            writer.write(data)


class Proxy:
    """An HTTP and SOCKS5 proxy. `requests` has each request's head, or a SOCKS target."""

    def __init__(self, web):
        self._web, self.requests = web, []
        self.login = None  # `user:password`, if one is required
        self.login_status, self.error_status, self.error_headers = 407, 502, ""
        self.server = f"127.0.0.1:{web.listen(self._handle_connection)}"

    async def _handle_connection(self, reader, writer):
        with closing(writer):
            first_byte = await reader.readexactly(1)
            if first_byte == b"\5":
                await self._relay_socks(reader, writer)
            else:
                await self._relay_http(
                    first_byte + await reader.readuntil(b"\r\n\r\n"), reader, writer
                )

    async def _relay_http(self, head, reader, writer):
        self.requests.append(head.decode())
        method, target, rest = head.split(b" ", 2)
        server, _, path = target.removeprefix(b"http://").partition(b"/")
        site = self._find_site(server.decode())
        is_rejected = self.login and encode_login(self.login).encode() not in head
        if is_rejected or site is None:
            status = self.login_status if is_rejected else self.error_status
            writer.write(
                f"HTTP/1.1 {status} X\r\n{self.error_headers}Content-Length: 0\r\nConnection: close\r\n\r\n".encode()
            )
            return
        origin_reader, origin_writer = await asyncio.open_connection("127.0.0.1", site.port)
        if method == b"CONNECT":
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await asyncio.gather(
                copy_stream(reader, origin_writer), copy_stream(origin_reader, writer)
            )
            return
        lines = (line for line in rest.split(b"\r\n") if not line.lower().startswith(b"proxy-"))
        with closing(origin_writer):
            origin_writer.write(b"GET /" + path + b" " + b"\r\n".join(lines))
            origin_writer.write_eof()
            response = await origin_reader.read()
        writer.write(response.replace(b"\r\n", b"\r\nConnection: close\r\n", 1))

    async def _relay_socks(self, reader, writer):
        await reader.readexactly((await reader.readexactly(1))[0])
        writer.write(b"\5\0")
        name_length = (await reader.readexactly(5))[4]  # a CONNECT by name
        target = await reader.readexactly(name_length + 2)
        self.requests.append(server := f"{target[:-2].decode()}:{int.from_bytes(target[-2:])}")
        site = self._find_site(server)
        writer.write(b"\5" + (b"\0" if site else b"\4") + b"\0\1" + bytes(6))
        if site:
            origin_reader, origin_writer = await asyncio.open_connection("127.0.0.1", site.port)
            await asyncio.gather(
                copy_stream(reader, origin_writer), copy_stream(origin_reader, writer)
            )

    def _find_site(self, server):
        return next((site for site in self._web.sites if site.server == server), None)
