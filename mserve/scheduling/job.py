"""A request's record inside the server, from its arrival to its one ending."""

from collections.abc import Callable, Hashable

import msgspec

from mserve.errors import ServeError
from mserve.wire import Kind, Reply, Request

Outcome = Reply | ServeError


# Hidden from the cycle collector, for speed: whoever keeps a job lets go of it once it has ended.
class Job(msgspec.Struct, eq=False, gc=False):
    request: Request
    # Gets any streamed parts and then one final reply or error, unless the job is cancelled.
    # It runs inside the dispatcher, so it must not call back into it.
    on_outcome: Callable[[Outcome], None]
    arrived_at: float
    kind: Kind = Kind.PREDICT
    sequence_id: str | None = None
    asked_version: str | None = None  # None for the default version. Metrics tell them apart.
    nested: bool = False  # It is a step of a request that the server has already accepted.
    rows: int = 1  # How much of a batch it takes.
    batch_key: Hashable = None  # Only jobs with equal keys share a batch.

    size_bytes: int = 0
    queued_s: float | None = None  # Known once it has been sent to a worker.
    handler_s: float = 0.0
    batch_size: int = 0
    status: int = 0  # Of its ending. It stays 0 if the caller left first.
    streamed: bool = False
    workers_killed: int = 0
    ended: bool = False
    withdrawn: bool = False  # It ended without the handler's answer.
