"""The requests that wait for a worker."""

from collections import deque

from mserve.scheduling.job import Job
from mserve.wire import Kind


class JobQueue:
    """First in, first out, except that a job may leave from anywhere."""

    __slots__ = ("jobs", "rows", "size_bytes")

    def __init__(self) -> None:
        self.jobs: deque[Job] = deque()
        self.rows = 0
        self.size_bytes = 0

    def add(self, job: Job) -> None:
        self.jobs.append(job)
        self.rows += job.rows
        self.size_bytes += job.size_bytes

    def discard(self, job: Job) -> None:
        if job in self.jobs:
            self.jobs.remove(job)
            self.rows -= job.rows
            self.size_bytes -= job.size_bytes

    def take(self, rows: int, kind: Kind) -> list[Job]:
        """Remove the oldest job of one kind, and those after it that fit in its batch."""
        jobs = self.jobs
        taken: list[Job] = []
        passed_over: list[Job] = []
        while jobs and rows > 0:
            job = jobs[0]
            if job.kind is not kind or (taken and job.batch_key != taken[0].batch_key):
                passed_over.append(jobs.popleft())
            elif taken and job.rows > rows:
                break
            else:
                taken.append(jobs.popleft())
                rows -= job.rows
                self.rows -= job.rows
                self.size_bytes -= job.size_bytes
        if passed_over:
            jobs.extendleft(reversed(passed_over))
        return taken
