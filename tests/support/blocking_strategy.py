"""A user-defined strategy that never returns for hosts that start with `stuck.`."""

import asyncio


async def wait_forever(site):
    if site.host.startswith("stuck."):
        await asyncio.Event().wait()
