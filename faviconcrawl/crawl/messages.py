"""The messages between the main process and whatever runs the visits."""

from enum import StrEnum

from msgspec import Struct

from faviconcrawl.core.interception import Interceptor, Probe
from faviconcrawl.core.records import Observation
from faviconcrawl.core.tracebacks import ExceptionReport
from faviconcrawl.http.flow.connectivity import (
    ConnectivityStatus,
    NetworkEvent,
    ProbeRequest,
    ProbeResult,
)
from faviconcrawl.http.visit_context import FullQueue
from faviconcrawl.storage.database import Payload


class DeferReason(StrEnum):
    QUEUE_FULL = "queue_full"  # at a host or an address that the site needs
    LOCAL_FAILURE = "local_failure"  # Our own network failed the visit, which does not count.
    TRANSIENT_FAILURE = "transient_failure"  # A second visit may find a better icon.


class WorkerSetup(Struct):
    """The first message to a worker process."""

    settings: bytes  # pickled
    spider: bytes  # its class and attributes, pickled
    location: str
    concurrency: int
    worker_number: int  # counted from 1
    table_descriptor: int  # of the limiter's shared table


class Job(Struct, array_like=True, tag=True):
    site: str
    seed: str  # with its password, if it has one
    previous: Payload | None
    requeue_count: int = 0  # of visits that were local failures
    admitted_key: str | None = None  # The site has already been deferred for that key's queue.
    is_second_visit: bool = False
    is_last_chance: bool = False  # The host was silent, and the run waits only for such sites.


class InterceptionProbe(Struct, array_like=True, tag=True):
    probes: list[Probe]


class InterceptionResult(Struct, array_like=True, tag=True):
    seed: str  # of the first probe
    interceptor: Interceptor


class Shutdown(Struct, array_like=True, tag=True):
    reason: str


class VisitStarted(Struct, array_like=True, tag=True):
    """It makes room for another job."""


class VisitOutcome(Struct, array_like=True, tag=True):
    site: str
    observation: Observation | None = None  # None if the visit does not count
    exceptions: list[ExceptionReport] = []
    defer_reason: DeferReason | None = None
    full_queue: FullQueue | None = None
    retry_at: float = 0.0
    has_response: bool = False
    may_improve: bool = False
    was_cancelled: bool = False


class StatsUpdate(Struct, array_like=True, tag=True):
    increments: dict[str, int]
    is_final: bool = False


class WorkerFailure(Struct, array_like=True, tag=True):
    message: str
    is_input_error: bool = False


type Command = Job | ProbeRequest | InterceptionProbe | ConnectivityStatus | Shutdown
type Report = (
    VisitStarted
    | VisitOutcome
    | NetworkEvent
    | ProbeResult
    | InterceptionResult
    | StatsUpdate
    | WorkerFailure
)
