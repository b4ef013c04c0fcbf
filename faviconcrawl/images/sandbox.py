"""Running decoders that could crash or hang in helper subprocesses.

One helper handles all jobs while they are fast. Another starts only when a slow job blocks the
queue, and exits when the queue is empty. All functions are thread-safe.
"""

import asyncio
import atexit
import os
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from msgspec import msgpack

from faviconcrawl.core import limits, processes
from faviconcrawl.core.tracebacks import ExceptionReport
from faviconcrawl.images import helper
from faviconcrawl.images.decoding import SandboxRequiredError
from faviconcrawl.images.formats import NotAnIconError

_MAX_HELPERS = 3
_SLOW_JOB_SECONDS = 0.1
_STARTUP_SECONDS = 0.4
_CRASH_SIGNALS = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)


class ResourceLimitError(NotAnIconError):
    pass


class _HelperProcess:
    """A subprocess, used by one thread at a time. If it exits, the next request restarts it."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def send_request(self, request: bytes) -> Any:
        if not self.is_running():
            self._process, self._pipe = processes.start_child(helper.__name__, is_silent=True)
        try:
            self._pipe.send_bytes(request)
            error_message, result = msgpack.decode(self._pipe.recv_bytes())
        except EOFError, OSError:
            raise self._make_exit_error() from None
        except BaseException:
            self.stop()  # After Ctrl-C, the next caller must not receive this response.
            raise
        if error_message:
            raise NotAnIconError(error_message, result and ExceptionReport(*result))
        return result

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()

    def _make_exit_error(self) -> Exception:
        assert self._process
        code = self._process.wait()
        if code == -signal.SIGPROF:
            seconds = limits.MAX_IMAGE_CPU_SECONDS
            return ResourceLimitError(f"over the limit of {seconds} s to decode")
        if -code in _CRASH_SIGNALS:
            return ResourceLimitError("too complex to decode")
        return ChildProcessError(f"the image helper ended with code {code}")


class _HelperPool:
    def __init__(self) -> None:
        self._condition = threading.Condition()
        self._idle: list[_HelperProcess] = []
        self._busy: dict[_HelperProcess, float] = {}  # the time at which each job counts as slow
        self._waiter_count = 0
        # Blocking in the event loop's default executor would starve its other users.
        self.threads = ThreadPoolExecutor(_MAX_HELPERS, "image-sandbox")

    def run_job(self, job: str, arguments: tuple[Any, ...]) -> Any:
        request = msgpack.encode((job, arguments))
        process = self._acquire_helper()
        try:
            return process.send_request(request)
        except ChildProcessError:
            # Not caused by the file: systemd, for one, signals every process.
            return process.send_request(request)
        finally:
            self._release_helper(process)

    def stop(self) -> None:
        with self._condition:
            for each in (*self._idle, *self._busy):
                each.stop()

    def _acquire_helper(self) -> _HelperProcess:
        with self._condition:
            self._waiter_count += 1
            try:
                while not self._idle and not self._can_add_helper():
                    self._condition.wait(_SLOW_JOB_SECONDS)
            finally:
                self._waiter_count -= 1
            process = self._idle.pop() if self._idle else _HelperProcess()
            threshold_seconds = _SLOW_JOB_SECONDS if process.is_running() else _STARTUP_SECONDS
            self._busy[process] = time.monotonic() + threshold_seconds
            return process

    def _can_add_helper(self) -> bool:
        all_slow = max(self._busy.values(), default=0) < time.monotonic()
        return all_slow and len(self._busy) < _MAX_HELPERS

    def _release_helper(self, process: _HelperProcess) -> None:
        with self._condition:
            del self._busy[process]
            is_spare = len(self._idle) > self._waiter_count or not process.is_running()
            if not is_spare:
                self._idle.append(process)
            self._condition.notify()
        if is_spare:
            process.stop()


def run_job(job: str, *arguments: Any) -> Any:
    """Run one of `helper.JOBS`, here if that is safe. A subprocess returns builtin types."""
    try:
        return helper.JOBS[job](*arguments, sandboxed=False)
    except SandboxRequiredError:
        return _pool.run_job(job, arguments)


async def run_job_async(job: str, *arguments: Any) -> Any:
    try:
        return helper.JOBS[job](*arguments, sandboxed=False)
    except SandboxRequiredError:
        return await asyncio.wrap_future(_pool.threads.submit(_pool.run_job, job, arguments))


def _reset_pool() -> None:
    """Replace the pool, because a forked child must not share its parent's helpers."""
    global _pool
    _pool = _HelperPool()


_pool = _HelperPool()
os.register_at_fork(after_in_child=_reset_pool)
atexit.register(lambda: _pool.stop())
