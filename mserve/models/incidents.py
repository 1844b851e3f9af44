"""What has gone wrong with a model: kept for its description, and told once in the log."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from mserve.scheduling.job import Job
from mserve.wire import Done
from mserve_handlers.diagnosis import Diagnosis

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Incident:
    diagnosis: Diagnosis
    at: datetime = field(default_factory=lambda: datetime.now(UTC))


class Incidents:
    def __init__(self, model: str) -> None:
        self.last: Incident | None = None
        self._model = model
        self._has_split_a_batch = False

    def note(self, cause: Diagnosis) -> None:
        if not (self.last and self.last.diagnosis is cause):
            self.last = Incident(cause)

    def report(self, what: str, cause: Diagnosis) -> None:
        self.note(cause)
        log.error("%s. %s", what, cause, extra={"details": cause.traceback})

    def handler_raised(self, done: Done, cause: Diagnosis, failed: Sequence[Job]) -> None:
        if all(reply.status < 500 for reply in done.replies):
            return  # The caller's mistake, of which the caller has been told.
        if failed:
            requests = ", ".join(job.request.id for job in failed)
            self.report(f"{self._model} failed on request {requests}", cause)
        elif len(done.suspects) > 1 and not self._has_split_a_batch:
            # A handler that fails only on batches would otherwise just seem slow.
            self._has_split_a_batch = True
            size = len(done.suspects)
            log.warning("%s failed on a batch of %d, which is split. %s", self._model, size, cause)
