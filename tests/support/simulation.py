"""Flow control in simulated time: an event loop that jumps to its next timer, and fake servers."""

import asyncio
import math
import selectors
from collections import Counter
from functools import partial, wraps

from faviconcrawl.core.options import Options
from faviconcrawl.http import resources
from faviconcrawl.http.clocks import LoopClock, SiteTimer
from faviconcrawl.http.flow.concurrency import ConcurrencyController
from faviconcrawl.http.flow.limiter import AdaptiveLimiter
from faviconcrawl.http.flow.table import LimitTable
from faviconcrawl.http.flow.throttle import ServerThrottle
from faviconcrawl.http.messages import FetchRequest, FetchResponse
from faviconcrawl.http.middlewares.retry import RetryMiddleware
from faviconcrawl.http.visit_context import VisitContext

START_TIME = 1000.0


class _JumpingSelector(selectors.SelectSelector):
    now = START_TIME

    def select(self, timeout=None):
        assert timeout is not None, "every task waits, and no timer is set"
        assert self.now < START_TIME + 86400, "the simulation does not end"
        self.now += timeout
        return []


class SimulatedLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._jumping_selector = _JumpingSelector()
        super().__init__(self._jumping_selector)

    def time(self):
        return self._jumping_selector.now


def run_simulated(test):
    """Decorate an async test, so that it runs on a SimulatedLoop."""

    @wraps(test)
    def run_test(*arguments, **keywords):
        asyncio.run(test(*arguments, **keywords), loop_factory=SimulatedLoop)

    return run_test


def get_time():
    return asyncio.get_running_loop().time()


def make_response(status=200, retry_after=None):
    headers = {} if retry_after is None else {b"retry-after": [str(retry_after).encode()]}
    return FetchResponse("https://a.test/", status, headers, b"body")


class SimulatedProcess:
    """One process's flow control above `serve`, an async function from a request to its response.

    `sent_at` holds the time of each request that reached `serve`, since the start.
    """

    def __init__(self, serve=None, table=None, **options):
        self.options, self._serve = Options.parse(options), serve
        self.clock, self.stats, self.sent_at = LoopClock(get_time), Counter(), []
        limiter = AdaptiveLimiter(table or LimitTable(), self.clock)
        self.concurrency = ConcurrencyController(self.options, limiter, self.clock)
        self.throttle = ServerThrottle(self.options, limiter, self.concurrency, self.clock)
        send = partial(self.throttle.limit_host, self._record_request, self.options.delay)
        self._send = RetryMiddleware(send, self.options, self.throttle, self.stats).send

    async def fetch_url(self, url="https://a.test/", visit=None, **fields):
        visit = visit or VisitContext(self.clock, get_time())
        timer = SiteTimer(self.clock, math.inf)
        request = FetchRequest(timer, visit, resource=resources.PAGE, may_retry=True, **fields)
        return await self._send(request.with_url(url))

    async def _record_request(self, request):
        self.sent_at.append(round(get_time() - START_TIME, 2))
        return await self._serve(request)
