"""Starting child processes, and counting how many fit this machine or container."""

import math
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path


def start_child(
    module: str,
    *,
    env: Mapping[str, str] = {},
    pass_fds: Sequence[int] = (),
    is_silent: bool = False,
) -> tuple[subprocess.Popen[bytes], Connection]:
    """Run `module` as a script, which calls `connect_to_parent` for the other end of the pipe.

    Signals to our process group do not reach the child. It must exit when the pipe closes.
    """
    connection, child_connection = Pipe()
    output = subprocess.DEVNULL if is_silent else None
    # Scrapy and Scrapyd extend the import path at run time.
    import_path = os.pathsep.join(entry or os.curdir for entry in sys.path)
    with child_connection:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, str(child_connection.fileno())],
            env={**env, **os.environ, "PYTHONPATH": import_path},
            pass_fds=[child_connection.fileno(), *pass_fds],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            process_group=0,
        )
    return process, connection


def connect_to_parent() -> Connection:
    return Connection(int(sys.argv[1]))


def exit_with_parent(parent: Connection, on_message: Callable[[], object] = lambda: None) -> None:
    """Exit at once when the pipe closes: another run may then take the output directory."""

    def watch_pipe() -> None:
        with suppress(EOFError, OSError):
            while True:
                parent.recv_bytes()
                on_message()
        os._exit(1)

    threading.Thread(target=watch_pipe, daemon=True).start()


def count_cores() -> int:
    """Return how many cores this process can keep busy. A container often sees more than that."""
    return math.ceil(min(os.process_cpu_count() or 1, read_cpu_quota()))


def read_cpu_quota(root: Path = Path("/")) -> float:
    """Return the cores' worth of time that control groups allow, as `docker run --cpus` sets."""
    limits = _iter_cgroup_limits(root, "cpu", ["max"], ["cfs_quota_us", "cfs_period_us"])
    return min((quota / period for quota, period in limits), default=math.inf)


def read_memory_limit(root: Path = Path("/")) -> float:
    """Return the bytes that control groups allow, as `docker run --memory` sets."""
    limits = _iter_cgroup_limits(root, "memory", ["max"], ["limit_in_bytes"])
    return min((limit for (limit,) in limits), default=math.inf)


def _iter_cgroup_limits(
    root: Path, controller: str, v2_files: list[str], v1_files: list[str]
) -> Iterator[list[int]]:
    """Yield the numbers in those files, for our group and each above it that has a limit."""
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in memberships:
        _, controllers, group = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        mount = root / "sys/fs/cgroup" / (controller if controllers else "")
        own_group = Path(group.lstrip("/"))  # A container sees its own group at the mount point.
        for directory in (own_group, *own_group.parents):
            with suppress(OSError, ValueError):  # No limit is written as "max" or -1.
                files = v1_files if controllers else v2_files
                paths = (mount / directory / f"{controller}.{name}" for name in files)
                text = " ".join(path.read_text() for path in paths)
                if min(numbers := list(map(int, text.split()))) > 0:
                    yield numbers
