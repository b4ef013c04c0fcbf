"""Project settings that advance `time.time` by CLOCK_OFFSET_DAYS in the main process."""

import os
import time

from faviconcrawl.settings import *  # noqa: F403

_get_real_time, _offset_seconds = time.time, float(os.environ["CLOCK_OFFSET_DAYS"]) * 86400
time.time = lambda: _get_real_time() + _offset_seconds
