"""The requests that wait for a worker."""

from collections import OrderedDict

from mserve.scheduling.job import Job
from mserve.wire import Kind


class JobQueue:
    """First in, first out, except that a job may leave from anywhere."""

    def __init__(self) -> None:
        self.jobs: OrderedDict[Job, None] = OrderedDict()
        self.size_bytes = 0

    @property
    def next_kind(self) -> Kind:
        return next(iter(self.jobs)).kind

    def add(self, job: Job) -> None:
        self.jobs[job] = None
        self.size_bytes += job.size_bytes

    def discard(self, job: Job) -> None:
        if job in self.jobs:
            del self.jobs[job]
            self.size_bytes -= job.size_bytes

    def take(self, limit: int, kind: Kind) -> list[Job]:
        """Remove the oldest jobs of one kind."""
        taken: list[Job] = []
        for job in self.jobs:
            if len(taken) == limit:
                break
            if job.kind is kind:
                taken.append(job)
        for job in taken:
            self.discard(job)
        return taken
