"""A request's record inside the server, from its arrival to its one ending."""

from collections.abc import Callable
from dataclasses import dataclass, field

from mserve.errors import ServeError
from mserve.wire import Kind, Reply, Request

Outcome = Reply | ServeError


@dataclass(eq=False, slots=True)
class Job:
    request: Request
    # Gets any streamed parts and then one final reply or error, unless the job is cancelled.
    # It runs inside the dispatcher, so it must not call back into it.
    on_outcome: Callable[[Outcome], None]
    arrived_at: float
    kind: Kind = Kind.PREDICT
    sequence_id: str | None = None
    asked_version: str | None = None  # None for the default version. Metrics tell them apart.

    size_bytes: int = field(init=False)
    queued_s: float | None = None  # Known once it has been sent to a worker.
    streamed: bool = False
    workers_killed: int = 0
    ended: bool = False

    def __post_init__(self) -> None:
        self.size_bytes = len(self.request.body or b"")
        if self.request.fields:
            self.size_bytes += sum(map(len, self.request.fields.values()))
