"""Measure a command's wall time, CPU time and memory, and score its report."""

import asyncio
import json
import os
import resource
import signal
import time
from contextlib import suppress
from pathlib import Path

import psutil

from bench.sites import SiteSpec

type Metrics = dict[str, float]


async def measure_command(command: list[str], timeout_seconds: float) -> Metrics:
    """Run `command` and measure its whole process tree. Kill it after `timeout_seconds`."""
    started_at, peak_rss_bytes = time.monotonic(), 0
    cpu_seconds_by_pid: dict[int, float] = {}
    child = await asyncio.create_subprocess_exec(*command, start_new_session=True)
    exit_future, root_process = asyncio.ensure_future(child.wait()), psutil.Process(child.pid)
    while not exit_future.done():
        with suppress(psutil.NoSuchProcess, ProcessLookupError):
            tree = [root_process, *root_process.children(recursive=True)]
            peak_rss_bytes = max(peak_rss_bytes, sum(process.memory_info().rss for process in tree))
            cpu_seconds_by_pid |= {process.pid: sum(process.cpu_times()[:2]) for process in tree}
            if time.monotonic() - started_at > timeout_seconds:
                os.killpg(child.pid, signal.SIGKILL)
        await asyncio.wait([exit_future], timeout=0.2)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return {
        "exit": exit_future.result(),
        "wall_s": time.monotonic() - started_at,
        "cpu_s": max(sum(cpu_seconds_by_pid.values()), usage.ru_utime + usage.ru_stime),
        "peak_mb": peak_rss_bytes / 1e6,
    }


def score_report(report_path: Path, specs: dict[str, SiteSpec]) -> Metrics:
    """Return the row count and the percentage of sites with a correct row.

    A row is correct if it has one of the site's best icons, or no icon if the site has none.
    """
    row_count, correct_seeds = 0, set()
    with suppress(FileNotFoundError), report_path.open("rb") as lines:
        for row in map(json.loads, lines):
            row_count += 1
            if spec := specs.get(row["seed"]):
                digest, expected_digests = (row.get("icon") or {}).get("sha256"), spec["right"]
                if digest in expected_digests or not (digest or expected_digests):
                    correct_seeds.add(row["seed"])
    return {"rows": row_count, "right_pct": 100 * len(correct_seeds) / len(specs)}
