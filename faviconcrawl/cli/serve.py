"""`faviconcrawl serve`."""

import asyncio
import logging
import os
import socket
import sys
from argparse import Namespace
from contextlib import suppress
from importlib.util import find_spec

lazy import uvicorn

from faviconcrawl.cli.settings import parse_options
from faviconcrawl.core.errors import InputError
lazy from faviconcrawl.service.app import FETCH_DEFAULTS, build_app
lazy from faviconcrawl.service.sources import VISIT_TIMEOUT_SECONDS


def run_command(arguments: Namespace) -> int:
    if not (find_spec("uvicorn") and find_spec("starlette")):
        raise InputError("serve needs an extra: pip install 'faviconcrawl[serve]'")
    options = parse_options(dict(arguments.settings), **FETCH_DEFAULTS)
    fetch_options = options if arguments.fetch else None
    directory = arguments.directory or (None if arguments.fetch else "output")
    _configure_logging(access_log=arguments.access_log)
    app = build_app(directory, fetch_options, arguments.cache, arguments.cache_size)
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=arguments.access_log,
        ws="none",
        server_header=False,
        timeout_graceful_shutdown=int(VISIT_TIMEOUT_SECONDS) + 2,  # Lets a pending request finish.
    )
    with _create_listener(arguments.host, arguments.port) as listener:
        host, port = listener.getsockname()[:2]
        sources = filter(None, [directory, arguments.fetch and "fetched icons"])
        address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        print(f"Serving {' and '.join(sources)} at http://{address}/", flush=True)
        with suppress(KeyboardInterrupt):  # Ctrl-C is the normal shutdown.
            uvicorn.Server(config).run([listener])
    return 0


def _create_listener(host: str, port: int) -> socket.socket:
    """Bind here rather than in uvicorn, to get the assigned port and a one-line error."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host.strip("[]"), port), family=family)
    except (OSError, TypeError) as error:
        error_number = getattr(error, "errno", None) or 0
        reason = os.strerror(error_number) if error_number > 0 else "it is not a known host"
        raise InputError(f"Cannot listen on {host}, port {port}: {reason}.") from None


def _configure_logging(*, access_log: bool) -> None:
    logging.basicConfig(stream=sys.stderr, format="%(asctime)s %(message)s")
    logging.getLogger("uvicorn.error").addFilter(_should_log)
    if access_log:
        logging.getLogger("uvicorn.access").setLevel(logging.INFO)
    else:
        # These tracebacks name the requested sites.
        logging.getLogger("faviconcrawl.core.tracebacks").setLevel(logging.CRITICAL)


def _should_log(record: logging.LogRecord) -> bool:
    """Drop cancellations: shutdown cancels pending requests, which uvicorn logs as crashes."""
    return not (record.exc_info and record.exc_info[0] is asyncio.CancelledError)
