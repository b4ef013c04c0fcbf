"""Project settings that reduce the outage timeout and the queue limits in the main process."""

from unittest.mock import patch

from faviconcrawl.settings import *  # noqa: F403

# `patch` fails for a name that does not exist, so a rename cannot silently undo the scaling.
for _name, _value in {
    "core.limits.MAX_OUTAGE_SECONDS": 1,
    "http.flow.throttle.MAX_QUEUE_LENGTH": 6,
    "http.flow.concurrency.MAX_BLOCKED_VISITS": 24,
}.items():
    patch(f"faviconcrawl.{_name}", _value).start()
