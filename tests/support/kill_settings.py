"""Project settings that send SIGKILL to the crawl on entry to the function named by KILL_BEFORE.

With the value `partial_feed`, the kill happens after half of a feed is written. With a file's name,
such as `summary.json`, it happens before that file is replaced.
"""

import os
import signal
from types import SimpleNamespace
from unittest.mock import patch

from faviconcrawl.settings import *  # noqa: F403
from faviconcrawl.storage.directory import REPORTS


def _kill_process(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def _copy_half_and_kill(source, target):
    data = source.read()
    target.write(data[: len(data) // 2])
    target.flush()
    _kill_process()


if (_name := os.environ["KILL_BEFORE"]) == "partial_feed":
    _shutil = SimpleNamespace(copyfileobj=_copy_half_and_kill)
    patch("faviconcrawl.crawl.feed_files.shutil", _shutil).start()
elif _name in REPORTS:
    _replace = os.replace
    os.replace = lambda source, target: (
        _kill_process() if str(target).endswith(_name) else _replace(source, target)
    )
else:
    patch(f"faviconcrawl.{_name}", _kill_process).start()
