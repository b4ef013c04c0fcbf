"""The sandbox subprocess. It terminates when a file exceeds the CPU time or memory limit."""

import resource
import signal
import warnings
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from msgspec import msgpack

from faviconcrawl.core import limits
from faviconcrawl.core.processes import connect_to_parent
from faviconcrawl.core.tracebacks import report_exception
from faviconcrawl.images import inspection, renditions
from faviconcrawl.images.formats import NotAnIconError

JOBS: dict[str, Any] = {"inspect": inspection.inspect_image, "render": renditions.draw_rendition}
_EXHAUSTION_ERRORS = (MemoryError, RecursionError, OverflowError)


def _serve_requests(pipe: Connection) -> None:
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError, OSError):  # macOS has no such limit
        resource.setrlimit(resource.RLIMIT_DATA, (limits.MAX_IMAGE_MEMORY_BYTES,) * 2)
    while True:
        job, arguments = msgpack.decode(pipe.recv_bytes())
        # Limit CPU time, not wall time, so that system load fails no file. SIGPROF's default action
        # terminates the process.
        signal.setitimer(signal.ITIMER_PROF, limits.MAX_IMAGE_CPU_SECONDS)
        response: tuple[str | None, Any]  # (error message, exception report) or (None, result)
        try:
            response = None, JOBS[job](*arguments, sandboxed=True)
        except NotAnIconError as error:
            response = str(error), None
        except BaseException as error:  # A Rust panic is not an Exception.
            is_bug = isinstance(error, Exception) and not isinstance(error, _EXHAUSTION_ERRORS)
            response = "too complex to decode", report_exception(error) if is_bug else None
        signal.setitimer(signal.ITIMER_PROF, 0)
        pipe.send_bytes(msgpack.encode(response))


if __name__ == "__main__":
    with suppress(EOFError, OSError):
        _serve_requests(connect_to_parent())
